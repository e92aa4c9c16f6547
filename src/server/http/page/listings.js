// @ts-check
// Rows that come a page at a time, and download whole.

/** @typedef {(limit: number, cursor?: string) => Promise<{items: any[], cursor?: string, whenNone?: string}>} Pages */
/**
 * How an item is shown, and the columns of its CSV. `did` names its account. With `ranking`, the items are a table.
 * @typedef {{row: (item: any) => Content[], columns: string[], did?: string, ranking?: {headers: string[], by: string}}} Shape
 */

const ROWS = 25;
const MOST_ROWS = 1000;

/** @param {string} path @param {Record<string, string>} query @param {string} field @returns {Pages} */
const pagesOf = (path, query, field) => async (limit, cursor) => {
  const reply = await get(path, { ...query, ...(cursor && { cursor }), limit: `${limit}` });
  return { items: reply[field], cursor: reply.cursor };
};

/** The instance writes it, as it does for the commands. @param {string[]} columns @param {object[]} [rows] */
async function asCsv(columns, rows) {
  const reply = await fetch("v1/csv", { method: "POST", headers: credentials(), body: JSON.stringify({ columns, rows }) }).catch(() => undefined);
  if (!reply?.ok) throw new Error("The instance could not write the file.");
  return reply.blob();
}

/** Says what the rows are, of whom or which span, and when they were read. @param {string} title */
function fileName(title) {
  const about = shownTitle || `last ${{ 24: "24 hours", 168: "7 days", 720: "30 days" }[byId("hours").value]}`;
  const words = `${title} ${about} ${new Date().toISOString().slice(0, 16).replace(":", "")}Z`;
  return `${words.replace(/[^\p{L}\p{N}.]+/gu, "-")}.csv`;
}

/**
 * Gives how many handles could not be looked up.
 * @param {string} title @param {Pages} pages @param {Shape} kind @param {(rows: number) => void} report
 */
async function download(title, pages, { columns, did }, report) {
  const [all, name] = [did ? [did, "handle", "status", ...columns] : columns, fileName(title)];
  const parts = [await asCsv(all)];
  let [rows, unnamed] = [0, 0];
  /** @type {string | undefined} */
  let cursor;
  do {
    const page = await pages(MOST_ROWS, cursor);
    for (let first = 0; first < page.items.length; first += NAMES_AT_ONCE) {
      const named = async (/** @type {any} */ item) => ({ ...(did && (await nameOf(item[did]))), ...item });
      const items = await Promise.all(page.items.slice(first, first + NAMES_AT_ONCE).map(named));
      unnamed += items.filter((item) => item.lookupFailed).length;
      parts.push(await asCsv(all, items));
      report((rows += items.length));
    }
    cursor = page.cursor;
  } while (cursor);
  const href = URL.createObjectURL(new Blob(parts, { type: "text/csv" }));
  Object.assign(element("a", ""), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return unnamed;
}

/** A heading and its first rows, with buttons for more and for all. @param {string} title @param {() => Pages} begin @param {Shape} kind */
function listing(title, begin, kind) {
  const { ranking } = kind;
  const [pages, rows, note] = [begin(), element(ranking ? "tbody" : "ul", []), element("p", [])];
  const all = ranking ? element("table", [element("thead", [element("tr", ranking.headers.map((text) => element("th", text)))]), rows]) : rows;
  const toRow = (/** @type {any} */ item) =>
    ranking ? element("tr", [element("td", kind.row(item)), element("td", count(item[ranking.by]))]) : element("li", kind.row(item));
  const [more, csv] = [element("button", "More"), element("button", "CSV")];
  csv.setAttribute("aria-label", `Download ${title} as CSV`);
  /** @param {HTMLElement} button @param {() => Promise<string | void>} work which may give a warning */
  const attempt = async (button, work) => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    note.replaceChildren(element("small", "Waiting…"));
    await work().then((warning) => note.replaceChildren(...(warning ? [element("span", warning, "warn")] : [])), (error) => note.replaceChildren(element("span", messageOf(error), "bad")));
    button.ariaDisabled = null;
  };
  /** @type {string | undefined} */
  let cursor;
  const load = async () => {
    const page = await pages(ROWS, cursor).catch((error) => {
      Object.assign(more, { hidden: false, textContent: "Try again" });
      throw error;
    });
    cursor = page.cursor;
    rows.append(...page.items.map(toRow));
    if (!rows.children.length && !cursor) all.replaceWith(element("p", page.whenNone ?? "None."));
    Object.assign(more, { hidden: !cursor, textContent: "More" });
  };
  more.hidden = true;
  more.onclick = () => attempt(more, load);
  csv.onclick = () => attempt(csv, async () => {
    const unnamed = await download(title, begin(), kind, (done) => note.replaceChildren(element("small", `${count(done)} rows so far…`)));
    return unnamed ? `The directory did not answer, so ${count(unnamed)} handles in that file are blank. Download it again later.` : undefined;
  });
  void attempt(more, load);
  return element("div", [element("h3", [title, csv]), all, note, more], "listing");
}

/** @type {Shape} */
const LISTS = { row: listRow, columns: ["uri", "name", "description", "purpose", "inForce", "reason", "members", "subscribers"] };

/** @param {string} did the field that names the account @returns {Shape} */
const accountsBy = (did) => ({
  row: (item) => [account(item[did]), item.createdAt ? ` since ${when(item.createdAt)}` : ""],
  columns: ["createdAt", "uri"],
  did,
});
