// What a bot or an app asks. See docs/bots.md.

import { Blocksieve, type ThreadPost } from "blocksieve";

const sieve = new Blocksieve();

/** Throws if there is no answer, so the bot stays silent. */
export async function mayReplyTo(bot: string, post: string) {
  const matches = await sieve.check(bot, [post]);
  return matches.size === 0;
}

export async function shownOf(viewer: string | undefined, posts: ThreadPost[]) {
  return await sieve.thread(viewer, posts);
}

export async function membersAmong(list: string, accounts: string[]) {
  const matches = await sieve.check(undefined, accounts, { lists: [list] });
  return [...matches].filter(([, match]) => match.onLists).map(([did]) => did);
}
