// The example feed generator, behind the real AppView's getFeed, while things fail.

import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import net from "node:net";
import { Secp256k1Keypair } from "@atproto/crypto";
import * as plc from "@did-plc/lib";
import type { Account } from "../account.mts";
import { LOOPBACK, freePort, listen } from "../support/loopback.mts";
import { Program } from "../support/program.mts";
import { until } from "../support/wait.mts";
import type { Scenario, Trial } from "../trial.mts";

const ROOT = `${import.meta.dirname}/../../..`;

type Feed = { cursor?: string; feed: { post: { uri: string } }[] };

async function register(trial: Trial, port: number) {
  const key = await Secp256k1Keypair.create();
  const services = { bsky_fg: { type: "BskyFeedGenerator", endpoint: `http://localhost:${port}` } };
  const keys = { verificationMethods: { atproto: key.did() }, rotationKeys: [key.did()] };
  const operation = await plc.signOperation({ type: "plc_operation", ...keys, alsoKnownAs: [], services, prev: null }, key as never);
  const did = await plc.didForCreateOp(operation);
  await new plc.Client(trial.plcUrl).sendOperation(did, operation);
  return did;
}

/** Runs a copy of the example, as a user would, with its packages beside it. */
function startGenerator(trial: Trial, settings: Record<string, string>) {
  const dir = `${trial.dir}/generator`;
  mkdirSync(`${dir}/node_modules`, { recursive: true });
  cpSync(`${ROOT}/examples/feed-generator/main.mts`, `${dir}/main.mts`);
  symlinkSync(`${ROOT}/tests/interop/node_modules/@atproto`, `${dir}/node_modules/@atproto`);
  symlinkSync(`${ROOT}/clients/typescript`, `${dir}/node_modules/blocksieve`);
  const variables = Object.entries(settings).map((pair) => pair.join("="));
  const command = [...variables, process.execPath, "--experimental-strip-types", `${dir}/main.mts`];
  const program = new Program("/usr/bin/env", command, `${dir}.log`);
  trial.own({ close: () => program.kill() });
  return { program, log: () => readFileSync(`${dir}.log`, "utf8") };
}

async function write(author: Account, count: number) {
  const uris = [];
  for (let n = 0; n < count; n++) uris.unshift((await author.publish("app.bsky.feed.post", { text: `${n}` })).uri);
  return uris;
}

export const feed: Scenario = {
  name: "feed-generator",
  needs: "postgres",
  async run(trial) {
    const view = await trial.appView();
    const names = ["viewer", "friend", "troll", "spammer", "hanging"];
    const [viewer, friend, troll, spammer, hanging] = await Promise.all(names.map((name) => trial.account(name, view.pds)));
    await viewer.block(troll);
    const spam = await friend.list(spammer);

    // For blocksieve alone, one account's server takes connections and never answers.
    const silent = net.createServer(() => {}).unref();
    const directory = await trial.directoryThatMoves(hanging.did, `http://${LOOPBACK}:${await listen(silent)}`);
    const jetstream = await trial.jetstream(undefined, view.pds);
    await trial.blocksieve.serve(jetstream.v2, "--on-demand", "--strict", "--quiet-stream", "--private-network", "--directory", directory);
    const port = await freePort();
    const did = await register(trial, port);
    const { program, log } = startGenerator(trial, {
      PORT: `${port}`,
      FEED_DID: did,
      JETSTREAM: jetstream.v1,
      PLC_URL: trial.modernDirectory,
      BLOCKSIEVE_SERVER: trial.blocksieve.url!,
      HIDDEN_LISTS: spam.uri,
    });
    await program.until("follows the stream", async () => log().includes("following the stream"));
    const { uri } = await friend.publish("app.bsky.feed.generator", { did, displayName: "Newest" });

    const page = async (account: Account, cursor?: string) => {
      const reply = await view.getFeed<Feed>(account, did, { feed: uri, limit: "30", ...(cursor && { cursor }) });
      return { posts: reply.feed.map(({ post }) => post.uri), cursor: reply.cursor };
    };
    const indexed = async (newest: string) => {
      await view.caughtUp();
      await until("the generator has indexed", async () => (await page(friend)).posts[0] === newest);
    };

    const older = await write(friend, 35);
    // Jetstream keeps each account's events in order, but not those of different accounts.
    await indexed(older[0]);
    const slow = await write(hanging, 1);
    await write(spammer, 3);
    const trolling = await write(troll, 160);
    await indexed(trolling[0]);

    const first = await page(viewer);
    assert.deepEqual(first.posts, [...slow, ...older.slice(0, 29)], "past 160 blocked posts, a list and a slow author");
    assert.deepEqual((await page(viewer, first.cursor)).posts, older.slice(29));
    assert.deepEqual((await page(hanging)).posts, trolling.slice(0, 30), "for a viewer whose server hangs");
    assert.doesNotMatch(log(), /unfiltered/);

    await trial.blocksieve.stop();
    assert.deepEqual((await page(friend)).posts, trolling.slice(0, 30), "with blocksieve stopped");
    assert.deepEqual((await page(viewer)).posts, [], "the AppView still enforces the block");
    assert.match(log(), /sent an unfiltered page/);
    trial.compared = "pages through getFeed";
  },
};
