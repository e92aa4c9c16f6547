// The program under trial, through its command line and HTTP API.

import { readFileSync } from "node:fs";
import { answers, get, post } from "./support/http.mts";
import { LOOPBACK, freePort } from "./support/loopback.mts";
import { Program } from "./support/program.mts";
import { FLAGS, type Flag } from "./truth.mts";

const BINARY = process.env.BLOCKSIEVE!;

type Source = { connected: boolean; lagSeconds?: number; events: number; gaps: number; gapDetails: { cause: string }[] };
type Status = {
  ready: boolean;
  coverage: { backfilled: boolean; establishedBy?: string; mutes: boolean; unreachableServers?: string[] };
  caveats: string[];
  accounts: { unreachable: number };
  sources: Source[];
  dataplane: Record<string, number>;
};
type Match = { index: number; error?: string } & Partial<Record<Flag, boolean>>;

export class Blocksieve {
  #dir: string;
  /** Set while an instance is serving. */
  #url?: string;
  #server?: Program;
  #backfill?: Program;

  constructor(dir: string) {
    this.#dir = dir;
  }

  get url() {
    return this.#url;
  }

  /** Starts an instance with default settings but `flags`. */
  async start(stream?: string, ...flags: string[]) {
    const address = `${LOOPBACK}:${await freePort()}`;
    const args = ["serve", "--listen", address, "--data-dir", this.#dir, ...flags];
    if (stream) args.push("--stream", stream);
    this.#url = `http://${address}`;
    this.#server = new Program(BINARY, args, `${this.#dir}.log`);
    await this.#server.until("is ready", () => answers(`${this.#url}/v1/status`));
    }

  /** Starts one that, without `--strict`, answers from whatever it holds, and waits until it is connected. */
  async serve(stream?: string, ...flags: string[]) {
    await this.start(stream, ...(flags.includes("--strict") ? [] : ["--strict=false"]), ...flags);
    await this.#server!.until("is connected", async () => {
      const { ready, sources } = await this.status();
      return ready && (!stream || sources[0]?.connected === true);
    });
  }

  /** Waits until it would overrule a data plane, about mutes too. */
  isFresh() {
    return this.#server!.until("is fresh", async () => {
      const { caveats, sources } = await this.status();
      return caveats.length === 0 && sources.every(({ lagSeconds }) => (lagSeconds ?? Infinity) < 2);
    });
  }

  async stop() {
    await this.#server?.stop();
    this.#url = undefined;
  }

  async kill() {
    await this.#server?.kill();
    await this.#backfill?.kill();
    this.#url = undefined;
  }

  /** Goes through the instance if one is serving, and otherwise opens the store. */
  async backfill(from: "--pds" | "--jetstream", url: string, ...flags: string[]) {
    const into = this.#url ? ["--server", this.#url] : ["--data-dir", this.#dir];
    this.#backfill = new Program(
      BINARY,
      ["backfill", from, url, ...into, ...flags],
      `${this.#dir}-backfill.log`,
    );
    await this.#backfill.succeeds();
  }

  /** Runs a command on the store, to its end. */
  run(command: string, ...args: string[]) {
    const all = [command, "--data-dir", this.#dir, ...args];
    return new Program(BINARY, all, `${this.#dir}-${command}.log`).succeeds();
  }

  post<T>(path: string, body?: object) {
    return post<T>(`${this.#url}${path}`, body);
  }

  /** The message with which a check is refused, if it is. */
  async refusal() {
    const reply = await fetch(`${this.#url}/v1/blocked?subject=did:web:a.test&by=did:web:b.test`);
    const { message } = (await reply.json()) as { message?: string };
    return reply.status === 503 ? message : undefined;
  }

  log() {
    return readFileSync(`${this.#dir}.log`, "utf8");
  }

  status() {
    return get<Status>(`${this.#url}/v1/status`);
  }

  async stream() {
    return (await this.status()).sources[0];
  }

  /** Every true flag of every ordered pair of `dids`, as "actor flag other". */
  async facts(dids: string[]) {
    const pairs = dids.flatMap((actor) => dids.map((other) => [actor, other]));
    const { matches } = await post<{ matches: Match[] }>(`${this.#url}/v1/check`, { pairs, wait: "20s" });
    const facts = new Set<string>();
    for (const match of matches) {
      const [actor, other] = pairs[match.index];
      if (match.error) throw new Error(`${actor} and ${other}: ${match.error}`);
      for (const flag of FLAGS) if (match[flag]) facts.add(`${actor} ${flag} ${other}`);
    }
    return facts;
  }
}
