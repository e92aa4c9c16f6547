// Prints the posts that a viewer may see: npx tsx filter-feed.mts VIEWER_DID POST_URI...
const server = process.env.BLOCKSIEVE_SERVER ?? "http://127.0.0.1:2490";
const headers = { authorization: `Bearer ${process.env.BLOCKSIEVE_TOKEN}` };

async function visible(viewer: string, posts: string[]): Promise<string[]> {
  const body = JSON.stringify({ actor: viewer, others: posts, include: ["blocks", "mutes"] });
  const reply = await fetch(`${server}/v1/check`, { method: "POST", headers, body });
  // No answer must never pass for "nobody is blocked".
  if (!reply.ok) throw new Error(await reply.text());
  const { matches } = (await reply.json()) as { matches: { index: number }[] };
  const hidden = new Set(matches.map((match) => match.index));
  return posts.filter((_, index) => !hidden.has(index));
}

console.log((await visible(process.argv[2], process.argv.slice(3))).join("\n"));
