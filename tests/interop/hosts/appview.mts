// The reference AppView with its data plane and bsync, in this process.

import { writeFileSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { Secp256k1Keypair } from "@atproto/crypto";
import {
  BskyAppView,
  ServerConfig,
  TestBsky,
  TestBsync,
  TestFeedGen,
  mockNetworkUtilities,
} from "@atproto/dev-env";
import { createServiceJwt } from "@atproto/xrpc-server";
import type { Account } from "../account.mts";
import { get, post } from "../support/http.mts";
import { LOOPBACK, freePort } from "../support/loopback.mts";
import { until } from "../support/wait.mts";
import type { Pds, Plc } from "./pds.mts";
import type { Postgres } from "./postgres.mts";

const BSYNC_KEY = "bsync-api-key";
const TABLES = ["actor_block", "list", "list_item", "list_block", "mute", "list_mute", "duplicate_record", "actor"];

// It leaves known followers out if they take over 100 ms, so a busy machine would change its views.
const timeout = AbortSignal.timeout.bind(AbortSignal);
AbortSignal.timeout = (millis) => timeout(millis < 1000 ? 60_000 : millis);

// When it closes its pool, nothing awaits the queries that its background work still has in flight.
process.on("unhandledRejection", (error) => {
  if (!(error instanceof Error && error.message === "Connection terminated")) throw error;
});

type Config = ConstructorParameters<typeof ServerConfig>[0];

export class AppView {
  readonly pds: Pds;
  readonly postgres: Postgres;
  /** How often the data plane has been asked `GetBlockExistence`. */
  blockCalls = 0;
  #plc: Plc;
  #bsky: TestBsky;
  #bsync: TestBsync;
  #closing: (() => Promise<unknown>)[] = [];

  private constructor(plc: Plc, pds: Pds, postgres: Postgres, bsky: TestBsky, bsync: TestBsync) {
    [this.#plc, this.pds, this.postgres, this.#bsky, this.#bsync] = [
      plc,
      pds,
      postgres,
      bsky,
      bsync,
    ];
    bsky.dataplane.server.prependListener("request", ({ url }) => {
      if (url?.endsWith("/GetBlockExistence")) this.blockCalls++;
    });
  }

  /** The PDS must have no accounts yet, or their handles would be looked up in the DNS. */
  static async start(plc: Plc, pds: Pds, postgres: Postgres, schema = "public") {
    const bsync = await TestBsync.create({ apiKeys: [BSYNC_KEY], dbUrl: postgres.url, longPollTimeoutMs: 1000 });
    const bsky = await TestBsky.create({
      plcUrl: plc.url,
      pdsPort: pds.port,
      repoProvider: `ws://${LOOPBACK}:${pds.port}`,
      bsyncUrl: bsync.url,
      dbPostgresUrl: postgres.url,
      dbPostgresSchema: schema,
      // It asks for one, and never connects.
      redisHost: `${LOOPBACK}:1`,
    });
    mockNetworkUtilities(pds, bsky);
    return new AppView(plc, pds, postgres, bsky, bsync);
  }

  get url() {
    return this.#bsky.url;
  }

  get dataPlane() {
    return `http://${LOOPBACK}:${(this.#bsky.dataplane.server.address() as AddressInfo).port}`;
  }

  /** For blocksieve to follow the same mutes. */
  get bsyncFlags() {
    return ["--bsync", `http://${LOOPBACK}:${this.#bsync.port}`, "--bsync-key", BSYNC_KEY];
  }

  /** Another front end, which differs only in its data plane's URL and HTTP version. */
  async frontEnd(dataPlane: string, dataplaneHttpVersion: "1.1" | "2") {
    const { cfg } = this.#bsky.ctx.cfg as unknown as { cfg: Config };
    const port = await freePort();
    const server = BskyAppView.create({
      config: new ServerConfig({ ...cfg, port, dataplaneUrls: dataPlane.split(" "), dataplaneHttpVersion }),
      signingKey: await Secp256k1Keypair.create(),
    });
    await server.start();
    this.#closing.push(() => server.destroy());
    return `http://${LOOPBACK}:${port}`;
  }

  /** Publishes a feed whose generator always gives this skeleton. */
  async feed(owner: Account, feed: object[]) {
    const handlers: Parameters<typeof TestFeedGen.create>[1] = {};
    const generator = await TestFeedGen.create(this.#plc.url, handlers);
    this.#closing.push(() => generator.close());
    const record = { did: generator.did, displayName: "All" };
    const { uri } = await owner.publish("app.bsky.feed.generator", record);
    handlers[uri] = async () => ({ encoding: "application/json", body: { feed } }) as never;
    return uri;
  }

  async query<T>(url: string, viewer: Account, method: string, params: string[][]) {
    const path = `${url}/xrpc/${method}?${new URLSearchParams(params as [string, string][])}`;
    return get<T>(path, await this.#signed(viewer, method));
  }

  /** The token is for the feed's generator, as a PDS makes it. */
  async getFeed<T>(viewer: Account, generator: string, params: Record<string, string>) {
    const headers = await this.#signed(viewer, "app.bsky.feed.getFeedSkeleton", generator);
    return get<T>(`${this.url}/xrpc/app.bsky.feed.getFeed?${new URLSearchParams(params)}`, headers);
  }

  async procedure(viewer: Account, method: string, body: object) {
    await post(`${this.url}/xrpc/${method}`, body, await this.#signed(viewer, method));
  }

  async caughtUp() {
    const last = (await this.pds.ctx.sequencer.curr()) ?? 0;
    await until(
      "the AppView has indexed",
      async () => ((await this.#bsky.sub.getCursor()) ?? 0) >= last,
    );
    await this.#bsky.sub.processAll();
    await this.#bsky.bsyncSub.processAll(await this.#bsync.getStreamHeads());
  }

  /** Copies its tables to files, and gives those. */
  copyTables(dir: string) {
    return Promise.all(
      TABLES.map(async (table) => {
        const copy = `COPY (SELECT * FROM ${table}) TO STDOUT WITH (FORMAT csv, HEADER)`;
        writeFileSync(`${dir}/${table}.csv`, await this.postgres.sql(copy));
        return `${dir}/${table}.csv`;
      }),
    );
  }

  async close() {
    for (const close of this.#closing) await close();
    await this.#bsky.close();
    await this.#bsync.close();
  }

  async #signed({ did }: Account, lxm: string, aud: string = this.#bsky.serverDid) {
    const keypair = await this.pds.ctx.actorStore.keypair(did);
    const token = await createServiceJwt({ iss: did, aud: aud as never, lxm, keypair });
    return { authorization: `Bearer ${token}` };
  }
}
