// Runs the scenarios whose names begin with an argument, or all. Start it with scripts/interop.

import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { inspect } from "node:util";
import { SEED } from "./activity.mts";
import { ARROBA } from "./hosts/arroba.mts";
import { JETSTREAM } from "./hosts/jetstream.mts";
import { POSTGRES } from "./hosts/postgres.mts";
import { TAP } from "./hosts/tap.mts";
import { appView } from "./scenarios/appview.mts";
import { arroba } from "./scenarios/arroba.mts";
import { backfill } from "./scenarios/backfill.mts";
import { dataPlaneSpeed } from "./scenarios/dataplane-speed.mts";
import { earlyStop } from "./scenarios/early-stop.mts";
import { compressed, follow } from "./scenarios/follow.mts";
import { feed } from "./scenarios/feed.mts";
import { gap } from "./scenarios/gap.mts";
import { independent } from "./scenarios/independent.mts";
import { jetstreamCrash } from "./scenarios/jetstream-crash.mts";
import { laggedDeletion } from "./scenarios/lagged-deletion.mts";
import { migration } from "./scenarios/migration.mts";
import { onDemand } from "./scenarios/on-demand.mts";
import { appViewGuide } from "./scenarios/appview-guide.mts";
import { appViewImport } from "./scenarios/appview-import.mts";
import { readme } from "./scenarios/readme.mts";
import { returning } from "./scenarios/returning.mts";
import { tapResend } from "./scenarios/tap-resend.mts";
import { strays } from "./support/loopback.mts";
import { type Scenario, Trial } from "./trial.mts";

const SCENARIOS = [
  appView,
  appViewGuide,
  appViewImport,
  dataPlaneSpeed,
  feed,
  readme,
  onDemand,
  arroba,
  follow,
  compressed,
  backfill,
  independent,
  jetstreamCrash,
  migration,
  earlyStop,
  tapResend,
  gap,
  laggedDeletion,
  returning,
].flat();

const INSTALLED = { jetstream: JETSTREAM, tap: TAP, postgres: POSTGRES, arroba: ARROBA };

/** Scenarios mostly wait, so a few share even two cores well. */
const AT_ONCE = 3;

function select(prefixes: string[]) {
  const unknown = prefixes.find((prefix) => !SCENARIOS.some(({ name }) => name.startsWith(prefix)));
  if (unknown !== undefined) {
    console.error(
      `no scenario begins with "${unknown}":\n${SCENARIOS.map(({ name }) => name).join("\n")}`,
    );
    process.exit(2);
  }
  return SCENARIOS.filter(({ name, isBenchmark }) =>
    prefixes.length ? prefixes.some((prefix) => name.startsWith(prefix)) : !isBenchmark,
  );
}

function report(verdict: string, { name }: Scenario, detail: string) {
  console.log(`${verdict.padEnd(8)} ${name.padEnd(30)} ${detail}`);
}

const leftOut = new Set<string>();

async function attempt(scenario: Scenario) {
  if (scenario.needs && !INSTALLED[scenario.needs]) {
    leftOut.add(scenario.needs);
    return report("LEFT OUT", scenario, `${scenario.needs} is not installed`);
  }
  const dir = `${process.env.INTEROP_DIR}/${scenario.name}`;
  mkdirSync(dir);
  const began = Date.now();
  const trial = new Trial(dir);
  try {
    try {
      await trial.open();
      await scenario.run(trial);
    } finally {
      await trial.close();
    }
    report("ok", scenario, `${trial.compared}, ${Math.round((Date.now() - began) / 1000)} s`);
    rmSync(dir, { recursive: true });
  } catch (error) {
    writeFileSync(`${dir}/failure.log`, inspect(error));
    report(
      "FAILED",
      scenario,
      error instanceof Error ? error.message.split("\n")[0] : String(error),
    );
    // A CI machine's files are gone before anyone can look.
    console.error(inspect(error).slice(0, 4000));
    process.exitCode = 1;
  }
}

// Exiting, unlike dying of a signal, ends the children.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const queue = select(process.argv.slice(2));
await Promise.all(
  Array.from({ length: AT_ONCE }, async () => {
    while (queue.length) await attempt(queue.shift()!);
  }),
);
for (const host of leftOut)
  console.log(`\nWARNING: NOTHING WAS RUN AGAINST THE REAL ${host.toUpperCase()}, which is not installed\n`);
if (strays.length) {
  console.log(
    `FAILED: calls meant for other hosts were refused: ${[...new Set(strays)].join(", ")}`,
  );
  process.exitCode = 1;
}
if (process.exitCode)
  console.log(`INTEROP_SEED was ${SEED}. Logs and data are in ${process.env.INTEROP_DIR}`);
process.exit();
