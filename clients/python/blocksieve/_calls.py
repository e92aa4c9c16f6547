"""Each call as a generator of its steps, so that the sync and async clients share it."""

import time
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from ._rules import accounts_of, did_of, hides_item, pairs_of
from ._types import BlocksieveError, Candidate, Explanation, Item, Match, Page, ThreadPost

MOST_ITEMS = 10_000
# A page may be short after this many rounds, but not empty.
ROUNDS = 4
MOST_CANDIDATES = 1000
# Seconds for which a page waits for a viewer who is new to the instance.
VIEWER_WAIT = 1.0
# Left for the instance's reply, once it has stopped waiting for accounts.
REPLY_TIME = 0.25

T = TypeVar("T")


class Request(NamedTuple):
    path: str
    body: dict[str, Any] | None = None


class Take(NamedTuple):
    cursor: str | None
    amount: int


# Each step is sent its result, or thrown a BlocksieveError.
Steps = Generator[Request | Take, Any, T]


def distinct(uris: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(did_of, uris)))


def chunks(items: list[T]) -> list[list[T]]:
    return [items[start : start + MOST_ITEMS] for start in range(0, len(items), MOST_ITEMS)]


def wait_until(moment: float) -> str:
    return f"{max(0, min(30_000, int(1000 * (moment - time.monotonic()))))}ms"


def by_account(others: list[str], reply: Any) -> dict[str, Match]:
    return {others[match.pop("index")]: match for match in reply["matches"]}


class Call:
    def __init__(self, timeout: float, mutes: bool) -> None:
        self.deadline = time.monotonic() + timeout
        self.include = ["blocks", "mutes", "scopedMutes"] if mutes else ["blocks"]

    def wait(self) -> str:
        return wait_until(self.deadline - REPLY_TIME)

    def check(self, actor: str | None, others: Iterable[str], lists: Sequence[str]) -> Steps[dict[str, Match]]:
        found: dict[str, Match] = {}
        for dids in chunks(distinct(others)):
            question = {"actor": actor, "others": dids, "lists": list(lists) or None, "include": self.include}
            found |= by_account(dids, (yield Request("/v1/check", question | {"wait": self.wait()})))
        return found

    def explain(self, actor: str, other: str) -> Steps[Explanation]:
        query = urlencode({"actor": actor, "other": other, "wait": self.wait()})
        explanation: Explanation = yield Request(f"/v1/explain?{query}")
        return explanation

    def announce(self, accounts: Iterable[str]) -> Steps[None]:
        for dids in chunks(distinct(accounts)):
            yield Request("/v1/accounts", {"dids": dids})

    def thread(self, viewer: str | None, posts: Sequence[ThreadPost]) -> Steps[list[ThreadPost]]:
        blocked: set[tuple[str, str]] = set()
        for pairs in chunks(list(dict.fromkeys(pair for post in posts for pair in pairs_of(viewer, post)))):
            reply = yield Request("/v1/check", {"pairs": pairs, "wait": self.wait()})
            blocked.update(pairs[match["index"]] for match in reply["matches"])
        replies = defaultdict(list)
        for post in posts:
            replies[post.parent].append(post.post)
        hidden = [post.post for post in posts if blocked.intersection(pairs_of(viewer, post))]
        # The loop also visits what is added meanwhile.
        for uri in hidden:
            hidden.extend(replies.pop(uri, []))
        gone = set(hidden)
        return [post for post in posts if post.post not in gone]

    def page(
        self, viewer: str | None, limit: int, cursor: str | None, lists: Sequence[str], strict: bool
    ) -> Steps[Page]:
        items: list[Item] = []
        unfiltered = None
        amount, rounds = limit + (limit + 3) // 4, 0
        while rounds < ROUNDS or not items:
            candidates: list[Candidate] = yield Take(cursor, amount)
            if not candidates:
                return Page(items, None, unfiltered)
            others = distinct(uri for item, _ in candidates for uri in accounts_of(item))
            try:
                reply = yield from self.reply_for(viewer, others, lists, strict, is_first=rounds == 0)
            except BlocksieveError as error:
                if strict:
                    raise
                rest = candidates[: limit - len(items)]
                return Page(items + [item for item, _ in rest], rest[-1][1], unfiltered=str(error))
            for missing in reply.get("notKnown", []):
                if missing.get("list") in lists:
                    unfiltered = f"the list {missing['list']} could not be fetched"
            matches = by_account(others, reply)
            for item, past in candidates:
                cursor = past
                if not hides_item(item, matches):
                    items.append(item)
                if len(items) >= limit:
                    return Page(items, cursor, unfiltered)
            amount, rounds = min(2 * amount, max(amount, MOST_CANDIDATES)), rounds + 1
        return Page(items, cursor, unfiltered)

    def reply_for(
        self, viewer: str | None, others: list[str], lists: Sequence[str], strict: bool, is_first: bool
    ) -> Steps[Any]:
        if not viewer and not lists:
            return {"matches": []}

        def ask(accounts: list[str], until: float) -> Request:
            allow = [] if strict else ["notKnown", "behind", "noMutes"]
            question = {"actor": viewer or None, "others": accounts, "lists": list(lists) or None}
            return Request("/v1/check", question | {"allow": allow, "include": self.include, "wait": wait_until(until)})

        until = min(time.monotonic() + VIEWER_WAIT, self.deadline - REPLY_TIME)
        reply = yield ask(others, until if strict and is_first else 0)
        # Only the viewer and the lists are worth a wait. One slow author would hold up every page.
        if is_first and not strict and any(one["cause"] == "fetching" for one in reply.get("notKnown", [])):
            yield ask([viewer] if viewer else [], until)
            reply = yield ask(others, 0)
        return reply
