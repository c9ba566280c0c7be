/* global diabolo, numbers */

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { after, test } from 'node:test';

import { launch } from '../rig/chromium.js';
import { pattern, relativeError } from '../rig/numbers.js';
import { ISOLATION, serve } from '../rig/server.js';
import { oracle, ROOT, UPSCALER } from './models.js';

const SHAPE = [1, 3, 37, 45];
const expected = await oracle(UPSCALER, { picture: pattern(SHAPE) });
const [plain, isolated] = await Promise.all(
  [{}, ISOLATION].map((headers) => serve([`${ROOT}/js`, `${ROOT}/demo`], headers)),
);
const browser = await launch();
after(() => Promise.all([browser, plain, isolated].map((each) => each.close())));

async function open(t, server) {
  const page = await browser.newPage();
  t.after(() => page.close());
  await page.goto(`${server.url}/blank`);
  await page.evaluate(async () => {
    globalThis.diabolo = await import('/dist/index.js');
    globalThis.numbers = await import('/rig/numbers.js');
  });
  return page;
}

const loadIn = (page, options) => page.evaluateHandle((given) => diabolo.load('/upscaler.onnx', given), options);
const runIn = (model) => model.evaluate((it, shape) => it.run({ picture: numbers.pattern(shape) }), SHAPE);

for (const [name, server, options] of [
  ['WebAssembly without isolation', plain, {}],
  ['WebAssembly with threads', isolated, { threads: 3 }],
  ['WebGPU without isolation', plain, { backend: 'gpu' }],
  ['WebGPU with threads', isolated, { backend: 'gpu', threads: 2 }],
  ['WebGL 2', plain, { backend: 'gl' }],
]) {
  test(`${name} runs tensors and ImageData, and leaves no worker`, async (t) => {
    const page = await open(t, server);
    const model = await loadIn(page, options);
    assert.ok(relativeError(await runIn(model), expected) < 1e-4);
    const found = await model.evaluate(async (it, shape) => {
      const steps = await it.profile({ picture: numbers.pattern(shape) });
      const result = await it.runImage(new ImageData(new Uint8ClampedArray(4 * 30 * 20).fill(255), 30));
      return {
        threads: it.threads,
        convolvesOn: [...new Set(steps.filter(({ op }) => op.startsWith('Conv')).map(({ backend }) => backend))],
        result: [result instanceof ImageData, result.width, result.height, Math.min(...result.data) > 200],
      };
    }, SHAPE);
    assert.deepEqual(found, {
      threads: options.threads ?? 1,
      convolvesOn: [options.backend ?? 'cpu'],
      result: [true, 60, 40, true],
    });
    const workers = page.workers();
    assert.equal(workers.length, found.threads);
    await Promise.all([...workers.map((worker) => worker.waitForEvent('close')), model.evaluate((it) => it.dispose())]);
  });

  test(`${name} ends a run at a signal, and runs again`, async (t) => {
    const model = await loadIn(await open(t, server), options);
    const code = await model.evaluate((it) => {
      const stop = new AbortController();
      const watch = { tile: 96, signal: stop.signal, onProgress: () => stop.abort() };
      return it.runImage(new ImageData(2000, 2000), watch).catch((error) => error.code);
    });
    assert.equal(code, 'cancelled');
    assert.ok(relativeError(await runIn(model), expected) < 1e-4);
  });

  test(`${name} trains until the loss halves, and then runs the new weights`, async (t) => {
    const model = await loadIn(await open(t, server), options);
    await runIn(model);
    const { losses, file } = await model.evaluate(async (it) => {
      const trainer = await diabolo.Trainer.create(it, { optimizer: { learningRate: 1e-3 } });
      const target = { shape: [2, 3, 32, 32], data: new Float32Array(6 * 32 * 32).fill(0.25) };
      const losses = [];
      do losses.push(await trainer.step({ picture: numbers.pattern([2, 3, 16, 16]) }, { doubled: target }));
      while (losses.at(-1) > losses[0] / 2 && losses.length < 100);
      return { losses, file: await it.save() };
    });
    assert.ok(losses.at(-1) <= losses[0] / 2, String(losses));
    const outputs = await runIn(model);
    assert.ok(relativeError(outputs, await oracle(file, { picture: pattern(SHAPE) })) < 1e-4);
    assert.ok(relativeError(outputs, expected) > 1e-2);
  });
}

test('the page goes on while a model runs', async (t) => {
  const model = await loadIn(await open(t, plain), {});
  const order = await model.evaluate(async (it) => {
    const events = [];
    const running = it.run({ picture: numbers.pattern([1, 3, 400, 400]) }).then(() => events.push('run'));
    for (let i = 0; i < 3; i++) await new Promise((resolve) => setTimeout(resolve)).then(() => events.push('timer'));
    await running;
    return events;
  });
  assert.deepEqual(order, ['timer', 'timer', 'timer', 'run']);
});

