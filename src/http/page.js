// @ts-check
// Everything from the server is written with `textContent`, so that it stays text.

/**
 * @typedef {{noticed: string, cause: string, remedy: string}} Gap
 * @typedef {{url: string, connected: boolean, lagSeconds: ?number, events: number, rejected: number, gapDetails: Gap[]}} Source
 * @typedef {{pairs: number, storePairs: number, storeReads: number}} Lookups
 * @typedef {object} Status
 * @property {boolean} ready
 * @property {string} role
 * @property {string} version
 * @property {number} position
 * @property {{from: string, seconds: number, progress: number, keys: number}} warmUp
 * @property {{keys: number, bytes: number, listBytes: number, sealedKeys: number}} filter
 * @property {{backfilled: boolean, mutes: boolean}} coverage
 * @property {Lookups} lookups
 * @property {Source[]} sources
 * @typedef {{flag: string, reason?: string, list?: string, records: string[]}} Path
 */

const SECONDS_SHOWN = 60;
/** @type {Record<string, string>} */
const WORDS = {
  blocking: "The viewer blocks them",
  blockedBy: "They block the viewer",
  blockingByList: "The viewer blocks them through a list",
  blockedByList: "They block the viewer through a list",
  muted: "The viewer mutes them",
  mutedByList: "The viewer mutes them through a list",
  mutedReposts: "The viewer mutes their reposts",
  mutedQuoteposts: "The viewer mutes their quote posts",
};

const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const count = (/** @type {number} */ value) => Math.round(value).toLocaleString("en");

/** @param {string} tag @param {string} text */
function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** @param {string} id @param {string} text @param {boolean} [isGood] */
function show(id, text, isGood) {
  byId(id).textContent = text;
  if (isGood !== undefined) byId(id).className = isGood ? "good" : "warn";
}

/** @param {string} path */
async function get(path) {
  const token = byId("token").value.trim();
  const reply = await fetch(path, { headers: token ? { authorization: `Bearer ${token}` } : {} });
  if (reply.status === 401) byId("sign-in").hidden = false;
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.message);
  return body;
}

/** @param {?number} seconds */
function lag(seconds) {
  if (seconds === null) return "unknown";
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${count(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

/** @param {Status} status */
function showStatus({ ready, role, version, position, warmUp, filter, coverage, lookups, sources }) {
  const isWarming = warmUp.progress < 1;
  show("identity", `${version} · ${role} · position ${count(position)}`);
  show("gate", ready ? "Ready" : isWarming ? "Warming up" : "In doubt", ready);
  show("warm-up", ready ? `from a ${warmUp.from} in ${warmUp.seconds.toFixed(2)} s` : `${count(warmUp.keys)} keys read; lookups go to the store`);
  Object.assign(byId("progress"), { hidden: ready || !isWarming, value: warmUp.progress });
  show("keys", `${count(filter.keys)} keys`);
  show("size", `${((filter.bytes + filter.listBytes) / 1e6).toFixed(1)} MB, ${count(filter.sealedKeys)} keys sealed`);
  show("skipped", lookups.pairs ? `${(100 - (100 * lookups.storePairs) / lookups.pairs).toFixed(2)}%` : "No checks yet");
  show("checked", `of ${count(lookups.pairs)} pairs checked`);
  show("backfilled", coverage.backfilled ? "Backfilled" : "No backfill", coverage.backfilled);
  show("mutes", `${coverage.backfilled ? "" : "older blocks may be missing; "}mutes ${coverage.mutes ? "are" : "are not"} supplied`);

  byId("sources").replaceChildren(...sources.map((source) => {
    const row = element("tr", "");
    const state = source.connected ? "connected" : role === "writer" ? "not connected" : "read by the writer";
    row.append(
      element("td", source.url),
      element("td", state, state === "not connected" ? "warn" : "good"),
      ...[lag(source.lagSeconds), count(source.events), count(source.rejected)].map((text) => element("td", text)),
      element("td", count(source.gapDetails.length), source.gapDetails.length ? "warn" : ""),
    );
    return row;
  }));
  const gaps = sources.flatMap((source) => source.gapDetails);
  byId("gaps").replaceChildren(...gaps.map((gap) => element("p", `${gap.noticed}: ${gap.cause}; ${gap.remedy}.`, "warn")));
}

/** @type {{pairs: number, reads: number}[]} */
const rates = [];
/** @type {(Lookups & {time: number}) | undefined} */
let previous;

/** On a logarithmic scale, since reads are a thousandth of checks. @param {Lookups} lookups */
function chart(lookups) {
  const now = { ...lookups, time: performance.now() };
  if (previous && now.pairs >= previous.pairs) {
    const seconds = (now.time - previous.time) / 1000;
    rates.push({ pairs: (now.pairs - previous.pairs) / seconds, reads: (now.storeReads - previous.storeReads) / seconds });
  }
  previous = now;
  rates.splice(0, rates.length - SECONDS_SHOWN);
  const decades = Math.ceil(Math.log10(Math.max(100, ...rates.flatMap(({ pairs, reads }) => [pairs, reads]))));
  const y = (/** @type {number} */ rate) => 150 - (140 * Math.log10(Math.max(rate, 1))) / decades;
  const points = (/** @type {"pairs" | "reads"} */ series) =>
    rates.map((rate, at) => `${940 - (860 * (rates.length - 1 - at)) / (SECONDS_SHOWN - 1)},${y(rate[series])}`).join(" ");
  byId("pair-line").setAttribute("points", points("pairs"));
  byId("read-line").setAttribute("points", points("reads"));
  const ticks = Array.from({ length: decades + 1 }, (_, decade) => 10 ** decade);
  // Numbers only.
  byId("axis").innerHTML = ticks.map((tick) => `<line x1="80" x2="940" y1="${y(tick)}" y2="${y(tick)}"/><text y="${y(tick) + 4}">${count(tick)}</text>`).join("");
  show("pair-rate", `■ ${count(rates.at(-1)?.pairs ?? 0)} pairs checked`);
  show("read-rate", `■ ${count(rates.at(-1)?.reads ?? 0)} store reads`);
}

async function refresh() {
  try {
    /** @type {Status} */
    const status = await get("v1/status");
    showStatus(status);
    chart(status.lookups);
    show("trouble", "");
    byId("sign-in").hidden = true;
  } catch (error) {
    show("trouble", `Cannot read the status: ${/** @type {Error} */ (error).message}`);
  }
  setTimeout(refresh, 1000);
}

async function explain() {
  const query = new URLSearchParams({ actor: byId("actor").value.trim(), other: byId("other").value.trim() });
  try {
    /** @type {{paths: Path[], includesMutes: boolean}} */
    const { paths, includesMutes } = await get(`v1/explain?${query}`);
    const lines = paths.flatMap(({ flag, reason, list, records }) => [
      element("p", reason ? `Void, because ${reason}: ${WORDS[flag].toLowerCase()}.` : `${WORDS[flag]}.`, reason ? "" : "warn"),
      ...(list ? [list, ...records] : records).map((uri) => element("code", uri)),
    ]);
    if (paths.every((path) => path.reason)) lines.unshift(element("p", includesMutes ? "No block or mute." : "No block.", "good"));
    byId("explanation").replaceChildren(...lines);
  } catch (error) {
    byId("explanation").replaceChildren(element("p", /** @type {Error} */ (error).message, "warn"));
  }
}

byId("sign-in").onsubmit = (event) => event.preventDefault();
byId("explain").onsubmit = (event) => {
  event.preventDefault();
  void explain();
};
void refresh();
