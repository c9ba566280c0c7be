// Small ONNX files, written against the system's schema.

import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';

import * as ort from 'onnxruntime-web';

import { pattern } from '../rig/numbers.js';
import { ModelProto } from '../rig/schema.js';

export const ROOT = resolve(import.meta.dirname, '../..');
export const UPSCALER = `${ROOT}/demo/upscaler.onnx`;
export const CAT = `${ROOT}/demo/cat.png`;
export const MARKUP = '<img src=x onerror="document.title=1">';

export function port(name, shape, elemType = 1) {
  const dim = shape.map((size) => (typeof size === 'string' ? { dimParam: size } : { dimValue: size }));
  return { name, type: { tensorType: { elemType, shape: { dim } } } };
}

export function node(opType, input, output, lists = {}) {
  const attribute = Object.entries(lists).map(([name, ints]) => ({ name, type: 7, ints }));
  return { opType, input, output: [output], attribute };
}

export function weight(name, dims, values = pattern(dims, 'float32', 7).data.map((value) => (value - 0.7) / 2)) {
  return { name, dims, dataType: 1, floatData: Array.from(values) };
}

export function encode(graph, metadataProps = []) {
  const model = { irVersion: 8, opsetImport: [{ version: 17 }], graph: { name: 'test', ...graph }, metadataProps };
  return ModelProto.encode(ModelProto.fromObject(model)).finish();
}

/** One 1×1 convolution, from colour to as many channels as `matrix` has rows. */
export function mixer(matrix, { input = 'x', output = 'y', metadata } = {}) {
  const graph = {
    input: [port(input, ['N', 3, 'H', 'W'])],
    output: [port(output, ['N', matrix.length, 'H', 'W'])],
    initializer: [
      weight('w', [matrix.length, 3, 1, 1], matrix.flat()),
      weight(
        'b',
        [matrix.length],
        matrix.map(() => 0),
      ),
    ],
    node: [node('Conv', [input, 'w', 'b'], output)],
  };
  return encode(graph, metadata);
}

/** It does not give its input back, so its output is drawn as it is however the input is normalised. */
export const DIM_SWAP = [
  [0, 0, 0.6],
  [0, 0.6, 0],
  [0.6, 0, 0],
];

export const SWAP = [
  [0, 0, 1],
  [0, 1, 0],
  [1, 0, 0],
];

/** Its scores are the means of red, green and blue. */
export const CLASSIFIER = encode({
  input: [port('x', [1, 3, 8, 8])],
  output: [port('scores', [1, 3])],
  initializer: [weight('w', [3, 3], [1, 0, 0, 0, 1, 0, 0, 0, 1])],
  node: [node('GlobalAveragePool', ['x'], 'a'), node('Flatten', ['a'], 'f'), node('MatMul', ['f', 'w'], 'scores')],
});

export const DENOISER = encode({
  input: [port('x', ['N', 3, 'H', 'W'])],
  output: [port('y', ['N', 3, 'H', 'W'])],
  initializer: [weight('first', [8, 3, 3, 3]), weight('last', [3, 8, 3, 3])],
  node: [
    node('Conv', ['x', 'first'], 'a', { pads: [1, 1, 1, 1] }),
    node('Tanh', ['a'], 'b'),
    node('Conv', ['b', 'last'], 'y', { pads: [1, 1, 1, 1] }),
  ],
});

export function picture(width, height, colorAt) {
  const data = new Uint8ClampedArray(4 * width * height);
  for (let i = 0; i < width * height; i++)
    data.set([...colorAt(i % width, Math.floor(i / width)), 255].slice(0, 4), 4 * i);
  return { width, height, data };
}

/** What onnxruntime-web makes of a file, or of its bytes. */
export async function oracle(model, inputs) {
  ort.env.wasm.numThreads = 1;
  const bytes = typeof model === 'string' ? readFileSync(model) : model;
  const session = await ort.InferenceSession.create(bytes, { logSeverityLevel: 3 });
  const feed = Object.entries(inputs).map(([name, { dtype, data, shape }]) => [
    name,
    new ort.Tensor(dtype, data, shape),
  ]);
  const outputs = await session.run(Object.fromEntries(feed));
  await session.release();
  return outputs;
}

/** A model like mixer(SWAP), and the file at `location` that holds its weights. */
export function withExternalData(location) {
  const externalData = [{ key: 'location', value: location }];
  const model = encode({
    input: [port('x', ['N', 3, 'H', 'W'])],
    output: [port('y', ['N', 3, 'H', 'W'])],
    initializer: [{ name: 'w', dims: [3, 3, 1, 1], dataType: 1, dataLocation: 1, externalData }],
    node: [node('Conv', ['x', 'w'], 'y')],
  });
  return { model, data: new Uint8Array(Float32Array.from(SWAP.flat()).buffer) };
}

export function withMetadata(model, entries) {
  const metadataProps = Object.entries(entries).map(([key, value]) => ({ key, value }));
  return ModelProto.encode({ ...ModelProto.decode(model), metadataProps }).finish();
}

export const metadataOf = (model) =>
  Object.fromEntries(ModelProto.decode(model).metadataProps.map(({ key, value }) => [key, value]));

/** It scores two classes, and says the first everywhere. */
export const SEGMENTER = mixer([
  [0.01, 0.01, 0.01],
  [0, 0, 0],
]);
