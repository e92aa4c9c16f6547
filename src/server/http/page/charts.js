// @ts-check
// What history knows of the span that is chosen, and what it does not.

/** @typedef {{from: string, to: string}} Span */

const HOUR_MS = 3_600_000;
/** For each span in hours, a bar's. @type {Record<string, number>} */
const BAR_HOURS = { 24: 1, 168: 6, 720: 24 };

/** It begins so many hours before now. Its first and last bars are only part full. */
function chosenSpan() {
  const hours = Number(byId("hours").value);
  const [bar, start] = [BAR_HOURS[hours] * HOUR_MS, Date.now() - hours * HOUR_MS];
  const [left, right] = [Math.floor(start / bar) * bar, (Math.floor(Date.now() / bar) + 1) * bar];
  return { start, left, right, bar, from: new Date(start).toISOString() };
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
    const { start, left, right, bar, from } = chosenSpan();
    /** @type {{buckets: {time: string, adds: number, removes: number}[], missed: Span[], topSubjects: {people: number}[]}} */
    const { buckets, missed, topSubjects } = await get("v1/history/summary", { ...filter, from, bucket: `${bar}ms`, top: "1" });
    const [added, removed] = /** @type {const} */ (["adds", "removes"]).map((side) => buckets.reduce((sum, bucket) => sum + bucket[side], 0));
    const unknown = unknownSince(missed, start);
    const doubt = element("p", unknown, "warn");
    if (!buckets.length) return [element("p", unknown ? "No changes are known." : "No changes."), doubt];

    const most = Math.max(2, ...buckets.flatMap(({ adds, removes }) => [adds, removes]));
    const { svg, x, y, shade, ends } = axes("found", `${title}: ${added} added, ${removed} removed`, [[0, 0], [most, 1]]);
    const shareOf = (/** @type {string} */ time) => (Date.parse(time) - left) / (right - left);
    const width = x(bar / (right - left) / 2) - x(0);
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
    const people = topSubjects[0]?.people ?? 0;
    const standing = filter.kind === "block" ? `${count(people)} ${people === 1 ? "person" : "people"} blocked it in this span, and still ${people === 1 ? "does" : "do"}.` : [];
    return [element("p", standing), element("div", totals), svg, doubt];
  };
  return element("div", [element("h3", title), later(draw)]);
}

/** The blocks that history has seen made in the span, and not seen removed. @param {string} subject @returns {Pages} */
function newestBlockers(subject) {
  const [removed, shown, { start, from }] = [new Set(), new Set(), chosenSpan()];
  return async (limit, cursor) => {
    const items = [];
    let reply;
    // A page may hold nothing but unblocks.
    do {
      reply = await get("v1/history", { subject, kind: "block", newest: "true", from, limit: `${limit}`, ...(cursor && { cursor }) });
      for (const change of reply.changes.filter((/** @type {any} */ { learnedAt }) => !learnedAt)) {
        // What 0.1.0 recorded has no URI.
        const record = change.uri ?? change.actor;
        if (change.action === "remove") removed.add(record);
        else if (!removed.has(record) && !shown.has(change.actor) && shown.add(change.actor)) items.push(change);
      }
      ({ cursor } = reply);
      limit = MOST_ROWS;
    } while (cursor && !items.length);
    const unknown = unknownSince(reply.missed, start);
    return { items, cursor, whenNone: unknown ? `None is known. ${unknown}` : "None in this span." };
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
    // One owner who cannot be fetched must not hide the whole ranking.
    for (const item of items) if (item.list) Object.assign(item, await aboutList(item.list, { allow: "notKnown" }));
    return { items, whenNone: unknownSince(reply.missed, start) ? "None is known." : "None." };
  };
  /** @type {Shape} */
  const blocked = { row: ({ subject }) => [account(subject)], columns: ["people"], did: "subject", ranking: { headers: ["Account", "People"], by: "people" } };
  /** @type {Shape} */
  const grown = { row: listRow, columns: ["gained", ...LISTS.columns], ranking: { headers: ["List", "Gained"], by: "gained" } };
  return [
    later(async () => [element("p", await first.then(({ missed }) => unknownSince(missed, start), () => ""), "warn")]),
    listing("Most blocked", leaders("topSubjects", ({ people }) => people > 0), blocked),
    listing("Lists that gained most subscribers", leaders("listsBySubscribers", Boolean), grown),
    listing("Lists that gained most members", leaders("listsByMembers", Boolean), grown),
  ];
}
