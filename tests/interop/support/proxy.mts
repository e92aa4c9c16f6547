// An HTTP and WebSocket proxy that can delay a stream, or lose what its client says.

import http from "node:http";
import net from "node:net";
import type { Duplex } from "node:stream";
import { LOOPBACK, listen } from "./loopback.mts";

/** Gives the JSON to reply with, a URL to redirect to, or nothing to pass the request on. */
type Override = (path: string, proxy: Proxy, headers: http.IncomingHttpHeaders) => Promise<object | undefined>;

export class Proxy {
  port = 0;
  /** Everything that the server has sent on sockets, whether passed on or held, as Latin-1. */
  heard = "";
  /** While set, what clients send on sockets is lost. */
  deaf = false;
  #held?: (() => void)[];
  #server = http.createServer();
  #sockets = new Set<net.Socket>();

  static async start(target: number, override?: Override) {
    const proxy = new Proxy();
    proxy.#server.on("request", async (request, response) => {
      try {
        const own = await override?.(request.url!, proxy, request.headers);
        if (own instanceof URL) response.writeHead(307, { location: own.href }).end();
        else if (own) response.setHeader("content-type", "application/json").end(JSON.stringify(own));
        else forward(target, request, response);
      } catch (error) {
        response.writeHead(502).end(String(error));
      }
    });
    proxy.#server.on("upgrade", (request, client) => proxy.#tunnel(target, request, client));
    proxy.port = await listen(proxy.#server);
    return proxy;
  }

  get host() {
    return `${LOOPBACK}:${this.port}`;
  }

  /** Whether the server has answered on a socket that is still open. */
  get connected() {
    return [...this.#sockets].some((socket) => socket.bytesRead > 0 && !socket.destroyed);
  }

  /** Keeps back what the server sends from now on. */
  hold() {
    this.#held = [];
  }

  /** How many pieces are being kept back. */
  get held() {
    return this.#held?.length ?? 0;
  }

  /** Passes on the oldest `count` pieces, and goes on holding. */
  pass(count: number) {
    for (const deliver of this.#held?.splice(0, count) ?? []) deliver();
  }

  release() {
    this.pass(this.held);
    this.#held = undefined;
  }

  close() {
    for (const socket of this.#sockets) socket.destroy();
    this.#server.close().closeAllConnections();
  }

  #tunnel(target: number, request: http.IncomingMessage, client: Duplex) {
    const server = net.connect(target, LOOPBACK);
    const headers = Object.entries(request.headers).map(([name, value]) => `${name}: ${value}\r\n`);
    server.write(`GET ${request.url} HTTP/1.1\r\n${headers.join("")}\r\n`);
    client.on("data", (data) => {
      if (!this.deaf) server.write(data);
    });
    server.on("data", (data) => {
      this.heard += data.toString("latin1");
      if (this.#held) this.#held.push(() => client.write(data));
      else client.write(data);
    });
    const end = () => {
      client.destroy();
      server.destroy();
    };
    for (const socket of [client, server]) socket.on("error", end).on("end", end).on("close", end);
    this.#sockets.add(server);
  }
}

function forward(port: number, request: http.IncomingMessage, response: http.ServerResponse) {
  const { method, headers, url: path } = request;
  const onward = http.request({ host: LOOPBACK, port, method, path, headers }, (reply) => {
    reply.pipe(response.writeHead(reply.statusCode!, reply.headers));
  });
  request.pipe(onward.on("error", () => response.destroy()));
}
