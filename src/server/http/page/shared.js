// @ts-check
// The page's scripts are joined into one module. Everything from the server is written as text nodes,
// so that it stays text.

/** @typedef {string | Node} Content */

let token = "";
/** What the instance has turned on. @type {string[]} */
let features = [];

/** @type {Record<string, string>} */
const CAVEATS = {
  noBackfill: "older records were never loaded whole",
  oneHost: "only one server was loaded, so outsiders' blocks and lists are missing",
  gap: "the stream has a gap that no backfill has healed",
  behind: "the stream is down or behind, so the latest blocks may be missing",
  noMutes: "nothing supplies mutes",
  notKnown: "some of the accounts that this depends on are not known",
};

/** A request that failed. `cause` is its status. @typedef {Error & {notKnown?: {did: string, cause: string, server?: string, list?: string}[]}} Failure */

const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const count = (/** @type {number} */ value) => Math.round(value).toLocaleString("en");
const messageOf = (/** @type {unknown} */ error) => /** @type {Error} */ (error).message;
const TIME = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit", timeZoneName: "short" });
const when = (/** @type {string | number} */ time) => TIME.format(new Date(time));

/** @param {string} tag @param {string | Content[]} content */
function element(tag, content, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...(Array.isArray(content) ? content : [content]));
  return made;
}

const credentials = () => new Headers(token ? { authorization: `Bearer ${token}` } : {});
const sentence = (/** @type {string} */ text) => text.replace(/^(?!did:|\w+:\/\/)[a-z]/, (letter) => letter.toUpperCase()).replace(/\.?$/, ".");

/** What the address says. */
const address = () => new URLSearchParams(location.hash.slice(1));

/**
 * Fails in our own words, with the status as the cause.
 * @param {string} path @param {Record<string, string> | string[][]} query @returns {Promise<any>}
 */
async function get(path, query = {}, timeout = 60_000) {
  const headers = credentials();
  const signal = AbortSignal.timeout(timeout);
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal }).catch(() => undefined);
  const body = await reply?.json().catch(() => undefined);
  if (reply?.ok && body) return body;
  if (signal.aborted) throw new Error(`The instance did not answer within ${timeout / 1000} seconds.`);
  if (!reply) throw new Error("The instance could not be reached.");
  const said = reply.status === 401 ? "enter a token above" : (body?.message ?? `the instance gave no readable answer (status ${reply.status})`);
  const failure = new Error(sentence(said.replace(/^(handle|actor|other|q): /, "")), { cause: reply.status });
  throw Object.assign(failure, { notKnown: body?.notKnown });
}

/** A place that says it is waiting, and then holds what the work makes. @param {() => Promise<Content[]>} work */
function later(work) {
  const place = element("div", [element("p", [element("small", "Waiting…")])]);
  const failed = (/** @type {unknown} */ error) => [element("p", messageOf(error), "bad")];
  void work().catch(failed).then((made) => place.replaceChildren(...made));
  return place;
}

/** Says how to turn a feature on, if it is off. @param {string} feature @param {string} what @param {string} flag */
const unlessOn = (feature, what, flag) =>
  features.includes(feature) ? undefined : element("p", [element("small", `To see ${what}, start the instance with ${flag}.`)]);

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.textContent = text;
  return made;
}

/**
 * A chart as wide as its place is, so that its labels keep their size.
 * @param {string} place @param {string} label @param {[number, number][]} ticks each a value and its height, from 0 to 1
 */
function axes(place, label, ticks) {
  const [left, width] = [48, byId(place).clientWidth];
  const svg = shape("svg", { viewBox: `0 0 ${width} 160`, role: "img", "aria-label": label });
  const x = (/** @type {number} */ share) => left + (width - left) * Math.min(1, Math.max(0, share));
  const y = (/** @type {number} */ share) => 140 - 130 * share;
  for (const [value, share] of ticks) {
    svg.append(shape("line", { x1: left, x2: width, y1: y(share), y2: y(share) }), shape("text", { y: y(share) + 4 }, count(value)));
  }
  /** Greys out a span about which nothing is known. @param {number} from @param {number} to */
  const shade = (from, to) => svg.prepend(shape("rect", { class: "unknown", x: x(from), y: y(1), width: x(to) - x(from), height: y(0) - y(1) }));
  /** @param {string} first @param {string} last */
  const ends = (first, last) => svg.append(shape("text", { x: x(0), y: 156 }, first), shape("text", { x: x(1), y: 156, "text-anchor": "end" }, last));
  return { svg, x, y, shade, ends };
}
