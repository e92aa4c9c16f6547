// @ts-check
// Rows that come a page at a time, and download whole.

/** @typedef {(limit: number, cursor?: string) => Promise<{items: any[], cursor?: string, whenNone?: string}>} Pages */
/** How an item is shown, and the columns of its CSV. `did` names its account. @typedef {{row: (item: any) => Content[], columns: string[], did?: string}} Shape */

const ROWS = 25;
const MOST_ROWS = 1000;

/** @param {string} path @param {Record<string, string>} query @param {string} field @returns {Pages} */
const pagesOf = (path, query, field) => async (limit, cursor) => {
  const reply = await get(path, { ...query, ...(cursor && { cursor }), limit: `${limit}` });
  return { items: reply[field], cursor: reply.cursor };
};

/** A spreadsheet would run a formula, and turn a name such as 1/2 into a date. @param {unknown} value */
function cell(value, column = "") {
  const text = `${value ?? ""}`;
  const isAnyonesText = ["name", "description", "purpose"].includes(column);
  const mayBeTaken = /^\s*[=+\-@＝＋－＠]/.test(text) || (isAnyonesText && /^\s*([\d.($€£#']|(true|false)\s*$|[a-z]{3,9}[ -]?\d+\s*$)/i.test(text));
  return `"${mayBeTaken ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** @param {string} title @param {Pages} pages @param {Shape} kind @param {(rows: number) => void} report */
async function download(title, pages, { columns, did }, report) {
  const all = did ? [did, "handle", "status", ...columns] : columns;
  // Excel reads UTF-8 only after this mark.
  const lines = [`\ufeff${all.join(",")}\r\n`];
  /** @type {string | undefined} */
  let cursor;
  do {
    const page = await pages(MOST_ROWS, cursor);
    for (let first = 0; first < page.items.length; first += NAMES_AT_ONCE) {
      const named = async (/** @type {any} */ item) => ({ ...(did && (await nameOf(item[did]))), ...item });
      const items = await Promise.all(page.items.slice(first, first + NAMES_AT_ONCE).map(named));
      lines.push(...items.map((item) => `${all.map((column) => cell(item[column], column)).join(",")}\r\n`));
      report(lines.length - 1);
    }
    cursor = page.cursor;
  } while (cursor);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  Object.assign(element("a", ""), { href, download: `${title.toLowerCase().replace(/\W+/g, "-")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A heading and its first rows, with buttons for more and for all. @param {string} title @param {() => Pages} begin @param {Shape} kind */
function listing(title, begin, kind) {
  const [pages, rows, note] = [begin(), element("ul", []), element("p", [])];
  const [more, csv] = [element("button", "More"), element("button", "CSV")];
  csv.setAttribute("aria-label", `Download ${title} as CSV`);
  /** @param {HTMLElement} button @param {() => Promise<void>} work */
  const attempt = async (button, work) => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    note.replaceChildren(element("small", "Waiting…"));
    await work().then(() => note.replaceChildren(), (error) => note.replaceChildren(element("span", messageOf(error), "bad")));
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
    rows.append(...page.items.map((item) => element("li", kind.row(item))));
    if (!rows.children.length && !cursor) rows.append(element("li", page.whenNone ?? "None."));
    Object.assign(more, { hidden: !cursor, textContent: "More" });
  };
  more.hidden = true;
  more.onclick = () => attempt(more, load);
  csv.onclick = () => attempt(csv, () => download(title, begin(), kind, (done) => note.replaceChildren(element("small", `${count(done)} rows so far…`))));
  void attempt(more, load);
  return element("div", [element("h3", [title, csv]), rows, note, more], "listing");
}

/** @type {Shape} */
const LISTS = { row: listRow, columns: ["uri", "name", "description", "purpose", "inForce", "reason", "members", "subscribers"] };

/** @param {string} did the field that names the account @returns {Shape} */
const accountsBy = (did) => ({
  row: (item) => [account(item[did]), item.createdAt ? ` since ${when(item.createdAt)}` : ""],
  columns: ["createdAt", "uri"],
  did,
});
