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

async function explanation() {
  const [actor, other] = await Promise.all([didOf(byId("actor").value), didOf(byId("other").value)]);
  /** @type {{paths: Path[], includesMutes: boolean, caveats?: string[], stuck?: {did: string, reason: string}[]}} */
  const { paths, includesMutes, caveats = [], stuck = [] } = await get("v1/explain", { actor, other });
  const lines = paths.flatMap(({ flag, reason, list, records }) => [
    element("p", reason ? `Void, because ${reason}: ${WORDS[flag].toLowerCase()}.` : `${WORDS[flag]}.`, reason ? "" : "warn"),
    ...(list ? [list, ...records] : records).map(labelled),
  ]);
  if (paths.every((path) => path.reason)) {
    const what = includesMutes && !caveats.includes("noMutes") ? "block or mute" : "block";
    const doubts = caveats.filter((name) => name !== "noMutes").map((name) => CAVEATS[name] ?? name);
    doubts.push(...stuck.map(({ did, reason }) => `for ${did}, ${reason}`));
    lines.unshift(doubts.length ? element("p", `No ${what} is known, but ${doubts.join("; and ")}.`, "warn") : element("p", `No ${what}.`, "good"));
  }
  return [element("code", `${actor} and ${other}`), ...lines];
}

const showExplanation = latestOnly("explanation");
byId("explain").oninput = () => showExplanation(async () => []);
byId("explain").onsubmit = (event) => {
  event.preventDefault();
  void showExplanation(explanation);
};
