// @ts-check
// The verdict, and the figures behind it.

/**
 * @typedef {{noticed: string, cause: string, remedy: string}} Gap
 * @typedef {{url: string, connected: boolean, lastError: ?string, lagSeconds: ?number, events: number, rejected: number, gapDetails: Gap[]}} Source
 * @typedef {object} Status
 * @property {boolean} ready
 * @property {?string} notReady
 * @property {string[]} caveats
 * @property {{known?: number, wanted: number, unreachable: number, directoryDown: boolean, failures: Record<string, number>}} accounts
 * @property {string[]} features
 * @property {string} role
 * @property {string} version
 * @property {{from: string, seconds: number, progress: number, keys: number}} warmUp
 * @property {{keys: number, bytes: number, listBytes: number, sealedKeys: number}} filter
 * @property {{backfilled: boolean, establishedBy: string | null, load?: string, mutes: boolean}} coverage
 * @property {Lookups} lookups
 * @property {Source[]} sources
 */

const TIMEOUT_MS = 4000;

/** @type {Record<string, string>} */
const FAILURES = {
  dead: "the server could not be reached",
  slow: "the server was too slow",
  rateLimited: "the server limited our rate",
  refused: "the server refused",
  tooLarge: "the account or the reply was too large",
  malformed: "the reply could not be read",
  privateAddress: "the server has a private address, which needs --private-network",
};

/** A redraw would wipe the selection. @param {string} id */
const isSelected = (id) => getSelection()?.isCollapsed === false && getSelection()?.containsNode(byId(id), true);

/** @param {string} id @param {string} text @param {boolean} [isGood] */
function show(id, text, isGood) {
  if (isGood !== undefined) byId(id).className = isGood ? "good" : "warn";
  const isPaused = Boolean(isSelected(id)) && byId(id).textContent !== text;
  byId(id).classList.toggle("paused", isPaused);
  if (!isPaused && byId(id).textContent !== text) byId(id).textContent = text;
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
  // A screen reader says the verdict whenever it is written.
  const hasChanged = byId("verdict").textContent !== verdict;
  if (hasChanged) byId("verdict").textContent = verdict;
  byId("verdict").className = className;
  if (hasChanged || (byId("reasons").textContent !== reasons.join("") && !isSelected("reasons"))) {
    byId("reasons").replaceChildren(...reasons.map((reason) => element("li", reason)));
  }
  shareDoubt(className === "good" ? "" : verdict);
}

/** @param {Source} source */
const troubleOf = ({ lastError }) => `not connected${lastError ? `: ${lastError}` : ""}`;

/** @param {Status} status */
function showVerdict({ notReady, caveats, sources, accounts }) {
  show("lag", sources.length ? `· lag ${lag(sources[0].lagSeconds)}` : "");
  // The refusal has a sentence for each caveat, after its name, and says what is wrong with the stream.
  const refusals = notReady?.split(new RegExp(`(?:^| )(?:${Object.keys(CAVEATS).join("|")}): `)).filter(Boolean) ?? [];
  const isUnsaid = (/** @type {string} */ words) => !notReady?.includes(words);
  const reasons = [
    ...refusals,
    ...caveats.filter((name) => name !== "noMutes" && isUnsaid(`${name}: `)).map((name) => CAVEATS[name] ?? name),
    ...sources.filter((source) => !source.connected && isUnsaid(source.url)).map((source) => `${source.url} is ${troubleOf(source)}`),
    ...(accounts.directoryDown ? ["the directory is not answering, so no new account can be fetched"] : []),
  ].map(sentence);
  if (notReady) judge("Not ready", "bad", reasons);
  else if (reasons.length) judge("Answers may be incomplete", "warn", reasons);
  else judge("Ready", "good", []);
}

/** @param {Status} status */
function showStatus({ role, version, warmUp, filter, coverage, accounts, lookups, sources }) {
  const isWarming = warmUp.progress < 1;
  show("identity", `${version} · ${role}`);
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

  const failures = Object.entries(accounts.failures).map(([cause, times]) => element("li", `${count(times)} × ${FAILURES[cause] ?? cause}`));
  byId("fetching").hidden = !failures.length;
  if (!isSelected("failures")) byId("failures").replaceChildren(...failures);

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
  byId("sources").classList.toggle("paused", Boolean(isSelected("sources")));
  if (!isSelected("sources")) byId("sources").replaceChildren(...(blocks.length ? blocks : ["None: this instance follows only its store."]));
}

/** When the figures were read. @type {number | undefined} */
let figuresTime;
/** The token with which the lookups were last shown. @type {string | undefined} */
let acceptedToken;

async function refresh() {
  const used = token;
  /** @type {Status | Error} */
  const status = await get("v1/status", {}, TIMEOUT_MS).catch((error) => error);
  // It says nothing of a token that was entered meanwhile.
  if (used !== token) return;
  byId("health").className = status instanceof Error ? "stale" : "";
  if (status instanceof Error) {
    for (const good of byId("health").querySelectorAll(".good")) good.classList.remove("good");
    byId("lag").textContent = "";
    if (status.cause !== 401) return judge("Not answering", "bad", [status.message]);
    byId("sign-in").hidden = false;
    return judge(token ? "That token was refused" : "A token is needed", "warn", []);
  }
  [features, figuresTime] = [status.features, Date.now()];
  showVerdict(status);
  showStatus(status);
  noteTraffic(status.lookups);
  if (acceptedToken !== token) {
    acceptedToken = token;
    [byId("sign-in").hidden, byId("change-token").hidden] = [true, !token];
    reload();
  }
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, 1000);
}

setInterval(() => {
  const age = figuresTime ? Math.round((Date.now() - figuresTime) / 1000) : 0;
  show("age", age > 2 ? `Figures from ${lag(age).replace(".0", "")} ago` : "");
  if (!byId("health").hidden && !isSelected("rates")) drawTraffic();
}, 500);
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  // A header can carry nothing else, and copying adds invisible marks.
  token = byId("token").value.replace(/\p{Cf}/gu, "").trim().replace(/^bearer\s+/i, "").replace(/[^!-~]/g, "?");
  // What one token was shown, the next may not see.
  [acceptedToken, visit] = [undefined, 0];
  visited.clear();
  byId("found").replaceChildren();
  showExplanation();
  judge("Asking…", "", []);
  byId("token").focus();
  void refresh();
};
byId("change-token").onclick = (event) => {
  event.preventDefault();
  byId("sign-in").hidden = false;
  byId("token").focus();
};
void keepRefreshing();
