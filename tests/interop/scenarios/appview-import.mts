// One command loads the real AppView's database, spares and inactive owners included, and the stream
// goes on from before it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { firehose } from "../hosts/pds.mts";
import { until } from "../support/wait.mts";
import type { Scenario } from "../trial.mts";

export const appViewImport: Scenario = {
  name: "appview-import",
  needs: "postgres",
  async run(trial) {
    const [view, ours] = [await trial.appView(), trial.blocksieve];
    const [a, b, c, d, owner] = await Promise.all(
      ["a", "b", "c", "d", "owner"].map((name) => trial.account(`user${name}`, view.pds)),
    );
    const twice = [await a.block(b), await a.block(b)];
    // The AppView promotes the second of these, and loses sight of the third.
    const thrice = [await c.block(d), await c.block(d), await c.block(d)];
    await view.caughtUp();
    await c.remove(thrice[0]);
    await a.subscribe(await owner.list(c));
    await view.caughtUp();
    await view.postgres.sql(`UPDATE actor SET "takedownRef" = 'case' WHERE did = '${owner.did}'`);
    await view.procedure(b, "app.bsky.graph.muteActor", { actor: d.did });
    await view.caughtUp();

    const url = view.postgres.url.replace("interop@", "interop:s3cret@");
    const printed = () => readFileSync(`${trial.dir}/blocksieve-import.log`, "utf8").replace(/^\$ .*/gm, "");
    await assert.rejects(ours.run("import", url, "--appview-schema", "bsky"));
    assert.match(printed(), /try --appview-schema public/);
    await assert.rejects(ours.run("import", `${url}?sslmode=require`));
    await ours.run("import", url);
    assert.doesNotMatch(printed(), /s3cret/);

    const blocks = async () => {
      const facts = await ours.facts([a, b, c, d].map(({ did }) => did));
      return [...facts].filter((fact) => fact.includes(" blocking")).toSorted();
    };
    // The takedown is the AppView's to apply.
    const expected = [`${a.did} blocking ${b.did}`, `${c.did} blocking ${d.did}`, `${a.did} blockingByList ${c.did}`];
    await ours.start();
    await until("it answers", async () => (await ours.status()).ready);
    assert.deepEqual(await blocks(), expected.toSorted());
    const muted = { actor: b.did, others: [d.did], include: ["mutes"] };
    assert.equal((await ours.post<{ matches: [] }>("/v1/check", muted)).matches.length, 1);
    // The stream would bring the spares too, so they are looked for before it runs.
    await ours.stop();
    await ours.run("export", "--output", `${trial.dir}/export.jsonl`);
    const exported = readFileSync(`${trial.dir}/export.jsonl`, "utf8");
    for (const { uri } of [...twice, ...thrice.slice(1)]) assert(exported.includes(uri.split("/").at(-1)!), uri);

    await a.remove(twice[0]);
    await d.block(a);
    await ours.start(firehose(view.pds));
    await until("it answers", async () => (await ours.status()).ready);
    await until("the stream has gone on", async () => (await blocks()).includes(`${d.did} blocking ${a.did}`));
    assert((await blocks()).includes(expected[0]));
    await ours.stop();

    // The last table is slow to read, and meanwhile the primary locks the first.
    await view.postgres.sql(`ALTER TABLE list_mute RENAME TO quick;
      CREATE VIEW list_mute AS SELECT quick.* FROM pg_sleep(20) LEFT JOIN quick ON true`);
    const standby = await view.postgres.standby();
    const cancelled = assert.rejects(ours.run("import", standby));
    const sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    await until("the import is under way", async () => Number(await view.postgres.sql(sleepers, standby)) > 0);
    await view.postgres.sql("ALTER TABLE actor_block ADD COLUMN spare int");
    await cancelled;
    assert.match(printed(), /max_standby_streaming_delay/);
    trial.compared = "spares, a takedown and a mute";
  },
};
