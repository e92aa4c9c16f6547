// An account on a PDS. Each thing that it does there is also noted in the truth.

import type { Arroba } from "./hosts/arroba.mts";
import { type Pds, type Server, pdsUrl, xrpc } from "./hosts/pds.mts";
import { get, post, send } from "./support/http.mts";
import type { Content, Stored, Truth } from "./truth.mts";

type Session = { did: string; accessJwt: string };

const bearer = (token: string) => ({ authorization: `Bearer ${token}` });

function register(pds: Server, name: string, did?: string, headers?: Record<string, string>) {
  const details = {
    did,
    handle: `${name}-acct.test`,
    email: `${name}@interop.test`,
    password: "interop",
  };
  return post<Session>(xrpc(pds, "server.createAccount"), details, headers);
}

function toRecord({ kind, ...fields }: Content) {
  const record = {
    $type: `app.bsky.graph.${kind}`,
    createdAt: new Date().toISOString(),
    ...fields,
  };
  if (!("purpose" in fields)) return record;
  return { ...record, name: "A list", purpose: `app.bsky.graph.defs#${fields.purpose}` };
}

export class Account {
  readonly name: string;
  readonly did: string;
  #pds: Server;
  #token: string;
  #truth: Truth;

  private constructor(name: string, pds: Server, session: Session, truth: Truth) {
    this.name = name;
    this.did = session.did;
    this.#pds = pds;
    this.#token = session.accessJwt;
    this.#truth = truth;
    truth.setStatus(this.did, "active");
  }

  static async create(name: string, pds: Server, truth: Truth) {
    return new Account(name, pds, await register(pds, name), truth);
  }

  get status() {
    return this.#truth.statuses.get(this.did);
  }

  /** Creates a record, or replaces the one at `rkey`. */
  async write(content: Content, rkey?: string) {
    const record = toRecord(content);
    const { uri } = await this.#call<{ uri: string }>(
      rkey ? "repo.putRecord" : "repo.createRecord",
      {
        repo: this.did,
        collection: record.$type,
        rkey,
        record,
        // A validating PDS deletes an earlier block of the same subject, and we want duplicates.
        validate: false,
      },
    );
    const stored: Stored = { ...content, author: this.did, rkey: uri.split("/").at(-1)!, uri };
    this.#truth.records.set(uri, stored);
    return stored;
  }

  async remove({ kind, rkey, uri }: Stored) {
    await this.#call("repo.deleteRecord", {
      repo: this.did,
      collection: `app.bsky.graph.${kind}`,
      rkey,
    });
    this.#truth.records.delete(uri);
  }

  /** Creates a record that the truth has no use for. */
  publish(collection: string, fields: object) {
    const record = { $type: collection, createdAt: new Date().toISOString(), ...fields };
    return this.#call<{ uri: string; cid: string }>("repo.createRecord", {
      repo: this.did,
      collection,
      record,
    });
  }

  block(other: Account) {
    return this.write({ kind: "block", subject: other.did });
  }

  /** Makes a moderation list of `members`. */
  async list(...members: Account[]) {
    const list = await this.write({ kind: "list", purpose: "modlist" });
    for (const { did } of members)
      await this.write({ kind: "listitem", list: list.uri, subject: did });
    return list;
  }

  subscribe(list: Stored) {
    return this.write({ kind: "listblock", subject: list.uri });
  }

  async deactivate() {
    await this.#call("server.deactivateAccount", {});
    this.#truth.setStatus(this.did, "deactivated");
  }

  async takeDown() {
    await this.#setTakedown(true);
    this.#truth.setStatus(this.did, "takendown");
  }

  /** Ends a deactivation or a takedown. */
  async restore() {
    if (this.status === "takendown") await this.#setTakedown(false);
    else await this.#call("server.activateAccount");
    this.#truth.setStatus(this.did, "active");
  }

  async delete() {
    await this.#admin("admin.deleteAccount", { did: this.did });
    this.#truth.setStatus(this.did, "deleted");
  }

  /** Migrates as a client does: new account, repository, identity, and then the switch. */
  async moveTo(pds: Pds) {
    const old = bearer(this.#token);
    const query = `aud=${encodeURIComponent(pds.ctx.cfg.service.did)}&lxm=com.atproto.server.createAccount`;
    const proof = await get<{ token: string }>(
      xrpc(this.#pds, `server.getServiceAuth?${query}`),
      old,
    );
    const { accessJwt } = await register(pds, this.name, this.did, bearer(proof.token));
    const fresh = bearer(accessJwt);

    const car = await send(xrpc(this.#pds, `sync.getRepo?did=${this.did}`));
    await send(xrpc(pds, "repo.importRepo"), {
      method: "POST",
      headers: { ...fresh, "content-type": "application/vnd.ipld.car" },
      body: await car.arrayBuffer(),
    });

    const keys = await get<object>(xrpc(pds, "identity.getRecommendedDidCredentials"), fresh);
    await post(xrpc(pds, "identity.submitPlcOperation"), await this.#sign(keys), fresh);

    await post(xrpc(pds, "server.activateAccount"), undefined, fresh);
    await this.#call("server.deactivateAccount", {});
    this.#pds = pds;
    this.#token = accessJwt;
  }

  /** Migrates as Bridgy Fed has an account do. */
  async moveToArroba(arroba: Arroba, plcUrl: string) {
    const car = await send(xrpc(this.#pds, `sync.getRepo?did=${this.did}`));
    await send(xrpc(arroba, "repo.importRepo"), {
      method: "POST",
      headers: { ...bearer(arroba.token), "content-type": "application/vnd.ipld.car" },
      body: await car.arrayBuffer(),
    });
    const services = { atproto_pds: { type: "AtprotoPersonalDataServer", endpoint: pdsUrl(arroba) } };
    const { operation } = await this.#sign({ services });
    const headers = { "content-type": "application/json" };
    await send(`${plcUrl}/${this.did}`, { method: "POST", headers, body: JSON.stringify(operation) });
    await post(`${pdsUrl(arroba)}/activate/${this.did}`);
    await this.#call("server.deactivateAccount", {});
    this.#pds = arroba;
    this.#token = arroba.token;
  }

  /** Has the reference PDS sign a change to the account's document. */
  async #sign(changes: object) {
    // A person would get this by email.
    const token = await (this.#pds as Pds).ctx.accountManager.createEmailToken(
      this.did as `did:plc:${string}`,
      "plc_operation",
    );
    return this.#call<{ operation: object }>("identity.signPlcOperation", { token, ...changes });
  }

  #setTakedown(applied: boolean) {
    const subject = { $type: "com.atproto.admin.defs#repoRef", did: this.did };
    return this.#admin("admin.updateSubjectStatus", { subject, takedown: { applied } });
  }

  #call<T>(method: string, body?: object) {
    return post<T>(xrpc(this.#pds, method), body, bearer(this.#token));
  }

  #admin(method: string, body: object) {
    return post(xrpc(this.#pds, method), body, this.#pds.adminAuthHeaders());
  }
}
