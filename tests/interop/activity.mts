// Seeded random activity: records made, changed and removed, and accounts that leave and return.

import { createHash } from "node:crypto";
import type { Account } from "./account.mts";
import type { Content, Stored, Truth } from "./truth.mts";

export const SEED = process.env.INTEROP_SEED ?? "1";

export class Activity {
  #truth: Truth;
  #accounts: Account[];
  /** Every list ever made, so that items and subscriptions also name deleted ones. */
  #lists: Stored[] = [];
  #draws = 0;

  constructor(truth: Truth, accounts: Account[]) {
    this.#truth = truth;
    this.#accounts = accounts;
  }

  /** The accounts that are inactive and may return. */
  get away() {
    return this.#accounts.filter(
      ({ status }) => status === "deactivated" || status === "takendown",
    );
  }

  get #active() {
    return this.#accounts.filter(({ status }) => status === "active");
  }

  /** Random steps, and then one account for each way of leaving, so that no seed goes without. */
  async run(steps: number) {
    for (let step = 0; step < steps; step++) await this.step();
    for (const leave of ["delete", "deactivate", "takeDown"] as const) {
      if (!this.#active.length) await this.#pick(this.away).restore();
      await this.#pick(this.#active)[leave]();
    }
  }

  /** Deletes no account, so a wait of any length may repeat it. */
  async step() {
    const { away } = this;
    const roll = this.#below(100);
    if (away.length > (roll < 12 ? 0 : 2) || !this.#active.length) return this.#pick(away).restore();

    const actor = this.#pick(this.#active);
    const own = [...this.#truth.records.values()].filter(({ author }) => author === actor.did);
    if (roll < 12) return roll < 8 ? actor.deactivate() : actor.takeDown();
    if (roll < 26 && own.length) return actor.remove(this.#pick(own));
    if (roll < 32 && own.length) {
      const { kind, rkey } = this.#pick(own);
      return actor.write(this.#content(kind, actor), rkey);
    }
    if (roll < 40 || !this.#lists.length)
      return this.#lists.push(await actor.write(this.#content("list", actor)));
    if (roll < 58) return actor.write(this.#content("block", actor));
    if (roll < 60) return actor.write(this.#content("follow", actor));
    if (roll < 76) return actor.write(this.#content("listblock", actor));
    // Most items come from someone who has a list.
    const { author } = this.#pick(this.#lists);
    const owner =
      this.#accounts.find(({ did, status }) => did === author && status === "active") ?? actor;
    return owner.write(this.#content("listitem", owner));
  }

  /** Subjects include the author, the deleted and repeats. Some items name another's list. */
  #content(kind: Content["kind"], author: Account): Content {
    if (kind === "list") return { kind, purpose: this.#below(5) ? "modlist" : "curatelist" };
    if (kind === "listblock") return { kind, subject: this.#pick(this.#lists).uri };
    const subject = this.#pick(this.#accounts).did;
    if (kind !== "listitem") return { kind, subject };
    const own = this.#lists.filter((list) => list.author === author.did);
    return {
      kind,
      subject,
      list: this.#pick(own.length && this.#below(8) ? own : this.#lists).uri,
    };
  }

  #pick<T>(choices: T[]) {
    return choices[this.#below(choices.length)];
  }

  #below(limit: number) {
    return createHash("sha256").update(`${SEED} ${this.#draws++}`).digest().readUInt32LE() % limit;
  }
}
