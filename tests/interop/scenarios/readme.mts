// The README's command for the whole network, against an archive that redirects as the hosted one does.

import assert from "node:assert/strict";
import { Activity } from "../activity.mts";
import { firehose, pdsUrl } from "../hosts/pds.mts";
import { Proxy } from "../support/proxy.mts";
import { eventually, until } from "../support/wait.mts";
import type { Scenario, Trial } from "../trial.mts";

const KEY = "archive-api-key";

async function isRefusedAs(trial: Trial, words: RegExp, seconds: number) {
  const holds = async () => words.test((await trial.blocksieve.refusal()) ?? "");
  assert.ok(await eventually(holds, (seconds + 20) * 1000), `never refused as ${words}`);
}

function answered(trial: Trial) {
  return until("checks are answered", async () => (await trial.blocksieve.status()).ready);
}

/** The default lag is five minutes, which only `slow-readme` waits for. */
async function loadAndFollow(trial: Trial, maxLag?: number) {
  const users = await trial.accounts("user", 12);
  const activity = new Activity(trial.truth, users);
  await activity.run(100);
  for (const user of activity.away) await user.restore();
  await trial.hideInactive();
  const jetstream = await trial.jetstream();

  const { promise: opened, resolve: open } = Promise.withResolvers<undefined>();
  const keysAtCdn: (string | undefined)[] = [];
  const cdn = trial.own(
    await Proxy.start(jetstream.port, (_path, _proxy, { authorization }) => {
      keysAtCdn.push(authorization);
      return opened;
    }),
  );
  const front = trial.own(
    await Proxy.start(jetstream.port, async (path) =>
      /getBlock|getSegment/.test(path) ? new URL(path, `http://${cdn.host}`) : undefined,
    ),
  );
  const stream = `ws://${front.host}${new URL(jetstream.v2).pathname}`;
  const lag = maxLag ? ["--max-lag", `${maxLag}s`] : [];
  await trial.blocksieve.start(stream, "--backfill", "--api-key", KEY, ...lag);
  await until("the download is redirected", () => keysAtCdn.length > 0);
  await isRefusedAs(trial, /^noBackfill.*a backfill is running/, 0);
  open(undefined);
  await activity.run(1);
  await until("the load is whole", async () => {
    await activity.step();
    return (await trial.blocksieve.status()).ready;
  });
  assert.deepEqual(new Set(keysAtCdn), new Set([undefined]));
  assert.equal((await trial.blocksieve.status()).coverage.establishedBy, "archive");
  await activity.run(100);
  await trial.agrees("after the load");

  jetstream.freeze(true);
  await activity.run(30);
  await isRefusedAs(trial, /^behind/, maxLag ?? 300);
  jetstream.freeze(false);
  await answered(trial);
  await trial.agrees("after the thaw");
}

export const readme: Scenario[] = [
  { name: "readme", needs: "jetstream", run: (trial) => loadAndFollow(trial, 15) },
  { name: "slow-readme", needs: "jetstream", isBenchmark: true, run: loadAndFollow },
  {
    // A PDS may have nothing to send, and is told from a relay without a flag.
    name: "quiet-pds",
    async run(trial) {
      await new Activity(trial.truth, await trial.accounts("user", 4)).run(20);
      await trial.hideInactive();
      await trial.blocksieve.start(firehose(trial.pds), "--max-lag", "2s");
      await isRefusedAs(trial, /^noBackfill.*--pds/, 0);
      await trial.blocksieve.backfill("--pds", pdsUrl(trial.pds));
      await isRefusedAs(trial, /^oneHost/, 0);
      const caveats = async () => (await trial.blocksieve.status()).caveats.join();
      await until("silence counts", async () => (await caveats()) === "oneHost,noMutes");
      assert.ok(!(await eventually(async () => /behind/.test(await caveats()), 1500)));
    },
  },
];
