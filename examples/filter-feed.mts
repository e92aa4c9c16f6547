// Prints a page of the posts that a viewer may see: npx tsx filter-feed.mts VIEWER_DID POST_URI...
// docs/feeds.md shows `page` and `announce` inside a feed generator.
const server = process.env.BLOCKSIEVE_SERVER ?? "http://127.0.0.1:2490";
const headers = { authorization: `Bearer ${process.env.BLOCKSIEVE_TOKEN}` };
// With the `mutes` scope, add "mutes" and "scopedMutes".
const include = ["blocks"];
const ATTEMPTS = 3;
/** So that a viewer who is hidden from nearly everyone gets a short page, and not a slow one. */
const ROUNDS = 4;

/** All are at:// URIs. */
type Item = { post: string; repost?: string; parent?: string; grandparent?: string; quote?: string };
/** `cursor` leads to the candidates that come after this one. */
type Candidate = { item: Item; cursor: string };

/** An error throws: no answer must never pass for "nobody is blocked". */
async function call<T>(path: string, request: object): Promise<T> {
  const body = JSON.stringify(request);
  for (let attempt = 1; ; attempt++) {
    const signal = AbortSignal.timeout(5000);
    const reply = await fetch(server + path, { method: "POST", headers, body, signal });
    const text = await reply.text();
    if (reply.ok) return JSON.parse(text);
    if (reply.status !== 503 || attempt === ATTEMPTS) throw new Error(`blocksieve: ${reply.status} ${text}`);
    await new Promise((resume) => setTimeout(resume, 1000 * Number(reply.headers.get("retry-after") ?? 1)));
  }
}

/** Has the authors of these posts fetched, so that no page has to wait for them. */
export async function announce(posts: string[]) {
  await call("/v1/accounts", { dids: posts });
}

async function hidden(viewer: string | undefined, items: Item[]): Promise<Set<number>> {
  // Nobody blocks a logged-out viewer.
  if (!viewer) return new Set();
  const reply = await call<{ hidden: { index: number }[] }>("/v1/feed", { viewer, items, include });
  return new Set(reply.hidden.map(({ index }) => index));
}

/**
 * Takes more candidates than it needs, so that the page is full after some are hidden. Its cursor is
 * that of the last one used, so the next page begins with the surplus.
 */
export async function page(
  viewer: string | undefined,
  take: (cursor: string | undefined, count: number) => Promise<Candidate[]>,
  { limit, cursor }: { limit: number; cursor?: string },
): Promise<{ items: Item[]; cursor?: string }> {
  const items: Item[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    const candidates = await take(cursor, Math.ceil(limit * 1.25));
    if (!candidates.length) return { items };
    const dropped = await hidden(viewer, candidates.map(({ item }) => item));
    for (const [index, candidate] of candidates.entries()) {
      cursor = candidate.cursor;
      if (!dropped.has(index) && items.push(candidate.item) === limit) return { items, cursor };
    }
  }
  return { items, cursor };
}

// A trial from the command line, which a feed leaves out. CURSOR asks for a later page.
const all = process.argv.slice(3).map((post, index) => ({ item: { post }, cursor: `${index + 1}` }));
const take = async (cursor = "0", count: number) => all.slice(Number(cursor), Number(cursor) + count);
const { items, cursor } = await page(process.argv[2], take, { limit: 30, cursor: process.env.CURSOR });
for (const { post } of items) console.log(post);
if (cursor) console.log(`CURSOR=${cursor}`);
