"""arroba, the PDS library that Bridgy Fed runs, on loopback and in memory.

Its own code serves repositories and the firehose. It has no accounts, so those calls are ours.
"""

import os
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

PORT, PLC, DIRECTORY = sys.argv[1:]
TOKEN = "interop"
# Read when arroba is imported. Bridgy Fed has getRepo off too.
os.environ.update(
    PDS_HOST=f"127.0.0.1:{PORT}", PLC_HOST=PLC, REPO_TOKEN=TOKEN, DISABLE_GETREPO="1"
)

import flask
import requests
from arroba import did, firehose, server, xrpc_repo, xrpc_server, xrpc_sync
from arroba.repo import Repo
from arroba.storage import MemoryStorage
from lexrpc.flask_server import init_flask

# Importing these registers their methods.
METHODS = (xrpc_repo, xrpc_server, xrpc_sync)

app = flask.Flask(__name__)
server.storage = MemoryStorage()
# Its deleteRecord gives no output, which its own check of the lexicon refuses.
server.server._validate = False
# arroba speaks only HTTPS to a directory.
did.resolve = lambda name, **_: requests.get(f"http://{DIRECTORY}/{name}", timeout=30).json()


def post_plainly(url: str, json: object) -> requests.Response:
    return requests.post(url.replace("https://", "http://"), json=json, timeout=30)


def adopt(repo: Any) -> Any:
    repo.callback = lambda **_: firehose.send_events()
    # getRepo stays on for an account's first twelve hours.
    repo.created = datetime.now(UTC) - timedelta(days=1)
    return repo


@app.post("/xrpc/com.atproto.server.createAccount")
def create_account() -> dict[str, str]:
    handle = flask.request.get_json()["handle"]
    made = did.create_plc(handle, pds_url=f"http://127.0.0.1:{PORT}", post_fn=post_plainly)
    adopt(Repo.create(server.storage, made.did, handle=handle, signing_key=made.signing_key))
    firehose.send_events()
    return {"did": made.did, "accessJwt": TOKEN}


@app.post("/activate/<name>")
def activate(name: str) -> str:
    server.storage.activate_repo(adopt(server.storage.load_repo(name)))
    return ""


@app.post("/xrpc/com.atproto.admin.deleteAccount")
def delete_account() -> str:
    server.storage.tombstone_repo(server.storage.load_repo(flask.request.get_json()["did"]))
    return ""


init_flask(server.server, app)
server.storage.sequences.allocate("com.atproto.sync.subscribeRepos")
firehose.start()
app.run("127.0.0.1", int(PORT), threaded=True)
