"""Prints a page of the posts that a viewer may see: python3 filter_feed.py VIEWER_DID POST_URI..."""

import json
import os
import sys
import time
from collections.abc import Callable
from urllib.error import HTTPError
from urllib.request import Request, urlopen

SERVER = os.environ.get("BLOCKSIEVE_SERVER", "http://127.0.0.1:2490")
HEADERS = {"authorization": f"Bearer {os.environ.get('BLOCKSIEVE_TOKEN', '')}"}
# With the `mutes` scope, add "mutes" and "scopedMutes".
INCLUDE = ["blocks"]
ATTEMPTS = 3
# So that a viewer who is hidden from nearly everyone gets a short page, and not a slow one.
ROUNDS = 4

# "post", and any of "repost", "parent", "grandparent" and "quote": all at:// URIs.
Item = dict[str, str]
# Gives so many items after a cursor, each with the cursor that leads past it.
Take = Callable[[str | None, int], list[tuple[Item, str]]]


def hidden(viewer: str, items: list[Item]) -> set[int]:
    """An error raises: no answer must never pass for "nobody is blocked"."""
    body = json.dumps({"viewer": viewer, "items": items, "include": INCLUDE}).encode()
    attempt = 1
    while True:
        try:
            with urlopen(Request(f"{SERVER}/v1/feed", body, HEADERS), timeout=5) as reply:
                return {item["index"] for item in json.load(reply)["hidden"]}
        except HTTPError as error:
            if error.code != 503 or attempt == ATTEMPTS:
                raise RuntimeError(f"blocksieve: {error.code} {error.read().decode()}") from None
            time.sleep(int(error.headers.get("retry-after", "1")))
            attempt += 1


def page(viewer: str | None, take: Take, limit: int, cursor: str | None) -> tuple[list[Item], str | None]:
    """Takes more candidates than it needs, so that the page is full after some are hidden.

    Its cursor is that of the last one used, so the next page begins with the surplus.
    """
    shown: list[Item] = []
    for _ in range(ROUNDS):
        candidates = take(cursor, limit + (limit + 3) // 4)
        if not candidates:
            return shown, None
        # Nobody blocks a logged-out viewer.
        dropped = hidden(viewer, [item for item, _ in candidates]) if viewer else set()
        for index, (item, past) in enumerate(candidates):
            cursor = past
            if index not in dropped:
                shown.append(item)
            if len(shown) == limit:
                return shown, cursor
    return shown, cursor


def from_arguments(cursor: str | None, count: int) -> list[tuple[Item, str]]:
    numbered = [({"post": uri}, str(number)) for number, uri in enumerate(sys.argv[2:], 1)]
    return numbered[int(cursor or 0) :][:count]


if __name__ == "__main__":
    # CURSOR asks for a later page.
    posts, following = page(sys.argv[1], from_arguments, 30, os.environ.get("CURSOR"))
    for post in posts:
        print(post["post"])
    if following:
        print(f"CURSOR={following}")
