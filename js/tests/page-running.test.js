import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

import { decode, encode as encodePng } from 'fast-png';

import * as models from './models.js';
import { bitPng, exif, jpeg, png, segment, withChunk } from './pictures.js';
import { choose, downloadBy, drop, idle, isolated, open, pixelOf, plain, press } from './visitor.js';

const { CAT, CLASSIFIER, MARKUP, mixer, node, port, SWAP, UPSCALER, withMetadata } = models;
const ORANGE = png(32, 32, () => [200, 100, 40]);
const resultOf = async (page) => (await downloadBy(page, '#results button')).bytes;
const namesOn = (page) => page.locator('#values dt').allTextContents();

test('a result is downloaded as faithful as its input', async (t) => {
  const page = await open(t);
  const { name, bytes } = await downloadBy(page, '#results button');
  assert.deepEqual([name, decode(bytes).width, decode(bytes).channels], ['cat-upscaler.png', 450, 3]);
  await drop(page, { 'swap.onnx': mixer(SWAP) });

  await t.test('in 16 bits, with its transparency and notes', async () => {
    const deep = (red, blue) => (x, y) => [red * x, 17 * y, blue * x, 65535 - x];
    const file = withChunk(png(32, 32, deep(16, 3), { depth: 16 }), 'tEXt', Buffer.from('Copyright\0Ann'));
    await drop(page, { 'deep.png': file });
    const result = decode(await resultOf(page));
    assert.deepEqual(result.data, decode(png(32, 32, deep(3, 16), { depth: 16 })).data);
    assert.deepEqual(result.text, { Copyright: 'Ann' });
  });

  await t.test('from a palette or single bits, interlaced or not', async () => {
    const bitAt = (x, y) => (x * y) % 3 === 1;
    const expected = decode(png(13, 13, (x, y) => (bitAt(x, y) ? [255, 255, 255] : [0, 0, 0]))).data;
    const palette = [Array(3).fill(0), Array(3).fill(255)];
    for (const options of [{}, { isInterlaced: true }, { palette }, { palette, isInterlaced: true }]) {
      await drop(page, { 'bits.png': bitPng(13, bitAt, options) });
      assert.deepEqual(decode(await resultOf(page)).data, expected);
    }
  });

  await t.test('upright, for each orientation', async () => {
    const stored = png(3, 2, (x, y) => 1 + x + 3 * y);
    const seen = [];
    for (let orientation = 1; orientation <= 8; orientation++) {
      await drop(page, { 'turned.png': withChunk(stored, 'eXIf', exif(orientation)) });
      seen.push(decode(await resultOf(page)).data.reduce((text, level, i) => (i % 3 ? text : text + level), ''));
    }
    assert.deepEqual(seen, ['123456', '321654', '654321', '456123', '142536', '415263', '635241', '362514']);
  });

  await t.test("with a JPEG's profile and EXIF, and never from half of one", async () => {
    const wide = png(48, 32, (x) => (x < 24 ? [255, 255, 255] : [0, 0, 0]));
    const file = await jpeg(page, wide, segment(0xfe, 'A comment'), segment(0xe1, 'Exif\0\0', exif(6)));
    await drop(page, { 'photo.jpg': file });
    const bytes = await resultOf(page);
    const { width, height, data, iccEmbeddedProfile } = decode(bytes);
    assert.deepEqual([width, height, data[0] > 250, data.at(-1) < 5], [32, 48, true, true]);
    assert.ok(file.includes(iccEmbeddedProfile.profile) && bytes.includes(exif(1)) && bytes.includes('A comment'));
    await drop(page, { 'half.jpg': file.subarray(0, -20) });
    assert.match(await page.innerText('#error'), /half\.jpg.*cut short/);
  });

  await t.test('for each output, and a mask without the notes', async () => {
    const several = models.encode({
      input: [port('x', [1, 3, 'H', 'W'])],
      output: [port('copy', [1, 3, 'H', 'W']), port('map', [1, 1, 'H', 'W']), port('means', [1, 3, 1, 1])],
      initializer: [models.weight('w', [1, 3, 1, 1], [-20, 0, 0])],
      node: [node('Relu', ['x'], 'copy'), node('Conv', ['x', 'w'], 'map'), node('GlobalAveragePool', ['x'], 'means')],
    });
    await drop(page, { 'm.onnx': several, 'p.png': withChunk(ORANGE, 'tEXt', Buffer.from('Copyright\0Ann')) });
    const files = [];
    for (const i of [0, 1, 2]) files.push(await downloadBy(page, `#results button >> nth=${i}`));
    assert.deepEqual(
      files.map(({ name, bytes }) => [name, bytes.includes('Ann')]),
      [
        ['p-m-copy.png', true],
        ['p-m-map.png', false],
        ['p-m-means.npy', false],
      ],
    );
    assert.match(files[2].bytes.toString('latin1'), /^\x93NUMPY.*'<f4'.*\(1, 3, 1, 1,\)/s);
    assert.equal(Math.round(255 * files[2].bytes.readFloatLE(128)), 200);
  });
});

