// What the tests of the page do as its user.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { after } from 'node:test';

import { launch } from '../rig/chromium.js';
import { ISOLATION, serve } from '../rig/server.js';
import { ROOT } from './models.js';

export const [plain, isolated] = await Promise.all(
  [{}, ISOLATION].map((headers) => serve([`${ROOT}/build/web/page`], headers)),
);
const browser = await launch();
after(() => Promise.all([browser, plain, isolated].map((each) => each.close())));

export const idle = (page) => page.waitForFunction(() => !document.querySelector('[aria-busy=true]'));

export const pixelOf = (page, id) =>
  page.$eval(id, (canvas) => [...canvas.getContext('2d').getImageData(20, 20, 1, 1).data]);

export async function open(t, server = isolated, viewport = { width: 1160, height: 1000 }, initScript = '') {
  const page = await browser.newPage({ viewport });
  await page.addInitScript(initScript);
  page.setDefaultTimeout(60_000);
  const faults = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => message.type() === 'error' && faults.push(message.text()));
  t.after(() => page.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(server.url);
  await idle(page);
  return page;
}

/** Files are bytes by name. */
export async function choose(page, id, files) {
  const given = Object.entries(files).map(([name, bytes]) => ({ name, mimeType: '', buffer: Buffer.from(bytes) }));
  await page.setInputFiles(id, given);
}

export async function drop(page, files) {
  const dataTransfer = await page.evaluateHandle(
    (entries) => {
      const transfer = new DataTransfer();
      for (const [name, bytes] of entries) transfer.items.add(new File([bytes], name));
      return transfer;
    },
    Object.entries(files).map(([name, bytes]) => [name, Uint8Array.from(bytes)]),
  );
  await page.dispatchEvent('h1', 'drop', { dataTransfer });
  await idle(page);
}

export async function press(page, selector) {
  await page.click(selector);
  await idle(page);
}

export async function downloadBy(page, selector) {
  const [download] = await Promise.all([page.waitForEvent('download'), page.click(selector)]);
  return { name: download.suggestedFilename(), bytes: readFileSync(await download.path()) };
}
