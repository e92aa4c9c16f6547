"""Makes the call that its argument describes, with both clients, and prints the result.

See tests/service/packages.rs.
"""

import asyncio
import json
import sys

from blocksieve import (
    AsyncBlocksieve,
    Blocksieve,
    BlocksieveError,
    Candidate,
    Item,
    ThreadPost,
)

asked = json.loads(sys.argv[1])
viewer, others, lists = asked.get("viewer"), asked.get("others"), asked.get("lists", [])


def take(cursor, count):
    numbered = [Candidate(Item(**item), str(at)) for at, item in enumerate(asked["items"], 1)]
    return numbered[int(cursor or 0) :][:count]


async def take_later(cursor, count):
    return take(cursor, count)


def result_of(client, taking, finish):
    sieve = client(mutes=asked.get("mutes", False), timeout=asked["timeout"])
    try:
        match asked["call"]:
            case "check":
                return finish(sieve.check(viewer, others, lists=lists))
            case "explain":
                return finish(sieve.explain(viewer, others[0]))["flags"]
            case "announce":
                return finish(sieve.announce(others))
            case "thread":
                return [post.post for post in finish(sieve.thread(viewer, [ThreadPost(**p) for p in asked["posts"]]))]
        page = finish(sieve.page(viewer, taking, 30, asked.get("cursor"), lists=lists, strict="strict" in asked))
        return {"posts": [item.post for item in page.items], "cursor": page.cursor, "unfiltered": bool(page.unfiltered)}
    except BlocksieveError as error:
        return {"error": error.kind}


result = result_of(Blocksieve, take, lambda value: value)
assert result == result_of(AsyncBlocksieve, take_later, asyncio.run)
print(json.dumps(result))
