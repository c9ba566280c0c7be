import assert from 'node:assert/strict';
import { test } from 'node:test';

import { DiaboloError, load, Trainer, tune } from 'diabolo';

import { pattern, relativeError } from '../rig/numbers.js';
import {
  CLASSIFIER,
  DENOISER,
  encode,
  mixer,
  node,
  oracle,
  picture,
  port,
  SEGMENTER,
  weight,
  SWAP,
  UPSCALER,
  withMetadata,
} from './models.js';

const waves = picture(48, 40, (x, y) => [128 + 100 * Math.sin(x / 3), 6 * y, (x * y) % 200]);
const mean = (values) => values.reduce((a, b) => a + b) / values.length;

async function setUp(t, source, options, threads = 2) {
  const model = await load(source, { threads, onWarning: () => {} });
  t.after(() => model.dispose());
  return [model, await Trainer.create(model, options)];
}

test('a step of SGD follows the formula', async (t) => {
  const [model, trainer] = await setUp(t, mixer([[1, 0, 0]]), {
    optimizer: { kind: 'sgd', learningRate: 0.125 },
    freeze: ['b'],
  });
  const batch = [
    { x: { shape: [1, 3, 1, 1], data: Float32Array.of(1, 2, 3) } },
    { y: { shape: [1, 1, 1, 1], data: Float32Array.of(3) } },
  ];
  assert.equal(await trainer.evaluate(...batch), 4);
  assert.equal(await trainer.step(...batch), 4);
  const { w, b } = await model.variables();
  assert.deepEqual([...w.data, ...b.data], [1.5, 1, 1.5, 0]);
});

test('each kind of examples halves the loss', async (t) => {
  const plain = (color) => picture(8, 8, () => color);
  const mask = picture(48, 40, (x, y) => Array(3).fill(y > 20 ? 255 : 0));
  for (const [source, loss, learningRate, examples] of [
    [DENOISER, 'mse', 0.01, { inputs: [waves], degrade: 'noise' }],
    [DENOISER, 'l1', 0.01, { inputs: [waves], degrade: 'downscale' }],
    [mixer(SWAP), 'mse', 0.05, { inputs: [waves], targets: [waves] }],
    [
      mixer([
        [0, 0, 0],
        [0, 0, 0],
      ]),
      'cross-entropy',
      0.2,
      { inputs: [waves], masks: [mask] },
    ],
    [CLASSIFIER, 'cross-entropy', 0.1, { inputs: [plain([255, 0, 0]), plain([0, 255, 0])], labels: [2, 0] }],
  ]) {
    const [, trainer] = await setUp(t, source, { loss, optimizer: { learningRate } });
    const losses = await trainer.fit(examples, { steps: 60, batchSize: 3 });
    assert.ok(mean(losses.slice(-5)) < losses[0] / 2, `${Object.keys(examples)}: ${losses}`);
  }
});

test('a tuned model is the same on any number of threads, and runs in onnxruntime-web', async (t) => {
  const feed = { picture: pattern([1, 3, 20, 20]) };
  const files = [];
  for (const threads of [1, 3]) {
    const [model, trainer] = await setUp(t, UPSCALER, { seed: 5 }, threads);
    await trainer.fit({ inputs: [waves], degrade: 'downscale' }, { steps: 4, batchSize: 2, crop: [16, 16] });
    files.push(await model.save());
    const outputs = await model.run(feed);
    assert.ok(relativeError(outputs, await oracle(files[0], feed)) < 1e-4);
    assert.ok(relativeError(outputs, await oracle(UPSCALER, feed)) > 1e-3);
  }
  assert.deepEqual(files[0], files[1]);
});

test('the rules for pixels are recorded in the file', async (t) => {
  const [model, trainer] = await setUp(t, DENOISER);
  await trainer.fit({ inputs: [waves], degrade: 'noise' }, { steps: 1, image: { bgr: true } });
  const [saved] = await setUp(t, await model.save());
  assert.deepEqual(saved.metadata, { 'diabolo.bgr': 'true', 'diabolo.out_scale': '255' });
});

test('a sum of losses is the sum of its terms', async (t) => {
  const shape = [2, 3, 12, 12];
  const x = { shape, data: Float32Array.from({ length: 2 * 3 * 12 * 12 }, (_, i) => Math.sin(i * i) ** 2) };
  const values = [];
  for (const loss of ['l1', 'ssim', 'l1 + 0.5*ssim']) {
    const [, trainer] = await setUp(t, DENOISER, { loss });
    values.push(await trainer.evaluate({ x }, { y: { shape, data: x.data.toReversed() } }));
  }
  assert.ok(values[1] > 0 && Math.abs(values[0] + values[1] / 2 - values[2]) < 1e-5, `${values}`);
});

