// Bluesky's Jetstream, with one PDS as its relay.

import { LOOPBACK, freePort } from "../support/loopback.mts";
import { Program } from "../support/program.mts";
import { Proxy } from "../support/proxy.mts";
import { Witness } from "../support/witness.mts";
import type { Pds } from "./pds.mts";

export const JETSTREAM = process.env.INTEROP_JETSTREAM;

/** The crawl begins with the one call that a relay has and a PDS lacks. */
async function listHosts(path: string, relay: Proxy) {
  if (!path.startsWith("/xrpc/com.atproto.sync.listHosts")) return undefined;
  return { hosts: [{ hostname: relay.host, status: "active" }] };
}

export class Jetstream {
  /** What stands between the PDS and Jetstream. */
  readonly relay: Proxy;
  readonly port: number;
  #directory: Proxy;
  #dir: string;
  #program?: Program;

  private constructor(directory: Proxy, relay: Proxy, port: number, dir: string) {
    this.#directory = directory;
    this.relay = relay;
    this.port = port;
    this.#dir = dir;
  }

  static async create(directory: Proxy, pds: Pds, dir: string, port?: number) {
    return new Jetstream(
      directory,
      await Proxy.start(pds.port, listHosts),
      port ?? (await freePort()),
      dir,
    );
  }

  get url() {
    return `http://${LOOPBACK}:${this.port}`;
  }

  get v1() {
    return `ws://${LOOPBACK}:${this.port}/subscribe`;
  }

  get v2() {
    return `ws://${LOOPBACK}:${this.port}/xrpc/network.bsky.jetstream.subscribeEvents`;
  }

  /** The first start crawls every active repository into the archive. */
  async start() {
    // The debug listener and tracing are off unless named.
    const args = [
      "serve",
      `--addr=${LOOPBACK}:${this.port}`,
      `--relay-url=http://${this.relay.host}`,
      `--plc-url=http://${this.#directory.host}`,
      `--data-dir=${this.#dir}`,
    ];
    this.#program = new Program(JETSTREAM!, args, `${this.#dir}.log`);
    await this.#program.until("takes clients", async () => {
      const witness = await Witness.open(this.v2);
      witness?.close();
      return witness !== undefined;
    });
    // With no cursor yet it starts at the PDS's tip, and would miss what we write before that.
    await this.#program.until("follows the PDS", async () => this.relay.connected);
  }

  /** A clean stop, which saves its place in the PDS's stream. */
  async stop() {
    await this.#program?.stop();
  }

  freeze(isFrozen: boolean) {
    this.#program?.freeze(isFrozen);
  }

  async kill() {
    await this.#program?.kill();
  }

  async close() {
    await this.kill();
    this.relay.close();
  }
}
