// @ts-check
// The verdict, and the figures behind it.

/**
 * @typedef {{noticed: string, cause: string, remedy: string}} Gap
 * @typedef {{url: string, connected: boolean, lastError: ?string, lagSeconds: ?number, events: number, rejected: number, gapDetails: Gap[]}} Source
 * @typedef {{pairs: number, storePairs: number, storeReads: number}} Lookups
 * @typedef {object} Status
 * @property {boolean} ready
 * @property {?string} notReady
 * @property {string[]} caveats
 * @property {{known?: number, wanted: number, unreachable: number}} accounts
 * @property {string[]} features
 * @property {string} role
 * @property {string} version
 * @property {number} position
 * @property {{from: string, seconds: number, progress: number, keys: number}} warmUp
 * @property {{keys: number, bytes: number, listBytes: number, sealedKeys: number}} filter
 * @property {{backfilled: boolean, establishedBy: string | null, load?: string, mutes: boolean}} coverage
 * @property {Lookups} lookups
 * @property {Source[]} sources
 */

const SECONDS_SHOWN = 60;
/** @type {Record<string, string>} */
const CAVEATS = {
  noBackfill: "older records were never loaded whole",
  oneHost: "only one server was loaded, so outsiders' blocks and lists are missing",
  gap: "the stream has a gap that no backfill has healed",
  behind: "the stream is down or behind, so the latest blocks may be missing",
  noMutes: "nothing supplies mutes",
};

/** @param {string} id @param {string} text @param {boolean} [isGood] */
function show(id, text, isGood) {
  byId(id).textContent = text;
  if (isGood !== undefined) byId(id).className = isGood ? "good" : "warn";
}

/** @param {?number} seconds */
function lag(seconds) {
  if (seconds === null) return "unknown";
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds > 172_800) return `${count(seconds / 86_400)} days`;
  return seconds < 7200 ? `${count(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

/** @param {string} verdict @param {string} className @param {string[]} reasons */
function judge(verdict, className, reasons) {
  Object.assign(byId("verdict"), { textContent: verdict, className });
  byId("reasons").replaceChildren(...reasons.map((reason) => element("li", reason)));
}

/** @param {Source} source */
const troubleOf = ({ lastError }) => `not connected${lastError ? `: ${lastError}` : ""}`;

/** @param {Status} status */
function showVerdict({ notReady, caveats, sources }) {
  const reasons = caveats.filter((name) => name !== "noMutes").map((name) => CAVEATS[name] ?? name);
  reasons.push(...sources.filter((source) => !source.connected).map((source) => `${source.url} is ${troubleOf(source)}`));
  if (notReady) judge("Not ready", "bad", [notReady, ...reasons]);
  else if (reasons.length) judge("Answers may be incomplete", "warn", reasons);
  else judge("Ready", "good", []);
}

/** @param {Status} status */
function showStatus({ role, version, position, warmUp, filter, coverage, accounts, lookups, sources }) {
  const isWarming = warmUp.progress < 1;
  show("identity", `${version} · ${role} · position ${count(position)}`);
  show("gate", isWarming ? "Warming up" : "Warm");
  show("warm-up", !isWarming ? `(${warmUp.from}) in ${warmUp.seconds.toFixed(2)} s` : `${count(warmUp.keys)} keys read; lookups go to the store`);
  Object.assign(byId("progress"), { hidden: !isWarming, value: warmUp.progress });
  show("keys", filter ? `${count(filter.keys)} keys` : "Hidden from this token");
  show("size", filter ? `${((filter.bytes + filter.listBytes) / 1e6).toFixed(1)} MB, ${count(filter.sealedKeys)} keys sealed` : "");
  show("skipped", lookups.pairs ? `${(100 - (100 * lookups.storePairs) / lookups.pairs).toFixed(2)}%` : "No checks yet");
  show("checked", `of ${count(lookups.pairs)} pairs checked`);
  show("backfilled", coverage.backfilled ? "Backfilled" : "No backfill", coverage.backfilled);
  show("mutes", `${coverage.establishedBy === "declared" ? "as an operator declared; " : coverage.backfilled ? "" : "older blocks may be missing; "}mutes ${coverage.mutes ? "are" : "are not"} supplied`);
  if (accounts.known !== undefined) {
    show("backfilled", "On demand", true);
    show("mutes", `${count(accounts.known)} accounts known, ${count(accounts.wanted)} wanted, ${count(accounts.unreachable)} unreachable`);
  }

  const blocks = sources.flatMap((source) => [
    element("code", source.url),
    element("div", [
      element("span", source.connected ? "connected" : troubleOf(source), source.connected ? "good" : "warn"),
      element("span", `last event ${lag(source.lagSeconds)} ago`),
      element("span", `${count(source.events)} events here`),
      element("span", `${count(source.rejected)} rejected`),
    ], "facts"),
    ...source.gapDetails.map((gap) => element("p", `${gap.noticed}: ${gap.cause}; ${gap.remedy}.`, "warn")),
  ]);
  if (coverage.load) blocks.push(element("p", `Now ${coverage.load}.`, "warn"));
  byId("sources").replaceChildren(...(blocks.length ? blocks : ["None: this instance follows only its store."]));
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
  const ticks = Array.from({ length: decades + 1 }, (_, decade) => /** @type {[number, number]} */ ([10 ** decade, decade / decades]));
  const { svg, x, y } = axes("rates", "Pairs checked and store reads, on a logarithmic scale", ticks);
  for (const series of /** @type {const} */ (["pairs", "reads"])) {
    const points = rates.map((rate, at) => `${x(1 - (rates.length - 1 - at) / (SECONDS_SHOWN - 1))},${y(Math.log10(Math.max(rate[series], 1)) / decades)}`);
    svg.append(shape("polyline", { class: series, points: points.join(" ") }));
  }
  byId("rates").replaceChildren(svg);
  show("pair-rate", `■ ${count(rates.at(-1)?.pairs ?? 0)} pairs checked`);
  show("read-rate", `■ ${count(rates.at(-1)?.reads ?? 0)} store reads`);
}

/** When the figures were read. @type {number | undefined} */
let figuresTime;

async function refresh() {
  try {
    /** @type {Status} */
    const status = await get("v1/status", {}, TIMEOUT_MS);
    [features, figuresTime] = [status.features, Date.now()];
    showVerdict(status);
    showStatus(status);
    chart(status.lookups);
    byId("figures").className = "";
  } catch (error) {
    byId("figures").className = "stale";
    for (const good of document.querySelectorAll(".good")) good.classList.remove("good");
    if (/** @type {Error} */ (error).cause !== 401) return judge("Not answering", "bad", [messageOf(error)]);
    byId("sign-in").hidden = false;
    judge(token ? "That token was refused" : "A token is needed", "warn", []);
  }
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, 1000);
}

setInterval(() => {
  if (figuresTime) show("age", `Figures from ${lag(Math.round((Date.now() - figuresTime) / 1000)).replace(".0", "")} ago`);
}, 500);
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  // A header can carry nothing else.
  token = byId("token").value.trim().replace(/[^!-~]/g, "?");
  [byId("sign-in").hidden, byId("change-token").hidden] = [true, false];
  void refresh().then(route);
};
byId("change-token").onclick = (event) => {
  event.preventDefault();
  byId("sign-in").hidden = false;
};
void keepRefreshing().then(route);
