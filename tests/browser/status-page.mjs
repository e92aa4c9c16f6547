// Drives the page of the reader that tests/service/adoption.rs sets up: URL TOKEN. With no token it is
// an instance on demand. That test watches for each "please" and does as it says.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [url, token] = process.argv.slice(2);
const [ALICE, BOB, CAROL, NOBODY] = ["alice", "bob", "carol", "nobody"].map((name) => `did:plc:${name.padEnd(24, "7")}`);
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 390, height: 800 }, timezoneId: "UTC" });
page.setDefaultTimeout(30_000);

const sees = async (...texts) => {
  for (const text of texts) await page.getByText(text).locator("visible=true").first().waitFor();
};
const submit = async (button, fields) => {
  for (const [label, text] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(text);
  await page.getByRole("button", { name: button, exact: true }).click();
};
const open = (name) => page.getByRole("navigation").getByRole("link", { name }).click();
const explain = async (other, viewer = "@alice.test") => {
  if (await page.locator("#check").isHidden()) await open("Check a pair");
  await submit("Explain", { Viewer: viewer, "Other account or post": other });
};
const lookUp = (text) => submit("Look up", { "Account, list or words": text });
const listing = (title) => page.locator(".listing", { has: page.getByRole("heading", { name: title }) });
const holds = (condition, argument) => page.waitForFunction(condition, argument);

async function signsIn() {
  await submit("Use it", { "Bearer token": "not-the-right-token" });
  await sees("That token was refused");
  assert.equal(await page.evaluate(() => document.activeElement.id), "token");

  // The refusal of the wrong token is still on its way when the right one is entered.
  let arrive;
  const asked = new Promise((resolve) => void page.route("**/v1/status?", (route) => resolve((arrive = route)), { times: 1 }));
  await asked;
  await page.evaluate(() => {
    globalThis.verdicts = [];
    const verdict = document.getElementById("verdict");
    new MutationObserver(() => globalThis.verdicts.push(verdict.textContent)).observe(verdict, { childList: true });
  });
  await submit("Use it", { "Bearer token": `\u202aBearer ${token}\u202c` });
  await sees("older records were never loaded", "reader", /lag \d/, "Is there a block between them?");
  await arrive.continue().catch(() => {});
  await page.waitForResponse("**/v1/status?");
  await page.waitForResponse("**/v1/status?");
  const verdicts = await page.evaluate(() => globalThis.verdicts);
  assert(!verdicts.includes("That token was refused") && verdicts.every((each, at) => each !== verdicts[at - 1]), `${verdicts}`);
}

async function explainsPairs() {
  await explain(`bsky.app/profile/${BOB}`);
  await sees("They block the viewer.", "because the list was deleted", /Block at:.*block\/r1/, /As of \d+ \w+ 20\d\d.* UTC/, "@bob.test");
  await explain("did:web:c");
  await sees("No block is known, but", "Answers may be incomplete, so this may be out of date");
  await explain("did:plc:ewvi7nxzyoun6zhxrhs64oi");
  await sees("has 24 characters");
  await explain("https://bsky.app/profile/did:web:host.test%3A8443");
  await sees("The viewer blocks them.");
  console.log("please backfill");
  await sees(/^Ready$/);
  await explain("did:web:d.", `\u202a${ALICE}\u202c`);
  await page.locator("#explanation").getByRole("link", { name: "<img src=x> Spammers" }).waitFor();
  await page.getByLabel("Viewer", { exact: true }).fill("did:web:x");
  assert.equal(await page.locator("#explanation *").count(), 0);
  await explain(NOBODY);
  await sees("The directory has no account");
  await explain("did:web:c");
  await sees("could not confirm that did:web:c exists");
  await explain("https://bsky.app/profile/carol.test/post/3l3qo2vutsw2b https://bsky.app/profile/bob.test");
  await sees("names no one account");
  assert.equal(await page.locator("#explanation .good").count(), 0);
  await explain(CAROL);
  await sees(/^No block\.$/);

  // An answer from before an outage does not turn green again.
  await page.route("**/v1/status?", (route) => route.abort());
  await sees("Not answering");
  await page.unroute("**/v1/status?");
  await sees(/^Ready$/, "There has been an outage since");
  await open("Health");
  await sees(/^connected$/);
  await page.getByRole("link", { name: "Change the token" }).click();
  await submit("Use it", { "Bearer token": token });
  assert.equal(await page.locator("#explanation *").count(), 0);
}

async function findsAccountsAndLists() {
  await open("Investigate");
  await listing("Most blocked").getByRole("row", { name: /@alice.test.* 31$/ }).waitFor();
  await sees(/Changes before .* are unknown/);
  // Its owner is in doubt.
  await listing("Lists that gained most members").getByRole("link", { name: "Lost" }).waitFor();
  // Each of these was blocked just inside the start of a span.
  for (const [span, name] of [["30 days", "month"], ["7 days", "week"], ["24 hours", "day"]]) {
    await page.getByLabel("History of the last").selectOption(span);
    await listing("Most blocked").getByText(`did:web:${name}`).waitFor();
  }
  assert.equal(await page.getByText("did:web:week").count(), 0);
  for (const words of ["Node.js spammers", "AI/ML"]) {
    await lookUp(words);
    await holds((wanted) => document.title.startsWith(`Lists with “${wanted}”`), words);
  }
  await lookUp("did:web:forgiven");
  await listing("Newest blockers").getByText("did:web:first").waitFor();
  await lookUp("spam");
  await page.getByRole("link", { name: "<img src=x> Spammers" }).click();
  await sees("Members", "did:web:d", "(suspended)");
  await lookUp("https://example.test/nonsense");
  await sees("Paste a handle");
  await lookUp("\u202aalice.test\u202c");
  await sees("Blocked directly by 31, and blocks 1", "1 subscription;", "■ 31 added", "31 people blocked it in this span", "host.test%3A8443", "(a list with no name)");
  assert.deepEqual([await page.title(), await page.locator("#wanted").inputValue()], ["@alice.test · blocksieve", "alice.test"]);
  await listing("Newest blockers").locator("li").first().getByText("@bob.test").waitFor();
  assert((await page.getByRole("link", { name: "Fałszywe" }).boundingBox()).height < 100);
  await page.getByLabel("History of the last").selectOption("7 days");
  await holds(() => location.hash.includes("hours=168") && document.title.startsWith("@alice.test"));
  await page.locator("#found svg rect.reads").first().waitFor();
  assert.equal(await page.locator("img").count(), 0);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT, fullPage: true });
}