test('classes are named by the model or by a file, and pixel settings are one click away', async (t) => {
  const page = await open(t, isolated, { width: 390, height: 700 });
  await drop(page, { 'colours.onnx': CLASSIFIER, 'orange.png': ORANGE });
  assert.deepEqual(await namesOn(page), ['scores[0]', 'scores[1]', 'scores[2]']);
  for (const [name, text] of [
    ['names.txt', 'red\r\ngreen\r\nblue\r\n'],
    ['config.json', '{"id2label": {"0": "red", "1": "green", "2": "blue"}}'],
    ['index.txt', "{0: 'red',\n 1: \"green\",\n 2: 'blue'}"],
  ]) {
    await drop(page, { [name]: Buffer.from(text) });
    assert.deepEqual(await namesOn(page), ['red', 'green', 'blue']);
    assert.ok((await page.innerText('#results')).includes(name));
  }
  await drop(page, { 'four.txt': Buffer.from('none\nred\ngreen\nblue') });
  assert.match(await page.innerText('#results'), /scores\[0\].*4 names in four\.txt, and 3 values/s);
  for (const metadata of [{ 'diabolo.classes': '["r", "g", "b"]' }, { names: "{0: 'r', 1: 'g', 2: 'b'}" }]) {
    await drop(page, { 'named.onnx': withMetadata(CLASSIFIER, metadata) });
    assert.deepEqual(await namesOn(page), ['r', 'g', 'b']);
  }
  const { y, height } = await page.getByRole('button', { name: 'Caffe' }).boundingBox();
  assert.ok(y + height < 700 && (await page.evaluate(() => document.documentElement.scrollWidth)) <= 390);
  await press(page, 'button:text("ImageNet")');
  assert.equal(await page.textContent('#values dd'), ((200 / 255 - 0.485) / 0.229).toPrecision(4));
});

test('settings belong to the model, and nothing typed or clicked is lost', async (t) => {
  const page = await open(t);
  await drop(page, { 'swap.onnx': mixer(models.DIM_SWAP), 'orange.png': ORANGE });
  await page.fill('#scale', '1/510');
  await page.keyboard.press('Tab');
  await page.keyboard.type('-0.2', { delay: 20 });
  assert.deepEqual(await page.evaluate(() => [document.activeElement.id, document.activeElement.value]), [
    'mean',
    '-0.2',
  ]);
  assert.deepEqual([...decode(await resultOf(page)).data.slice(0, 3)], [43, 61, 91]);

  // The error appears while the button is held down, and would move it.
  await page.fill('#std', 'wide');
  const [download] = await Promise.all([page.waitForEvent('download'), page.click('#download', { delay: 200 })]);
  assert.equal(download.suggestedFilename(), 'swap.onnx');
  await idle(page);
  assert.match(await page.innerText('#error'), /Deviation: "wide"/);

  await drop(page, { 'next.onnx': withMetadata(mixer(SWAP), { 'diabolo.std': '2', 'diabolo.bgr': 'true' }) });
  const shown = await Promise.all(['#scale', '#mean', '#std'].map((id) => page.inputValue(id)));
  assert.deepEqual([...shown, await page.isChecked('#bgr')], ['1/255', '0', '2', true]);
  assert.match(await page.innerText('#recorded'), /records: std 2; bgr true/);
  assert.deepEqual(await pixelOf(page, '#after'), [20, 50, 100, 255]);
});

