/** Chooses and compiles the engine. Bundlers copy each file that is named as `new URL(…, import.meta.url)`. */

import { DiaboloError, messageOf } from './error.js';
import { readBytes } from './host.js';

export interface Build {
  name: string;
  script: string;
  module: WebAssembly.Module;
}

export const WORKER = new URL('./worker.js', import.meta.url);

/** Whether a module validates whose one function applies a SIMD instruction to its vector parameter. */
function hasInstruction(opcode: number[], operands: number): boolean {
  const body = [0, ...Array<number[]>(operands).fill([0x20, 0]).flat(), 0xfd, ...opcode, 0x0b];
  const header = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
  const declaration = [1, 6, 1, 0x60, 1, 0x7b, 1, 0x7b, 3, 2, 1, 0];
  return WebAssembly.validate(
    new Uint8Array([...header, ...declaration, 10, body.length + 2, 1, body.length, ...body]),
  );
}

const F32X4_ADD = [0xe4, 0x01];
const F32X4_RELAXED_MADD = [0x85, 0x02];

function choose(isForGpu: boolean): [name: string, script: URL, code: URL] {
  if (typeof WebAssembly !== 'object' || !hasInstruction(F32X4_ADD, 2))
    throw new DiaboloError('unsupported', 'diabolo needs WebAssembly with SIMD, which this browser lacks');
  if (isForGpu) return ['SIMD', new URL('./gpu.js', import.meta.url), new URL('./gpu.wasm', import.meta.url)];
  return hasInstruction(F32X4_RELAXED_MADD, 3)
    ? ['relaxed SIMD', new URL('./relaxed.js', import.meta.url), new URL('./relaxed.wasm', import.meta.url)]
    : ['SIMD', new URL('./simd.js', import.meta.url), new URL('./simd.wasm', import.meta.url)];
}

async function compile(isForGpu: boolean): Promise<Build> {
  const [name, script, code] = choose(isForGpu);
  const bytes = await readBytes(code);
  try {
    return { name, script: script.href, module: await WebAssembly.compile(bytes) };
  } catch (thrown) {
    throw new DiaboloError('unsupported', `cannot compile ${code.href}: ${messageOf(thrown)}`);
  }
}

const compiled: { gpu?: Promise<Build>; cpu?: Promise<Build> } = {};

/** Models share a module, and so the browser's optimised code. Those on "gpu" have theirs. A failure is not remembered. */
export function compiledBuild(isForGpu: boolean): Promise<Build> {
  const kind = isForGpu ? 'gpu' : 'cpu';
  return (compiled[kind] ??= compile(isForGpu).catch((thrown: unknown) => {
    compiled[kind] = undefined;
    throw thrown;
  }));
}
