/** The worker's one model, and its runs on tensors. */

import { findAdapter } from '../adapter.js';
import { DiaboloError } from '../error.js';
import type { AdapterInfo, Backend, LoadOptions, Precision, Tensor, TensorInfo } from '../types.js';
import { c, type Pointer, setCanWait, waitFor } from './engine.js';
import { missingFile, MODEL_PATH, removeFiles } from './files.js';
import { listed, longsAt, NULL, textIn, wordAt } from './heap.js';
import { post } from './replies.js';
import { awaitCheck, awaitMake, make, optionsIn, read } from './structs.js';
import { freedAfterRequest, tensorOut, typeOf } from './tensors.js';

export interface Description {
  inputs: TensorInfo[];
  outputs: TensorInfo[];
  metadata: Record<string, string>;
  classNames: string[];
  backend: Backend;
  precision: Precision;
  device: string;
  adapter?: AdapterInfo;
  threads: number;
}

export let model: Pointer = NULL;
export let description: Description;
export let session: Pointer = NULL;
let onWarning: Pointer = NULL;

function describeTensor(at: Pointer): TensorInfo {
  const { name, dtype, rank, shape, axisNames, isSequence, isOptional } = read('dia_tensor_info', at);
  const sizeOrName = (size: number, axis: number): number | string | null =>
    size >= 0 ? size : c.UTF8ToString(wordAt(axisNames, axis)) || null;
  return {
    name,
    dtype: typeOf(dtype)[0],
    shape: rank < 0 ? null : longsAt(shape, rank).map(sizeOrName),
    ...(isSequence && { isSequence }),
    ...(isOptional && { isOptional }),
  };
}

/** Names that cannot be read do not keep the model from running. */
function classNames(): string[] {
  const names = c._dia_model_class_names(model, NULL);
  const text = names ? new TextDecoder().decode(tensorOut(freedAfterRequest(names)).data) : '';
  return text.split('\0').slice(0, -1);
}

/** Loads the files that have been added, or names one more that it needs. */
export async function load(
  options: LoadOptions & { threads: number },
  build: string,
): Promise<Description | { missing: string }> {
  const { backend = 'cpu', precision = 'exact', threads } = options;
  onWarning ||= c.addFunction((_, text) => post({ kind: 'warning', message: c.UTF8ToString(text) }), 'vii');
  const settings = optionsIn('dia_model_options', c._dia_model_options_init, { ...options, backend, onWarning });
  // Where the browser cannot suspend, C could not even hear that there is no adapter.
  const adapter = backend === 'gpu' ? await findAdapter() : undefined;
  setCanWait(adapter !== undefined);
  try {
    model = await awaitMake(c._dia_model_load, textIn(MODEL_PATH), settings);
  } catch (thrown) {
    if (!(thrown instanceof DiaboloError)) throw thrown;
    const missing = missingFile(thrown.message);
    if (missing !== undefined) return { missing };
    throw new DiaboloError(thrown.code, thrown.message.replace(`${MODEL_PATH}: `, ''));
  }
  removeFiles();
  session = make(c._dia_session_new, model);
  const keys = listed((index) => c._dia_model_metadata_key(model, index));
  const gpu = c._dia_model_gpu(model);
  return (description = {
    inputs: listed((index) => c._dia_model_input(model, index)).map(describeTensor),
    outputs: listed((index) => c._dia_model_output(model, index)).map(describeTensor),
    metadata: Object.fromEntries(
      keys.map((key) => [c.UTF8ToString(key), c.UTF8ToString(c._dia_model_metadata(model, key))]),
    ),
    classNames: classNames(),
    backend,
    precision,
    device: gpu ? read('dia_gpu_info', gpu).name : `WebAssembly with ${build}`,
    adapter,
    threads,
  });
}

export async function freeModel(): Promise<void> {
  c._dia_session_free(session);
  await waitFor(c._dia_model_free, model);
}

export function entriesOf<T>(what: string, feed: Readonly<Record<string, T>>): [string, T][] {
  if (Object.prototype.toString.call(feed) !== '[object Object]')
    throw new DiaboloError('argument', `the ${what}s must be an object with a tensor for each name`);
  return Object.entries(feed);
}

async function readVariable(info: Pointer): Promise<[string, Tensor]> {
  const { name, dtype, rank, shape } = read('dia_tensor_info', info);
  const tensor = freedAfterRequest(make(c._dia_tensor_new, dtype, rank, shape));
  await awaitCheck(c._dia_model_read_variable, model, textIn(name), tensor);
  return [name, tensorOut(tensor)];
}

export async function variables(): Promise<Record<string, Tensor>> {
  const entries = [];
  for (const info of listed((index) => c._dia_model_variable(model, index))) entries.push(await readVariable(info));
  return Object.fromEntries(entries);
}

export async function save(): Promise<Uint8Array<ArrayBuffer>> {
  const file = freedAfterRequest(await awaitMake(c._dia_model_save_memory, model));
  return tensorOut(file).data as Uint8Array<ArrayBuffer>;
}