test('a model and its external data are given together, or one after the other', async (t) => {
  const page = await open(t);
  const { model, data } = models.withExternalData('m.onnx.data');
  const isLoaded = async () => (await page.isHidden('#error')) && (await pixelOf(page, '#after'))[0] === 40;
  const forget = () => drop(page, { 'other.onnx': mixer(SWAP.toReversed()), 'orange.png': ORANGE });
  await forget();
  await choose(page, '#model-file', { 'm.onnx': model, 'm.onnx.data': data });
  await idle(page);
  assert.ok(await isLoaded());
  const whole = (await downloadBy(page, '#download')).bytes;

  await forget();
  await drop(page, { 'm.onnx': model });
  assert.match(await page.innerText('#error'), /m\.onnx keeps its weights in m\.onnx\.data\. Choose or drop/);
  await drop(page, { 'm.onnx.data': data });
  assert.ok(await isLoaded());

  await forget();
  await drop(page, { 'm.onnx.data': data });
  await drop(page, { 'm.onnx': model });
  assert.ok(await isLoaded());

  await forget();
  await drop(page, { 'whole.onnx': whole });
  assert.ok(await isLoaded());
});

const LARGE = encodePng({ width: 4000, height: 3000, channels: 1, data: new Uint8Array(12e6) });

for (const [name, server] of Object.entries({ isolated, plain }))
  test(`a long run leaves the controls alive, and can be stopped, on a page that is ${name}`, async (t) => {
    const page = await open(t, server);
    await choose(page, '#picture-file', { 'large.png': LARGE });
    await page.waitForSelector('#status:text-matches("Running: \\\\d+%")');
    const disabled = await page.$$eval(':disabled', (all) => all.map(({ id }) => id));
    assert.deepEqual(disabled, ['stop']);
    await press(page, '#stop-run');
    assert.equal(await page.textContent('#status'), 'Stopped');
    await drop(page, { 'orange.png': ORANGE });
    assert.equal(await page.textContent('#after-caption'), 'After: 64 × 64');
  });

test("a model's names stay text, a bad file is named, and what was loaded stays", async (t) => {
  const page = await open(t);
  await drop(page, { 'cut.onnx': readFileSync(UPSCALER).subarray(0, 999) });
  assert.match(await page.innerText('#error'), /^cut\.onnx: [^/]*ONNX/);
  await drop(page, { 'notes.png': Buffer.from('no picture') });
  assert.match(await page.innerText('#error'), /notes\.png is not a picture/);
  await drop(page, { 'again.png': readFileSync(CAT) });
  assert.ok(await page.isHidden('#error'));
  assert.equal(await page.textContent('#after-caption'), 'After: 450 × 300');

  const metadata = [{ key: `key${MARKUP}`, value: `value${MARKUP}` }];
  await drop(page, { [`${MARKUP}.onnx`]: mixer(SWAP, { input: `in${MARKUP}`, output: `out${MARKUP}`, metadata }) });
  const [red, green, blue] = await pixelOf(page, '#before');
  assert.deepEqual(await pixelOf(page, '#after'), [blue, green, red, 255]);
  assert.equal((await page.textContent('#facts')).split(MARKUP).length - 1, 5);
  assert.equal(await page.locator('img').count(), 0);
});