async function pagesAndDownloads() {
  const blockers = listing("All blockers");
  await blockers.locator("li").nth(24).waitFor();
  let held;
  await page.route("**/v1/blocks?*cursor*", (route) => (held = route), { times: 1 });
  await blockers.getByRole("button", { name: "More" }).click();
  await blockers.getByText("Waiting…").waitFor();
  while (!held) await page.waitForTimeout(10);
  await held.abort();
  await sees("The instance could not be reached.");
  await blockers.getByRole("button", { name: "Try again" }).click();

  const last = blockers.locator("li").nth(30).getByRole("link");
  await last.scrollIntoViewIfNeeded();
  const place = await page.evaluate(() => scrollY);
  await last.click();
  await holds(() => document.title.startsWith("did:web:p") && Math.abs(document.getElementById("look-up").getBoundingClientRect().top) < 50);
  await page.goBack();
  await holds((wanted) => Math.abs(scrollY - wanted) < 5, place);
  assert.equal(await blockers.locator("li").count(), 31);

  const csv = async (title) => {
    const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: `Download ${title} as CSV` }).click()]);
    assert.match(file.suggestedFilename(), /^[\w-]+-alice\.test-20\d\d-\d\d-\d\dT\d{4}Z\.csv$/);
    return readFileSync(await file.path(), "utf8");
  };
  const lines = (await csv("All blockers")).split("\n");
  await sees("30 handles in that file are blank");
  assert.deepEqual([lines.length, lines[0]], [33, "\ufeffactor,handle,status,createdAt,uri"]);
  assert(lines[1].startsWith(`${BOB},bob.test,active`), lines[1]);
  assert.match(await csv("Lists that it is on"), /,'=1\+1 Fałszywe /);
}

async function keepsASelection() {
  await open("Health");
  await page.locator("#sources code").first().waitFor();
  // Found and selected in one step, since a redraw may replace it in between.
  await page.evaluate(() => getSelection().selectAllChildren(document.querySelector("#sources code")));
  await page.waitForResponse("**/v1/status?");
  await page.waitForResponse("**/v1/status?");
  assert.match(await page.evaluate(() => getSelection().toString()), /^ws:/);
  assert.equal(await page.locator("#sources.paused").count(), 1);
  await page.evaluate(() => getSelection().removeAllRanges());
}

async function showsOutages() {
  await explain(CAROL);
  await sees(/^No block\.$/);
  console.log("please end the stream");
  await sees("Answers may be incomplete", "the stream is down or behind", "not connected", "so this may be out of date");
  await open("Health");
  await page.locator("#rates polyline").first().waitFor({ state: "attached" });
  console.log("please freeze the service");
  await sees("Not answering", "did not answer within 4 seconds", /Figures from \d+/, "? pairs checked");
  // The line stops, and the time since is grey.
  const widths = await page.locator("#rates svg").evaluate((svg) => [svg.querySelector("polyline:last-of-type").getBBox(), svg.viewBox.baseVal].map((box) => box.x + box.width));
  assert(widths[0] < widths[1] - 10, `${widths}`);
  console.log("please stop the service");
  assert.equal(await page.locator(":not(.doubted *).good:visible").count(), 0);
}

async function waitsForAnAccount() {
  await sees(/^Ready$/);
  await explain(BOB, ALICE);
  await sees("Not known yet", "This page keeps asking", "The directory is not answering");
  await open("Health");
  await sees("the server refused");
  await page.goBack();
  console.log("please mend the directory");
  await sees("They block the viewer.", /^Ready$/);

  const behind = "behind: the stream is down or behind; ws://host/ is not connected (refused), and is being tried again.";
  const sources = [{ url: "ws://host/", connected: false, lastError: "refused", lagSeconds: null, events: 0, rejected: 0, gapDetails: [] }];
  await page.route("**/v1/status?", async (route) => {
    const status = await (await route.fetch()).json();
    await route.fulfill({ json: { ...status, ready: false, notReady: behind, caveats: ["behind"], sources } });
  });
  await sees("Not ready");
  assert.deepEqual(await page.locator("#reasons li").allTextContents(), [behind.replace("behind: t", "T")]);
  await page.unrouteAll({ behavior: "wait" });
}

try {
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => /^(data:|blob:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || problems.push(request.url()));
  await page.goto(url);
  const jobs = token ? [signsIn, explainsPairs, findsAccountsAndLists, pagesAndDownloads, keepsASelection, showsOutages] : [waitsForAnAccount];
  for (const job of jobs) await job();
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
}
