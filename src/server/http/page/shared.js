// @ts-check
// The page's scripts are joined into one module. Everything from the server is written as text nodes,
// so that it stays text.

const TIMEOUT_MS = 4000;
let token = "";
/** What the instance has turned on. @type {string[]} */
let features = [];

const byId = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const count = (/** @type {number} */ value) => Math.round(value).toLocaleString("en");
const messageOf = (/** @type {unknown} */ error) => /** @type {Error} */ (error).message;

/** @param {string} tag @param {string | (string | Node)[]} content */
function element(tag, content, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...(Array.isArray(content) ? content : [content]));
  return made;
}

/** @param {string} path @param {Record<string, string>} query @returns {Promise<any>} */
async function get(path, query = {}, timeout = 30_000) {
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal: AbortSignal.timeout(timeout) });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.message, { cause: reply.status });
  return body;
}

/** A pasted identifier or link, as a DID, a handle or an at:// URI. @param {string} pasted */
function tidied(pasted) {
  const text = pasted.trim().replace(/^[@"'<(]+|[.,;"'>)]+$/g, "");
  const [, name, list] = /^https:\/\/[^/]+\/profile\/([^/?#]+)(?:\/lists\/([^/?#]+))?/.exec(text) ?? [];
  if (!name) return text;
  return list ? `at://${decodeURIComponent(name)}/app.bsky.graph.list/${list}` : decodeURIComponent(name);
}

/** The DID that something pasted stands for. @param {string} pasted @returns {Promise<string>} */
async function didOf(pasted) {
  const name = tidied(pasted).replace(/^at:\/\//, "").split("/")[0];
  if (name.startsWith("did:plc:") && !/^did:plc:[a-z2-7]{24}$/.test(name)) {
    throw new Error(`${name} can be no account: a did:plc has 24 characters, from a to z and 2 to 7.`);
  }
  if (name.startsWith("did:")) return name;
  if (!features.includes("resolver")) throw new Error(`"${name}" is not a DID, and this instance has no --resolver for handles.`);
  return (await get("v1/resolve", { handle: name })).did;
}

/**
 * Gives a function that fills a place with what some work makes, unless it has been called again since.
 * @param {string} id
 */
function latestOnly(id) {
  let calls = 0;
  return async (/** @type {() => Promise<Node[]>} */ work) => {
    const call = ++calls;
    byId(id).replaceChildren();
    const made = await work().catch((error) => [element("p", messageOf(error), "bad")]);
    if (call === calls) byId(id).replaceChildren(...made);
  };
}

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
  const [left, width] = [64, byId(place).clientWidth];
  const svg = shape("svg", { viewBox: `0 0 ${width} 160`, role: "img", "aria-label": label });
  const x = (/** @type {number} */ share) => left + (width - left) * share;
  const y = (/** @type {number} */ share) => 140 - 130 * share;
  for (const [value, share] of ticks) {
    svg.append(shape("line", { x1: left, x2: width, y1: y(share), y2: y(share) }), shape("text", { y: y(share) + 4 }, count(value)));
  }
  return { svg, x, y };
}
