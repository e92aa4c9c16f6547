// Makes the call that its argument describes, and prints the result. See tests/service/packages.rs.

import { Blocksieve, BlocksieveError, type Item } from "../../clients/typescript/src/index.js";

const { call, viewer, others, items, posts, lists, cursor, strict, mutes, timeout } = JSON.parse(process.argv[2]);
const sieve = new Blocksieve({ mutes, timeoutMs: 1000 * timeout });
const take = (after = "0", count: number) =>
  (items as Item[]).map((item, at) => ({ item, cursor: `${at + 1}` })).slice(Number(after), Number(after) + count);

const calls: Record<string, () => Promise<unknown>> = {
  check: async () => Object.fromEntries(await sieve.check(viewer, others, { lists })),
  explain: async () => (await sieve.explain(viewer, others[0])).flags,
  announce: async () => (await sieve.announce(others)) ?? null,
  thread: async () => (await sieve.thread(viewer, posts)).map(({ post }) => post),
  page: async () => {
    const page = await sieve.page({ viewer, take, limit: 30, cursor, lists, strict });
    return { posts: page.items.map(({ post }) => post), cursor: page.cursor ?? null, unfiltered: Boolean(page.unfiltered) };
  },
};
const asError = (error: unknown) => ({ error: error instanceof BlocksieveError ? error.kind : `${error}` });
console.log(JSON.stringify(await calls[call]().catch(asError)));
