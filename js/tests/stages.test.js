// Models with control flow, sequences, optionals and random operators.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { load } from 'diabolo';

import { encode, node, picture, port, weight } from './models.js';

const floats = (...values) => ({ dtype: 'float32', shape: [values.length], data: Float32Array.from(values) });
const named = (...names) => names.map((name) => ({ name }));
const wrapped = (kind, { name, type }) => ({ name, type: { [kind]: { elemType: type } } });
const withGraphs = (plain, graphs) => ({
  ...plain,
  attribute: Object.entries(graphs).map(([name, g]) => ({ name, type: 5, g })),
});

async function loaded(t, graph, options) {
  const model = await load(encode(graph), { threads: 1, ...options });
  t.after(() => model.dispose());
  return model;
}

/** Doubles x three times, or with the count "" for ever, and finds its elements that are not zero. */
const doubling = (count) => ({
  input: [port('x', ['N'])],
  output: [port('y', ['N']), port('places', [1, 'M'], 7)],
  initializer: [{ name: 'three', dataType: 7, int64Data: [3] }],
  node: [
    withGraphs(node('Loop', [count, '', 'x'], 'y'), {
      body: { input: named('i', 'c', 's'), output: named('c', 't'), node: [node('Add', ['s', 's'], 't')] },
    }),
    node('NonZero', ['x'], 'places'),
  ],
});

test('data decides the shapes of a run, which gives the outputs that are asked for', async (t) => {
  const model = await loaded(t, doubling('three'));
  assert.deepEqual(await model.run({ x: floats(1, 0, 3) }), {
    y: floats(8, 0, 24),
    places: { dtype: 'int64', shape: [1, 2], data: BigInt64Array.of(0n, 2n) },
  });
  assert.deepEqual(await model.run({ x: floats(0) }, { outputs: ['places'] }), {
    places: { dtype: 'int64', shape: [1, 0], data: BigInt64Array.of() },
  });
  assert.deepEqual(Object.keys(await model.run({ x: floats(1) })), ['y', 'places']);
  await assert.rejects(model.run({ x: floats(1) }, { outputs: ['z'] }), { code: 'argument', message: /no output "z"/ });
  await assert.rejects(model.run({ x: floats(1) }, { outputs: 'y' }), { code: 'argument', message: /array/ });
});

test('a loop that never ends is cancelled, or left out', async (t) => {
  const [model, stop] = [await loaded(t, doubling('')), new AbortController()];
  const watch = { signal: stop.signal, onProgress: () => stop.abort() };
  await assert.rejects(model.run({ x: floats(1) }, watch), { code: 'cancelled' });
  const steps = await model.profile({ x: floats(1) }, { outputs: ['places'] });
  assert.ok(steps.length > 0 && steps.every(({ op }) => op !== 'Add'));
});

test('sequences are arrays, and absent optionals are null', async (t) => {
  const model = await loaded(t, {
    input: [port('x', ['N']), wrapped('sequenceType', port('items', ['M'])), wrapped('optionalType', port('a', [1]))],
    output: [wrapped('sequenceType', port('more', ['M'])), wrapped('optionalType', port('b', [1]))],
    node: [node('SequenceInsert', ['items', 'x'], 'more'), node('Identity', ['a'], 'b')],
  });
  assert.deepEqual(model.outputs, [
    { name: 'more', dtype: 'float32', shape: ['M'], isSequence: true },
    { name: 'b', dtype: 'float32', shape: [1], isOptional: true },
  ]);
  const [x, items] = [floats(1), [floats(2, 3), floats()]];
  assert.deepEqual(await model.run({ x, items, a: x }), { more: [...items, x], b: x });
  for (const absent of [{}, { a: null }])
    assert.deepEqual(await model.run({ x, items: [], ...absent }), { more: [x], b: null });
  await assert.rejects(model.run({ x, items: x }), { code: 'type', message: /is a sequence/ });
});

test('a picture takes the branch that its pixels choose, beside a list that they size', async (t) => {
  const model = await loaded(t, {
    input: [port('x', ['N', 3, 'H', 'W'])],
    output: [port('y', ['N', 3, 'H', 'W']), port('places', [4, 'M'], 7)],
    initializer: [weight('one', [], [1]), weight('half', [], [0.5])],
    node: [
      node('ReduceMean', ['x'], 'mean'),
      node('Greater', ['mean', 'half'], 'bright'),
      withGraphs(node('If', ['bright'], 'y'), {
        then_branch: { output: named('inverse'), node: [node('Sub', ['one', 'x'], 'inverse')] },
        else_branch: { output: named('x') },
      }),
      node('NonZero', ['x'], 'places'),
    ],
  });
  const { y, places } = await model.imageOutputs(picture(5, 4, () => [255, 200, 0]));
  assert.deepEqual([y.width, y.height, ...y.data.subarray(0, 3), places.shape], [5, 4, 0, 55, 255, [4, 40]]);
});

test('the seed decides the random numbers', async (t) => {
  const graph = { input: [port('x', [2])], output: [port('y', [2])], node: [node('RandomNormalLike', ['x'], 'y')] };
  const draw = async (seed) => (await loaded(t, graph, { seed })).run({ x: floats(0, 0) });
  const [first, again, other] = await Promise.all([1, 1, 2].map(draw));
  assert.deepEqual(first, again);
  assert.notDeepEqual(first, other);
});
