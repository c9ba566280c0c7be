/** Runs in a page, and times one engine on one model. */

import { pattern, relativeError } from '../rig/numbers.js';

/**
 * @typedef {{engine: 'diabolo' | 'onnxruntime-web', backend: 'cpu' | 'gpu' | 'gl', threads: number}} Contender
 * @typedef {() => Promise<Record<string, {data: unknown}>>} Run
 */

const PEER = '/node_modules/onnxruntime-web/dist';
const PROVIDERS = { cpu: 'wasm', gpu: 'webgpu', gl: 'webgl' };

/** @type {() => Promise<typeof import('diabolo')>} */
const importDiabolo = () => import(`${location.origin}/dist/index.js`);

/** @type {Run} */
let run;

/**
 * @param {Contender} contender
 * @param {import('../rig/published.js').Entry} entry
 * @returns {Promise<Run>}
 */
async function prepare({ engine, backend, threads }, { name, inputs: [input] }) {
  const x = pattern(input.shape_to_test, input.dtype);
  if (engine === 'diabolo') {
    const { load } = await importDiabolo();
    const model = await load(`/${name}.onnx`, { backend, threads });
    return () => model.run({ [input.name]: x });
  }
  /** @type {typeof import('onnxruntime-web')} */
  const ort = await import(`${PEER}/ort.${PROVIDERS[backend]}.min.mjs`);
  ort.env.wasm.numThreads = threads;
  ort.env.webgpu.powerPreference = 'high-performance';
  const session = await ort.InferenceSession.create(`/${name}.onnx`, {
    executionProviders: [PROVIDERS[backend]],
    graphOptimizationLevel: 'all',
    logSeverityLevel: 3,
  });
  // A new tensor each time, or its WebGL back end would keep the input on the GPU.
  return () => session.run({ [input.name]: new ort.Tensor(x.dtype, x.data, x.shape) });
}

/**
 * Loads the model, and gives the error of its outputs against the peer's WebAssembly.
 * @param {Contender} contender
 * @param {import('../rig/published.js').Entry} entry
 */
export async function start(contender, entry) {
  run = await prepare(contender, entry);
  const isOracle = contender.engine !== 'diabolo' && contender.backend === 'cpu';
  if (isOracle) return 0;
  const oracle = await prepare({ engine: 'onnxruntime-web', backend: 'cpu', threads: 1 }, entry);
  return relativeError(await run(), await oracle());
}

/**
 * The median milliseconds of at least one run.
 * @param {number} seconds
 */
export async function time(seconds) {
  const times = [];
  for (const end = performance.now() + 1000 * seconds; !times.length || performance.now() < end;) {
    const before = performance.now();
    await run();
    times.push(performance.now() - before);
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

export async function adapter() {
  const { name, isSoftware } = await (await importDiabolo()).findAdapter();
  return isSoftware ? `a software adapter, ${name}, which says nothing of hardware` : name;
}

export function renderer() {
  const gl = new OffscreenCanvas(1, 1).getContext('webgl2');
  const query = gl?.getExtension('WEBGL_debug_renderer_info')?.UNMASKED_RENDERER_WEBGL;
  return String(query && gl?.getParameter(query));
}
