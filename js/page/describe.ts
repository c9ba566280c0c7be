/** A model and its results, in words. */

import type { Model, Tensor, TensorInfo } from 'diabolo';

import type { Terms } from './dom.js';
import { widenBrainFloats } from './files.js';

const SHOWN_VALUES = 5;

export function describeBackend({ backend, device, precision, threads }: Model): string {
  const speed = precision === 'fast' ? ', fast' : '';
  if (backend === 'gpu') return `WebGPU, ${device}${speed}`;
  if (backend !== 'gl') return `${device}, ${threads} ${threads === 1 ? 'thread' : 'threads'}${speed}`;
  const isSoftware = /swiftshader|llvmpipe|software|basic render/i.test(device);
  return `WebGL 2, ${isSoftware ? 'a software renderer: ' : ''}${device}`;
}

export function describeModel(name: string, model: Model): Terms {
  const port = (term: string, { name, dtype, shape }: TensorInfo): [string, string] => [
    term,
    `${name}: ${dtype} ${shape?.map((size) => size ?? '?').join(' × ') ?? 'of any shape'}`,
  ];
  return [
    ['File', name],
    ...model.inputs.map((info) => port('Input', info)),
    ...model.outputs.map((info) => port('Output', info)),
    ...Object.entries(model.metadata),
  ];
}

function widenHalf(bits: number): number {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const size =
    exponent === 31 ? (fraction ? NaN : Infinity) : (fraction + (exponent ? 1 : 0)) * 2 ** (Math.max(exponent, 1) - 15);
  return bits >> 15 ? -size : size;
}

function numbersOf({ dtype, data }: Tensor): number[] {
  if (dtype === 'float16') return Array.from(data, widenHalf);
  return Array.from<number | bigint, number>(dtype === 'bfloat16' ? widenBrainFloats(data) : data, Number);
}

/** An output's largest values, which for a classifier are its best classes. Probabilities are shown as such. */
export function describeValues(name: string, tensor: Tensor, classes?: readonly string[]): Terms {
  const values = numbersOf(tensor);
  const sum = values.reduce((a, b) => a + b, 0);
  const areShares = values.length > 1 && values.every((value) => value >= 0) && Math.abs(sum - 1) < 1e-2;
  const best = Array.from(values.keys()).sort((a, b) => values[b] - values[a]);
  return best
    .slice(0, SHOWN_VALUES)
    .map((i) => [
      classes?.[i] ?? `${name}[${i}]`,
      areShares ? `${(100 * values[i]).toFixed(1)}%` : values[i].toPrecision(4),
    ]);
}
