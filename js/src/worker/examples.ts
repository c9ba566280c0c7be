/** Examples in the engine's memory, as the sources of a data set. */

import { DiaboloError } from '../error.js';
import type { Examples, Pixels, TensorLike } from '../types.js';
import { c, type Pointer } from './engine.js';
import { allocate, NULL } from './heap.js';
import { formatIn, isIndexed, maskTensor, pictureTensor } from './pictures.js';
import { read, sizeOf, write } from './structs.js';
import { newTensor } from './tensors.js';

const SOURCE_TENSOR = 1;
const SOURCE_PICTURE = 2;
const SOURCE_MASK = 3;

interface Example {
  tensor: TensorLike;
  name: string;
  pixels?: Pixels;
}

/** Without examples, it stands for the input pictures. */
export type Column = [kind: number, examples?: Example[]];

function labelTensor(what: string, label: number): TensorLike {
  if (!Number.isSafeInteger(label)) throw new DiaboloError('argument', `${what} must be a whole number, not ${label}`);
  return { shape: [], data: BigInt64Array.of(BigInt(label)) };
}

function column<T extends Pixels | number>(
  name: string,
  kind: number,
  list: readonly T[],
  convert: (what: string, one: T) => TensorLike,
): Column {
  if (!(list instanceof Array) || !list.length)
    throw new DiaboloError('argument', `${name} must be an array that is not empty`);
  const example = (one: T, index: number): Example => {
    const pixels = typeof one === 'object' ? one : undefined;
    const what = (pixels && 'name' in pixels && pixels.name) || `${name}[${index}]`;
    return { tensor: convert(what, one), name: what, pixels };
  };
  return [kind, Array.from(list, example)];
}

function targetsOf(examples: Examples): Column {
  if (Object.keys(examples).length === 2) {
    if ('targets' in examples) return column('targets', SOURCE_PICTURE, examples.targets, pictureTensor);
    if ('masks' in examples) return column('masks', SOURCE_MASK, examples.masks, maskTensor);
    if ('labels' in examples) return column('labels', SOURCE_TENSOR, examples.labels, labelTensor);
    if ('degrade' in examples) return [SOURCE_PICTURE];
  }
  throw new DiaboloError('argument', 'the examples must have inputs, and one of targets, masks, labels and degrade');
}

export function columnsOf(examples: Examples): [inputs: Column, targets: Column] {
  const inputs = column('inputs', SOURCE_PICTURE, examples.inputs, pictureTensor);
  const targets = targetsOf(examples);
  if (targets[1] && targets[1].length !== examples.inputs.length)
    throw new DiaboloError('argument', `there are ${examples.inputs.length} inputs and ${targets[1].length} targets`);
  return [inputs, targets];
}

/** A dia_source. What it reads is added to `tensors`, which must outlive the data set. */
export function sourceIn(tensors: Pointer[], [kind, examples]: Column): Pointer {
  const keep = (tensor: TensorLike): Pointer => {
    tensors.push(newTensor('an example', tensor));
    return tensors[tensors.length - 1];
  };
  const keepBytes = (data: Uint8Array): Pointer => read('dia_tensor', keep({ shape: [data.length], data })).data;
  const size = sizeOf('bridge_example');
  const table = examples ? keepBytes(new Uint8Array(examples.length * size)) : NULL;
  examples?.forEach(({ tensor, name, pixels }, index) =>
    write('bridge_example', table + index * size, {
      tensor: keep(tensor),
      indices: kind === SOURCE_PICTURE && isIndexed(pixels) ? keep(maskTensor(name, pixels)) : NULL,
      name: keepBytes(new TextEncoder().encode(`${name}\0`)),
      format: formatIn(keepBytes(new Uint8Array(sizeOf('dia_mask_format'))), pixels),
    }),
  );
  const source = allocate(sizeOf('dia_source'));
  c._bridge_source_init(source, kind, table);
  return source;
}
