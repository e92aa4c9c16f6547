// Drives the status page of the instance that tests/service/adoption.rs sets up: URL TOKEN.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const [url, token] = process.argv.slice(2);
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
try {
  const page = await browser.newPage();
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => /^(data:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || problems.push(request.url()));
  await page.goto(url);

  await page.getByLabel("Bearer token").fill(token);
  for (const text of ["Ready", "No backfill", "the cursor was older than the host keeps"]) {
    await page.getByText(text).waitFor();
  }
  await page.request.get(`${url}/v1/blocked?subject=did:web:a&by=did:web:c`, { headers: { authorization: `Bearer ${token}` } });
  await page.getByText("of 1 pairs checked").waitFor();
  await page.waitForFunction(() => document.getElementById("pair-line").getAttribute("points").includes(" "));

  const explain = async (other, expected) => {
    await page.getByLabel("Viewer").fill("did:web:a");
    await page.getByLabel("Other account").fill(other);
    await page.getByRole("button", { name: "Explain" }).click();
    for (const text of expected) await page.getByText(text).waitFor();
  };
  await explain("did:web:b", ["They block the viewer.", "because the list was deleted", "app.bsky.graph.block/r1"]);
  await explain("did:web:c", ["No block."]);
  await explain("<img src=x>", ['"<img src=x>" is not a DID']);
  assert.equal(await page.locator("img").count(), 0);
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
}
