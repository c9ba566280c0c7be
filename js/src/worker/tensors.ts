/** Tensors, into and out of the engine's memory. */

import { DiaboloError } from '../error.js';
import type { Arrays, DType, Tensor, TensorLike } from '../types.js';
import { c, type Pointer } from './engine.js';
import { afterRequest, bytesAt, bytesOf, copyIn, longsAt } from './heap.js';
import { make, read } from './structs.js';

/** The numbers are dia_dtype's. The first type to use an array is the one that the array stands for. */
const TYPES: [DType, number, new (length: number) => Arrays[DType]][] = [
  ['float32', 1, Float32Array],
  ['uint8', 2, Uint8Array],
  ['int8', 3, Int8Array],
  ['uint16', 4, Uint16Array],
  ['int16', 5, Int16Array],
  ['int32', 6, Int32Array],
  ['int64', 7, BigInt64Array],
  ['bool', 9, Uint8Array],
  ['float16', 10, Uint16Array],
  ['float64', 11, Float64Array],
  ['uint32', 12, Uint32Array],
  ['uint64', 13, BigUint64Array],
  ['bfloat16', 16, Uint16Array],
];

export function typeOf(code: number): (typeof TYPES)[number] {
  const type = TYPES.find(([, known]) => known === code);
  if (!type) throw new DiaboloError('type', `element type ${code} has no array in JavaScript`);
  return type;
}

const countOf = (shape: readonly number[]): number => shape.reduce((count, size) => count * size, 1);
const isSize = (size: unknown): boolean => Number.isSafeInteger(size) && (size as number) >= 0;

export function freedAfterRequest(tensor: Pointer): Pointer {
  afterRequest(() => c._dia_tensor_free(tensor));
  return tensor;
}

/** A new dia_tensor with a copy of the elements. `what` names it in errors. */
export function newTensor(what: string, tensor: TensorLike | undefined): Pointer {
  const { dtype, shape, data } = tensor ?? {};
  const type = TYPES.find(([name, , array]) => data instanceof array && (dtype ?? name) === name);
  if (!data || !type)
    throw new DiaboloError('type', `${what}: data must be a typed array${dtype ? ` that holds ${dtype}` : ''}`);
  if (!shape || !(shape instanceof Array) || !shape.every(isSize))
    throw new DiaboloError('shape', `${what}: shape must be an array of whole numbers from 0`);
  if (countOf(shape) !== data.length)
    throw new DiaboloError(
      'shape',
      `${what}: shape [${shape.join(', ')}] has ${countOf(shape)} elements, and data has ${data.length}`,
    );
  const sizes = copyIn(BigInt64Array.from(shape, BigInt));
  const made = make(c._dia_tensor_new, type[1], shape.length, sizes);
  bytesAt(read('dia_tensor', made).data, data.byteLength).set(bytesOf(data));
  return made;
}

/** Copies a dense dia_tensor out. */
export function tensorOut(at: Pointer): Tensor {
  const tensor = read('dia_tensor', at);
  const [dtype, , array] = typeOf(tensor.dtype);
  const shape = longsAt(tensor.shape, tensor.rank);
  const data = new array(countOf(shape));
  bytesOf(data).set(bytesAt(tensor.data, data.byteLength));
  return { dtype, shape, data } as Tensor;
}
