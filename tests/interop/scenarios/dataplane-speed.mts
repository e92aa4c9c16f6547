// What a user of the real AppView feels with us and without, and what passing a call through adds.
// The AppView, its data plane and the client share this process.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import type { Account } from "../account.mts";
import type { AppView } from "../hosts/appview.mts";
import { firehose } from "../hosts/pds.mts";
import { LOOPBACK, freePort } from "../support/loopback.mts";
import { Program } from "../support/program.mts";
import type { Scenario, Trial } from "../trial.mts";

const ACCOUNTS = 500_000;
const AUTHORS = 30;
const LISTS = 10_200;
/** The heavy viewer is on the lists below this number, and subscriptions are to the rest. */
const HEAVY_LISTS = 10_000;
const ROUNDS = 7;
const PAGES_A_ROUND = 12;

const did = (account: string) => `'did:plc:' || lpad(translate((${account})::text, '0189', 'abcd'), 24, 'z')`;
const subscribes = (account: string, list: string, from: string) => `
  INSERT INTO list_block (uri, cid, creator, "subjectUri", "createdAt", "indexedAt")
    SELECT 'at://' || ${account} || '/app.bsky.graph.listblock/r' || l, '', ${account}, uri, '', ''
    FROM ${from} JOIN lists ON l = ${HEAVY_LISTS} + (${list}) % ${LISTS - HEAVY_LISTS};`;

/** Five million blocks, a million list items, and a subscription for every tenth account. */
function fill(people: Account[], heavy: Account) {
  const real = `unnest(ARRAY['${people.map((account) => account.did).join("','")}']) WITH ORDINALITY AS people (p, n)`;
  return `
  INSERT INTO actor_block SELECT 'at://' || a || '/app.bsky.graph.block/r' || k, '', a, b, '', ''
    FROM generate_series(0, ${ACCOUNTS - 1}) n, generate_series(1, 10) k,
    LATERAL (SELECT ${did("n")} a, ${did(`(n + k * 7919) % ${ACCOUNTS}`)} b) dids;
  INSERT INTO actor_block SELECT 'at://' || p || '/app.bsky.graph.block/r' || k, '', p, ${did("n * 100 + k")}, '', ''
    FROM ${real}, generate_series(1, 10) k;
  CREATE TEMP TABLE lists AS SELECT l, ${did("l")} AS owner, 'at://' || ${did("l")} || '/app.bsky.graph.list/l' AS uri
    FROM generate_series(0, ${LISTS - 1}) l;
  INSERT INTO list (uri, cid, creator, name, purpose, "createdAt", "indexedAt")
    SELECT uri, '', owner, 'A list', 'app.bsky.graph.defs#modlist', '', '' FROM lists;
  INSERT INTO list_item (uri, cid, creator, "subjectDid", "listUri", "createdAt", "indexedAt")
    SELECT 'at://' || owner || '/app.bsky.graph.listitem/r' || k, '', owner,
      CASE WHEN k = 0 AND l < ${HEAVY_LISTS} THEN '${heavy.did}' ELSE ${did(`(k * 4999 + l * 37) % ${ACCOUNTS}`)} END, uri, '', ''
    FROM lists, generate_series(0, 99) k;
  ${subscribes(did("n"), "n / 10", `generate_series(0, ${ACCOUNTS - 1}, 10) n`)}
  ${subscribes("p", "n", `(SELECT * FROM ${real} WHERE n % 10 = 3) some_people`)}
  ${subscribes(`'${heavy.did}'`, "n", "generate_series(1, 20) n")}
  ANALYZE`;
}

const PING = Buffer.from(
  "POST /bsky.Service/Ping HTTP/1.1\r\nhost: localhost\r\nte: trailers\r\ncontent-type: application/grpc\r\ncontent-length: 5\r\n\r\n\0\0\0\0\0",
);

const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The median time of calls that go one at a time, in µs. */
async function ping(url: string) {
  const socket = connect(Number(new URL(url).port), LOOPBACK).setNoDelay().setEncoding("latin1");
  await once(socket, "connect");
  const times: number[] = [];
  let [began, reply] = [performance.now(), ""];
  socket.write(PING);
  for await (const text of socket) {
    reply += text;
    if (!/\r\n0\r\n(.+\r\n)+\r\n$/.test(reply)) continue;
    assert.match(reply, /grpc-status: 0/i);
    if (times.push(1000 * (performance.now() - began)) === 1000) break;
    [began, reply] = [performance.now(), ""];
    socket.write(PING);
  }
  return median(times);
}

