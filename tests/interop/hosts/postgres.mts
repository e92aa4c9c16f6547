// A throwaway PostgreSQL.

import { execFile } from "node:child_process";
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { promisify } from "node:util";
import { LOOPBACK, freePort } from "../support/loopback.mts";
import { Program } from "../support/program.mts";

/** The folder of its programs. */
export const POSTGRES = process.env.INTEROP_POSTGRES;

/** It refuses to run as root. */
const USER = process.getuid?.() === 0 ? 65534 : undefined;

export class Postgres {
  readonly url: string;
  #server: Program;
  #dir: string;
  #log: string;
  #helpers: Program[] = [];

  private constructor(port: number, dir: string, log: string) {
    this.url = `postgresql://interop@${LOOPBACK}:${port}/postgres`;
    this.#dir = dir;
    this.#log = log;
    const settings = ["fsync=off", "jit=off", "shared_buffers=3GB", "max_wal_size=8GB"]
      .concat("shared_preload_libraries=pg_stat_statements", "pg_stat_statements.track_planning=on")
      .flatMap((text) => ["-c", text]);
    const args = ["-D", `${dir}/data`, "-h", LOOPBACK, "-p", `${port}`, "-k", "", ...settings];
    this.#server = new Program(`${POSTGRES}/postgres`, args, log, USER);
  }

  static async start(path: string) {
    // Where that user can reach it.
    const dir = mkdtempSync("/tmp/interop-postgres-");
    chmodSync(dir, 0o777);
    const args = [
      "--no-sync",
      "--locale=C",
      "--encoding=UTF8",
      "--username=interop",
      `${dir}/data`,
    ];
    await new Program(`${POSTGRES}/initdb`, args, `${path}.log`, USER).succeeds();
    const postgres = new Postgres(await freePort(), dir, `${path}.log`);
    await postgres.#server.until("is up", () =>
      postgres.sql("SELECT 1").then(
        () => true,
        () => false,
      ),
    );
    return postgres;
  }

  async sql(statements: string, url = this.url) {
    const args = [url, "-XAt", "-c", statements];
    return (await promisify(execFile)(`${POSTGRES}/psql`, args, { maxBuffer: 1 << 29 })).stdout;
  }

  /** Starts PgBouncer in transaction mode, and gives its URL for this role. */
  async pooled(role: string) {
    const port = await freePort();
    const settings = [
      `[databases]\npostgres = host=${LOOPBACK} port=${new URL(this.url).port}`,
      `[pgbouncer]\nlisten_addr = ${LOOPBACK}\nlisten_port = ${port}\nunix_socket_dir =`,
      `auth_type = trust\nauth_file = ${this.#dir}/users\npool_mode = transaction\ndefault_pool_size = 3\n`,
    ];
    writeFileSync(`${this.#dir}/users`, `"${role}" ""\n`);
    writeFileSync(`${this.#dir}/pgbouncer.ini`, settings.join("\n"));
    return this.#helper("/usr/sbin/pgbouncer", [`${this.#dir}/pgbouncer.ini`], `postgresql://${role}@${LOOPBACK}:${port}/postgres`);
  }

  /** Starts a hot standby that cancels a read at the first conflict, and gives its URL. */
  async standby() {
    const [port, data] = [await freePort(), `${this.#dir}/standby`];
    const copy = ["-d", this.url, "-D", data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"];
    await new Program(`${POSTGRES}/pg_basebackup`, copy, this.#log, USER).succeeds();
    const args = ["-D", data, "-h", LOOPBACK, "-p", `${port}`, "-k", "", "-c", "max_standby_streaming_delay=0"];
    return this.#helper(`${POSTGRES}/postgres`, args, `postgresql://interop@${LOOPBACK}:${port}/postgres`);
  }

  async #helper(path: string, args: string[], url: string) {
    const program = new Program(path, args, this.#log, USER);
    this.#helpers.push(program);
    await program.until("is up", () => this.sql("SELECT 1", url).then(Boolean, () => false));
    return url;
  }

  /** What it has run since the last call, but for this and for bsync's polls. */
  async work() {
    await this.sql("CREATE EXTENSION IF NOT EXISTS pg_stat_statements");
    const sums = `SELECT sum(calls), sum(total_plan_time + total_exec_time), sum(calls) FILTER (WHERE query ~ 'actor_block')
      FROM pg_stat_statements WHERE query !~ 'pg_stat_statements|_op"|"operation"'`;
    const [statements, millis, onBlocks] = (await this.sql(sums)).split("|").map(Number);
    await this.sql("SELECT pg_stat_statements_reset()");
    return { statements, millis, onBlocks };
  }

  async close() {
    // PgBouncer ends with status 1 when it is told to.
    for (const helper of this.#helpers) await helper.stop("SIGTERM").catch(() => {});
    await this.#server.stop("SIGINT");
    rmSync(this.#dir, { recursive: true });
  }
}
