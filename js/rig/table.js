/** Runs the C tests' operator table on WebGPU in Chromium. The arguments are test_kernels', after --hardware if the
 * machine's own GPU is wanted. */

import { resolve } from 'node:path';

import { build } from 'esbuild';

import { HARDWARE_GPU, launch, SOFTWARE_GPU } from './chromium.js';
import { ISOLATION, serve } from './server.js';

const ROOT = resolve(import.meta.dirname, '../..');
const FOLDER = `${ROOT}/build/web/wasm`;

/**
 * In the page. `main` is called here, as Emscripten's own call could not be suspended.
 * @param {string[]} words
 * @returns {Promise<number>}
 */
async function runMain(words) {
  const { webgpuImports } = await import(`${location.origin}/webgpu.js`);
  /** @type {any} */
  const c = { noInitialRun: true, webgpu: webgpuImports(() => c.wasmMemory.buffer) };
  await new Promise((onRuntimeInitialized, onerror) => {
    Object.assign(globalThis, { Module: Object.assign(c, { onRuntimeInitialized }) });
    document.head.append(Object.assign(document.createElement('script'), { src: '/test_simd.js', onerror }));
  });
  const texts = [...words.map(c.stringToNewUTF8), 0];
  const list = c._malloc(4 * texts.length);
  new Int32Array(c.wasmMemory.buffer, list).set(texts);
  return /** @type {any} */ (WebAssembly).promising(c.wasmExports.__main_argc_argv)(words.length, list);
}

const isOnHardware = process.argv[2] === '--hardware';
const words = ['test_kernels', '--gpu', ...process.argv.slice(isOnHardware ? 3 : 2)];
await build({ entryPoints: [`${ROOT}/js/src/worker/webgpu.ts`], bundle: true, format: 'esm', outdir: FOLDER });
const server = await serve([FOLDER], ISOLATION);
const browser = await launch(isOnHardware ? HARDWARE_GPU : SOFTWARE_GPU);
try {
  const page = await browser.newPage();
  page.on('console', (message) => console.log(message.text()));
  await page.goto(`${server.url}/blank`);
  process.exitCode = await page.evaluate(runMain, words);
} finally {
  await browser.close();
  server.close();
}
