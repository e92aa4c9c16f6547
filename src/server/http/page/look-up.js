// @ts-check
// An account, a list, or a search of lists. The address says which, so that links and Back work.

/** @typedef {{uri: string, name: ?string, description?: string, purpose: ?string, reason?: string, members?: number, subscribers?: number}} List */

const ROWS = "25";
const HOUR_MS = 3_600_000;
const HOURS_SHOWN = 48;

/** @param {string} view @param {string} value @param {string} text */
function link(view, value, text = value) {
  return Object.assign(element("a", [element("bdi", text)]), { href: `#${new URLSearchParams({ [view]: value })}` });
}

/** @param {string} did @param {string} [date] */
const accountRow = (did, date) => [link("account", did), date ? ` since ${date.slice(0, 10)}` : ""];

/** @param {List} list */
function listRow({ uri, name, purpose, reason, members, subscribers }) {
  const reach = members === undefined ? [] : [`${count(members)} on it`, `${count(subscribers ?? 0)} block by it`];
  const facts = [purpose?.split("#").at(-1), ...reach, reason ? `void: ${reason}` : "in force"];
  return [link("list", uri, name || uri), element("small", facts.filter(Boolean).join(" · "))];
}

/**
 * A heading and its first rows, with a button for more. A refusal takes only its own place.
 * @param {string} title @param {string} path @param {Record<string, string>} query @param {string} field
 * @param {(item: any) => (string | Node)[]} toRow
 */
async function listing(title, path, query, field, toRow) {
  const [rows, more] = [element("ul", []), element("button", "More")];
  const load = async (/** @type {Record<string, string>} */ place) => {
    more.hidden = true;
    try {
      const reply = await get(path, { ...query, ...place, limit: ROWS });
      rows.append(...reply[field].map((/** @type {unknown} */ item) => element("li", toRow(item))));
      if (!rows.children.length && !reply.cursor) rows.append(element("li", "None."));
      Object.assign(more, { hidden: !reply.cursor, onclick: () => load({ cursor: reply.cursor }) });
    } catch (error) {
      rows.append(element("li", messageOf(error), "bad"));
    }
  };
  await load({});
  return element("div", [element("h3", title), rows, more]);
}

/** Adds and removes by the hour. @param {string} title @param {Record<string, string>} filter */
async function historyChart(title, filter) {
  if (!features.includes("history")) return element("div", []);
  const start = (Math.floor(Date.now() / HOUR_MS) + 1 - HOURS_SHOWN) * HOUR_MS;
  const heading = element("h3", [`${title} in ${HOURS_SHOWN} hours: `, element("span", "■ added ", "reads"), element("span", "■ removed", "pairs")]);
  try {
    /** @type {{buckets: {time: string, adds: number, removes: number}[], topActors: {actor: string}[]}} */
    const { buckets, topActors } = await get("v1/history/summary", { ...filter, from: new Date(start).toISOString(), top: "3" });
    const most = Math.max(2, ...buckets.flatMap(({ adds, removes }) => [adds, removes]));
    const { svg, x, y } = axes("found", title, [[0, 0], [most, 1]]);
    const width = (x(1) - x(0)) / HOURS_SHOWN / 2;
    for (const { time, adds, removes } of buckets) {
      const left = x((Date.parse(time) - start) / HOUR_MS / HOURS_SHOWN);
      for (const [side, changes] of [adds, removes].entries()) {
        const top = y(changes / most);
        if (changes) svg.append(shape("rect", { class: side ? "pairs" : "reads", x: left + side * width, y: top, width, height: y(0) - top }));
      }
    }
    svg.append(shape("text", { x: x(0), y: 156 }, `${HOURS_SHOWN} h ago`), shape("text", { x: x(1), y: 156, "text-anchor": "end" }, "now"));
    const actors = topActors.flatMap(({ actor }) => [" ", link("account", actor)]);
    return element("div", [heading, svg, element("small", actors.length ? ["Most by", ...actors] : "No changes.")]);
  } catch (error) {
    return element("div", [heading, element("p", messageOf(error), "bad")]);
  }
}

/** @param {string} pasted */
async function accountView(pasted) {
  const did = await didOf(pasted);
  const counts = async () => {
    if (!features.includes("counts")) return "";
    const { blocking, blockedBy, blockedByList } = await get("v1/counts", { did });
    return `Blocked by ${count(blockedBy)} directly, and by ${count(blockedByList)} through lists. Blocks ${count(blocking)}.`;
  };
  return Promise.all([
    element("code", did),
    counts().catch(messageOf).then((text) => element("p", text)),
    historyChart("Blocks and listings", { subject: did }),
    listing("Lists that it is on", "v1/lists", { member: did }, "lists", listRow),
    listing("Blockers", "v1/blocks", { subject: did }, "blocks", (block) => accountRow(block.actor, block.createdAt)),
    listing("Lists that it blocks by", "v1/lists", { subscriber: did }, "lists", listRow),
    listing("Lists that it owns", "v1/lists", { owner: did }, "lists", listRow),
  ]);
}

/** @param {string} uri */
async function listView(uri) {
  const owner = await didOf(uri);
  const list = `at://${owner}/app.bsky.graph.list/${uri.split("/").at(-1)}`;
  /** @type {List} */
  const about = (await get("v1/lists", { list })).lists[0];
  const toRow = (/** @type {{did: string, createdAt?: string}} */ { did, createdAt }) => accountRow(did, createdAt);
  return Promise.all([
    element("ul", [element("li", listRow(about))]),
    element("p", about.description ? [element("bdi", about.description)] : []),
    element("p", ["Owned by ", link("account", owner)]),
    historyChart("Changes", { list }),
    listing("Members", "v1/lists/members", { list }, "members", toRow),
    listing("Subscribers", "v1/lists/subscribers", { list }, "subscribers", toRow),
  ]);
}

const showFound = latestOnly("found");

function route() {
  const [view, value] = [...new URLSearchParams(location.hash.slice(1))][0] ?? [];
  void showFound(async () => {
    if (view === "account") return accountView(value);
    if (view === "list") return listView(value);
    return view === "q" ? [await listing("Moderation lists", "v1/lists", { q: value }, "lists", listRow)] : [];
  });
}

addEventListener("hashchange", route);
byId("look-up").onsubmit = (event) => {
  event.preventDefault();
  const [typed, text] = [byId("wanted").value.trim(), tidied(byId("wanted").value)];
  const isAccount = /^(did:|at:|@|https:)/.test(typed) || text.startsWith("did:") || (features.includes("resolver") && /^[\w-]+(\.[\w-]+)+$/.test(text));
  const view = text.includes("/app.bsky.graph.list/") ? "list" : isAccount ? "account" : "q";
  const hash = `#${new URLSearchParams({ [view]: view === "q" ? typed : text })}`;
  if (location.hash === hash) route();
  else location.hash = hash;
};
