"""A feed's page in Python. See docs/feeds.md."""

import logging
import sqlite3

from blocksieve import Blocksieve, Candidate, Item

sieve = Blocksieve()
log = logging.getLogger(__name__)


def skeleton(db: sqlite3.Connection, viewer: str | None, limit: int, cursor: str | None) -> dict[str, object]:
    def take(after: str | None, count: int) -> list[Candidate]:
        query = "SELECT id, uri FROM post WHERE id < ? ORDER BY id DESC LIMIT ?"
        rows = db.execute(query, (int(after or 2**62), count))
        return [Candidate(Item(uri), str(number)) for number, uri in rows]

    page = sieve.page(viewer, take, limit, cursor)
    if page.unfiltered:
        log.warning("sent an unfiltered page: %s", page.unfiltered)
    feed = [{"post": item.post} for item in page.items]
    return {"feed": feed, "cursor": page.cursor} if page.cursor else {"feed": feed}
