// @ts-check
// The three views. The address says which is shown and of what, so that links and Back work.

const VIEWS_KEPT = 30;
const SUBJECTS = ["account", "list", "q", "find"];

/** What each entry of the browser's history showed, so that Back finds it as it was left. @type {Map<number, View & {scroll: number}>} */
const visited = new Map();
/** The entry that is shown. */
let visit = 0;
let [boxWhenAsked, shownTitle] = ["", ""];

/** Shows the view that the address names, and gives its name. */
function switchView() {
  const named = address().get("view") ?? (SUBJECTS.some((name) => address().has(name)) ? "investigate" : "check");
  const view = ["investigate", "health"].includes(named) ? named : "check";
  for (const tab of document.querySelectorAll("nav a")) {
    const name = tab.getAttribute("href")?.replace("#view=", "") ?? "";
    byId(name).hidden = name !== view;
    tab.ariaCurrent = name === view ? "page" : null;
  }
  const hours = address().get("hours") ?? "24";
  if (view === "investigate") byId("hours").value = Object.hasOwn(BAR_HOURS, hours) ? hours : "24";
  return view;
}

async function route(goesThere = false) {
  const view = switchView();
  [visit, document.title] = [0, "blocksieve"];
  if (view === "check") explainAddress();
  if (view !== "investigate") return;

  const subject = SUBJECTS.find((name) => address().has(name));
  const kept = visited.get(history.state);
  const own = (visit = kept ? history.state : Math.random());
  if (!kept) {
    history.replaceState(own, "");
    byId("found").replaceChildren(later(() => new Promise(() => {})));
    if (goesThere) byId("look-up").scrollIntoView();
  }
  const shown = kept ?? { ...(await viewOf(subject, address().get(subject ?? "") ?? "")), scroll: scrollY };
  if (own !== visit) return;
  visited.set(own, shown);
  if (visited.size > VIEWS_KEPT) visited.delete([...visited.keys()][0]);
  byId("found").replaceChildren(...shown.nodes);
  // What is being typed meanwhile is left alone.
  if (kept || byId("wanted").value === boxWhenAsked) byId("wanted").value = boxWhenAsked = shown.box;
  shownTitle = shown.title;
  if (shown.title) document.title = `${shown.title} · blocksieve`;
  if (kept) scrollTo(0, kept.scroll);
  else if (goesThere) byId("look-up").scrollIntoView();
}

/** Asks again for what is shown. */
function reload(goesThere = false) {
  visited.delete(history.state);
  boxWhenAsked = byId("wanted").value;
  void route(goesThere);
}

/** @param {string} hash */
function go(hash) {
  if (location.hash === hash) reload(true);
  else location.hash = hash;
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => history.state === visit && Object.assign(visited.get(visit) ?? {}, { scroll: scrollY }));
addEventListener("click", () => Object.assign(visited.get(visit) ?? {}, { scroll: scrollY }), true);
addEventListener("hashchange", () => {
  boxWhenAsked = byId("wanted").value;
  const hasSubject = SUBJECTS.some((name) => address().has(name));
  void route(hasSubject);
  if (hasSubject && !byId("investigate").contains(document.activeElement)) byId("found").focus({ preventScroll: true });
});
switchView();
