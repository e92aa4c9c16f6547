// The least of a relay: it merges the firehoses of real PDSes, and numbers their frames anew.

import { createHash } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import type { Duplex } from "node:stream";
import { LOOPBACK, listen } from "../support/loopback.mts";
import { type Pds, firehose } from "./pds.mts";

/** The CBOR of the key `seq`, which comes before any of a frame's content. */
const SEQ = Buffer.from("\x63seq", "latin1");

function renumbered(frame: Buffer, seq: number) {
  const at = frame.indexOf(SEQ) + SEQ.length;
  const end = at + 1 + (frame[at] < 24 ? 0 : 2 ** (frame[at] - 24));
  const number = seq < 24 ? [seq] : seq < 256 ? [24, seq] : [25, seq >> 8, seq & 255];
  return Buffer.concat([frame.subarray(0, at), Buffer.from(number), frame.subarray(end)]);
}

function message(payload: Buffer) {
  const { length } = payload;
  const long = Buffer.alloc(8);
  long.writeUInt32BE(length, 4);
  const size = length < 126 ? [length] : length < 65536 ? [126, ...long.subarray(6)] : [127, ...long];
  return Buffer.concat([Buffer.from([0x82, ...size]), payload]);
}

export class Relay {
  url = "";
  #sent: Buffer[] = [];
  #clients = new Set<Duplex>();
  #sources: WebSocket[] = [];
  /** The server that last announced each account's identity. */
  #homes = new Map<string, Pds>();
  #server = http.createServer((_, response) => response.writeHead(404).end());

  static async start(...servers: Pds[]) {
    const relay = new Relay();
    relay.#server.on("upgrade", (request, client) => relay.#accept(request, client));
    relay.url = `ws://${LOOPBACK}:${await listen(relay.#server)}/xrpc/com.atproto.sync.subscribeRepos`;
    for (const pds of servers) {
      const source = new WebSocket(firehose(pds));
      source.binaryType = "arraybuffer";
      source.addEventListener("message", ({ data }) => {
        if (relay.#isFromFormerHome(Buffer.from(data), pds)) return;
        const next = message(renumbered(Buffer.from(data), relay.#sent.length + 1));
        relay.#sent.push(next);
        for (const client of relay.#clients) client.write(next);
      });
      relay.#sources.push(source);
      await once(source, "open");
    }
    return relay;
  }

  close() {
    for (const source of this.#sources) source.close();
    for (const client of this.#clients) client.destroy();
    this.#server.close().closeAllConnections();
  }

  /** A real relay drops what a server says of an account that has left it, such as that it is deactivated. */
  #isFromFormerHome(frame: Buffer, pds: Pds) {
    const [, type, did] = /#(identity|account)[^]*?(did:plc:\w{24})/.exec(frame.toString("latin1", 0, 80)) ?? [];
    if (type === "identity") this.#homes.set(did, pds);
    return type === "account" && (this.#homes.get(did) ?? pds) !== pds;
  }

  #accept(request: http.IncomingMessage, client: Duplex) {
    const proof = createHash("sha1")
      .update(`${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`)
      .digest("base64");
    client.write(
      `HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: upgrade\r\nsec-websocket-accept: ${proof}\r\n\r\n`,
    );
    const cursor = new URL(request.url!, this.url).searchParams.get("cursor");
    for (const past of cursor === null ? [] : this.#sent.slice(Number(cursor))) client.write(past);
    this.#clients.add(client);
    // All that a client sends is pings.
    client.on("data", () => client.write(Buffer.from([0x8a, 0])));
    client.on("error", () => client.destroy()).on("close", () => this.#clients.delete(client));
  }
}
