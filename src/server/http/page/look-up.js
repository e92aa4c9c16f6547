// @ts-check
// An account, a list, or a search of lists.

/** A view, with what the box and the title say of it. @typedef {{nodes: Content[], box: string, title: string}} View */

/** @param {string} title @param {string} path @param {Record<string, string>} query @param {string} field @param {Shape} kind */
const listed = (title, path, query, field, kind) => listing(title, () => pagesOf(path, query, field), kind);

/** @param {string} did */
async function countsOf(did) {
  const { blocking, blockedBy, blockedByList, capped } = await get("v1/counts", { did });
  const lists = `The moderation lists that it is on have ${capped ? "at least " : ""}${count(blockedByList)} subscription${blockedByList === 1 ? "" : "s"}`;
  return [element("p", `Blocked directly by ${count(blockedBy)}, and blocks ${count(blocking)}. ${lists}; one person may hold several.`)];
}

/** @param {string} did @returns {Promise<View>} */
async function accountView(did) {
  const heading = element("h3", [account(did)]);
  const handle = (await nameOf(did).catch(() => undefined))?.handle;
  const newest = { row: (/** @type {any} */ { actor, time }) => [account(actor), ` at ${when(time)}`], columns: ["time", "uri"], did: "actor" };
  const history = () => [
    historyChart("Blocks of it", { subject: did, kind: "block" }),
    listing("Newest blockers", () => newestBlockers(did), newest),
    historyChart("Its places on lists, harmless ones too", { subject: did, kind: "listitem" }),
  ];
  const nodes = [
    heading,
    unlessOn("handles", "handles", "--directory") ?? "",
    unlessOn("counts", "counts", "--counts") ?? later(() => countsOf(did)),
    ...[historyIsOff() ?? history()].flat(),
    listed("All blockers", "v1/blocks", { subject: did }, "blocks", accountsBy("actor")),
    listed("Accounts that it blocks", "v1/blocks", { actor: did }, "blocks", accountsBy("subject")),
    listed("Lists that it is on", "v1/lists", { member: did }, "lists", LISTS),
    listed("Lists that it blocks by", "v1/lists", { subscriber: did }, "lists", LISTS),
    listed("Lists that it owns", "v1/lists", { owner: did }, "lists", LISTS),
  ];
  return { nodes, box: handle ?? did, title: handle ? `@${handle}` : did };
}

/** @param {string} list @param {string} owner @returns {Promise<View>} */
async function listView(list, owner) {
  const about = await aboutList(list);
  const history = () => [historyChart("Changes of members", { list, kind: "listitem" }), historyChart("Changes of subscribers", { list, kind: "listblock" })];
  const nodes = [
    element("h3", [element("bdi", titleOf(about))]),
    listRow(about)[1],
    element("p", about.description ? [element("bdi", about.description)] : []),
    element("p", ["Owned by ", account(owner)]),
    unlessOn("counts", "counts", "--counts") ?? "",
    ...[historyIsOff() ?? history()].flat(),
    listed("Members", "v1/lists/members", { list }, "members", accountsBy("did")),
    listed("Subscribers", "v1/lists/subscribers", { list }, "subscribers", accountsBy("did")),
  ];
  return { nodes, box: list, title: titleOf(about) };
}

/** @param {string} q @returns {View} */
function searchView(q) {
  const found = unlessOn("listSearch", "lists by their words", "--list-search") ?? listed("Moderation lists", "v1/lists", { q }, "lists", LISTS);
  return { nodes: [found], box: q, title: `Lists with “${q}”` };
}

/** Only the instance says what a name or a link stands for. @param {string} [view] @returns {Promise<View>} */
async function viewOf(view, typed = "") {
  if (!view) return { nodes: frontView(), box: "", title: "" };
  const isLink = /did:|:\/\/|\/profile\//i.test(typed);
  // One word with a full stop may be a handle, or Node.js.
  const mayBeHandle = /^[^\s/]+\.[^\s/]+$/.test(typed);
  if (view === "q" || (view === "find" && !isLink && !mayBeHandle)) return searchView(typed);
  try {
    const { did, list } = await get("v1/resolve", { handle: typed });
    return await (list ? listView(list, did) : accountView(did));
  } catch (error) {
    return { nodes: [element("p", messageOf(error), "bad"), element("p", [link("q", typed, "Search lists for these words instead")])], box: typed, title: typed };
  }
}

byId("look-up").onsubmit = (event) => {
  event.preventDefault();
  go(addressOf("find", byId("wanted").value.trim()));
};
byId("hours").onchange = () => {
  const next = address();
  next.set("hours", byId("hours").value);
  location.hash = `${next}`;
};
