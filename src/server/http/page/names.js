// @ts-check
// Accounts and lists as links, by their names.

/** @typedef {{did: string, handle: ?string, status: string, lookupFailed?: boolean}} Named */
/** @typedef {{uri: string, name: ?string, description?: string, purpose: ?string, reason?: string, members?: number, subscribers?: number}} List */

const NAMES_AT_ONCE = 100;
const LONGEST_NAME = 80;
/** The accounts that the next request will name. @type {{dids: string[], names: Promise<Named[]>} | undefined} */
let batch;

/** Those that are asked for together go in one request. @param {string} did */
async function nameOf(did) {
  if (!batch || batch.dids.length === NAMES_AT_ONCE) {
    const dids = /** @type {string[]} */ ([]);
    const ask = async () => {
      if (batch?.dids === dids) batch = undefined;
      return (await get("v1/names", dids.map((each) => ["did", each]))).accounts;
    };
    batch = { dids, names: Promise.resolve().then(ask) };
  }
  const { names, dids } = batch;
  const at = dids.push(did) - 1;
  return (await names)[at];
}

/** It keeps the span that is chosen. @param {string} view @param {string} value */
function addressOf(view, value) {
  const hours = byId("hours").value;
  return `#${new URLSearchParams({ [view]: value, ...(hours !== "24" && { hours }) })}`;
}

/** @param {string} view @param {string} value @param {string} text */
const link = (view, value, text = value) => Object.assign(element("a", [element("bdi", text)]), { href: addressOf(view, value) });

/** The DID at once, and its handle beside it when that comes. @param {string} did */
function account(did) {
  const place = element("span", [link("account", did)]);
  const show = (/** @type {Named} */ { handle, status, lookupFailed }) => {
    if (lookupFailed) place.append(" ", element("span", "(its handle could not be looked up)", "did"));
    if (handle) place.replaceChildren(link("account", did, `@${handle}`), " ", element("span", did, "did"));
    if (status !== "active") place.append(" ", element("span", `(${status === "takendown" ? "taken down" : status})`, "warn"));
  };
  nameOf(did).then(show, () => {});
  return place;
}

/** One line that can be seen and clicked, whatever its owner wrote. @param {List} list */
function titleOf({ name }) {
  const letters = Array.from((name ?? "").replace(/[\s\p{Cc}\u2800]+/gu, " ").trim());
  if (!letters.some((letter) => /[^\s\p{Default_Ignorable_Code_Point}\p{M}]/u.test(letter))) return "(a list with no name)";
  return letters.slice(0, LONGEST_NAME).join("") + (letters.length > LONGEST_NAME ? "…" : "");
}

/** @param {List} list */
function listRow(list) {
  const { uri, purpose, reason, members, subscribers } = list;
  const kind = { modlist: "moderation list", curatelist: "curation list", referencelist: "starter pack" }[purpose?.split("#").at(-1) ?? ""];
  const reach = [members !== undefined && `${count(members)} on it`, subscribers !== undefined && `${count(subscribers)} block by it`];
  const facts = [kind, ...reach, reason ? `blocks nobody: ${reason}` : "in force"];
  return [link("list", uri, titleOf(list)), element("small", facts.filter(Boolean).join(" · "))];
}

/** @param {string} list @returns {Promise<List>} */
const aboutList = async (list, terms = {}) => (await get("v1/lists", { list, ...terms })).lists[0];
