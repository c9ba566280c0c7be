import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { after, test } from 'node:test';

import { launch } from '../rig/chromium.js';
import { pattern, relativeError } from '../rig/numbers.js';
import { ISOLATION, serve } from '../rig/server.js';
import { CAT, CLASSIFIER, MARKUP, mixer, oracle, ROOT, SWAP, UPSCALER } from './models.js';

const server = await serve([`${ROOT}/build/web/page`], ISOLATION);
const browser = await launch();
after(() => Promise.all([browser.close(), server.close()]));

const idle = (page) => page.waitForSelector('#status[aria-busy=false]', { state: 'attached', timeout: 120_000 });
const pixelOf = (page, id) => page.$eval(id, (canvas) => [...canvas.getContext('2d').getImageData(20, 20, 1, 1).data]);

async function open(t) {
  const page = await browser.newPage({ viewport: { width: 1160, height: 1000 } });
  const faults = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => message.type() === 'error' && faults.push(message.text()));
  t.after(() => page.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(server.url);
  await idle(page);
  return page;
}

async function drop(page, name, bytes) {
  const dataTransfer = await page.evaluateHandle(
    (file) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([file.bytes], file.name));
      return transfer;
    },
    { name, bytes: Uint8Array.from(bytes) },
  );
  await page.dispatchEvent('h1', 'drop', { dataTransfer });
  await idle(page);
}

test('the bundled model runs on both back ends, is tuned, and is downloaded', async (t) => {
  const page = await open(t);
  assert.match(await page.textContent('#status'), /^\d+ ms on WebAssembly/);
  assert.equal(await page.textContent('#after-caption'), 'After: 450 × 300');
  const original = await pixelOf(page, '#after');

  const darker = await page.$eval('#after', (from) => {
    const canvas = Object.assign(document.createElement('canvas'), { width: from.width, height: from.height });
    Object.assign(canvas.getContext('2d'), { filter: 'brightness(0.6)' }).drawImage(from, 0, 0);
    return canvas.toDataURL().split(',')[1];
  });
  await page.setInputFiles('#example-files', CAT);
  await page.selectOption('#task', 'targets');
  await page.setInputFiles('#target-files', {
    name: 'cat.png',
    mimeType: 'image/png',
    buffer: Buffer.from(darker, 'base64'),
  });
  await page.fill('#steps', '100000');
  await page.click('#train');
  await page.waitForFunction(
    () => {
      const [high, low] = ['high', 'low'].map((end) => Number(document.getElementById(`curve-${end}`).textContent));
      return document.getElementById('curve-steps').points.length >= 20 && low < high / 2;
    },
    null,
    { timeout: 120_000 },
  );
  await page.click('#stop');
  await idle(page);
  const tuned = await pixelOf(page, '#after');
  assert.ok(tuned[0] < 0.85 * original[0], `${original} became ${tuned}`);

  await page.selectOption('#backend', 'gl');
  await idle(page);
  assert.match(await page.textContent('#status'), /^\d+ ms on WebGL 2, a software renderer/);
  assert.ok((await pixelOf(page, '#after')).every((level, i) => Math.abs(level - tuned[i]) <= 1));
  await page.screenshot({ path: `${ROOT}/build/web/page.png`, fullPage: true });

  const [download] = await Promise.all([page.waitForEvent('download'), page.click('#download')]);
  assert.equal(download.suggestedFilename(), 'upscaler-tuned.onnx');
  const feed = { picture: pattern([1, 3, 16, 16]) };
  assert.ok(relativeError(await oracle(await download.path(), feed), await oracle(UPSCALER, feed)) > 0.05);
});

test("dropped models run, and a model's names stay text", async (t) => {
  const page = await open(t);
  const names = {
    input: `in${MARKUP}`,
    output: `out${MARKUP}`,
    metadata: [{ key: `key${MARKUP}`, value: `value${MARKUP}` }],
  };
  await drop(page, `${MARKUP}.onnx`, mixer(SWAP, names));
  const [red, green, blue] = await pixelOf(page, '#before');
  assert.deepEqual(await pixelOf(page, '#after'), [blue, green, red, 255]);
  assert.equal((await page.textContent('#facts')).split(MARKUP).length - 1, 5);
  assert.equal(await page.locator('img').count(), 0);

  await drop(page, 'colours.onnx', CLASSIFIER);
  assert.deepEqual(await page.locator('#values dt').allTextContents(), ['scores[0]', 'scores[1]', 'scores[2]']);
});

test('a bad file is named, and what was loaded stays', async (t) => {
  const page = await open(t);
  await drop(page, 'cut.onnx', readFileSync(UPSCALER).subarray(0, 999));
  assert.match(await page.innerText('#error'), /cut\.onnx.*ONNX/);
  await drop(page, 'notes.png', Buffer.from('no picture'));
  assert.match(await page.innerText('#error'), /notes\.png is not a picture/);
  await drop(page, 'again.png', readFileSync(CAT));
  assert.ok(await page.isHidden('#error'));
  assert.equal(await page.textContent('#after-caption'), 'After: 450 × 300');
});
