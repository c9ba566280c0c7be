/** The C library, as WebAssembly. The build exports exactly the functions that are declared here. */

import type { Build } from '../builds.js';
import { promising } from '../suspension.js';
import { webgpuImports } from './webgpu.js';

export type Pointer = number;
type Status = number;

interface Engine {
  wasmMemory: WebAssembly.Memory;
  UTF8ToString(text: Pointer): string;
  addFunction(callback: (...parameters: number[]) => unknown, signature: string): Pointer;
  FS: {
    mkdirTree(path: string): void;
    writeFile(path: string, bytes: Uint8Array, options: { canOwn: boolean }): void;
    unlink(path: string): void;
  };

  _malloc: (bytes: number) => Pointer;
  _free: (block: Pointer) => void;
  _bridge_field_at: (index: number) => Pointer;
  _bridge_source_init: (source: Pointer, kind: number, examples: Pointer) => void;
  _bridge_add_previews: (loopOptions: Pointer, trainer: Pointer, dataset: Pointer) => void;
  _bridge_bytes_in_use: () => number;

  _dia_tensor_new: (dtype: number, rank: number, shape: Pointer, error: Pointer) => Pointer;
  _dia_tensor_free: (tensor: Pointer) => void;

  _dia_model_options_init: (options: Pointer, size: number) => void;
  _dia_model_load: (path: Pointer, options: Pointer, error: Pointer) => Pointer;
  _dia_model_free: (model: Pointer) => void;
  _dia_model_is_static: (model: Pointer) => boolean;
  _dia_model_gpu: (model: Pointer) => Pointer;
  _dia_model_input: (model: Pointer, index: number) => Pointer;
  _dia_model_output: (model: Pointer, index: number) => Pointer;
  _dia_model_variable: (model: Pointer, index: number) => Pointer;
  _dia_model_read_variable: (model: Pointer, name: Pointer, to: Pointer, error: Pointer) => Status;
  _dia_model_metadata_key: (model: Pointer, index: number) => Pointer;
  _dia_model_metadata: (model: Pointer, key: Pointer) => Pointer;
  _dia_model_class_names: (model: Pointer, error: Pointer) => Pointer;
  _dia_model_count_parameters: (model: Pointer, counts: Pointer, size: number) => void;
  _dia_model_save_memory: (model: Pointer, error: Pointer) => Pointer;

  _dia_session_new: (model: Pointer, error: Pointer) => Pointer;
  _dia_session_free: (session: Pointer) => void;
  _dia_session_set_input: (session: Pointer, name: Pointer, tensor: Pointer, error: Pointer) => Status;
  _dia_session_set_sequence: (session: Pointer, name: Pointer, items: Pointer, count: number, error: Pointer) => Status;
  _dia_session_select_outputs: (session: Pointer, names: Pointer, count: number, error: Pointer) => Status;
  _dia_session_set_progress: (session: Pointer, callback: Pointer, user: Pointer) => void;
  _dia_session_run: (session: Pointer, error: Pointer) => Status;
  _dia_session_profile: (session: Pointer, error: Pointer) => Status;
  _dia_session_output_length: (session: Pointer, index: number) => bigint;
  _dia_session_output_item: (session: Pointer, index: number, item: number) => Pointer;
  _dia_session_step: (session: Pointer, index: number) => Pointer;

  _dia_image_options_init: (options: Pointer, size: number) => void;
  _dia_image_options_read_model: (options: Pointer, model: Pointer, error: Pointer) => Status;
  _dia_image_options_key: (index: number) => Pointer;
  _dia_image_options_set: (options: Pointer, key: Pointer, text: Pointer, error: Pointer) => Status;
  _dia_image_options_get: (options: Pointer, key: Pointer, text: Pointer, error: Pointer) => Status;
  _dia_image_class_color: (index: number) => number;
  _dia_image_session_new: (model: Pointer, options: Pointer, error: Pointer) => Pointer;
  _dia_image_session_free: (session: Pointer) => void;
  _dia_image_session_set_picture: (session: Pointer, name: Pointer, picture: Pointer, error: Pointer) => Status;
  _dia_image_session_request: (session: Pointer, name: Pointer, form: number, error: Pointer) => Status;
  _dia_image_session_set_progress: (session: Pointer, callback: Pointer, user: Pointer) => void;
  _dia_image_session_run: (session: Pointer, error: Pointer) => Status;
  _dia_image_session_result: (session: Pointer, index: number) => Pointer;
  _dia_mask_draw: (model: Pointer, output: Pointer, result: Pointer, ...rest: [...Drawn, error: Pointer]) => Status;

