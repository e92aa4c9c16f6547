// A client for blocksieve. Every call has one deadline, and all but `page` fail closed.

import { accountsOf, didOf, hidesItem, mayBeBlocked, pairsOf } from "./rules.js";
import {
  BlocksieveError,
  type Candidate,
  type Explanation,
  type Item,
  type Match,
  type Missing,
  type Page,
  type PageRequest,
  type Settings,
  type ThreadPost,
} from "./types.js";

export * from "./types.js";

const MOST_ITEMS = 10_000;
/** A page may be short after this many rounds, but not empty. */
const ROUNDS = 4;
const MOST_CANDIDATES = 1000;
/** How long a page waits for a viewer who is new to the instance. */
const VIEWER_WAIT_MS = 1000;
/** Left for the instance's reply, once it has stopped waiting for accounts. */
const REPLY_MS = 250;

type Reply = { matches: (Match & { index: number })[]; notKnown?: Missing[] };

const distinct = (uris: string[]) => [...new Set(uris.map(didOf))];
const waitUntil = (time: number) => `${Math.max(0, Math.min(30_000, Math.floor(time - performance.now())))}ms`;

function chunks<T>(all: T[]) {
  return Array.from({ length: Math.ceil(all.length / MOST_ITEMS) }, (_, n) => all.slice(n * MOST_ITEMS, (n + 1) * MOST_ITEMS));
}

function byAccount(others: string[], { matches }: Reply) {
  return new Map(matches.map(({ index, ...match }): [string, Match] => [others[index], match]));
}

export class Blocksieve {
  #server: string;
  #headers: Record<string, string>;
  #timeoutMs: number;
  #include: string[];

  constructor({ server, token, timeoutMs = 2500, mutes = false }: Settings = {}) {
    const env = globalThis.process?.env ?? {};
    const bearer = token ?? env.BLOCKSIEVE_TOKEN;
    this.#server = (server ?? (env.BLOCKSIEVE_SERVER || "http://127.0.0.1:2490")).replace(/\/+$/, "");
    this.#headers = bearer ? { authorization: `Bearer ${bearer}` } : {};
    this.#timeoutMs = timeoutMs;
    this.#include = mutes ? ["blocks", "mutes", "scopedMutes"] : ["blocks"];
  }