test('a context lost during a run, or between two, is an error, and the next run recovers', async (t) => {
  const page = await open(t, plain);
  const model = await loadIn(page, { backend: 'gl' });
  const [worker] = page.workers();
  const failure = () =>
    model.evaluate(
      (it, shape) => it.run({ picture: numbers.pattern(shape) }).catch(({ code, message }) => `${code}: ${message}`),
      SHAPE,
    );
  const before = await runIn(model);
  await worker.evaluate(() => {
    const { drawArrays } = WebGL2RenderingContext.prototype;
    let draws = 0;
    WebGL2RenderingContext.prototype.drawArrays = function (...parameters) {
      globalThis.lose = () => this.getExtension('WEBGL_lose_context').loseContext();
      if (++draws === 3) globalThis.lose();
      drawArrays.apply(this, parameters);
    };
  });
  assert.match(await failure(), /^device: .*lost/);
  assert.deepEqual(await runIn(model), before);
  await worker.evaluate(() => globalThis.lose());
  assert.match(await failure(), /^device: .*lost/);
  assert.deepEqual(await runIn(model), before);
  assert.ok(relativeError(before, expected) < 1e-4);
});

/** Puts some code before the worker's own. */
function patchWorker(page, code) {
  const body = `${code};\n${readFileSync(`${ROOT}/js/dist/worker.js`, 'utf8')}`;
  return page.route('**/worker.js', (route) => route.fulfill({ contentType: 'text/javascript', body }));
}

test('a WebGPU device that is lost or full is an error, and the next run recovers', async (t) => {
  const page = await open(t, plain);
  await patchWorker(
    page,
    `const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = async function (wanted) { return (globalThis.device = await requestDevice.call(this, wanted)); }`,
  );
  const model = await loadIn(page, { backend: 'gpu' });
  const [worker] = page.workers();
  const failure = () =>
    model.evaluate(
      (it, shape) => it.run({ picture: numbers.pattern(shape) }).catch(({ code, message }) => `${code}: ${message}`),
      SHAPE,
    );
  const before = await runIn(model);
  assert.ok(relativeError(before, expected) < 1e-4);
  for (const [fault, message] of [
    ['device.destroy()', /^device: .*lost/],
    ['device.queue.submit = () => device.destroy()', /^device: .*lost/],
    ['device.popErrorScope = async () => new GPUOutOfMemoryError("full")', /^device: .*memory has run out/],
    ['device.createBuffer({ size: 4, usage: 0 })', /^device: the GPU has failed/],
  ]) {
    await worker.evaluate(`void (${fault})`);
    assert.match(await failure(), message);
    assert.deepEqual(await runIn(model), before);
  }
});

test('a software adapter is named as such', async (t) => {
  const page = await open(t, plain);
  const found = await page.evaluate(() => diabolo.findAdapter());
  assert.ok(found.isSoftware);
  const model = await loadIn(page, { backend: 'gpu' });
  assert.deepEqual(await model.evaluate((it) => [it.adapter, it.device]), [found, `${found.name} (software)`]);
});

for (const [lack, code, message] of [
  ['WebGPU', 'delete WorkerNavigator.prototype.gpu', /needs a browser with WebGPU/],
  ['an adapter', 'navigator.gpu.requestAdapter = async () => null', /finds no adapter/],
  ['JSPI', 'delete WebAssembly.Suspending, delete WebAssembly.promising', /Promise Integration/],
])
  test(`a browser without ${lack} is told so, and has WebAssembly`, async (t) => {
    const page = await open(t, plain);
    await patchWorker(page, code);
    await assert.rejects(loadIn(page, { backend: 'gpu' }), message);
    assert.ok(relativeError(await runIn(await loadIn(page, {})), expected) < 1e-4);
  });

test('calls that wait for the GPU keep their order, and its training matches the CPU', async (t) => {
  const page = await open(t, plain);
  const [onGpu, onCpu] = await page.evaluate(async () => {
    const feed = { picture: numbers.pattern([2, 3, 8, 8]) };
    const target = { doubled: numbers.pattern([2, 3, 16, 16]) };
    const train = async (backend) => {
      const model = await diabolo.load('/upscaler.onnx', { backend });
      const trainer = await diabolo.Trainer.create(model, { optimizer: { kind: 'sgd', learningRate: 1e-3 } });
      const steps = [1, 2, 3].map(() => trainer.step(feed, target));
      const [losses, , outputs, variables] = await Promise.all([
        Promise.all(steps),
        trainer.dispose(),
        model.run(feed),
        model.variables(),
        model.dispose(),
      ]);
      return { losses: { data: losses }, ...outputs, ...variables };
    };
    return Promise.all(['gpu', 'cpu'].map(train));
  });
  assert.equal(new Set(onGpu.losses.data).size, 3);
  assert.ok(relativeError(onGpu, onCpu) < 1e-4);
});

test('threads without isolation are an error', async (t) => {
  await assert.rejects(loadIn(await open(t, plain), { threads: 2 }), /cross-origin isolated/);
});

test('a browser with only WebGL 1 is told so, and has WebAssembly', async (t) => {
  const page = await open(t, plain);
  // Chromium's switch for this does not reach workers.
  const code = `
    const { getContext } = OffscreenCanvas.prototype;
    OffscreenCanvas.prototype.getContext = function (kind) { return kind === 'webgl2' ? null : getContext.call(this, kind); }`;
  await patchWorker(page, code);
  await assert.rejects(loadIn(page, { backend: 'gl' }), /only WebGL 1/);
  assert.ok(relativeError(await runIn(await loadIn(page, {})), expected) < 1e-4);
});
