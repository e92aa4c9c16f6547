// Follows docs/appview.md from top to bottom, through PgBouncer, with a role that has only its grants.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { firehose } from "../hosts/pds.mts";
import { POSTGRES } from "../hosts/postgres.mts";
import { get } from "../support/http.mts";
import { LOOPBACK, freePort } from "../support/loopback.mts";
import { Program } from "../support/program.mts";
import { eventually, until } from "../support/wait.mts";
import type { Scenario } from "../trial.mts";

const GUIDE = readFileSync(`${import.meta.dirname}/../../../docs/appview.md`, "utf8");
const [ROLE, IMPORT, COPY, SERVE] = [...GUIDE.matchAll(/```(?:sql|sh)\n([^]*?)```/g)].map((found) => found[1]);

type Status = { ready: boolean; caveats: string[]; dataplane: Record<string, number> };
type Profile = { viewer: { blockingByList?: { uri: string } } };

export const appViewGuide: Scenario = {
  name: "appview-guide",
  needs: "postgres",
  async run(trial) {
    const view = await trial.appView("bsky");
    const names = ["viewer", "troll", "first", "second"];
    const [viewer, troll, ...owners] = await Promise.all(names.map((name) => trial.account(name, view.pds)));
    const lists = [await owners[0].list(troll), await owners[1].list(troll)];
    for (const list of lists) await viewer.subscribe(list);
    await view.caughtUp();
    await view.procedure(troll, "app.bsky.graph.muteActor", { actor: viewer.did });
    await view.caughtUp();
    const takeDown = (table: string, where: string) =>
      view.postgres.sql(`UPDATE bsky.actor SET "takedownRef" = NULL; UPDATE bsky.record SET "takedownRef" = NULL;
        UPDATE bsky.${table} SET "takedownRef" = 'case' WHERE ${where}`);
    await takeDown("actor", "true");

    await view.postgres.sql(ROLE);
    const [address, plane] = [`${LOOPBACK}:${await freePort()}`, `${LOOPBACK}:${await freePort()}`];
    const [, bsync, , key] = view.bsyncFlags;
    const pooled = await view.postgres.pooled("blocksieve");
    const shell = (script: string, folder: string, url = `${pooled}?pgbouncer=true`) => {
      mkdirSync(`${trial.dir}/${folder}`, { recursive: true });
      const variables = {
        PATH: `${dirname(process.env.BLOCKSIEVE!)}:${POSTGRES}`,
        BLOCKSIEVE_LISTEN: address,
        BLOCKSIEVE_BSYNC_KEY: key,
        DATABASE_URL: url,
        STREAM: firehose(view.pds),
        BSYNC: bsync,
        DATAPLANE: view.dataPlane,
      };
      const settings = Object.entries(variables).map((pair) => pair.join("="));
      const command = ["-C", `${trial.dir}/${folder}`, ...settings, "/bin/bash", "-ec", script];
      return new Program("/usr/bin/env", command, `${trial.dir}/guide.log`);
    };
    await shell(IMPORT, "imported").succeeds();
    await shell(COPY, "copied", pooled).succeeds();
    await takeDown("actor", "false");

    const status = () => get<Status>(`http://${address}/v1/status`);
    const serve = async (mode: string) => {
      const server = shell(`exec /usr/bin/env ${SERVE.replace("127.0.0.1:2491", plane).replace("shadow", mode)}`, "imported");
      trial.own({ close: () => server.kill() });
      await server.until("is current", () => status().then(({ ready, caveats }) => ready && !caveats.length, () => false));
      return server;
    };
    const front = await view.frontEnd(`http://${plane}`, "2");
    const profile = (url: string, actor = troll) => view.query<Profile>(url, viewer, "app.bsky.actor.getProfile", [["actor", actor.did]]);
    const many = () => Promise.all(Array.from({ length: 20 }, () => profile(front, owners[0])));

    const shadow = await serve("shadow");
    await until("it agrees", async () => (await many()) && (await status()).dataplane.agreed > 0);
    assert.equal((await status()).dataplane.followsFailed, 0);
    await shadow.stop();

    await assert.rejects(profile(view.url), /500/, "the stock data plane fails at two lists with one member");
    await serve("serve");
    await until("it answers", async () => (await many()) && (await status()).dataplane.spared >= 100);
    for (const [at, list] of lists.entries()) {
      for (const [table, where] of [["record", `uri = '${list.uri}'`], ["actor", `did = '${list.author}'`]]) {
        await takeDown(table, where);
        assert.equal((await profile(front)).viewer.blockingByList?.uri, lists[1 - at].uri, `with a takedown in ${table}`);
      }
    }
    assert.equal((await status()).dataplane.followsFailed, 0);

    // With an instance that is down among its URLs, the AppView tries another.
    const spare = await view.frontEnd(`http://${LOOPBACK}:${await freePort()} http://${plane}`, "2");
    assert.ok(!(await eventually(() => profile(spare).then(() => false, () => true), 1000)), "a call failed");
    trial.compared = "the guide, and four takedowns";
  },
};
