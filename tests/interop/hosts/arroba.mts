// arroba, a PDS that is not the reference.

import { answers } from "../support/http.mts";
import { LOOPBACK, freePort } from "../support/loopback.mts";
import { Program } from "../support/program.mts";
import { type Plc, xrpc } from "./pds.mts";

/** A Python that has arroba. */
export const ARROBA = process.env.INTEROP_ARROBA;

export async function startArroba(plc: Plc, directory: string, log: string) {
  const port = await freePort();
  const args = [`${import.meta.dirname}/arroba_server.py`, `${port}`, `${LOOPBACK}:${plc.port}`, directory];
  const program = new Program(ARROBA!, args, log);
  await program.until("listens", () => answers(xrpc({ port }, "sync.listRepos")));
  return { port, token: "interop", adminAuthHeaders: () => ({}), close: () => program.kill() };
}

export type Arroba = Awaited<ReturnType<typeof startArroba>>;