  _dia_optimizer_options_init: (options: Pointer, size: number, kind: number) => void;
  _dia_optimizer_options_suit: (options: Pointer, model: Pointer, stepsInEpoch: bigint) => boolean;
  _dia_optimizer_new: (options: Pointer, error: Pointer) => Pointer;
  _dia_optimizer_free: (optimizer: Pointer) => void;
  _dia_loss_name: (kind: number) => Pointer;
  _dia_loss_sum_new: (error: Pointer) => Pointer;
  _dia_loss_sum_add_text: (sum: Pointer, weight: number, text: Pointer, options: Pointer, error: Pointer) => Status;
  _dia_loss_sum_free: (sum: Pointer) => void;
  _dia_loss_options_init: (options: Pointer, size: number, kind: number) => void;
  _dia_trainer_options_init: (options: Pointer, size: number) => void;
  _dia_trainer_new: (model: Pointer, optimizer: Pointer, options: Pointer, error: Pointer) => Pointer;
  _dia_trainer_free: (trainer: Pointer) => void;
  _dia_trainer_freeze: (trainer: Pointer, pattern: Pointer, isFrozen: boolean, error: Pointer) => Status;
  _dia_trainer_set_batch_norm: (trainer: Pointer, pattern: Pointer, switches: number, error: Pointer) => Status;
  _dia_trainer_count_parameters: (trainer: Pointer, counts: Pointer, size: number) => void;
  _dia_trainer_set_loss: (trainer: Pointer, loss: Pointer, error: Pointer) => Status;
  _dia_trainer_step: (trainer: Pointer, ...rest: [...Batch, loss: Pointer, error: Pointer]) => Status;
  _dia_trainer_evaluate: (trainer: Pointer, ...rest: [...Batch, loss: Pointer, error: Pointer]) => Status;

  _dia_dataset_options_init: (options: Pointer, size: number) => void;
  _dia_dataset_new: (model: Pointer, count: bigint, options: Pointer, error: Pointer) => Pointer;
  _dia_dataset_free: (dataset: Pointer) => void;
  _dia_dataset_add_input: (dataset: Pointer, name: Pointer, source: Pointer, error: Pointer) => Status;
  _dia_dataset_add_target: (dataset: Pointer, name: Pointer, source: Pointer, error: Pointer) => Status;
  _dia_dataset_prepare: (dataset: Pointer, callback: Pointer, user: Pointer, error: Pointer) => Status;
  _dia_dataset_describe: (dataset: Pointer) => Pointer;
  _dia_dataset_describe_target: (dataset: Pointer, index: number) => Pointer;
  _dia_dataset_record: (dataset: Pointer, error: Pointer) => Status;
  _dia_dataset_batch: (dataset: Pointer, split: number, ...rest: [...Samples, error: Pointer]) => Pointer;

  _dia_loop_options_init: (options: Pointer, size: number) => void;
  _dia_trainer_run_epochs: (trainer: Pointer, dataset: Pointer, options: Pointer, error: Pointer) => Status;
  _dia_trainer_fit_statistics: (trainer: Pointer, dataset: Pointer, batchSize: bigint, error: Pointer) => Status;
  _dia_trainer_preview: (trainer: Pointer, dataset: Pointer, error: Pointer) => Pointer;
}

export type Batch = [inputs: Pointer, inputCount: number, targets: Pointer, targetCount: number];
type Drawn = [format: Pointer, mask: Pointer];
type Samples = [epoch: bigint, first: bigint, count: bigint];

export let c: Engine;
let canWait = false;

export function setCanWait(isOnGpu: boolean): void {
  canWait = isOnGpu;
}

/** Calls a function of `c` that may wait for the GPU, as any may that runs the model or reads its weights. */
export async function waitFor<P extends unknown[], R>(call: (...parameters: P) => R, ...parameters: P): Promise<R> {
  return (canWait ? promising(call) : call)(...parameters);
}

export async function startEngine({ script, module }: Build, threads: number): Promise<void> {
  const glue = (await import(/* @vite-ignore */ script)) as { default: (settings: object) => Promise<Engine> };
  let exports: WebAssembly.Exports = {};
  c = await new Promise<Engine>((resolve, reject) => {
    const instantiateWasm = (imports: WebAssembly.Imports, receive: (...made: object[]) => void): void => {
      WebAssembly.instantiate(module, imports).then((instance) => {
        exports = instance.exports;
        receive(instance, module);
      }, reject);
    };
    // A bundler renames the script, which starts its threads from itself. Node takes no URL there, and needs none.
    const mainScriptUrlOrBlob = script.startsWith('file:') ? undefined : script;
    const webgpu = webgpuImports(() => c.wasmMemory.buffer);
    glue.default({ instantiateWasm, mainScriptUrlOrBlob, extraThreads: threads - 1, webgpu }).then(resolve, reject);
  });
  // Emscripten wraps each export in JavaScript, which could not be suspended.
  for (const [name, call] of Object.entries(exports)) if (`_${name}` in c) Object.assign(c, { [`_${name}`]: call });
}
