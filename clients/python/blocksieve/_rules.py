"""Which matches hide what, as in the reference AppView."""

from ._types import Item, Match, ThreadPost

BLOCKS = ("error", "blocking", "blockedBy", "blockingByList", "blockedByList")
HIDING = (*BLOCKS, "muted", "mutedByList", "onLists")


def did_of(uri: str) -> str:
    """An at:// URI stands for its author."""
    return uri.split("/")[2] if uri.startswith("at://") else uri


def accounts_of(item: Item) -> list[str]:
    return [uri for uri in (item.post, item.repost, item.parent, item.grandparent) if uri is not None]


def hides_item(item: Item, matches: dict[str, Match]) -> bool:
    def has(uri: str | None, *flags: str) -> bool:
        return uri is not None and any(flag in matches.get(did_of(uri), {}) for flag in flags)

    quotes_a_post = "/app.bsky.feed.post/" in (item.quote or "")
    return (
        has(item.post, *HIDING)
        or (quotes_a_post and has(item.post, "mutedQuoteposts"))
        or has(item.repost, *HIDING, "mutedReposts")
        or has(item.parent, *BLOCKS)
        or has(item.grandparent, *BLOCKS)
    )


def pairs_of(viewer: str | None, post: ThreadPost) -> list[tuple[str, str]]:
    """The pairs of accounts between which a block hides this post."""
    author = did_of(post.post)
    others = [did_of(uri) for uri in (viewer, post.parent, post.root) if uri is not None]
    return [(min(author, other), max(author, other)) for other in others if other != author]
