/** The public structs, with fields in camel case, at the offsets that the C compiler reports. */

import { DiaboloError, ERROR_CODES } from '../error.js';
import { respelled } from '../spelling.js';
import type { Limits, OptimizerOptions, ParameterCounts, Step } from '../types.js';
import { c, type Pointer, waitFor } from './engine.js';
import { allocate, listed, textIn, view, wordAt } from './heap.js';

interface Structs {
  dia_error: { code: number; message: Pointer };
  dia_tensor: { data: Pointer; dtype: number; rank: number; shape: Pointer };
  dia_named_tensor: { name: string; tensor: Pointer };
  dia_model_options: Limits & {
    backend: string;
    onWarning: Pointer;
    threads: number;
    freeShapes: boolean;
    winograd: boolean;
    precision: string;
    seed: number;
  };
  dia_tensor_info: {
    name: string;
    dtype: number;
    rank: number;
    shape: Pointer;
    axisNames: Pointer;
    isSequence: boolean;
    isOptional: boolean;
  };
  dia_step_info: Step;
  dia_gpu_info: { name: string };
  dia_image_options: { tile: number; overlap: number; maxMemory: number };
  dia_image_result: { tensor: Pointer; classes: number; isMask: boolean };
  dia_optimizer_options: Omit<OptimizerOptions, 'kind'>;
  dia_loss_options: {
    kind: number;
    classAxis: number;
    classWeights: Pointer;
    classWeightCount: number;
    ignoredLabel: number;
    hasIgnoredLabel: boolean;
    sum: Pointer;
    dataRange: number;
  };
  dia_trainer_options: { loss: Pointer; seed: number };
  dia_source: { kind: number };
  dia_dataset_options: {
    image: Pointer;
    loss: Pointer;
    seed: number;
    repeats: number;
    crop: Pointer;
    noise: number;
    degradation: number;
    flip: Pointer;
    validationCount: number;
    maskValues: string;
    findsMasks: boolean;
  };
  dia_dataset_info: {
    samples: Pointer;
    window: Pointer;
    classes: number;
    metric: number;
    isCropped: boolean;
    loss: Pointer;
  };
  dia_target_info: { classes: number; shares: Pointer; maskValues: string };
  dia_mask_format: { palette: Pointer; paletteSize: number; isLossy: boolean };
  dia_parameter_info: ParameterCounts;
  dia_loop_options: { epochs: number; batchSize: number } & Record<
    'onStart' | 'onReport' | 'onEnd' | 'onProgress',
    Pointer
  >;
  dia_loop_report: { step: number; stepCount: number; loss: number; metric: number; endsEpoch: boolean };
  dia_loop_result: { startMetric: number; metric: number; epoch: number; examples: number; isHeldOut: boolean };
  bridge_example: { tensor: Pointer; indices: Pointer; name: Pointer; format: Pointer };
  dia_batch: { inputs: Pointer; targets: Pointer; inputCount: number; targetCount: number };
}

type Name = keyof Structs;

interface Kind {
  get(at: Pointer): unknown;
  /** What a value must be, a test for that, and the way to store one. */
  set?: [string, (value: unknown) => boolean, (at: Pointer, value: never) => void];
}

const setWord = (at: Pointer, value: number): void => view().setInt32(at, value, true);

const KINDS: Record<string, Kind> = {
  flag: {
    get: (at) => view().getUint8(at) !== 0,
    set: ['true or false', (value) => typeof value === 'boolean', (at, value) => view().setUint8(at, Number(value))],
  },
  word: {
    get: wordAt,
    set: ['a whole number of 32 bits', (value) => typeof value === 'number' && value === (value | 0), setWord],
  },
  long: {
    get: (at) => Number(view().getBigInt64(at, true)),
    set: ['a whole number', Number.isSafeInteger, (at, value) => view().setBigInt64(at, BigInt(value), true)],
  },
  real: {
    get: (at) => view().getFloat64(at, true),
    set: ['a number', (value) => typeof value === 'number', (at, value) => view().setFloat64(at, value, true)],
  },
  text: {
    get: (at) => c.UTF8ToString(wordAt(at)),
    set: ['text', (value) => typeof value === 'string', (at, value) => setWord(at, textIn(value))],
  },
  place: { get: (at) => at },
};

