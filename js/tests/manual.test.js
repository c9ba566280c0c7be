// The manual's examples, run in a page that has what they take for granted.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { after, test } from 'node:test';

import { launch } from '../rig/chromium.js';
import { serve } from '../rig/server.js';
import { DENOISER, ROOT } from './models.js';

const GIVEN = `
  const context = new OffscreenCanvas(16, 16).getContext('2d');
  const imageData = new ImageData(new Uint8ClampedArray(4 * 16 * 16).fill(255), 16);
  const photos = [imageData], { signal } = new AbortController(), losses = [], plot = (loss) => losses.push(loss);
  const x = { shape: [1, 3, 8, 8], data: new Float32Array(192).fill(0.5) }, target = x;
`;
/** For each example, an expression that shows its effect, and the value of that. */
const EFFECTS = [
  ['[y.shape, context.getImageData(0, 0, 1, 1).data[3]]', [[1, 3, 256, 256], 255]],
  ['[isBetter, after > before, onnxBytes.length > 1000]', [true, true, true]],
  ['[losses.length, losses.at(-1) < losses[0], onnxBytes.length > 1000]', [500, true, true]],
  ['[adapter.isSoftware, model.backend, isBetter]', [true, 'cpu', true]],
];

const examples = readFileSync(`${ROOT}/docs/browser.md`, 'utf8').match(/(?<=^```js\n).*?(?=^```)/gms);
const server = await serve([`${ROOT}/js`], {});
const browser = await launch();
after(() => Promise.all([browser.close(), server.close()]));

for (const [index, example] of examples.entries()) {
  test(`example ${index + 1} of the manual runs`, async (t) => {
    const [effect, expected] = EFFECTS[index];
    const page = await browser.newPage();
    t.after(() => page.close());
    const body = `${GIVEN}${example.replace("'diabolo'", "'/dist/index.js'")} export default ${effect};`;
    await page.route('**/example.js', (route) => route.fulfill({ contentType: 'text/javascript', body }));
    await page.route('**/unet.onnx', (route) => route.fulfill({ body: Buffer.from(DENOISER) }));
    await page.goto(`${server.url}/blank`);
    assert.deepEqual(await page.evaluate(async () => (await import('/example.js')).default), expected);
  });
}
