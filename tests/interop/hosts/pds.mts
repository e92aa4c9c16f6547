// The reference PLC directory and PDS, in this process.

import { mkdirSync } from "node:fs";
import { TestPds, TestPlc } from "@atproto/dev-env";
import { LOOPBACK, NOWHERE, freePort } from "../support/loopback.mts";

export type { TestPds as Pds, TestPlc as Plc };

export async function startPlc() {
  return TestPlc.create({ port: await freePort() });
}

export async function startPds(plc: TestPlc, dir: string) {
  mkdirSync(dir);
  return TestPds.create({
    port: await freePort(),
    dataDirectory: dir,
    blobstoreDiskLocation: `${dir}/blobs`,
    // By name: the PDS resolves DIDs only from a host name.
    didPlcUrl: plc.url,
    bskyAppViewUrl: NOWHERE,
    bskyAppViewCdnUrlPattern: `${NOWHERE}/%s/%s/%s`,
    modServiceUrl: NOWHERE,
    crawlers: [],
    serviceHandleDomains: [".test"],
  });
}

/** What an account needs of its server, whichever program that is. */
export type Server = { port: number; adminAuthHeaders(): Record<string, string> };

type Listener = Pick<Server, "port">;

export const pdsUrl = (pds: Listener) => `http://${LOOPBACK}:${pds.port}`;

export const xrpc = (pds: Listener, method: string) => `${pdsUrl(pds)}/xrpc/com.atproto.${method}`;

export const firehose = (pds: Listener) => xrpc(pds, "sync.subscribeRepos").replace("http", "ws");
