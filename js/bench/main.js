/** Times the published picture models in Chromium, beside onnxruntime-web, and prints Markdown tables. */

import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';

import { HARDWARE_GPU, launch, SOFTWARE_GPU } from '../rig/chromium.js';
import { FOLDER, PICTURE_MODELS } from '../rig/published.js';
import { ModelProto } from '../rig/schema.js';
import { ISOLATION, serve } from '../rig/server.js';

/** @typedef {import('./engines.js').Contender} Contender */

/** Of an output's largest value. float16, and networks that amplify rounding, need this much. */
const TOLERANCE = 2e-2;

const { values: options, positionals: names } = parseArgs({
  allowPositionals: true,
  options: {
    backend: { type: 'string', multiple: true, default: ['cpu', 'gpu', 'gl'] },
    threads: { type: 'string', multiple: true, default: ['1', '2'] },
    skip: { type: 'string', multiple: true, default: [] },
    rounds: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '0.3' },
    gpu: { type: 'boolean', default: false },
  },
});
const entries = PICTURE_MODELS.filter(
  ({ name }) => (!names.length || names.includes(name)) && !options.skip.includes(name),
);
if (!FOLDER || !entries.length)
  throw new Error('No model to time: DIABOLO_MODELS must name a folder with a models.json');

// The peer's WebGL refuses a free size, even of the batch, so all engines get files that declare the size to test.
const SIZED = resolve(import.meta.dirname, '../../build/web/models');
mkdirSync(SIZED, { recursive: true });
for (const {
  name,
  inputs: [input],
} of entries) {
  const model = ModelProto.toObject(ModelProto.decode(readFileSync(`${FOLDER}/${name}.onnx`)));
  const declared = model.graph.input.find((/** @type {{name: string}} */ port) => port.name === input.name);
  declared.type.tensorType.shape = { dim: input.shape_to_test.map((dimValue) => ({ dimValue })) };
  writeFileSync(`${SIZED}/${name}.onnx`, ModelProto.encode(ModelProto.fromObject(model)).finish());
}

const server = await serve([resolve(import.meta.dirname, '..'), SIZED], ISOLATION);
const browser = await launch(options.gpu ? HARDWARE_GPU : SOFTWARE_GPU);
const context = await browser.newContext();

/** A page of its own, in which `call` runs a function of engines.js. */
async function openPage() {
  const page = await context.newPage();
  await page.goto(`${server.url}/blank`);
  /** @type {(name: keyof typeof import('./engines.js'), ...parameters: unknown[]) => Promise<number>} */
  const call = (name, ...parameters) =>
    page.evaluate(async (job) => (await import(job.script))[job.name](...job.parameters), {
      script: '/bench/engines.js',
      name,
      parameters,
    });
  return { call, close: () => page.close() };
}

/**
 * Each contender's best median, or why it has none.
 * @param {Contender[]} contenders
 * @param {import('../rig/published.js').Entry} entry
 */
async function race(contenders, entry) {
  const lanes = [];
  for (const contender of contenders) {
    const page = await openPage();
    const fault = await page.call('start', contender, entry).then(
      (error) => (error <= TOLERANCE ? '' : `differs by ${error.toPrecision(2)}`),
      (/** @type {Error} */ error) =>
        `fails: ${error.message
          .replace(/^.*?Error: /, '')
          .split('\n')[0]
          .slice(0, 70)}`,
    );
    if (fault && contender.engine === 'diabolo') process.exitCode = 1;
    lanes.push({ page, fault, best: Infinity });
  }
  // Without a rival, one round says enough.
  const rounds = lanes.some(({ fault }) => fault) ? 1 : Number(options.rounds);
  for (let round = 0; round < rounds; round++)
    for (const lane of lanes.filter(({ fault }) => !fault))
      lane.best = Math.min(lane.best, await lane.page.call('time', Number(options.seconds)));
  for (const { page } of lanes) await page.close();
  return lanes.map(({ fault, best }) => fault || best);
}

/**
 * @param {string} title
 * @param {Contender['backend']} backend
 * @param {number} threads
 */
async function printTable(title, backend, threads) {
  console.log(`\n## ${title}\n\n| Model | diabolo, ms | onnxruntime-web, ms | Ratio |\n|---|---|---|---|`);
  const ratios = [];
  for (const entry of entries) {
    const engines = /** @type {const} */ (['diabolo', 'onnxruntime-web']);
    const [own, peer] = await race(
      engines.map((engine) => ({ engine, backend, threads })),
      entry,
    );
    const ratio = typeof own === 'number' && typeof peer === 'number' ? peer / own : '';
    if (ratio) ratios.push(ratio);
    const cells = [entry.name, own, peer, ratio].map((cell) =>
      typeof cell === 'number' ? Number(cell.toPrecision(3)) : cell,
    );
    console.log(`| ${cells.join(' | ')} |`);
  }
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  console.log(`| Geometric mean of ${ratios.length} | | | ${mean.toFixed(2)} |`);
}

try {
  console.log(`# Chromium ${browser.version()} on ${cpus()[0].model}`);
  for (const threads of options.backend.includes('cpu') ? options.threads : [])
    await printTable(`WebAssembly, threads: ${threads}`, 'cpu', Number(threads));
  if (options.backend.includes('gpu'))
    await printTable(`WebGPU on ${await (await openPage()).call('adapter')}`, 'gpu', 1);
  if (options.backend.includes('gl')) {
    const renderer = String(await (await openPage()).call('renderer'));
    await printTable(
      `WebGL on ${/swiftshader|llvmpipe/i.test(renderer) ? 'a software renderer, ' : ''}${renderer}`,
      'gl',
      1,
    );
  }
} finally {
  await browser.close();
  server.close();
}
