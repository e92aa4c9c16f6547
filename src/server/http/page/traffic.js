// @ts-check
// Checks and store reads over the last minute, on a logarithmic scale, since reads are a thousandth of checks.

/** @typedef {{pairs: number, storePairs: number, storeReads: number}} Lookups */

const SHOWN_MS = 60_000;
/** Two readings further apart than this say nothing of the time between them. */
const LONGEST_STEP_MS = 3000;

/** @type {{from: number, to: number, pairs: number, reads: number}[]} */
let rates = [];
/** @type {(Lookups & {time: number}) | undefined} */
let previous;

/** @param {Lookups} lookups */
function noteTraffic(lookups) {
  const now = { ...lookups, time: performance.now() };
  if (previous && now.pairs >= previous.pairs && now.time - previous.time < LONGEST_STEP_MS) {
    const seconds = (now.time - previous.time) / 1000;
    rates.push({ from: previous.time, to: now.time, pairs: (now.pairs - previous.pairs) / seconds, reads: (now.storeReads - previous.storeReads) / seconds });
  }
  previous = now;
}

function drawTraffic() {
  const start = performance.now() - SHOWN_MS;
  rates = rates.filter(({ to }) => to > start);
  const decades = Math.ceil(Math.log10(Math.max(100, ...rates.flatMap(({ pairs, reads }) => [pairs, reads]))));
  const ticks = Array.from({ length: decades + 1 }, (_, decade) => /** @type {[number, number]} */ ([10 ** decade, decade / decades]));
  const { svg, x, y, shade, ends } = axes("rates", "Pairs checked and store reads, on a logarithmic scale", ticks);
  const shareOf = (/** @type {number} */ time) => (time - start) / SHOWN_MS;
  /** @type {(typeof rates)[]} */
  const runs = [];
  for (const rate of rates) {
    if (runs.at(-1)?.at(-1)?.to === rate.from) runs.at(-1)?.push(rate);
    else runs.push([rate]);
  }
  let known = start;
  for (const run of runs) {
    shade(shareOf(known), shareOf(run[0].from));
    known = run[run.length - 1].to;
    for (const series of /** @type {const} */ (["pairs", "reads"])) {
      const points = [{ ...run[0], to: run[0].from }, ...run].map((rate) => `${x(shareOf(rate.to))},${y(Math.log10(Math.max(rate[series], 1)) / decades)}`);
      svg.append(shape("polyline", { class: series, points: points.join(" ") }));
    }
  }
  const isCurrent = start + SHOWN_MS - known < LONGEST_STEP_MS;
  if (!isCurrent) shade(shareOf(known), 1);
  ends("a minute ago; grey is unknown", "now");
  byId("rates").replaceChildren(svg);
  const last = isCurrent ? rates.at(-1) : undefined;
  show("pair-rate", `■ ${last ? count(last.pairs) : "?"} pairs checked`);
  show("read-rate", `■ ${last ? count(last.reads) : "?"} store reads`);
}
