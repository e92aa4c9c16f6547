"""A client for blocksieve. Every call has one deadline, and all but `page` fail closed."""

from ._clients import AsyncBlocksieve, Blocksieve
from ._types import BlocksieveError, Candidate, Explanation, Item, Match, Missing, Page, ThreadPost

__all__ = [
    "AsyncBlocksieve",
    "Blocksieve",
    "BlocksieveError",
    "Candidate",
    "Explanation",
    "Item",
    "Match",
    "Missing",
    "Page",
    "ThreadPost",
]
