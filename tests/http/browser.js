// @ts-check
// Uses the page in headless Chromium. page.rs starts the server, fills it and runs this.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");
const { chromium } = require("playwright-core");

/** @typedef {import("playwright-core").Page} Page */

const [httpPort, serverPort, password] = process.argv.slice(2);
const origin = `http://127.0.0.1:${httpPort}`;

/**
 * Waits until an element has the text.
 * @param {Page} page
 * @param {string} selector
 * @param {string | RegExp} hasText
 */
function sees(page, selector, hasText) {
  return page.locator(selector, { hasText }).first().waitFor();
}

/** @param {Page} page */
async function filtersAreListed(page) {
  await sees(page, "#filters tr", /users.*ready.*of 10K.*asked 1%.*7[45]\.\d%of 400/);
  await sees(page, "#filters tr:first-child:has(.gauge.bad)", "overfull");
  await sees(page, "#filters .key", "<img src=x onerror=alert(1)>");
  assert.equal(await page.locator("#filters img").count(), 0);
  await page.fill("#search", "USER");
  assert.deepEqual(await page.locator("#filters .key").allTextContents(), ["users"]);
  await page.fill("#search", "");
}

/** @param {Page} page */
async function calculatorFollowsItsFields(page) {
  await sees(page, "#sizes .textbook", /11\.4 MiB.*9\.59/);
  assert.equal(await page.locator("#curves polyline").count(), 6);
  await page.fill("#items", "1e6");
  await page.fill("#error", "0.1");
  await sees(page, "#sizes .textbook", /1\.7 MiB.*14\.38/);
  await page.fill("#error", "80");
  await sees(page, "#size-problem", "error rate must be");
  await page.fill("#error", "1");
  await page.locator("#size-problem").waitFor({ state: "hidden" });
}

/** @param {Page} page */
async function simulatorShowsAFalsePositive(page) {
  assert.equal(await page.locator("#bits li").count(), 50);
  await page.click("#find");
  await sees(page, "#verdict", "False positive.");
  assert.equal(await page.locator("#bits .probed.set").count(), 3);
  assert.ok(!(await page.locator("#words li").allTextContents()).includes(await page.inputValue("#word")));

  await page.click("#clear");
  await page.fill("#word", "<b>fern</b>");
  await page.click("button[value=check]");
  await sees(page, "#verdict", "Surely absent.");
  await page.press("#word", "Enter");
  await sees(page, "#words", "<b>fern</b>");
  assert.equal(await page.locator("#bits .set").count(), 3);
  await page.click("button[value=check]");
  await sees(page, "#verdict", "Maybe present.");
}

/** @param {Page} page */
async function itFitsAPhoneAndTheDark(page) {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await page.setViewportSize({ width: 360, height: 740 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
}

/** @param {Page} page */
async function itFollowsTheServer(page) {
  const client = net.connect(Number(serverPort), "127.0.0.1").resume();
  client.write(`AUTH ${password}\r\n`);
  const traffic = setInterval(() => client.write("BF.EXISTS users a\r\nBF.GUARD missing a\r\n"), 10);
  try {
    await sees(page, "#check-rate", /^[1-9]/);
    await sees(page, "#troubles", "BF.GUARD");
    assert.equal(await page.locator("#throughput polyline").count(), 3);
  } finally {
    clearInterval(traffic);
    client.end();
  }
  await page.context().setOffline(true);
  await sees(page, "#state", "unreachable");
  await page.context().setOffline(false);
  await sees(page, "#state", "serving");
}

async function main() {
  const candidates = (process.env.PATH ?? "").split(path.delimiter).map((folder) => path.join(folder, "chromium"));
  const executablePath = candidates.find(fs.existsSync);
  assert.ok(executablePath, "chromium is not on the PATH");
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    const page = await browser.newPage({ httpCredentials: { username: "default", password } });
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(`${origin}/`) || faults.push(request.url()));
    page.on("response", (response) => response.status() === 404 && faults.push(response.url()));
    await page.goto(origin);
    await filtersAreListed(page);
    await calculatorFollowsItsFields(page);
    await simulatorShowsAFalsePositive(page);
    await itFitsAPhoneAndTheDark(page);
    await itFollowsTheServer(page);
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}

main();
