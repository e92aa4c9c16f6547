// A small, whole feed generator: the newest posts, less those that the viewer would not be shown.
//
// FEED_DID is its own DID, JETSTREAM a Jetstream v1's /subscribe URL, and PLC_URL the directory.
// PORT is 3000 by default. HIDDEN_LISTS may name lists whose members are hidden from everyone.

import { createServer } from "node:http";
import { IdResolver } from "@atproto/identity";
import { verifyJwt } from "@atproto/xrpc-server";
import { Blocksieve, type Candidate } from "blocksieve";

const METHOD = "app.bsky.feed.getFeedSkeleton";
const MOST_POSTS = 100_000;

const setting = (name: string) => process.env[name] ?? fail(`set ${name}`);
function fail(message: string): never {
  throw new Error(message);
}

const [feedDid, jetstream] = [setting("FEED_DID"), setting("JETSTREAM")];
const plcUrl = setting("PLC_URL");
// Its own fetch refuses private addresses, which a network for development has.
const identities = new IdResolver({ plcUrl, fetch: plcUrl.startsWith("http://") ? fetch : undefined });
const lists = process.env.HIDDEN_LISTS?.split(",");
const sieve = new Blocksieve();

/** Oldest first. A real feed keeps these in a database, and picks which posts it wants. */
const posts: Candidate[] = [];
let postsSeen = 0;

function index(uri: string, parent?: string) {
  posts.push({ item: { post: uri, parent }, cursor: `${postsSeen++}` });
  if (posts.length > MOST_POSTS) posts.shift();
  // Not awaited: an author whose announcement is lost is fetched when a page needs them.
  sieve.announce([uri]).catch((error) => console.warn(`could not announce: ${error}`));
}

function follow() {
  const socket = new WebSocket(`${jetstream}?wantedCollections=app.bsky.feed.post`);
  socket.addEventListener("open", () => console.log("following the stream"));
  socket.addEventListener("close", () => setTimeout(follow, 1000));
  socket.addEventListener("message", ({ data }) => {
    const { did, commit } = JSON.parse(data);
    if (commit?.operation !== "create") return;
    const parent = commit.record?.reply?.parent?.uri;
    index(`at://${did}/app.bsky.feed.post/${commit.rkey}`, typeof parent === "string" ? parent : undefined);
  });
}

/** The candidates after a cursor, newest first. */
function take(cursor: string | undefined, count: number) {
  const end = Math.max(0, posts.length - (postsSeen - Number(cursor ?? postsSeen)));
  return posts.slice(Math.max(0, end - count), end).toReversed();
}

/** A viewer who is logged out sends no token. */
async function viewerOf(authorization?: string) {
  if (!authorization) return undefined;
  const keyOf = (did: string, isStale: boolean) => identities.did.resolveAtprotoKey(did, isStale);
  return (await verifyJwt(authorization.replace("Bearer ", ""), feedDid, METHOD, keyOf)).iss;
}

async function skeleton(viewer: string | undefined, limit: number, cursor?: string) {
  const page = await sieve.page({ viewer, take, limit, cursor, lists });
  if (page.unfiltered) console.warn(`sent an unfiltered page: ${page.unfiltered}`);
  return { cursor: page.cursor, feed: page.items.map(({ post }) => ({ post })) };
}

createServer(async (request, response) => {
  const send = (status: number, body: object) =>
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  const [path, search] = (request.url ?? "").split("?");
  if (path === "/.well-known/did.json") {
    const serviceEndpoint = `https://${feedDid.replace("did:web:", "")}`;
    const service = [{ id: "#bsky_fg", type: "BskyFeedGenerator", serviceEndpoint }];
    return send(200, { "@context": ["https://www.w3.org/ns/did/v1"], id: feedDid, service });
  }
  if (path !== `/xrpc/${METHOD}`) return send(404, { error: "NotFound" });
  const viewer = await viewerOf(request.headers.authorization).catch(() => null);
  if (viewer === null) return send(401, { error: "AuthenticationRequired" });
  const query = new URLSearchParams(search);
  const limit = Math.min(100, Math.max(1, Math.floor(Number(query.get("limit"))) || 50));
  send(200, await skeleton(viewer, limit, query.get("cursor") ?? undefined));
}).listen(Number(process.env.PORT ?? 3000), "127.0.0.1");

follow();
