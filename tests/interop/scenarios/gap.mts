// Blocks are removed during a gap. A newer archive has no deletes for them: they are just absent.

import assert from "node:assert/strict";
import { until } from "../support/wait.mts";
import type { Scenario, Trial } from "../trial.mts";

/** Follows one Jetstream, stops, and gives another that crawled after some unblocks and a block. */
async function missUnblocks(trial: Trial, address: "same" | "new", ...flags: string[]) {
  const [hasBlocks, hasFollows, late] = [
    await trial.account("has-blocks"),
    await trial.account("has-follows"),
    await trial.account("late"),
  ];
  const [spared, kept] = await trial.accounts("target", 2);
  const old = await trial.jetstream();
  await trial.blocksieve.serve(old.v2, ...flags);
  await hasBlocks.block(kept);
  // This account will have no row in the collections that a backfill wants.
  await hasFollows.write({ kind: "follow", subject: kept.did });
  const blocks = [await hasBlocks.block(spared), await hasFollows.block(spared)];
  await trial.agrees("before the gap");
  await trial.blocksieve.stop();
  await old.kill();

  await hasBlocks.remove(blocks[0]);
  await hasFollows.remove(blocks[1]);
  await late.block(kept);
  return trial.jetstream(address === "same" ? old.port : undefined);
}

async function isHealed(trial: Trial) {
  // Both can be wrong, and one should not hide the other.
  const faults: string[] = [];
  await trial.agrees("after the backfill").catch((error: Error) => faults.push(error.message));
  const { gaps, gapDetails } = await trial.blocksieve.stream();
  if (gaps !== 0)
    faults.push(`gaps is ${gaps} (${gapDetails.map(({ cause }) => cause).join("; ")})`);
  assert.ok(faults.length === 0, faults.join(", and "));
}

export const gap: Scenario[] = [
  {
    name: "gap-unattended",
    needs: "jetstream",
    async run(trial) {
      const newer = await missUnblocks(trial, "same", "--backfill");
      await trial.blocksieve.serve(newer.v2, "--backfill", ...trial.directory);
      await until("it has loaded again", () => trial.blocksieve.log().split("the backfill is done").length > 2);
      await isHealed(trial);
    },
  },
  {
    name: "gap-backfill-online",
    needs: "jetstream",
    async run(trial) {
      const newer = await missUnblocks(trial, "new");
      await trial.blocksieve.serve(newer.v2, ...trial.directory);
      await until("the gap is noticed", async () => (await trial.blocksieve.stream()).gaps > 0);
      await trial.blocksieve.backfill("--jetstream", newer.url);
      await isHealed(trial);
    },
  },
  ...(["same", "new"] as const).map((address): Scenario => ({
    name: `gap-backfill-offline-${address}-host`,
    needs: "jetstream",
    async run(trial) {
      const newer = await missUnblocks(trial, address);
      await trial.blocksieve.backfill("--jetstream", newer.url);
      await trial.blocksieve.serve(newer.v2, ...trial.directory);
      await isHealed(trial);
    },
  })),
];
