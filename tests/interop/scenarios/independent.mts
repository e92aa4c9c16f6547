// The archive has only one of two PDSes. A relay names both.

import assert from "node:assert/strict";
import { Activity } from "../activity.mts";
import { LOOPBACK } from "../support/loopback.mts";
import { Proxy } from "../support/proxy.mts";
import { until } from "../support/wait.mts";
import type { Scenario } from "../trial.mts";

export const independent: Scenario = {
  name: "independent-servers",
  needs: "jetstream",
  async run(trial) {
    const other = await trial.anotherPds();
    const outsiders = await Promise.all([0, 1, 2, 3, 4].map((n) => trial.account(`outsider${n}`, other)));
    await new Activity(trial.truth, [...(await trial.accounts("user", 5)), ...outsiders]).run(120);
    await trial.hideInactive();
    const hosts = [other.port, 1].map((port) => ({ hostname: `${LOOPBACK}:${port}`, status: "active" }));
    const relay = trial.own(await Proxy.start(trial.pds.port, async () => ({ hosts })));

    const flags = ["--backfill", "--quiet-stream", "--relay", `http://${relay.host}`, ...trial.directory];
    await trial.blocksieve.start((await trial.jetstream()).v2, ...flags);
    await until("it is ready", async () => (await trial.blocksieve.status()).ready);
    await trial.agreesNow("as soon as it is ready");
    assert.deepEqual((await trial.blocksieve.status()).coverage.unreachableServers, [`${LOOPBACK}:1`]);
  },
};
