import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

import { decode } from 'fast-png';

import { pattern, relativeError } from '../rig/numbers.js';
import { CAT, CLASSIFIER, DENOISER, DIM_SWAP, metadataOf, mixer, oracle, SEGMENTER, UPSCALER } from './models.js';
import { bitPng, jpeg, png } from './pictures.js';
import { choose, downloadBy, drop, idle, isolated, open, pixelOf, plain, press } from './visitor.js';

const isObject = (x) => x < 8;
const PHOTO = png(32, 32, (x, y) => (isObject(x) ? [230, 20, y] : [20, y, 230]));
const tasksOn = (page) => page.$$eval('#task option', (all) => all.map(({ value }) => value));

async function train(page, steps, rate) {
  await page.fill('#steps', String(steps));
  await page.fill('#rate', String(rate));
  await press(page, '#train');
}

for (const [name, server] of Object.entries({ isolated, plain }))
  test(`the bundled model is tuned until Stop, and downloaded, on a page that is ${name}`, async (t) => {
    const page = await open(t, server);
    const original = await pixelOf(page, '#after');
    const darker = decode((await downloadBy(page, '#results button')).bytes).data.map((level) => 0.6 * level);
    const target = png(450, 300, (x, y) => Array.from(darker.subarray(3 * (450 * y + x), 3 * (450 * y + x + 1))));
    await choose(page, '#example-files', { 'cat.png': readFileSync(CAT) });
    await page.selectOption('#task', 'targets');
    await choose(page, '#target-files', { 'cat.png': target });
    await page.fill('#steps', '100000');
    await page.fill('#rate', '0.001');
    await page.click('#train');
    await page.waitForFunction(() => document.getElementById('curve-steps').points.length >= 10);
    await page.click('#run');
    await page.waitForSelector('#status[aria-busy=false]');
    assert.deepEqual(await pixelOf(page, '#after'), original);
    await press(page, '#stop');
    const [, before, after] = /^Fine-tuned: PSNR (.*) dB before, (.*) dB/.exec(await page.textContent('#train-status'));
    assert.ok(Number(after) > Number(before) + 1);
    const tuned = await pixelOf(page, '#after');
    assert.ok(tuned[0] < 0.9 * original[0], `${original} became ${tuned}`);

    const file = await downloadBy(page, '#download');
    assert.equal(file.name, 'upscaler-tuned.onnx');
    const feed = { picture: pattern([1, 3, 16, 16]) };
    assert.ok(relativeError(await oracle(file.bytes, feed), await oracle(UPSCALER, feed)) > 0.05);
  });

test('a ruined model is shown beside the original, and is not kept', async (t) => {
  const page = await open(t);
  await train(page, 2, 0.01);
  const status = await page.textContent('#train-status');
  const [, before, after] = /no better: PSNR (.*) dB before, (.*) dB after\. The model is as it was/.exec(status);
  assert.ok(Number(after) < Number(before));
  const [start, ruined] = await page.$eval('#crops', (canvas) =>
    [1.5, 2.5].map((column) => [...canvas.getContext('2d').getImageData((column * canvas.width) / 4, 9, 9, 1).data]),
  );
  assert.ok(await page.isVisible('#crops'));
  assert.notDeepEqual(start, ruined);
  assert.equal(await page.textContent('#after-caption'), 'After: 450 × 300');
  await train(page, 4, 0.1);
  assert.match(await page.textContent('#train-status'), /^Training made it no better/);
  assert.deepEqual(await downloadBy(page, '#download'), { name: 'upscaler.onnx', bytes: readFileSync(UPSCALER) });
});

test('work is not lost unasked, and one can go back', async (t) => {
  const page = await open(t);
  const asked = [];
  page.on('dialog', (dialog) => (asked.push(dialog.type()), dialog.dismiss()));
  await page.fill('#mean', '0.3');
  await drop(page, { 'swap.onnx': mixer(DIM_SWAP), 'photo.png': PHOTO });
  await page.fill('#std', '2');
  await page.selectOption('#task', 'noise');
  await train(page, 10, 0.05);
  const tuned = await pixelOf(page, '#after');

  await drop(page, { 'other.onnx': DENOISER });
  await Promise.all([page.waitForEvent('dialog'), page.evaluate(() => void setTimeout(() => location.reload()))]);
  assert.deepEqual(asked, ['confirm', 'beforeunload']);
  assert.equal(await page.textContent('#after-caption'), 'After, fine-tuned: 32 × 32');

  await press(page, '#go-back');
  assert.deepEqual(await pixelOf(page, '#after'), [69, 6, 6, 255]);
  await page.selectOption('#version', { index: 1 });
  await idle(page);
  assert.deepEqual(await pixelOf(page, '#after'), tuned);
  await page.selectOption('#precision', 'fast');
  await idle(page);
  assert.match(await page.textContent('#status'), /^\d+ ms on WebAssembly.*, fast$/);
  await page.selectOption('#backend', 'gl');
  await idle(page);
  assert.match(await page.textContent('#status'), /^\d+ ms on WebGL 2, a software renderer/);
  assert.ok((await pixelOf(page, '#after')).every((level, i) => Math.abs(level - tuned[i]) <= 1));

  const recorded = metadataOf((await downloadBy(page, '#download')).bytes);
  assert.deepEqual([parseFloat(recorded['diabolo.std']), recorded['diabolo.mean']], [2, undefined]);
  await drop(page, { 'other.onnx': DENOISER });
  assert.equal(asked.length, 2);
  assert.match(await page.innerText('#facts'), /other\.onnx/);
});

