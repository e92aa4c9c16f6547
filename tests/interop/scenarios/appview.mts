// The real AppView shows the same with us as its data plane, and drops from a feed what we hide.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Account } from "../account.mts";
import { SEED } from "../activity.mts";
import { Blocksieve } from "../blocksieve.mts";
import type { AppView } from "../hosts/appview.mts";
import { firehose, pdsUrl } from "../hosts/pds.mts";
import { LOOPBACK, freePort } from "../support/loopback.mts";
import { until } from "../support/wait.mts";
import type { Scenario } from "../trial.mts";

type Ref = { uri: string; cid: string };
type Post = { ref: Ref; root: Ref; parent?: Post; quote?: string };
type Item = {
  post: string;
  repost?: string;
  parent?: string;
  grandparent?: string;
  quote?: string;
};
type Feed = { feed: { feedContext: string }[] };
type Hidden = { hidden: { index: number; reasons: string[] }[] };

const INCLUDE = ["blocks", "mutes", "scopedMutes"];

let draws = 0;
function pick<T>(among: T[]) {
  const digest = createHash("sha256").update(`${SEED} appview ${draws++}`).digest();
  return among[digest.readUInt32LE() % among.length];
}

/** No two lists in force share a member, since either may then be named. */
async function relate(view: AppView, accounts: Account[]) {
  const [a, b, c, d, e, f, g, h] = accounts;
  const [blocking, muting, deleted] = [await a.list(b, c), await d.list(e), await a.list(f)];
  const curated = await a.write({ kind: "list", purpose: "curatelist" });
  await a.write({ kind: "listitem", list: curated.uri, subject: g.did });
  await a.remove(deleted);
  for (const { uri } of [blocking, deleted, curated])
    await h.write({ kind: "listblock", subject: uri });
  await d.write({ kind: "listblock", subject: blocking.uri });
  await view.caughtUp();
  await view.procedure(g, "app.bsky.graph.muteActorList", { list: muting.uri });
  for (const actor of accounts) {
    const others = accounts.filter((other) => other !== actor);
    if (pick([true, false])) await actor.block(pick(others));
    await actor.publish("app.bsky.graph.follow", { subject: pick(others).did });
    for (const scope of [{}, { onlyReposts: true }, { onlyQuoteposts: true }]) {
      await view.procedure(actor, "app.bsky.graph.muteActor", {
        actor: pick(others).did,
        ...scope,
      });
    }
  }
}

async function converse(accounts: Account[]) {
  const posts: Post[] = [];
  for (let count = 0; count < 50; count++) {
    const [parent, quoted] = [0, 1].map(() => pick([pick([undefined, ...posts]), undefined]));
    const ref = await pick(accounts).publish("app.bsky.feed.post", {
      text: `post ${count}`,
      reply: parent && { parent: parent.ref, root: parent.root },
      embed: quoted && { $type: "app.bsky.embed.record", record: quoted.ref },
    });
    posts.push({ ref, root: parent?.root ?? ref, parent, quote: quoted?.ref.uri });
  }
  const toItem = ({ ref, parent, quote }: Post): Item => ({
    post: ref.uri,
    parent: parent?.ref.uri,
    grandparent: parent?.parent?.ref.uri,
    quote,
  });
  const items = posts.map(toItem);
  for (const post of posts.slice(0, 30)) {
    const repost = await pick(accounts).publish("app.bsky.feed.repost", { subject: post.ref });
    items.push({ ...toItem(post), repost: repost.uri });
  }
  return items;
}