test('masks are classes without a stated loss, and void pixels do not count', async (t) => {
  const [model, trainer] = await setUp(t, SEGMENTER, { optimizer: { learningRate: 0.2 } });
  const photo = picture(16, 16, (x) => (x < 8 ? [255, 0, 0] : [0, 0, 255]));
  const mask = picture(16, 16, (x, y) => Array(3).fill(y < 2 ? 255 : Number(x < 8)));
  await trainer.fit({ inputs: [photo], masks: [mask] }, { steps: 10 });
  const { y } = await model.imageOutputs(photo);
  assert.deepEqual([y.data[0], y.data[15]], [1, 0]);
});

test('after fit and tune, the stored statistics fit the weights', async (t) => {
  const names = ['gamma', 'beta', 'mean', 'variance'];
  const normalised = encode({
    input: [port('x', ['N', 3, 'H', 'W'])],
    output: [port('y', ['N', 3, 'H', 'W'])],
    initializer: names.map((name, i) => weight(name, [3], Array(3).fill([0.1, 0.4, 0, 1][i]))),
    node: [
      { ...node('BatchNormalization', ['x', ...names], 'y'), attribute: [{ name: 'momentum', type: 1, f: 0.9997 }] },
    ],
  });
  const stripes = picture(16, 16, (x) => Array(3).fill(x % 2 ? 77 : 127));
  const examples = { inputs: [stripes], targets: [stripes] };
  for (const train of [
    (_, trainer) => trainer.fit(examples, { steps: 2 }),
    (model) => tune(model, examples, { steps: 2, loss: 'mse' }),
  ]) {
    const [model, trainer] = await setUp(t, normalised, { loss: 'mse' });
    await train(model, trainer);
    assert.ok(Math.abs((await model.variables()).mean.data[0] - 0.4) < 1e-3);
  }
});

test('tune leaves the model that scored best, at any rate', async (t) => {
  const outcomes = [];
  const [model] = await setUp(t, DENOISER);
  for (const learningRate of [undefined, 1e-2, 1e4]) {
    const start = await model.variables();
    const steps = [];
    const options = { steps: 53, batchSize: 2, optimizer: { learningRate }, onStep: (step) => steps.push(step) };
    const { before, after, isBetter } = await tune(model, { inputs: [waves], degrade: 'noise' }, options);
    assert.equal(steps.length, 53);
    assert.ok(isBetter ? after > before : after === before);
    (isBetter ? assert.notDeepEqual : assert.deepEqual)(await model.variables(), start);
    outcomes.push(isBetter);
  }
  assert.deepEqual(outcomes, [true, true, false]);
});

test('a signal ends training after the step under way', async (t) => {
  const [, trainer] = await setUp(t, DENOISER);
  const stop = new AbortController();
  const options = { signal: stop.signal, onStep: (step) => step === 3 && stop.abort() };
  assert.equal((await trainer.fit({ inputs: [waves], degrade: 'noise' }, options)).length, 3);
});

test('a wrong call says why, and harms neither the model nor its memory', async (t) => {
  const [model, trainer] = await setUp(t, withMetadata(DENOISER, { 'diabolo.out_scale': '255' }));
  const before = await model.save();
  const x = pattern([1, 3, 8, 8]);
  const noisy = { inputs: [waves], degrade: 'noise' };
  async function round() {
    const spare = await Trainer.create(model, { optimizer: { learningRate: 0 } });
    await spare.fit(noisy, { steps: 1, batchSize: 1 });
    await spare.dispose();
    for (const [call, code, message] of [
      [() => spare.step({ x }, { y: x }), 'argument', /disposed/],
      [() => Trainer.create(model, { loss: 'hinge' }), 'argument', /hinge/],
      [() => Trainer.create(model, { optimizer: 'sgd' }), 'argument', /object/],
      [() => Trainer.create(model, { optimizer: { lr: 1 } }), 'argument', /"lr"/],
      [() => Trainer.create(model, { optimizer: { learningRate: NaN } }), 'argument', /rate/],
      [() => Trainer.create(model, { freeze: ['absent'] }), 'argument', /absent/],
      [() => trainer.step({ x }, { y: pattern([1, 3, 4, 4]) }), 'shape', /"y"/],
      [() => trainer.step({ x: { ...x, data: x.data.with(5, NaN) } }, { y: x }), 'numeric', /NaN/],
      [() => trainer.fit({ inputs: [], degrade: 'noise' }), 'argument', /empty/],
      [() => trainer.fit({ inputs: [waves] }), 'argument', /one of targets/],
      [() => trainer.fit({ inputs: [waves, waves], targets: [waves] }), 'argument', /2 inputs and 1 targets/],
      [() => trainer.fit({ inputs: [waves], targets: [picture(5, 9, () => [0, 0, 0])] }), 'shape', /targets\[0\]/],
      [() => trainer.fit(noisy, { steps: 0.5 }), 'argument', /steps/],
      [() => trainer.fit(noisy, { crop: 16 }), 'argument', /crop/],
    ])
      await assert.rejects(call(), { constructor: DiaboloError, code, message });
    return model.memoryInUse();
  }
  const settled = await round();
  for (let i = 0; i < 20; i++) await round();
  assert.ok((await round()) - settled < 20 * 16);
  assert.deepEqual(await model.save(), before);
});
