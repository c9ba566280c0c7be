/** A model and its results, in words. */

import type { Model, Tensor, TensorInfo } from 'diabolo';

const SHOWN_VALUES = 5;

export function describeBackend({ backend, device, threads }: Model): string {
  if (backend !== 'gl') return `${device}, ${threads} ${threads === 1 ? 'thread' : 'threads'}`;
  const isSoftware = /swiftshader|llvmpipe|software|basic render/i.test(device);
  return `WebGL 2, ${isSoftware ? 'a software renderer: ' : ''}${device}`;
}

export function describeModel(name: string, model: Model): [string, string][] {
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
  if (dtype === 'bfloat16') return Array.from(new Float32Array(Uint32Array.from(data, (bits) => bits << 16).buffer));
  return Array.from<number | bigint, number>(data, Number);
}

/** Each output's largest values with their positions, which for a classifier are its best classes. */
export function describeValues(outputs: Record<string, Tensor>): [string, string][] {
  return Object.entries(outputs).flatMap(([name, tensor]) => {
    const values = numbersOf(tensor);
    const best = Array.from(values.keys()).sort((a, b) => values[b] - values[a]);
    return best.slice(0, SHOWN_VALUES).map((i): [string, string] => [`${name}[${i}]`, values[i].toPrecision(4)]);
  });
}
