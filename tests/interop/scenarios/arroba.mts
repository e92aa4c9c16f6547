// Accounts on arroba, with getRepo off: revisions of 1970, no `since`, and tombstones.

import assert from "node:assert/strict";
import { firehose, pdsUrl, xrpc } from "../hosts/pds.mts";
import type { Scenario, Trial } from "../trial.mts";

async function run(trial: Trial, isOnDemand: boolean) {
  const server = await trial.arroba();
  const users = [];
  for (const name of ["ann", "ben", "cat", "dan"]) users.push(await trial.account(name, server));
  const [ann, ben, cat, dan] = users;
  const mover = await trial.account("mover");
  assert.equal((await fetch(xrpc(server, `sync.getRepo?did=${ann.did}`))).status, 501);

  // More than a page, whose last record matters.
  for (let n = 0; n < 100; n++) await ann.block(ben);
  const last = await ann.block(cat);
  await ben.subscribe(await cat.list(ann, dan));
  await dan.block(ann);
  const fromBefore = await mover.block(ann);

  const flags = ["--quiet-stream", ...trial.directory];
  if (isOnDemand) flags.push("--on-demand");
  await trial.blocksieve.serve(firehose(server), ...flags);
  if (!isOnDemand) {
    await trial.blocksieve.backfill("--pds", pdsUrl(server), ...trial.directory);
    await trial.blocksieve.backfill("--pds", pdsUrl(trial.pds), ...trial.directory);
  }
  await trial.agreesSoon("after the first fetches");

  await ann.remove(last);
  await cat.block(ben);
  await trial.agreesSoon("after changes");

  // It sends no #sync, and its revisions fall by 56 years.
  await mover.moveToArroba(server, trial.plcUrl);
  await mover.remove(fromBefore);
  await mover.block(cat);
  await trial.agreesSoon("after a move");

  await dan.delete();
  await trial.agreesSoon("after a tombstone");
}

export const arroba: Scenario[] = [
  { name: "arroba-on-demand", needs: "arroba", run: (trial) => run(trial, true) },
  { name: "arroba-whole", needs: "arroba", run: (trial) => run(trial, false) },
];