  /**
   * The accounts among `others` that are not known to be clear for `actor`, by DID. `others` may be
   * at:// URIs. With `lists`, `actor` may be undefined.
   */
  async check(actor: string | undefined, others: string[], { lists }: { lists?: string[] } = {}) {
    const [deadline, found] = [this.#deadline(), new Map<string, Match>()];
    for (const dids of chunks(distinct(others))) {
      const question = { actor, others: dids, lists, include: this.#include, wait: waitUntil(deadline - REPLY_MS) };
      const reply = await this.#call<Reply>("/v1/check", deadline, question);
      for (const [did, match] of byAccount(dids, reply)) found.set(did, match);
    }
    return found;
  }

  /** The records behind the answer for two accounts, which may be handles. */
  explain(actor: string, other: string) {
    const deadline = this.#deadline();
    const query = new URLSearchParams({ actor, other, wait: waitUntil(deadline - REPLY_MS) });
    return this.#call<Explanation>(`/v1/explain?${query}`, deadline);
  }

  /** Has these accounts, or these posts' authors, fetched before anyone has to wait for them. */
  async announce(accounts: string[]) {
    const deadline = this.#deadline();
    for (const dids of chunks(distinct(accounts))) await this.#call("/v1/accounts", deadline, { dids });
  }

  /**
   * The posts of a thread that may be shown. A reply is hidden by a block between its author and the
   * viewer, the parent's author or the root's author. The replies to a hidden reply go with it.
   */
  async thread<T extends ThreadPost>(viewer: string | undefined, posts: T[]) {
    const [deadline, blocked] = [this.#deadline(), new Set<string>()];
    for (const pairs of chunks([...new Set(posts.flatMap((post) => pairsOf(viewer, post)))])) {
      const question = { pairs: pairs.map((pair) => pair.split(" ")), wait: waitUntil(deadline - REPLY_MS) };
      const { matches } = await this.#call<Reply>("/v1/check", deadline, question);
      for (const match of matches.filter(mayBeBlocked)) blocked.add(pairs[match.index]);
    }
    const replies = new Map<string | undefined, string[]>();
    for (const { post, parent } of posts) {
      if (!replies.has(parent)) replies.set(parent, []);
      replies.get(parent)!.push(post);
    }
    const isBlocked = (post: T) => pairsOf(viewer, post).some((pair) => blocked.has(pair));
    const hidden = new Set(posts.filter(isBlocked).map(({ post }) => post));
    // A set's iterator also visits what is added meanwhile.
    for (const post of hidden) replies.get(post)?.forEach((reply) => hidden.add(reply));
    return posts.filter(({ post }) => !hidden.has(post));
  }

  /**
   * Fills a page of a custom feed. The AppView enforces blocks again, so by default this uses what is
   * known, and falls back to unfiltered candidates. It never gives an empty page with a cursor, at
   * which the AppView would end the feed.
   */
  async page<T extends Item>(request: PageRequest<T>): Promise<Page<T>> {
    const { take, limit } = request;
    const [deadline, items] = [this.#deadline(), [] as T[]];
    let { cursor } = request;
    let unfiltered: string | undefined;
    let count = Math.ceil(limit * 1.25);
    for (let round = 0; round < ROUNDS || !items.length; round++) {
      const candidates = await take(cursor, count);
      if (!candidates.length) return { items, unfiltered };
      let matches, unreadList;
      try {
        ({ matches, unreadList } = await this.#matchesFor(request, candidates, deadline, round === 0));
      } catch (error) {
        if (request.strict || !(error instanceof BlocksieveError)) throw error;
        const rest = candidates.slice(0, limit - items.length);
        return { items: [...items, ...rest.map(({ item }) => item)], cursor: rest.at(-1)?.cursor, unfiltered: error.message };
      }
      if (unreadList) unfiltered = `the list ${unreadList} could not be fetched`;
      for (const candidate of candidates) {
        cursor = candidate.cursor;
        if (!hidesItem(candidate.item, matches)) items.push(candidate.item);
        if (items.length >= limit) return { items, cursor, unfiltered };
      }
      count = Math.min(2 * count, Math.max(count, MOST_CANDIDATES));
    }
    return { items, cursor, unfiltered };
  }

  async #matchesFor<T extends Item>(request: PageRequest<T>, candidates: Candidate<T>[], deadline: number, isFirst: boolean) {
    const { viewer: actor, strict } = request;
    const lists = request.lists?.length ? request.lists : undefined;
    if (!actor && !lists) return { matches: new Map<string, Match>() };
    const ask = (others: string[], until: number) => {
      const allow = strict ? [] : ["notKnown", "behind", "noMutes"];
      const question = { actor, others, lists, allow, include: this.#include, wait: waitUntil(until) };
      return this.#call<Reply>("/v1/check", deadline, question);
    };
    const others = distinct(candidates.flatMap(({ item }) => accountsOf(item)));
    const until = Math.min(performance.now() + VIEWER_WAIT_MS, deadline - REPLY_MS);
    let reply = await ask(others, strict && isFirst ? until : 0);
    // Only the viewer and the lists are worth a wait. One slow author would hold up every page.
    if (isFirst && !strict && reply.notKnown?.some(({ cause }) => cause === "fetching")) {
      await ask(actor ? [actor] : [], until);
      reply = await ask(others, 0);
    }
    const unreadList = reply.notKnown?.find(({ list }) => list && lists?.includes(list))?.list;
    return { matches: byAccount(others, reply), unreadList };
  }

  #deadline() {
    return performance.now() + this.#timeoutMs;
  }

  async #call<T>(path: string, deadline: number, body?: object): Promise<T> {
    const signal = AbortSignal.timeout(Math.max(0, Math.ceil(deadline - performance.now())));
    const request = { method: body ? "POST" : "GET", headers: this.#headers, body: body && JSON.stringify(body), signal };
    let status, reply;
    try {
      const response = await fetch(this.#server + path, request);
      status = response.status;
      reply = await response.json();
    } catch (cause) {
      throw new BlocksieveError("Unreachable", `no answer from ${this.#server}: ${cause}`);
    }
    if (status !== 200) throw new BlocksieveError(reply?.error ?? "Unavailable", reply?.message ?? `status ${status}`, reply?.notKnown);
    return reply;
  }
}
