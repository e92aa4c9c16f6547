from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict


class Match(TypedDict, total=False):
    """Why an account is not known to be clear. Flags are from the actor's side, and absent when false."""

    did: str
    blocking: bool
    blockedBy: bool
    blockingByList: bool
    blockedByList: bool
    muted: bool
    mutedByList: bool
    mutedReposts: bool
    mutedQuoteposts: bool
    onLists: list[str]
    # There is no answer for this account. Never read that as "not blocked".
    error: Literal["NotKnown", "InvalidDid"]


class Missing(TypedDict, total=False):
    """An account that an answer needed."""

    did: str
    cause: Literal["fetching", "unreachable", "inactive", "notRegistered", "tooLarge"]
    server: str
    list: str


class Explanation(TypedDict):
    actor: str
    other: str
    flags: Match
    paths: list[dict[str, Any]]


class Item(NamedTuple):
    """An item of a feed. All are at:// URIs."""

    post: str
    repost: str | None = None
    parent: str | None = None
    grandparent: str | None = None
    quote: str | None = None


class Candidate(NamedTuple):
    item: Item
    # Leads to the candidates that come after this one.
    cursor: str


class ThreadPost(NamedTuple):
    """A post of a thread. A reply has its parent and root. All are at:// URIs."""

    post: str
    parent: str | None = None
    root: str | None = None


@dataclass
class Page:
    items: list[Item]
    cursor: str | None = None
    # Set if the page holds items that were not checked, or not against one of the lists, and says why.
    unfiltered: str | None = None


class BlocksieveError(Exception):
    """There is no answer. Never read this as "not blocked"."""

    def __init__(self, kind: str, message: str, not_known: list[Missing] | None = None) -> None:
        super().__init__(message)
        # The instance's name for it, such as "NotKnown"; or "Unreachable".
        self.kind = kind
        self.not_known = not_known or []
