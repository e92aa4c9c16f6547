// From an empty disk, with accounts on two servers: every answer is right or NotKnown, and in the end right.

import assert from "node:assert/strict";
import type { Account } from "../account.mts";
import { Activity } from "../activity.mts";
import { Relay } from "../hosts/relay.mts";
import { until } from "../support/wait.mts";
import type { Scenario, Trial } from "../trial.mts";
import { FLAGS } from "../truth.mts";

type Match = { index: number; error?: string } & Record<string, unknown>;

async function ask(trial: Trial, accounts: Account[], wait: string) {
  const pairs = accounts.flatMap((actor) => accounts.map((other) => [actor, other]));
  const body = { pairs: pairs.map((pair) => pair.map(({ did }) => did)), wait };
  const { matches } = await trial.blocksieve.post<{ matches: Match[] }>("/v1/check", body);
  return pairs.map(([actor, other], at) => ({ actor, other, match: matches.find(({ index }) => index === at) }));
}

/** Gives how many pairs of active accounts are not known. Call it once the stream has caught up. */
async function isNeverWrong(trial: Trial, accounts: Account[], wait: string) {
  const [facts, answers] = [trial.truth.facts(), await ask(trial, accounts, wait)];
  for (const { actor, other, match } of answers.filter((answer) => answer.match?.error !== "NotKnown")) {
    // One block settles a pair, whatever else is not known.
    const isSettled = FLAGS.some((flag) => match?.[flag]);
    for (const flag of FLAGS.filter((each) => !isSettled || match?.[each])) {
      const fact = `${actor.did} ${flag} ${other.did}`;
      assert.equal(match?.[flag] === true, facts.has(fact), `${actor.name} ${flag} ${other.name}`);
    }
  }
  // No server gives out the blocks of an inactive account.
  const isServed = ({ status }: Account) => status === "active";
  return answers.filter(({ actor, other, match }) => match?.error && isServed(actor) && isServed(other)).length;
}

/** Waits until a block that this account makes now, and its removal, have come down the stream. */
async function catchesUp(trial: Trial, marker: Account, marked: Account) {
  const shows = async () => (await ask(trial, [marker, marked], "5s")).some(({ match }) => match?.blocking);
  await shows();
  const block = await marker.block(marked);
  await until("a marker shows", shows);
  await marker.remove(block);
  await until("a marker has gone", async () => !(await shows()));
}

export const onDemand: Scenario[] = [
  {
    name: "on-demand",
    async run(trial) {
      const servers = [trial.pds, await trial.anotherPds()];
      const on = (name: string, count: number) =>
        Promise.all(Array.from({ length: count }, (_, n) => trial.account(`${name}${n}`, servers[n % 2])));
      const [users, markers, [mover, cutOff]] = [await on("user", 16), await on("mark", 2), await on("other", 2)];
      const settles = async () => {
        await catchesUp(trial, markers[0], markers[1]);
        await catchesUp(trial, markers[1], markers[0]);
      };
      const activity = new Activity(trial.truth, users);
      await activity.run(150);
      // More than a page, whose last record matters.
      await users.find(({ status }) => status === "active")!.subscribe(await mover.list(...users));
      await mover.block(cutOff);
      for (let n = 0; n < 100; n++) await mover.block(users[0]);
      await cutOff.block(mover);
      await trial.hideInactive();
      trial.truth.unserved.clear();

      const relay = trial.own(await Relay.start(...servers));
      await trial.blocksieve.serve(relay.url, "--on-demand", "--strict", "--quiet-stream", ...trial.directory);
      for (const count of [3, 6, 9]) {
        // These are fetched while they change, and the next one while it is asked about.
        await Promise.all([activity.run(60), ask(trial, users.slice(0, count), "0s")]);
        await settles();
        await isNeverWrong(trial, users.slice(0, count + 1), "0s");
        assert.equal(await isNeverWrong(trial, users.slice(0, count + 1), "10s"), 0);
      }

      await isNeverWrong(trial, [mover, ...users.slice(0, 10)], "10s");
      await mover.moveTo(servers[1]);
      await mover.block(users[1]);
      await settles();
      assert.equal(await isNeverWrong(trial, [mover, ...users.slice(0, 10)], "10s"), 0);

      // The second server stops answering. What was fetched from it still counts.
      const listener = servers[1].server.server!;
      listener.close();
      listener.closeAllConnections();
      try {
        assert.equal(await isNeverWrong(trial, [mover, cutOff], "10s"), 0, "the block that we hold settles it");
        assert.ok((await isNeverWrong(trial, users, "10s")) > 0);
        assert.ok((await trial.blocksieve.status()).accounts.unreachable > 0);
      } finally {
        listener.listen(servers[1].port);
      }

      for (const user of activity.away) await user.restore();
      await settles();
      const all = [...users, mover, cutOff];
      await until("all are reached", async () => (await isNeverWrong(trial, all, "10s")) === 0);
      trial.compared = `${all.length ** 2} pairs`;
    },
  },
  {
    name: "on-demand-jetstream",
    needs: "jetstream",
    async run(trial) {
      const activity = new Activity(trial.truth, await trial.accounts("user", 12));
      await activity.run(100);
      await trial.hideInactive();
      await trial.blocksieve.serve((await trial.jetstream()).v2, "--on-demand", ...trial.directory);
      await trial.agrees("from an empty disk");
      await trial.blocksieve.stop();
      await activity.run(100);
      for (const user of activity.away) await user.restore();

      // Another host, which began after our last event: a gap.
      await trial.blocksieve.serve((await trial.jetstream()).v2, "--on-demand", ...trial.directory);
      await trial.agrees("after the gap");
      assert.ok((await trial.blocksieve.stream()).gaps > 0);
    },
  },
];
