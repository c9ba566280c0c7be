import assert from 'node:assert/strict';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';

import { DiaboloError, load } from 'diabolo';

import { pattern, relativeError } from '../rig/numbers.js';
import { FOLDER, PICTURE_MODELS } from '../rig/published.js';
import { serve } from '../rig/server.js';
import {
  CLASSIFIER,
  encode,
  mixer,
  node,
  oracle,
  picture,
  port,
  SWAP,
  UPSCALER,
  weight,
  withExternalData,
} from './models.js';

const feed = { picture: pattern([1, 3, 37, 45]) };
const gradient = picture(40, 30, (x, y) => [6 * x, 8 * y, 100]);

async function loaded(t, source, options) {
  const model = await load(source, options);
  t.after(() => model.dispose());
  return model;
}

test('the bundled model agrees with onnxruntime-web, and bit for bit on any number of threads', async (t) => {
  const [one, three] = await Promise.all([1, 3].map((threads) => loaded(t, UPSCALER, { threads })));
  const outputs = await one.run(feed);
  assert.deepEqual(outputs.doubled.shape, [1, 3, 74, 90]);
  assert.ok(relativeError(outputs, await oracle(UPSCALER, feed)) < 1e-4);
  assert.deepEqual(await three.run(feed), outputs);
  assert.deepEqual(one.inputs, [{ name: 'picture', dtype: 'float32', shape: ['batch', 3, 'picture_2', 'picture_3'] }]);
  const steps = await one.profile(feed);
  assert.ok(steps.some((step) => step.op === 'ConvTranspose' && step.backend === 'cpu' && step.flops > 0));
});

test('fast precision stays close to exact, which is the default', async (t) => {
  const [exact, fast] = await Promise.all([{}, { precision: 'fast' }].map((options) => loaded(t, UPSCALER, options)));
  assert.deepEqual([exact.precision, fast.precision], ['exact', 'fast']);
  assert.ok(relativeError(await fast.run(feed), await exact.run(feed)) < 2e-3);
});

// The largest would take a minute in onnxruntime-web.
for (const {
  name,
  inputs: [input],
} of PICTURE_MODELS.filter(({ inputs }) => inputs[0].shape_to_test[2] < 700))
  test(`${name} agrees with onnxruntime-web`, async (t) => {
    const inputs = { [input.name]: pattern(input.shape_to_test, input.dtype) };
    const path = `${FOLDER}/${name}.onnx`;
    const model = await loaded(t, path, { onWarning: () => {} });
    const error = relativeError(...(await Promise.all([model.run(inputs), oracle(path, inputs)])));
    assert.ok(error < (input.dtype === 'float16' ? 2e-2 : 1e-3), `the error is ${error}`);
  });

test('a model loads from a URL, a Blob and bytes, and saves as it was', async (t) => {
  const bytes = Uint8Array.from(readFileSync(UPSCALER));
  const inside = Uint8Array.from([0, ...bytes, 0]).subarray(1, -1);
  for (const source of [pathToFileURL(UPSCALER), new Blob([bytes]), bytes.buffer, inside])
    assert.deepEqual(await (await loaded(t, source, { threads: 1 })).save(), bytes);
});

