"""Prints the posts that a viewer may see: python3 filter_feed.py VIEWER_DID POST_URI..."""

import json
import os
import sys
from urllib.request import Request, urlopen

SERVER = os.environ.get("BLOCKSIEVE_SERVER", "http://127.0.0.1:2490")
HEADERS = {"authorization": f"Bearer {os.environ.get('BLOCKSIEVE_TOKEN', '')}"}


def visible(viewer: str, posts: list[str]) -> list[str]:
    body = json.dumps({"actor": viewer, "others": posts, "include": ["blocks", "mutes"]})
    # An error raises: no answer must never pass for "nobody is blocked".
    with urlopen(Request(f"{SERVER}/v1/check", body.encode(), HEADERS), timeout=5) as reply:
        hidden = {match["index"] for match in json.load(reply)["matches"]}
    return [post for index, post in enumerate(posts) if index not in hidden]


if __name__ == "__main__":
    print(*visible(sys.argv[1], sys.argv[2:]), sep="\n")
