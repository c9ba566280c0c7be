/** The device layer of the back end "gpu": src/gpu/context.h, over `navigator.gpu`.
 *
 * The C code waits for what WebGPU promises. JavaScript Promise Integration suspends it meanwhile, which needs no
 * isolation and costs the CPU's code nothing.
 */

import { describeAdapter, requestAdapter } from '../adapter.js';
import { messageOf } from '../error.js';
import { GpuContext, type Pipeline } from './gpu-context.js';
import { suspending } from '../suspension.js';

type Pointer = number;
type Handle = number;

const NULL = 0;

/** What C holds by number. Freed numbers are used again, as bindings may be made anew at every step. */
const objects: unknown[] = [undefined];
const unused: Handle[] = [];

function handleOf(object: object | undefined): Handle {
  const handle = object ? (unused.pop() ?? objects.length) : NULL;
  objects[handle] = object;
  return handle;
}

function release<T>(handle: Handle): T | undefined {
  const object = objects[handle] as T | undefined;
  objects[handle] = undefined;
  if (handle) unused.push(handle);
  return object;
}

const contextAt = (handle: Handle): GpuContext => objects[handle] as GpuContext;
const pageAt = (handle: Handle): GPUBuffer => objects[handle] as GPUBuffer;
const pipelineAt = (handle: Handle): Pipeline => objects[handle] as Pipeline;

/** As src/gpu/web/context.c lays them out. */
function factsOf(adapter: GPUAdapter): number[] {
  const { limits } = adapter;
  const { isSoftware, hasFloat16, hasSubgroups } = describeAdapter(adapter);
  return [
    Math.min(limits.maxBufferSize, limits.maxStorageBufferBindingSize, 2 ** 31 - 1),
    limits.maxStorageBuffersPerShaderStage,
    limits.maxComputeWorkgroupStorageSize,
    Math.min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX),
    ...[isSoftware, hasFloat16, hasSubgroups].map(Number),
  ];
}

/** The functions that js/native/webgpu.js names. `heap` gives the memory as it is now, since it may grow. */
export function webgpuImports(heap: () => ArrayBufferLike): object {
  const bytesAt = (at: Pointer, count?: number): Uint8Array => new Uint8Array(heap(), at, count);
  const textAt = (at: Pointer): string => new TextDecoder().decode(bytesAt(at, bytesAt(at).indexOf(0)).slice());

  function putText(at: Pointer, size: number, text: string): void {
    const bytes = new Uint8Array(size);
    new TextEncoder().encodeInto(text.replace(/\s+/g, ' ').trim(), bytes.subarray(0, -1));
    bytesAt(at, size).set(bytes);
  }

  async function requestContext(facts: Pointer, text: Pointer, size: number): Promise<Handle> {
    try {
      const adapter = await requestAdapter();
      new Int32Array(heap(), facts).set(factsOf(adapter));
      putText(text, size, describeAdapter(adapter).name);
      return handleOf(await GpuContext.open(adapter));
    } catch (thrown) {
      putText(text, size, messageOf(thrown));
      return NULL;
    }
  }

  async function awaitWork(context: Handle, text: Pointer, size: number): Promise<boolean> {
    const failure = await contextAt(context).wait((to, bytes) => bytesAt(to).set(bytes));
    if (failure) putText(text, size, failure);
    return !failure;
  }

  return {
    request_context: suspending(requestContext),
    context_free: (context: Handle) => release<GpuContext>(context)?.close(),
    page_new: suspending(async (context, bytes, holdsUniforms) =>
      handleOf(await contextAt(context).newPage(bytes, Boolean(holdsUniforms))),
    ),
    page_free: (page: Handle) => release<GPUBuffer>(page)?.destroy(),
    pipeline_new: (context: Handle, text: Pointer, count: number, written: number) =>
      handleOf(contextAt(context).newPipeline(textAt(text), count, written)),
    pipeline_free: release,
    bindings_new: suspending(async (context, pipeline, pages, count) => {
      const buffers = Array.from(new Int32Array(heap(), pages, count + 1), pageAt);
      return handleOf(await contextAt(context).newBindings(pipelineAt(pipeline), buffers));
    }),
    bindings_free: release,
    write: (context: Handle, to: Handle, offset: number, from: Pointer, bytes: number) =>
      contextAt(context).write(pageAt(to), offset, bytesAt(from, bytes)),
    dispatch: (context: Handle, pipeline: Handle, bindings: Handle, uniformOffset: number, workgroups: number) =>
      contextAt(context).dispatch(pipelineAt(pipeline), objects[bindings] as GPUBindGroup, uniformOffset, workgroups),
    copy: (context: Handle, to: Handle, from: Handle, bytes: number) =>
      contextAt(context).copy(pageAt(to), from ? pageAt(from) : undefined, bytes),
    read: (context: Handle, to: Pointer, from: Handle, bytes: number) =>
      contextAt(context).read(to, pageAt(from), bytes),
    submit: (context: Handle) => contextAt(context).submit(),
    await_work: suspending(awaitWork),
  };
}