test('masks of each kind give the same labels, and are drawn back', async (t) => {
  const page = await open(t);
  page.on('dialog', (dialog) => dialog.accept());
  const [black, green] = [Array(3).fill(0), [0, 255, 0]];
  const mask = (object, rest, options) => png(32, 32, (x) => (isObject(x) ? object : rest), options);
  for (const [name, file, drawn] of [
    ['palette.png', mask(1, 0, { palette: [black, green] }), green],
    ['bits.png', bitPng(32, isObject, { palette: [black, green], isInterlaced: true }), green],
    ['colours.png', mask(green, black), green],
    ['deep.png', mask(255, 0, { depth: 16 })],
    ['lossy.jpg', await jpeg(page, mask(255, 0))],
  ])
    await t.test(name, async () => {
      await drop(page, { 'segmenter.onnx': SEGMENTER, 'photo.png': PHOTO });
      await choose(page, '#target-files', { [name]: file });
      await train(page, 10, 0.1);
      assert.match(await page.innerText('#assumed'), /0: 75\.0%, 1: 25\.0%/);
      assert.match(await page.textContent('#train-status'), /IoU 0\.000 before, 1\.000 after/);
      if (!drawn) return;
      const { palette, data } = decode((await downloadBy(page, '#results button')).bytes);
      assert.deepEqual([palette[data[0]], palette[data[31]]], [drawn, black]);
    });
});

test('WebGPU comes first only with a hardware adapter, and trains', async (t) => {
  const withSoftware = await open(t, plain);
  assert.equal(await withSoftware.inputValue('#backend'), 'cpu');
  assert.equal(await withSoftware.textContent('option[value=gpu]'), 'WebGPU, in software');

  const asHardware = `Object.defineProperty(GPUAdapter.prototype, 'info', { value: { vendor: 'acme' } })`;
  const page = await open(t, plain, undefined, asHardware);
  assert.match(await page.textContent('#status'), /^\d+ ms on WebGPU, .*\(software\)$/);
  const [found, expected] = await Promise.all([page, withSoftware].map((each) => pixelOf(each, '#after')));
  assert.ok(found.every((level, i) => Math.abs(level - expected[i]) <= 1));
  await drop(page, { 'segmenter.onnx': SEGMENTER, 'photo.png': PHOTO });
  await choose(page, '#target-files', { 'mask.png': png(32, 32, (x) => (isObject(x) ? 255 : 0)) });
  await train(page, 10, 0.1);
  assert.match(await page.innerText('#assumed'), /Trains on\s+WebGPU/);
  assert.match(await page.textContent('#train-status'), /IoU 0\.000 before, 1\.000 after/);
  assert.ok(await page.isVisible('#crops'));
});

test('only what the model can learn is offered, and an error stands by the button with its file', async (t) => {
  const page = await open(t, isolated, { width: 390, height: 700 });
  assert.deepEqual(await tasksOn(page), ['downscale', 'targets']);
  await drop(page, { 'colours.onnx': CLASSIFIER });
  assert.ok((await page.isHidden('#train')) && (await page.isVisible('#no-task')));
  await drop(page, { 'map.onnx': mixer([[1, 0, 0]]) });
  assert.deepEqual(await tasksOn(page), ['masks', 'targets']);
  await drop(page, { 'segmenter.onnx': SEGMENTER });
  assert.deepEqual(await tasksOn(page), ['masks']);

  await choose(page, '#example-files', { 'a.png': PHOTO, 'b.png': PHOTO });
  const mask = (side) => png(side, 32, (x) => Number(isObject(x)));
  await choose(page, '#target-files', { 'a.png': mask(32), 'b.png': mask(13) });
  await train(page, 1, '');
  assert.match(await page.innerText('#train-error'), /b\.png/);
  const [error, button] = await Promise.all(['#train-error', '#train'].map((id) => page.locator(id).boundingBox()));
  assert.ok(button.y >= 0 && error.y - button.y < 80 && error.y + error.height <= 700);
});
