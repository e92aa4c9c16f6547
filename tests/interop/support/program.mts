// A child process that logs to a file.

import { type ChildProcess, spawn } from "node:child_process";
import { appendFileSync, closeSync, openSync } from "node:fs";
import { basename } from "node:path";
import { NOWHERE } from "./loopback.mts";
import { until } from "./wait.mts";

// Nothing is inherited: a caller's TAP_*, JETSTREAM_*, BLOCKSIEVE_* or OTEL_* could name a real host.
const ENV = { HTTP_PROXY: NOWHERE, HTTPS_PROXY: NOWHERE, NO_PROXY: "127.0.0.1,localhost" };

const running = new Set<ChildProcess>();
process.on("exit", () => running.forEach((child) => child.kill("SIGKILL")));

export class Program {
  #name: string;
  #child: ChildProcess;
  #ended: Promise<unknown>;

  constructor(path: string, args: string[], log: string, uid?: number) {
    this.#name = basename(path);
    appendFileSync(log, `$ ${path} ${args.join(" ")}\n`);
    const output = openSync(log, "a");
    const child = spawn(path, args, { env: ENV, uid, stdio: ["ignore", output, output] });
    closeSync(output);
    running.add(child);
    this.#child = child;
    this.#ended = new Promise((resolve) => child.on("exit", resolve).on("error", resolve));
    void this.#ended.then(() => running.delete(child));
  }

  /** Waits on a condition that can't come true once the program has ended. */
  async until(what: string, holds: () => Promise<boolean>) {
    await until(`${this.#name} ${what}`, () => {
      if (!running.has(this.#child)) throw new Error(`${this.#name} ended before it ${what}`);
      return holds();
    });
  }

  /** Waits for the program to end by itself, and with status 0. */
  async succeeds() {
    await until(`${this.#name} ends`, () => !running.has(this.#child));
    const status = this.#child.exitCode ?? this.#child.signalCode;
    if (status !== 0) throw new Error(`${this.#name} ended with ${status}`);
  }

  async stop(signal: NodeJS.Signals = "SIGTERM") {
    this.#child.kill(signal);
    await this.succeeds();
  }

  /** Freezes it with its sockets open, or thaws it. */
  freeze(isFrozen: boolean) {
    this.#child.kill(isFrozen ? "SIGSTOP" : "SIGCONT");
  }

  async kill() {
    this.#child.kill("SIGKILL");
    await this.#ended;
  }
}
