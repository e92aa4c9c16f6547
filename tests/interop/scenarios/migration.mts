// An account moves in. Its new PDS announces a revision above that of the repository it serves.

import { firehose } from "../hosts/pds.mts";
import type { Proxy } from "../support/proxy.mts";
import type { Scenario, Trial } from "../trial.mts";

/**
 * A moved repository is signed with its old key until the next write, and Jetstream and Tap refuse
 * it. So their `relay` is held up until there has been one: otherwise they have nothing to pass on.
 */
async function moveIn(trial: Trial, stream: string, relay?: Proxy, ...flags: string[]) {
  await trial.blocksieve.serve(stream, ...flags);
  const [blocked, member, subscriber, later] = await trial.accounts("local", 4);
  const mover = await trial.account("mover", await trial.anotherPds());
  const block = await mover.block(blocked);
  await subscriber.subscribe(await mover.list(member));
  await mover.subscribe(await subscriber.list(blocked));

  relay?.hold();
  await mover.moveTo(trial.pds);
  if (relay) await mover.write({ kind: "follow", subject: later.did });
  relay?.release();
  await trial.agrees("after the move");

  await mover.remove(block);
  await mover.block(later);
  await trial.agrees("after writes at the new PDS");
}

export const migration: Scenario[] = [
  { name: "migration-firehose", run: (trial) => moveIn(trial, firehose(trial.pds)) },
  {
    name: "migration-jetstream",
    needs: "jetstream",
    async run(trial) {
      const { v2, relay } = await trial.jetstream();
      await moveIn(trial, v2, relay);
    },
  },
  {
    name: "migration-jetstream-refetch",
    needs: "jetstream",
    async run(trial) {
      const { v2 } = await trial.jetstream();
      await moveIn(trial, v2, undefined, ...trial.directory);
    },
  },
  {
    name: "migration-tap",
    needs: "tap",
    async run(trial) {
      const { channel, relay } = await trial.tap();
      await moveIn(trial, channel, relay);
    },
  },
];
