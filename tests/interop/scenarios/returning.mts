// An account is inactive while everything is loaded, so that its records are not, and then returns.

import type { Account } from "../account.mts";
import { firehose, pdsUrl } from "../hosts/pds.mts";
import type { Scenario, Trial } from "../trial.mts";

type Absence = "deactivated" | "takendown";

/** Gives an account that has left behind a block, and a list that another subscribes to. */
async function absentee(trial: Trial, absence: Absence) {
  const away = await trial.account(absence);
  const [blocked, member, subscriber] = await trial.accounts("user", 3);
  await blocked.block(member);
  await away.block(blocked);
  await subscriber.subscribe(await away.list(member));
  await (absence === "deactivated" ? away.deactivate() : away.takeDown());
  await trial.hideInactive();
  return away;
}

async function returns(trial: Trial, away: Account) {
  await trial.agrees("after the backfill");
  await away.restore();
  await trial.agrees("after the return");
}

// A PDS sends #sync after a reactivation, but only #account when a takedown is lifted.
export const returning = (["deactivated", "takendown"] as const).flatMap((absence): Scenario[] => [
  {
    name: `return-${absence}-firehose`,
    async run(trial) {
      const away = await absentee(trial, absence);
      await trial.blocksieve.serve(firehose(trial.pds));
      await trial.blocksieve.backfill("--pds", pdsUrl(trial.pds));
      await returns(trial, away);
    },
  },
  {
    name: `return-${absence}-jetstream`,
    needs: "jetstream",
    async run(trial) {
      const away = await absentee(trial, absence);
      const jetstream = await trial.jetstream();
      // Jetstream fetches the repository on that #sync. After a takedown it has nothing to give.
      const flags = absence === "takendown" ? trial.directory : [];
      await trial.blocksieve.serve(jetstream.v2, ...flags);
      await trial.blocksieve.backfill("--jetstream", jetstream.url);
      await returns(trial, away);
    },
  },
]);
