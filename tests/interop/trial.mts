// One scenario's own network, instance and truth, and the comparison of the last two.

import { Account } from "./account.mts";
import { Blocksieve } from "./blocksieve.mts";
import { AppView } from "./hosts/appview.mts";
import { startArroba } from "./hosts/arroba.mts";
import { startDirectory } from "./hosts/directory.mts";
import { Jetstream } from "./hosts/jetstream.mts";
import { type Pds, type Plc, type Server, firehose, startPds, startPlc } from "./hosts/pds.mts";
import { Postgres } from "./hosts/postgres.mts";
import { Tap } from "./hosts/tap.mts";
import { Proxy } from "./support/proxy.mts";
import { eventually, until } from "./support/wait.mts";
import { Truth } from "./truth.mts";

/** Long enough for a reconnection's backoff on a busy machine. */
const CATCH_UP_MS = 20_000;

export type Scenario = {
  name: string;
  needs?: "jetstream" | "tap" | "postgres" | "arroba";
  /** Runs only when it is asked for by name. */
  isBenchmark?: boolean;
  run(trial: Trial): Promise<void>;
};

export type Protocol = "firehose" | "jetstream-v1" | "jetstream-v2" | "tap";

export function needs(protocol: Protocol): Scenario["needs"] {
  if (protocol === "firehose") return undefined;
  return protocol === "tap" ? "tap" : "jetstream";
}

export class Trial {
  readonly truth = new Truth();
  readonly blocksieve: Blocksieve;
  /** The PDS that is followed. */
  pds!: Pds;
  /** The size of the last comparison. */
  compared = "nothing compared";
  readonly dir: string;
  #plc!: Plc;
  #directory!: Proxy;
  #accounts: Account[] = [];
  /** Two accounts whose only job is to show how far the stream has got. */
  #markers: Account[] = [];
  #opened: { close(): unknown }[] = [];

  constructor(dir: string) {
    this.dir = dir;
    this.blocksieve = new Blocksieve(`${dir}/blocksieve`);
  }

  async open() {
    this.#plc = this.own(await startPlc());
    this.#directory = this.own(await startDirectory(this.#plc));
    this.pds = await this.anotherPds();
    this.#markers = await this.accounts("marker", 2);
  }

  async close() {
    await this.blocksieve.kill();
    for (const opened of this.#opened.toReversed()) await opened.close();
  }

  /** Closes something when the trial ends. */
  own<T extends { close(): unknown }>(opened: T) {
    this.#opened.push(opened);
    return opened;
  }

  /** The flags that let an instance fetch accounts from their own servers. */
  get directory() {
    return ["--directory", this.plcUrl, "--private-network"];
  }

  get plcUrl() {
    return `http://127.0.0.1:${this.#plc.port}`;
  }

  /** The directory with its keys in today's form. */
  get modernDirectory() {
    return `http://localhost:${this.#directory.host.split(":")[1]}`;
  }

  /** The URL of a directory that places one account on another server. */
  async directoryThatMoves(did: string, serviceEndpoint: string) {
    const document = { id: did, service: [{ id: "#atproto_pds", type: "AtprotoPersonalDataServer", serviceEndpoint }] };
    const proxy = await Proxy.start(this.#plc.port, async (path) => (decodeURIComponent(path) === `/${did}` ? document : undefined));
    return `http://${this.own(proxy).host}`;
  }

  async arroba() {
    return this.own(await startArroba(this.#plc, this.#directory.host, `${this.#path("arroba")}.log`));
  }

  async anotherPds() {
    return this.own(await startPds(this.#plc, this.#path("pds")));
  }

  /** An AppView, which follows a new PDS of its own. */
  async appView(schema?: string) {
    const postgres = this.own(await Postgres.start(this.#path("postgres")));
    return this.own(await AppView.start(this.#plc, await this.anotherPds(), postgres, schema));
  }

  /** A Jetstream that has just crawled the PDS. */
  async jetstream(port?: number, pds = this.pds) {
    const jetstream = this.own(
      await Jetstream.create(this.#directory, pds, this.#path("jetstream"), port),
    );
    await jetstream.start();
    return jetstream;
  }

  /** A Tap that has just fetched every account. */
  async tap() {
    const tap = this.own(await Tap.create(this.#directory, this.pds, this.#path("tap")));
    await tap.tracks(this.#accounts.map(({ did }) => did));
    return tap;
  }

  /** Starts what it takes to follow the PDS by a protocol, and gives the URL for `--stream`. */
  async stream(protocol: Protocol) {
    if (protocol === "firehose") return firehose(this.pds);
    if (protocol === "tap") return (await this.tap()).channel;
    const jetstream = await this.jetstream();
    return protocol === "jetstream-v1" ? jetstream.v1 : jetstream.v2;
  }

  async account(name: string, pds: Server = this.pds) {
    const account = await Account.create(name, pds, this.truth);
    this.#accounts.push(account);
    return account;
  }

  accounts(prefix: string, count: number) {
    return Promise.all(Array.from({ length: count }, (_, n) => this.account(`${prefix}${n}`)));
  }

  /**
   * Says that whatever starts after this has missed the inactive accounts' records. The PDS sends
   * its events up to a second late, to whoever is connected by then, so those must be out first.
   */
  async hideInactive() {
    const { sequencer } = this.pds.ctx;
    const last = (await sequencer.curr()) ?? 0;
    await until("the PDS has sent its events", () => sequencer.lastSeen >= last);
    this.truth.hideInactive();
  }

  /** Compares every pair once. For when a command has said that it is done. */
  async agreesNow(when: string) {
    await this.#compare(when, 0);
  }

  /** Compares every pair until all are right. */
  async agreesSoon(when: string) {
    await this.#compare(when, CATCH_UP_MS);
  }

  /**
   * Compares every pair once the stream has caught up. Answers could be right only because some
   * events are yet to come, so a block and its removal are sent after them and must show too.
   */
  async agrees(when: string) {
    const [marker, marked] = this.#markers;
    const block = await marker.block(marked);
    await this.agreesSoon(when);
    await marker.remove(block);
    await this.agreesSoon(when);
  }

  async #compare(when: string, ms: number) {
    const names = new Map(this.#accounts.map(({ did, name }) => [did, name]));
    const expected = this.truth.facts();
    let wrong: string[] = [];
    const right = await eventually(async () => {
      const answered = await this.blocksieve.facts([...names.keys()]);
      wrong = [
        ...[...expected].filter((fact) => !answered.has(fact)).map((fact) => `missing: ${fact}`),
        ...[...answered].filter((fact) => !expected.has(fact)).map((fact) => `extra: ${fact}`),
      ];
      return wrong.length === 0;
    }, ms);
    this.compared = `${names.size ** 2} pairs, ${expected.size} true flags`;
    if (right) return;
    // Each wrong block shows from both sides: one will do.
    const oneSide = wrong.filter((fact) => fact.includes(" blocking"));
    const examples = (oneSide.length ? oneSide : wrong).slice(0, 4).join("; ");
    const named = examples.replaceAll(/did:plc:\w+/g, (did) => names.get(did) ?? did);
    throw new Error(`${wrong.length} wrong flags ${when} (${named})`);
  }

  #path(name: string) {
    return `${this.dir}/${name}-${this.#opened.length}`;
  }
}