const layouts = {} as Record<Name, { size: number; fields: Map<string, { kind: Kind; offset: number }> }>;

export function learnLayouts(): void {
  for (const field of listed((index) => c._bridge_field_at(index))) {
    const text = (index: number): string => c.UTF8ToString(wordAt(field, index));
    const layout = (layouts[text(0) as Name] ??= { size: wordAt(field, 4), fields: new Map() });
    const name = text(1).replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    layout.fields.set(name, { kind: KINDS[text(2)], offset: wordAt(field, 3) });
  }
}

export function sizeOf(struct: Name): number {
  return layouts[struct].size;
}

export function read<K extends Name>(struct: K, at: Pointer): Structs[K] {
  const entries = Array.from(layouts[struct].fields, ([name, { kind, offset }]) => [name, kind.get(at + offset)]);
  return Object.fromEntries(entries) as Structs[K];
}

/** Values may come from the user: undefined leaves a field as it is, and a wrong name or type is an error. */
export function write<K extends Name>(struct: K, at: Pointer, values: Partial<Structs[K]>): Pointer {
  for (const [name, value] of Object.entries<unknown>(values)) {
    if (value === undefined) continue;
    const field = layouts[struct].fields.get(name);
    if (!field?.kind.set) throw new DiaboloError('argument', `there is no option "${name}"`);
    const [wanted, suits, store] = field.kind.set;
    if (!suits(value))
      throw new DiaboloError('argument', `${name} must be ${wanted}, not the ${typeof value} ${value as string}`);
    store(at + field.offset, value as never);
  }
  return at;
}

/** A struct of options, with the defaults that `init` sets and then `values`. */
export function optionsIn<K extends Name>(
  struct: K,
  init: (at: Pointer, size: number) => void,
  values: Partial<Structs[K]>,
): Pointer {
  const at = allocate(sizeOf(struct));
  init(at, sizeOf(struct));
  return write(struct, at, values);
}

/** The number of a word in a C enum that counts from 1. */
export function choice<T extends string>(name: string, word: T, words: readonly T[]): number {
  if (!words.includes(word))
    throw new DiaboloError('argument', `${name} is "${word}", expected one of ${words.join(', ')}`);
  return words.indexOf(word) + 1;
}

function failureAt(error: Pointer): DiaboloError {
  const { code, message } = read('dia_error', error);
  return new DiaboloError(ERROR_CODES[code - 1], respelled(c.UTF8ToString(message)));
}

/** A C function whose last parameter is a dia_error. */
type Fallible<P extends unknown[]> = (...parameters: [...P, error: Pointer]) => number;

/** Calls one that returns a status. */
export function check<P extends unknown[]>(call: Fallible<P>, ...parameters: P): void {
  const error = allocate(sizeOf('dia_error'));
  if (call(...parameters, error)) throw failureAt(error);
}

/** Calls one that returns an object or NULL. */
export function make<P extends unknown[]>(call: Fallible<P>, ...parameters: P): Pointer {
  const error = allocate(sizeOf('dia_error'));
  const made = call(...parameters, error);
  if (!made) throw failureAt(error);
  return made;
}

/** As `check`, for one that may wait for the GPU. */
export async function awaitCheck<P extends unknown[]>(call: Fallible<P>, ...parameters: P): Promise<void> {
  const error = allocate(sizeOf('dia_error'));
  if (await waitFor(call, ...parameters, error)) throw failureAt(error);
}

/** As `make`, for one that may wait for the GPU. */
export async function awaitMake<P extends unknown[]>(call: Fallible<P>, ...parameters: P): Promise<Pointer> {
  const error = allocate(sizeOf('dia_error'));
  const made = await waitFor(call, ...parameters, error);
  if (!made) throw failureAt(error);
  return made;
}
