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

/** @type {Record<string, string>} */
const CAUSES = {
  fetching: "is being fetched. That usually takes a few seconds",
  unreachable: "could not be fetched, because its server or the directory is not answering. That may last",
  inactive: "is inactive, and its server will not give its blocks until it returns",
  notRegistered: "is not in the directory. Check its spelling",
  tooLarge: "has more records than this instance will fetch",
};
const RETRY_MS = 2000;

/** @param {string} typedActor @param {string} typedOther */
async function explanation(typedActor, typedOther) {
  /** @type {{actor: string, other: string, paths: Path[], includesMutes: boolean, caveats?: string[], stuck?: {did: string, reason: string}[], notFound?: string[], notConfirmed?: string[]}} */
  const reply = await get("v1/explain", { actor: typedActor, other: typedOther });
  const { actor, other, paths, includesMutes, caveats = [], stuck = [], notFound = [], notConfirmed = [] } = reply;
  const lines = paths.flatMap(pathLines);
  const doubts = caveats.filter((name) => name !== "noMutes").map((name) => CAVEATS[name] ?? name);
  doubts.push(...stuck.map(({ did, reason }) => `for ${did}, ${reason}`));
  doubts.push(...notConfirmed.map((did) => `the directory could not confirm that ${did} exists`));
  if (notFound.length) {
    lines.unshift(...notFound.map((did) => element("p", `The directory has no account ${did}. Check its spelling.`, "bad")));
  } else if (paths.every((path) => path.reason)) {
    const what = includesMutes && !caveats.includes("noMutes") ? "block or mute" : "block";
    lines.unshift(doubts.length ? element("p", `No ${what} is known, but ${doubts.join("; and ")}.`, "warn") : element("p", `No ${what}.`, "good"));
  } else if (doubts.length) {
    lines.push(element("p", `There may be more: ${doubts.join("; and ")}.`, "warn"));
  }
  return [element("p", [account(actor), " and ", account(other)]), ...lines, element("p", [element("small", `As of ${when(Date.now())}.`)])];
}

/** Shows the answer, and asks again for as long as an account is missing. @param {string} actor @param {string} other */
async function explainUntilKnown(actor, other) {
  const place = element("div", [later(() => new Promise(() => {}))]);
  showExplanation(place);
  while (place.isConnected) {
    try {
      const lines = await explanation(actor, other);
      if (place.isConnected) showExplanation(...lines);
      return;
    } catch (error) {
      const missing = /** @type {Failure} */ (error).notKnown;
      if (!missing) return place.replaceChildren(element("p", messageOf(error), "bad"));
      const lines = missing.slice(0, 5).map(({ did, cause, list }) => `${did}${list ? ", whose list one of them uses," : ""} ${CAUSES[cause] ?? cause}.`);
      const text = `Not known yet. ${lines.join(" ")} This page keeps asking.`;
      if (place.textContent !== text) place.replaceChildren(element("p", text, "warn"));
    }
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

/** Why the banner is not green, if it is not; and why it has not been, at any time since the answer came. */
let [bannerDoubt, answerDoubt] = ["", ""];

/** An explanation is no surer than the banner. What was missed in an outage is not in it afterwards either. */
function shareDoubt(doubt = bannerDoubt) {
  bannerDoubt = doubt;
  answerDoubt = doubt || (answerDoubt && "There has been an outage since");
  byId("explanation").className = answerDoubt ? "doubted" : "";
  const text = answerDoubt && byId("explanation").firstChild ? `${answerDoubt}, so this may be out of date.` : "";
  if (byId("doubt").textContent !== text) byId("doubt").textContent = text;
}

/** @param {Content[]} content */
function showExplanation(...content) {
  byId("explanation").replaceChildren(...content);
  answerDoubt = "";
  shareDoubt();
}

function explainAddress() {
  const [actor, other] = [address().get("actor"), address().get("other")];
  if (actor === null || other === null) return;
  [byId("actor").value, byId("other").value] = [actor, other];
  void explainUntilKnown(actor, other);
}

byId("explain").oninput = () => showExplanation();
byId("explain").onsubmit = (event) => {
  event.preventDefault();
  go(`#${new URLSearchParams({ actor: byId("actor").value, other: byId("other").value })}`);
};