export const appView: Scenario = {
  name: "appview",
  needs: "postgres",
  async run(trial) {
    const view = await trial.appView();
    const accounts: Account[] = [];
    for (let n = 0; n < 8; n++) accounts.push(await trial.account(`user${n}`, view.pds));
    await relate(view, accounts);
    const items = await converse(accounts);
    const skeleton = items.map(({ post, repost }, index) => ({
      post,
      reason: repost && { $type: "app.bsky.feed.defs#skeletonReasonRepost", repost },
      feedContext: `${index}`,
    }));
    const feed = await view.feed(accounts[0], skeleton);
    await view.caughtUp();

    const threads = items.filter((item) => item.grandparent && !item.repost).slice(0, 3);
    const queries: [string, string[][]][] = [
      [
        "feed.getFeed",
        [
          ["feed", feed],
          ["limit", "100"],
        ],
      ],
      ["actor.getProfiles", accounts.map(({ did }) => ["actors", did])],
      ["feed.getTimeline", []],
      ...threads.map(({ post }): [string, string[][]] => ["feed.getPostThread", [["uri", post]]]),
    ];
    // A viewer at a time, since the AppView leaves out what it has waited too long for.
    const shown = async (url: string) => {
      const views = [];
      for (const viewer of accounts) {
        const asked = queries.map(([method, params]) =>
          view.query(url, viewer, `app.bsky.${method}`, params),
        );
        views.push(await Promise.all(asked));
      }
      return views;
    };
    const expected = await shown(view.url);
    assert(view.blockCalls > 0, "the AppView never asked about blocks");

    const reasons = new Set<string>();
    const hidesWhatIsDropped = async (ours: Blocksieve) => {
      for (const [at, { did }] of accounts.entries()) {
        const kept = (expected[at][0] as Feed).feed.map((item) => Number(item.feedContext));
        const dropped = [...items.keys()].filter((index) => !kept.includes(index));
        const { hidden } = await ours.post<Hidden>("/v1/feed", {
          viewer: did,
          items,
          include: INCLUDE,
        });
        hidden.forEach((item) => item.reasons.forEach((reason) => reasons.add(reason)));
        if (
          !isDeepStrictEqual(
            hidden.map((item) => item.index),
            dropped,
          )
        )
          return false;
      }
      return true;
    };

    const address = `${LOOPBACK}:${await freePort()}`;
    const flags = ["--dataplane-listen", address, "--dataplane-upstream", view.dataPlane];
    flags.push("--dataplane-upstream-http", "1.1", ...view.bsyncFlags);
    const withFollows = ["--appview-db", view.postgres.url, "--appview-schema", "public"];
    const fronts = [
      await view.frontEnd(`http://${address}`, "1.1"),
      await view.frontEnd(`http://${address}`, "2"),
    ];
    await trial.blocksieve.backfill("--pds", pdsUrl(view.pds));
    // One PDS is this whole network.
    await trial.blocksieve.run("backfill", "--declare-complete");
    for (const [mode, ...more] of [["shadow"], ["serve"], ["serve", ...withFollows]]) {
      await trial.blocksieve.serve(firehose(view.pds), ...flags, "--dataplane-mode", mode, ...more);
      await trial.blocksieve.isFresh();
      await until("/v1/feed hides what getFeed drops", () => hidesWhatIsDropped(trial.blocksieve));
      view.blockCalls = 0;
      await view.postgres.work();
      const views = [await shown(fronts[0]), await shown(fronts[1])];
      const { agreed, answered, onlyOurs, onlyTheirs, unavailable, followsFailed } = (
        await trial.blocksieve.status()
      ).dataplane;
      assert.deepEqual([onlyOurs, onlyTheirs, unavailable], [0, 0, 0]);
      assert.deepEqual(views, [expected, expected]);
      assert(
        mode === "shadow" ? agreed > 0 : answered > 0 && view.blockCalls === 0,
        `${mode}: wrong calls`,
      );
      // On an overloaded machine a few reads of follows time out, and go upstream.
      const { onBlocks } = await view.postgres.work();
      assert(more.length ? onBlocks <= followsFailed && followsFailed < answered / 10 : onBlocks > 0, `${onBlocks} queries of blocks`);
      await trial.blocksieve.stop();
    }

    const copied = new Blocksieve(`${trial.dir}/copied`);
    trial.own({ close: () => copied.kill() });
    await copied.run("import", "--bulk", "always", ...(await view.copyTables(trial.dir)));
    await copied.serve();
    assert(await hidesWhatIsDropped(copied), "the copied tables give other answers");
    trial.compared = `${accounts.length * queries.length} views, ${reasons.size} reasons to hide`;
  },
};
