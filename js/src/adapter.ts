/** The adapter that the back end "gpu" takes. */

import { DiaboloError } from './error.js';
import { canSuspend } from './suspension.js';
import type { AdapterInfo } from './types.js';

/** Browsers flag their own software adapter, but not always a driver of the system that runs on the CPU. */
const SOFTWARE = /swiftshader|llvmpipe|lavapipe|software|basic render|\bwarp\b/i;

function refuse(lack: string): never {
  throw new DiaboloError('unsupported', `the back end "gpu" ${lack}`);
}

/** @internal */
export async function requestAdapter(): Promise<GPUAdapter> {
  if (globalThis.isSecureContext === false) refuse('needs a page that comes by HTTPS or from localhost');
  if (!globalThis.navigator?.gpu) refuse('needs a browser with WebGPU');
  if (!canSuspend) refuse('needs JavaScript Promise Integration for WebAssembly (JSPI), which this browser lacks');
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: 'high-performance' });
  return (
    adapter ?? refuse('finds no adapter: this browser has WebGPU turned off, or does not trust the GPU or its driver')
  );
}

/** @internal */
export function describeAdapter({ info, features }: GPUAdapter): AdapterInfo {
  const name = info.description || [info.vendor, info.architecture, info.device].filter(Boolean).join(' ');
  return {
    name: name || 'a GPU that the browser does not name',
    isSoftware: info.isFallbackAdapter || SOFTWARE.test(name),
    hasFloat16: features.has('shader-f16'),
    hasSubgroups: features.has('subgroups'),
  };
}

/** What a model on "gpu" would run on. Where it could not, this fails with "unsupported", and says what is missing. */
export async function findAdapter(): Promise<AdapterInfo> {
  return describeAdapter(await requestAdapter());
}
