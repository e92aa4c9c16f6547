// Which matches hide what, as in the reference AppView.

import type { Item, Match, ThreadPost } from "./types.js";

/** An at:// URI stands for its author. */
export const didOf = (uri: string) => (uri.startsWith("at://") ? uri.split("/")[2] : uri);

/** Whether there is a block either way, or no answer. */
export const mayBeBlocked = (match?: Match) =>
  Boolean(match?.error || match?.blocking || match?.blockedBy || match?.blockingByList || match?.blockedByList);

export const hidesAuthor = (match?: Match) =>
  mayBeBlocked(match) || Boolean(match?.muted || match?.mutedByList || match?.onLists);

export const accountsOf = ({ post, repost, parent, grandparent }: Item) =>
  [post, repost, parent, grandparent].filter((uri) => uri !== undefined);

export function hidesItem({ post, repost, parent, grandparent, quote }: Item, matches: Map<string, Match>) {
  const of = (uri?: string) => (uri === undefined ? undefined : matches.get(didOf(uri)));
  return (
    hidesAuthor(of(post)) ||
    Boolean(quote?.includes("/app.bsky.feed.post/") && of(post)?.mutedQuoteposts) ||
    hidesAuthor(of(repost)) ||
    Boolean(of(repost)?.mutedReposts) ||
    mayBeBlocked(of(parent)) ||
    mayBeBlocked(of(grandparent))
  );
}

/** The pairs of accounts between which a block hides this post. */
export function pairsOf(viewer: string | undefined, { post, parent, root }: ThreadPost) {
  const others = [viewer, parent, root].filter((uri) => uri !== undefined).map(didOf);
  return others.filter((other) => other !== didOf(post)).map((other) => [other, didOf(post)].sort().join(" "));
}