async function passingThrough(trial: Trial, view: AppView, ours: string) {
  const port = await freePort();
  const ends = [`TCP-LISTEN:${port},bind=${LOOPBACK},fork,nodelay`, `TCP:${new URL(view.dataPlane).host},nodelay`];
  const hop = new Program("/usr/bin/socat", ends, `${trial.dir}/socat.log`);
  trial.own({ close: () => hop.kill() });
  const urls = [view.dataPlane, `http://${LOOPBACK}:${port}`, ours];
  await hop.until("listens", () => ping(urls[1]).then(Boolean, () => false));
  const times: number[][] = [[], [], []];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [at, url] of urls.entries()) times[at].push(await ping(url));
  }
  const [direct, bare, through] = times.map((each) => Math.round(median(each)));
  console.log(`\nPing takes ${direct} µs directly, ${bare} through socat, and ${through} through blocksieve.`);
}

/** Each author posts twice, and replies to the first post of all. Gives that post. */
async function converse(authors: Account[], viewers: Account[]) {
  const root = await authors[0].publish("app.bsky.feed.post", { text: "the first" });
  for (const author of authors) {
    for (const viewer of viewers) await viewer.publish("app.bsky.graph.follow", { subject: author.did });
    await author.publish("app.bsky.feed.post", { text: "a reply", reply: { root, parent: root } });
    for (const text of ["one", "two"]) await author.publish("app.bsky.feed.post", { text });
  }
  return root.uri;
}

export const dataPlaneSpeed: Scenario = {
  name: "bench-dataplane",
  needs: "postgres",
  isBenchmark: true,
  async run(trial) {
    const view = await trial.appView();
    const people: Account[] = [];
    for (let n = 0; n < 2 + AUTHORS; n++) people.push(await trial.account(`user${n}`, view.pds));
    const [ordinary, heavy, ...authors] = people;
    const thread = await converse(authors, [ordinary, heavy]);
    await view.caughtUp();
    await view.postgres.sql(fill(people, heavy));
    const began = performance.now();
    await trial.blocksieve.run("import", view.postgres.url);
    console.log(`The import took ${Math.round((performance.now() - began) / 1000)} s.\n`);
    await view.postgres.sql("VACUUM");
    const ours = `http://${LOOPBACK}:${await freePort()}`;
    const flags = ["--dataplane-listen", new URL(ours).host, "--dataplane-upstream", view.dataPlane];
    await trial.blocksieve.serve(firehose(view.pds), ...flags, "--appview-db", view.postgres.url, ...view.bsyncFlags);
    await trial.blocksieve.isFresh();
    const fronts = [await view.frontEnd(view.dataPlane, "1.1"), await view.frontEnd(ours, "1.1")];

    console.log("| Without us, and with | ms | statements | PostgreSQL's ms |\n|---|---|---|---|");
    for (const [name, viewer] of Object.entries({ ordinary, heavy })) {
      for (const [method, params] of Object.entries({ getTimeline: [], getPostThread: [["uri", thread]] })) {
        const page = (front: string) => view.query(front, viewer, `app.bsky.feed.${method}`, params);
        assert.deepEqual(await page(fronts[1]), await page(fronts[0]));
        const rounds: number[][][] = [[], []];
        for (let round = 0; round < ROUNDS; round++) {
          for (const [at, front] of fronts.entries()) {
            const times = [];
            await view.postgres.work();
            for (let count = 0; count < PAGES_A_ROUND; count++) {
              const asked = performance.now();
              await page(front);
              times.push(performance.now() - asked);
            }
            const { statements, millis } = await view.postgres.work();
            rounds[at].push([median(times), statements / PAGES_A_ROUND, millis / PAGES_A_ROUND]);
          }
        }
        const both = (column: number) => rounds.map((each) => median(each.map((round) => round[column])).toFixed(1)).join(", ");
        console.log(`| \`${method}\`, ${name} viewer | ${[0, 1, 2].map(both).join(" | ")} |`);
      }
    }
    await passingThrough(trial, view, ours);
    const { fellBack, followsFailed } = (await trial.blocksieve.status()).dataplane;
    trial.compared = `the same pages; ${fellBack + followsFailed} calls fell back`;
  },
};
