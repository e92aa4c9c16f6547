/** Why an account is not known to be clear. Flags are from the actor's side, and absent when false. */
export type Match = {
  did?: string;
  blocking?: true;
  blockedBy?: true;
  blockingByList?: true;
  blockedByList?: true;
  muted?: true;
  mutedByList?: true;
  mutedReposts?: true;
  mutedQuoteposts?: true;
  /** Those of your `lists` that hold the account. */
  onLists?: string[];
  /** There is no answer for this account. Never read that as "not blocked". */
  error?: "NotKnown" | "InvalidDid";
};

/** An account that an answer needed. */
export type Missing = {
  did: string;
  cause: "fetching" | "unreachable" | "inactive" | "notRegistered" | "tooLarge";
  server?: string;
  list?: string;
};

export type Explanation = {
  actor: string;
  other: string;
  flags: Match;
  paths: { flag: string; inForce: boolean; reason?: string; list?: string; records: string[] }[];
  notKnown?: Missing[];
};

/** An item of a feed. All are at:// URIs. */
export type Item = { post: string; repost?: string; parent?: string; grandparent?: string; quote?: string };

/** `cursor` leads to the candidates that come after this one. */
export type Candidate<T extends Item = Item> = { item: T; cursor: string };

export type PageRequest<T extends Item> = {
  /** Leave it out for a viewer who is logged out. */
  viewer?: string;
  /** Gives up to `count` candidates after a cursor. It gives none only at the feed's end. */
  take(cursor: string | undefined, count: number): Promise<Candidate<T>[]> | Candidate<T>[];
  limit: number;
  cursor?: string;
  /** Lists whose members are hidden from everyone. */
  lists?: string[];
  /** Hide what is not known, and throw in place of falling back. For a page that no AppView checks again. */
  strict?: boolean;
};

export type Page<T extends Item> = {
  items: T[];
  cursor?: string;
  /** Set if the page holds items that were not checked, or not against one of the `lists`, and says why. */
  unfiltered?: string;
};

/** A post of a thread. A reply has its `parent` and `root`. All are at:// URIs. */
export type ThreadPost = { post: string; parent?: string; root?: string };

export type Settings = {
  /** By default BLOCKSIEVE_SERVER, or else http://127.0.0.1:2490. */
  server?: string;
  /** By default BLOCKSIEVE_TOKEN. */
  token?: string;
  /** The time for one call, with all its requests: 2,500 ms by default. An AppView waits 5,000 for a feed. */
  timeoutMs?: number;
  /** Apply mutes too. The instance needs a source of them, and the token the scope `mutes`. */
  mutes?: boolean;
};

/** There is no answer. Never read this as "not blocked". */
export class BlocksieveError extends Error {
  override name = "BlocksieveError";
  /** The instance's name for it, such as `NotKnown`; or `Unreachable`. */
  readonly kind: string;
  readonly notKnown: Missing[];

  constructor(kind: string, message: string, notKnown: Missing[] = []) {
    super(message);
    this.kind = kind;
    this.notKnown = notKnown;
  }
}
