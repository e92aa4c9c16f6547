// @ts-check
// What history knows of the span that is chosen, and what it does not.

/** @typedef {{from: string, to: string}} Span */

const HOUR_MS = 3_600_000;
/** For each span in hours, a bar's. @type {Record<string, number>} */
const BAR_HOURS = { 24: 1, 168: 6, 720: 24 };

/** It ends with the bar that holds the present. */
function chosenSpan() {
  const hours = Number(byId("hours").value);
  const bar = BAR_HOURS[hours] * HOUR_MS;
  const end = (Math.floor(Date.now() / bar) + 1) * bar;
  const start = end - hours * HOUR_MS;
  return { start, end, bar, from: new Date(start).toISOString() };
}

/** Empty if history has all of the time since `start`. @param {Span[]} missed @param {number} start */
function unknownSince(missed, start) {
  const spans = missed.filter(({ to }) => Date.parse(to) > start);
  const words = spans.map(({ from, to }) => (Date.parse(from) <= start ? `before ${when(to)}` : `from ${when(from)} to ${when(to)}`));
  return words.length ? `Changes ${words.join(", and ")} are unknown.` : "";
}

const historyIsOff = () => unlessOn("history", "changes over time", "--history 30d");

/** @param {string} title @param {Record<string, string>} filter */
function historyChart(title, filter) {
  const draw = async () => {
    const { start, end, bar, from } = chosenSpan();
    /** @type {{buckets: {time: string, adds: number, removes: number}[], missed: Span[]}} */
    const { buckets, missed } = await get("v1/history/summary", { ...filter, from, bucket: `${bar}ms`, top: "1" });
    const [added, removed] = /** @type {const} */ (["adds", "removes"]).map((side) => buckets.reduce((sum, bucket) => sum + bucket[side], 0));
    const unknown = unknownSince(missed, start);
    const doubt = element("p", unknown, "warn");
    if (!buckets.length) return [element("p", unknown ? "No changes are known." : "No changes."), doubt];

    const most = Math.max(2, ...buckets.flatMap(({ adds, removes }) => [adds, removes]));
    const { svg, x, y, shade, ends } = axes("found", `${title}: ${added} added, ${removed} removed`, [[0, 0], [most, 1]]);
    const shareOf = (/** @type {string} */ time) => (Date.parse(time) - start) / (end - start);
    const width = x(bar / (end - start) / 2) - x(0);
    for (const span of missed) shade(shareOf(span.from), shareOf(span.to));
    for (const { time, adds, removes } of buckets) {
      for (const [side, changes] of [adds, removes].entries()) {
        const top = y(changes / most);
        const drawn = shape("rect", { class: side ? "pairs" : "reads", x: x(shareOf(time)) + side * width, y: top, width, height: y(0) - top });
        drawn.append(shape("title", {}, `${when(time)}: ${count(adds)} added, ${count(removes)} removed`));
        if (changes) svg.append(drawn);
      }
    }
    ends(when(start), "now");
    const totals = [element("span", `■ ${count(added)} added `, "reads"), element("span", `■ ${count(removed)} removed`, "pairs")];
    return [element("div", totals), svg, doubt];
  };
  return element("div", [element("h3", title), later(draw)]);
}

/** The blocks that history has seen made, and not seen removed. @param {string} subject @returns {Pages} */
function newestBlockers(subject) {
  const [removed, shown] = [new Set(), new Set()];
  return async (limit, cursor) => {
    const reply = await get("v1/history", { subject, kind: "block", newest: "true", limit: `${limit}`, ...(cursor && { cursor }) });
    const items = [];
    for (const change of reply.changes) {
      // What 0.1.0 recorded has no URI.
      const record = change.uri ?? change.actor;
      if (change.action === "remove") removed.add(record);
      else if (!removed.has(record) && !shown.has(change.actor) && shown.add(change.actor)) items.push(change);
    }
    return { items, cursor: reply.cursor, whenNone: `None since ${when(reply.missed[0].to)}. Before that is unknown.` };
  };
}

/** The accounts and the lists that lead in the chosen span. */
function frontView() {
  const off = historyIsOff();
  if (off) return [off];
  const { start, from } = chosenSpan();
  const summary = (/** @type {number} */ top) => get("v1/history/summary", { from, bucket: "1d", top: `${top}` });
  let first = summary(10);
  /** @param {string} field @param {(item: any) => boolean} counts @returns {() => Pages} */
  const leaders = (field, counts) => () => async (limit) => {
    const reply = await (limit === MOST_ROWS ? summary(limit) : first.catch(() => (first = summary(10))));
    const items = reply[field].filter(counts);
    for (const item of items) if (item.list) Object.assign(item, await aboutList(item.list));
    return { items, whenNone: unknownSince(reply.missed, start) ? "None is known." : "None." };
  };
  /** @type {Shape} */
  const blocked = { row: ({ subject, people }) => [account(subject), ` by ${count(people)} ${people === 1 ? "person" : "people"}`], columns: ["people"], did: "subject" };
  /** @type {Shape} */
  const grown = { row: (list) => [`+${count(list.gained)} `, ...listRow(list)], columns: ["gained", ...LISTS.columns] };
  return [
    later(async () => [element("p", await first.then(({ missed }) => unknownSince(missed, start), () => ""), "warn")]),
    listing("Most blocked", leaders("topSubjects", ({ people }) => people > 0), blocked),
    listing("Lists that gained most subscribers", leaders("listsBySubscribers", Boolean), grown),
    listing("Lists that gained most members", leaders("listsByMembers", Boolean), grown),
  ];
}
