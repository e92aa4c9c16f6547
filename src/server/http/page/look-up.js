// @ts-check
// An account, a list, or a search of lists. The address says which, so that links and Back work.

/** A view, with what the box and the title say of it. @typedef {{nodes: Content[], box: string, title: string}} View */

const VIEWS_KEPT = 30;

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
  // Every name has one of these, but plain words may have a full stop too.
  if (view === "q" || (view === "find" && !/[.:@/]/.test(typed))) return searchView(typed);
  try {
    const { did, list } = await get("v1/resolve", { handle: typed });
    return await (list ? listView(list, did) : accountView(did));
  } catch (error) {
    if (view === "find" && /** @type {Error} */ (error).cause === 400 && !/[@/]|did:|\w\.\w/i.test(typed)) return searchView(typed);
    return { nodes: [element("p", messageOf(error), "bad"), element("p", [link("q", typed, "Search lists for these words instead")])], box: typed, title: typed };
  }
}

/** What each entry of the browser's history showed, so that Back finds it as it was left. @type {Map<number, View & {scroll: number, hours: string}>} */
const visited = new Map();
/** The entry that is shown. */
let visit = 0;

async function route(goesThere = false) {
  const [view, typed] = [...new URLSearchParams(location.hash.slice(1))][0] ?? [];
  const kept = visited.get(history.state);
  const own = (visit = kept ? history.state : Math.random());
  if (!kept) {
    history.replaceState(own, "");
    byId("found").replaceChildren(later(() => new Promise(() => {})));
    if (goesThere) byId("look-up").scrollIntoView();
  }
  const shown = kept ?? { ...(await viewOf(view, typed)), scroll: scrollY, hours: byId("hours").value };
  if (own !== visit) return;
  visited.set(own, shown);
  if (visited.size > VIEWS_KEPT) visited.delete([...visited.keys()][0]);
  byId("found").replaceChildren(...shown.nodes);
  byId("hours").value = shown.hours;
  // What is being typed meanwhile is left alone.
  if (kept || byId("wanted").value === boxWhenAsked) byId("wanted").value = boxWhenAsked = shown.box;
  document.title = shown.title ? `${shown.title} · blocksieve` : "blocksieve";
  if (kept) scrollTo(0, kept.scroll);
  else if (goesThere) byId("look-up").scrollIntoView();
}

let boxWhenAsked = "";

/** Asks again for what is shown. */
function reload(goesThere = false) {
  visited.delete(history.state);
  boxWhenAsked = byId("wanted").value;
  void route(goesThere);
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => history.state === visit && Object.assign(visited.get(visit) ?? {}, { scroll: scrollY }));
addEventListener("click", () => Object.assign(visited.get(visit) ?? {}, { scroll: scrollY }), true);
addEventListener("hashchange", () => {
  boxWhenAsked = byId("wanted").value;
  if (document.activeElement !== byId("wanted")) byId("found").focus({ preventScroll: true });
  void route(true);
});
byId("hours").onchange = () => reload();
byId("look-up").onsubmit = (event) => {
  event.preventDefault();
  const hash = addressOf("find", byId("wanted").value.trim());
  if (location.hash === hash) reload(true);
  else location.hash = hash;
};