test('external data is given, or found beside the model and nowhere else', async (t) => {
  const folder = mkdtempSync(`${tmpdir()}/diabolo-`);
  const server = await serve([folder], {});
  t.after(() => (server.close(), rmSync(folder, { recursive: true })));
  const { model, data } = withExternalData('parts/w 1.bin');
  mkdirSync(`${folder}/model/parts`, { recursive: true });
  writeFileSync(`${folder}/model/m.onnx`, model);
  writeFileSync(`${folder}/model/parts/w 1.bin`, data);
  for (const [source, externalData] of [
    [`${folder}/model/m.onnx`],
    [`${server.url}/model/m.onnx`],
    [model, { 'parts/w 1.bin': data }],
    [model, { 'w 1.bin': new Blob([data]) }],
  ]) {
    const { w } = await (await loaded(t, source, { threads: 1, externalData })).variables();
    assert.deepEqual([...w.data], SWAP.flat());
  }
  await assert.rejects(load(model), { code: 'io', missingFile: 'parts/w 1.bin', message: /externalData/ });
  await assert.rejects(load(model, { externalData: { 'w 1.bin': data.subarray(4) } }), { code: 'format' });
  writeFileSync(`${folder}/outside`, data);
  symlinkSync('../outside', `${folder}/model/link`);
  for (const location of ['../outside', 'link']) {
    writeFileSync(`${folder}/model/m.onnx`, withExternalData(location).model);
    await assert.rejects(load(`${folder}/model/m.onnx`), { code: 'format', message: /outside the model's folder/ });
  }
});

test('every element type passes through, under any name', async (t) => {
  const types = [
    ['float32', 1, Float32Array.of(-1.5, NaN)],
    ['uint8', 2, Uint8Array.of(0, 255)],
    ['int8', 3, Int8Array.of(-128, 1)],
    ['uint16', 4, Uint16Array.of(65535, 1)],
    ['int16', 5, Int16Array.of(-300, 1)],
    ['int32', 6, Int32Array.of(-(2 ** 31), 1)],
    ['int64', 7, BigInt64Array.of(-(2n ** 62n) - 1n, 1n)],
    ['bool', 9, Uint8Array.of(1, 0)],
    ['float16', 10, Uint16Array.of(0x3c00, 0xc100)],
    ['float64', 11, Float64Array.of(Math.PI, 1e300)],
    ['uint32', 12, Uint32Array.of(2 ** 32 - 1, 1)],
    ['uint64', 13, BigUint64Array.of(2n ** 64n - 1n, 1n)],
    ['bfloat16', 16, Uint16Array.of(0x3f80, 0xc020)],
  ];
  const renamed = (dtype) => (dtype === 'bool' ? '__proto__' : `${dtype} → 出力`);
  const model = await loaded(
    t,
    encode({
      input: types.map(([dtype, code]) => port(dtype, [2], code)),
      output: types.map(([dtype, code]) => port(renamed(dtype), [2], code)),
      node: types.map(([dtype]) => node('Identity', [dtype], renamed(dtype))),
    }),
  );
  const tensors = (name) =>
    Object.fromEntries(types.map(([dtype, , data]) => [name(dtype), { dtype, shape: [2], data }]));
  assert.deepEqual(await model.run(tensors(String)), tensors(renamed));
});

test('pictures come back as colour with their alpha, as grey, and as classes', async (t) => {
  const clear = picture(40, 30, (x, y) => [6 * x, 8 * y, 100, 1 + 5 * x]);
  const swap = await loaded(t, mixer(SWAP));
  assert.deepEqual(
    await swap.runImage(clear),
    picture(40, 30, (x, y) => [100, 8 * y, 6 * x, 1 + 5 * x]),
  );
  assert.deepEqual(
    await swap.runImage(gradient, { scale: 1, mean: [0, 0, 50], outScale: 0.5 }),
    picture(40, 30, (x, y) => [25, 4 * y, 3 * x]),
  );
  const green = await loaded(t, mixer([[0, 1, 0]]));
  assert.deepEqual(
    await green.runImage(gradient),
    picture(40, 30, (x, y) => [8 * y, 8 * y, 8 * y]),
  );
  const redder = await loaded(
    t,
    mixer([
      [0, 0, 1],
      [1, 0, 0],
    ]),
  );
  assert.deepEqual(
    await redder.runImage(gradient),
    picture(40, 30, (x) => [6 * x > 100 ? 128 : 0, 0, 0]),
  );
});

test('tiles join into the whole picture, with reports of progress', async (t) => {
  const model = await loaded(t, UPSCALER);
  const large = picture(150, 110, (x, y) => [x, 2 * y, (x * y) % 256]);
  const shares = [];
  const whole = await model.runImage(large);
  const tiled = await model.runImage(large, { fit: 'tile', tile: 64, onProgress: (share) => shares.push(share) });
  assert.deepEqual([tiled.width, tiled.height], [300, 220]);
  assert.ok(tiled.data.every((level, i) => Math.abs(level - whole.data[i]) <= 1));
  assert.equal(shares.at(-1), 1);
});

test('a classifier gives values for a picture, and no picture', async (t) => {
  const model = await loaded(t, CLASSIFIER);
  const plain = picture(20, 10, () => [255, 0, 51]);
  assert.ok(relativeError(await model.imageValues(plain), { scores: { data: [1, 0, 0.2] } }) < 1e-5);
  await assert.rejects(model.runImage(plain), { code: 'shape' });
});

test('each limit can be lowered', async () => {
  const grey = { shape: [1, 3, 8, 8], data: new Float32Array(192) };
  const folding = encode({
    input: [port('picture', [1, 3, 8, 8])],
    output: [port('y', [1, 3, 8, 8])],
    initializer: [weight('w', [8, 8])],
    node: [node('Tanh', ['w'], 'folded'), node('Add', ['picture', 'folded'], 'y')],
  });
  const run = async (options) => {
    const model = await load(folding, options);
    await model.run({ picture: grey }).finally(() => model.dispose());
  };
  await run({});
  for (const name of ['maxFileBytes', 'maxNesting', 'maxRank', 'maxNodes', 'maxPlanBytes', 'maxFoldingWork']) {
    await assert.rejects(run({ [name]: 1 }), { code: 'limit', message: new RegExp(name) });
  }
});

test('a model that cannot load says why', async () => {
  const unknown = encode({ input: [port('x', [1])], output: [port('y', [1])], node: [node('Wobble', ['x'], 'y')] });
  for (const [source, options, code, message] of [
    ['absent.onnx', {}, 'io', /absent\.onnx/],
    [readFileSync(UPSCALER).subarray(0, 5000), {}, 'format', /ONNX/],
    [unknown, {}, 'unsupported', /Wobble/],
    [42, {}, 'argument', /URL/],
    [UPSCALER, { threads: 0 }, 'argument', /threads/],
    [UPSCALER, { thread: 2 }, 'argument', /"thread"/],
    [UPSCALER, { freeShapes: 'no' }, 'argument', /freeShapes/],
    [UPSCALER, { precision: 'half' }, 'argument', /exact or fast, not "half"/],
    [UPSCALER, { backend: 'cuda' }, 'unsupported', /cuda/],
    [UPSCALER, { backend: 'gpu' }, 'unsupported', /browser with WebGPU/],
    [UPSCALER, { backend: 'gl' }, 'unsupported', /WebGL 2/],
  ])
    await assert.rejects(load(source, options), { constructor: DiaboloError, code, message });
});

test('a wrong call says why, and harms neither the model nor its memory', async (t) => {
  const model = await loaded(t, UPSCALER);
  const { data, shape } = feed.picture;
  async function round() {
    const before = await model.run(feed);
    for (const [call, code, message] of [
      [() => model.run({}), 'argument', /"picture" is missing/],
      [() => model.run(new Map()), 'argument', /object/],
      [() => model.run({ ...feed, other: feed.picture }), 'argument', /"other"/],
      [() => model.run({ 'picture\0': feed.picture }), 'argument', /NUL/],
      [() => model.run({ picture: null }), 'type', /typed array/],
      [() => model.run({ picture: { shape, data: Array.from(data) } }), 'type', /typed array/],
      [() => model.run({ picture: { shape, data: Float64Array.from(data) } }), 'type', /float64/],
      [() => model.run({ picture: { shape: [1, 3, 2, 2], data } }), 'shape', /12 elements/],
      [() => model.run({ picture: { shape: [-1, -data.length], data } }), 'shape', /whole numbers/],
      [() => model.run({ picture: { shape: [1, 1, 111, 45], data } }), 'shape', /picture/],
      [() => model.run({ picture: { shape: [...Array(8).fill(1), data.length], data } }), 'shape', /rank/],
      [() => model.run({ picture: () => {} }), 'argument', /plain data/],
      [() => model.runImage({ ...gradient, width: 41 }), 'argument', /ImageData/],
      [() => model.runImage(gradient, { output: 'other' }), 'argument', /"other"/],
      [() => model.runImage(gradient, { fit: 'squash' }), 'argument', /squash/],
      [() => model.runImage(gradient, { colour: true }), 'argument', /"colour"/],
    ])
      await assert.rejects(call(), { constructor: DiaboloError, code, message });
    await Promise.all([model.runImage(gradient), model.save(), model.variables(), model.profile(feed)]);
    assert.deepEqual(await model.run(feed), before);
    return model.memoryInUse();
  }
  const settled = await round();
  for (let i = 0; i < 20; i++) await round();
  // The allocator's rounding varies by a few bytes; a leak of its smallest block in each round is more.
  assert.ok((await round()) - settled < 20 * 16);
});

test('outputs that pass 4 GiB together are an error, and do not wrap around', async (t) => {
  const names = ['a', 'b', 'c', 'd'];
  const model = await loaded(
    t,
    encode({
      input: [port('column', ['N', 1]), port('row', [1, 'N'])],
      output: names.map((name) => port(name, ['N', 'N'])),
      node: ['Add', 'Sub', 'Mul', 'Div'].map((op, i) => node(op, ['column', 'row'], names[i])),
    }),
  );
  const run = (n) => model.run({ column: pattern([n, 1]), row: pattern([1, n]) });
  await assert.rejects(run(2 ** 14), { code: 'memory' });
  assert.deepEqual((await run(3)).d.shape, [3, 3]);
});

test('a call takes its inputs as they are, and disposing waits for it', async () => {
  const model = await load(mixer(SWAP));
  const x = { shape: [1, 3, 1, 1], data: Float32Array.of(1, 2, 3) };
  const running = model.run({ x });
  x.data.fill(0);
  const disposing = model.dispose();
  await assert.rejects(model.run({ x }), { code: 'stopped', message: /disposed/ });
  assert.deepEqual((await running).y.data, Float32Array.of(3, 2, 1));
  await Promise.all([disposing, model.dispose()]);
});

test('a model that records its outputs as values gives a tensor, and paints nothing', async () => {
  const model = await load(mixer(SWAP, { metadata: [{ key: 'diabolo.values', value: 'true' }] }));
  const picture = { width: 2, height: 1, channels: 3, data: Uint8Array.of(255, 0, 0, 0, 0, 255) };
  const { y } = await model.imageOutputs(picture);
  assert.deepEqual(y.shape, [1, 3, 1, 2]);
  assert.deepEqual(Array.from(y.data, Math.round), [0, 1, 0, 0, 1, 0]);
  await assert.rejects(model.runImage(picture), { code: 'type', message: /imageValues/ });
  await model.dispose();
});
