// @ts-check
// Why one account does or does not see another.

/** @typedef {{flag: string, reason?: string, list?: string, records: string[]}} Path */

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

/** @type {Record<string, string>} */
const RECORD_KINDS = { block: "Block", list: "List", listitem: "Membership", listblock: "Subscription", mute: "Mute" };

/** @param {string} uri */
const labelled = (uri) => element("code", `${RECORD_KINDS[uri.split("/")[3]?.split(".").at(-1) ?? ""] ?? "Record"} ${uri}`);

/** @param {Path} path @returns {Content[]} */
function pathLines({ flag, reason, list, records }) {
  const words = reason ? `Without effect, because ${reason}: ${WORDS[flag].toLowerCase()}.` : `${WORDS[flag]}.`;
  const named = list ? [later(async () => [element("ul", [element("li", listRow(await aboutList(list)))])])] : [];
  return [element("p", words, reason ? "" : "warn"), ...named, ...records.map(labelled)];
}

async function explanation() {
  /** @type {{actor: string, other: string, paths: Path[], includesMutes: boolean, caveats?: string[], stuck?: {did: string, reason: string}[]}} */
  const { actor, other, paths, includesMutes, caveats = [], stuck = [] } = await get("v1/explain", { actor: byId("actor").value, other: byId("other").value });
  const lines = paths.flatMap(pathLines);
  const doubts = caveats.filter((name) => name !== "noMutes").map((name) => CAVEATS[name] ?? name);
  doubts.push(...stuck.map(({ did, reason }) => `for ${did}, ${reason}`));
  if (paths.every((path) => path.reason)) {
    const what = includesMutes && !caveats.includes("noMutes") ? "block or mute" : "block";
    lines.unshift(doubts.length ? element("p", `No ${what} is known, but ${doubts.join("; and ")}.`, "warn") : element("p", `No ${what}.`, "good"));
  } else if (doubts.length) {
    lines.push(element("p", `There may be more: ${doubts.join("; and ")}.`, "warn"));
  }
  return [element("p", [account(actor), " and ", account(other)]), ...lines, element("p", [element("small", `As of ${when(Date.now())}.`)])];
}

/** Why the banner is not green, if it is not. */
let bannerDoubt = "";

/** An explanation is no surer than the banner, now or later. */
function shareDoubt(doubt = bannerDoubt) {
  bannerDoubt = doubt;
  byId("explanation").className = doubt ? "doubted" : "";
  const text = doubt && byId("explanation").firstChild ? `${doubt}, so this may be out of date.` : "";
  if (byId("doubt").textContent !== text) byId("doubt").textContent = text;
}

/** @param {Content[]} content */
function showExplanation(...content) {
  byId("explanation").replaceChildren(...content);
  shareDoubt();
}

byId("explain").oninput = () => showExplanation();
byId("explain").onsubmit = (event) => {
  event.preventDefault();
  showExplanation(later(explanation));
};
