/** Pictures to train on, which the C library crops, flips, degrades and batches. */

import { DiaboloError, refuseOthers } from '../error.js';
import type { Examples, Picture, SamplingOptions, TensorLike } from '../types.js';
import { c, type Pointer } from './engine.js';
import { Handles } from './handles.js';
import { allocate, bytesAt, LONG, longsAt, NULL, view } from './heap.js';
import { imageOptionsIn, recordImageOptions } from './images.js';
import { model } from './model.js';
import { check, choice, make, optionsIn, read, sizeOf } from './structs.js';
import { maskTensor, newTensor, pictureTensor } from './tensors.js';
import { lossOf, lossOptionsIn, trainers } from './trainers.js';

const SOURCE_TENSOR = 1;
const SOURCE_PICTURE = 2;
const SOURCE_MASK = 3;
const SPLIT_TRAINING = 0;

interface Dataset {
  dataset: Pointer;
  /** The examples, and the tables of them that the sources read. */
  tensors: Pointer[];
  batchSize: number;
}

export const datasets = new Handles<Dataset>('data set', ({ dataset, tensors }) => {
  c._dia_dataset_free(dataset);
  for (const tensor of tensors) c._dia_tensor_free(tensor);
});

/** Without examples, it stands for the input pictures. */
type Column = [kind: number, examples?: TensorLike[]];

function labelTensor(what: string, label: number): TensorLike {
  if (!Number.isSafeInteger(label)) throw new DiaboloError('argument', `${what} must be a whole number, not ${label}`);
  return { shape: [], data: BigInt64Array.of(BigInt(label)) };
}

function column<T>(
  name: string,
  kind: number,
  list: readonly T[],
  convert: (what: string, one: T) => TensorLike,
): Column {
  if (!(list instanceof Array) || !list.length)
    throw new DiaboloError('argument', `${name} must be an array that is not empty`);
  return [kind, Array.from(list, (one, index) => convert(`${name}[${index}]`, one))];
}

const pictures = (name: string, list: readonly Picture[]): Column => column(name, SOURCE_PICTURE, list, pictureTensor);

function targetsOf(examples: Examples): Column {
  if (Object.keys(examples).length === 2) {
    if ('targets' in examples) return pictures('targets', examples.targets);
    if ('masks' in examples) return column('masks', SOURCE_MASK, examples.masks, maskTensor);
    if ('labels' in examples) return column('labels', SOURCE_TENSOR, examples.labels, labelTensor);
    if ('degrade' in examples) return [SOURCE_PICTURE];
  }
  throw new DiaboloError('argument', 'the examples must have inputs, and one of targets, masks, labels and degrade');
}

function sourceIn(owner: Dataset, [kind, examples]: Column): Pointer {
  const keep = (tensor: TensorLike): Pointer => {
    const made = newTensor('an example', tensor);
    owner.tensors.push(made);
    return made;
  };
  const table = examples && keep({ shape: [examples.length], data: Int32Array.from(examples, keep) });
  const source = allocate(sizeOf('dia_source'));
  c._bridge_source_init(source, kind, table ? read('dia_tensor', table).data : NULL);
  return source;
}

function settingsIn(trainer: number, examples: Examples, repeats: number, sampling: SamplingOptions): Pointer {
  const { crop, flip = true, noise, image = {}, ...others } = sampling;
  refuseOthers(others);
  const { options } = trainers.get(trainer);
  const settings = optionsIn('dia_dataset_options', c._dia_dataset_options_init, {
    image: imageOptionsIn(image),
    loss: lossOptionsIn(options),
    seed: options.seed,
    repeats,
    noise,
    degradation: 'degrade' in examples ? choice('degrade', examples.degrade, ['noise', 'downscale']) : undefined,
  });
  const places = read('dia_dataset_options', settings);
  bytesAt(places.flip, 2).set([0, flip ? 1 : 0]);
  if (crop && !(crop instanceof Array && (crop.length as number) === 2 && crop.every(Number.isSafeInteger)))
    throw new DiaboloError('argument', 'crop must be [height, width], in whole numbers');
  crop?.forEach((size, axis) => view().setBigInt64(places.crop + axis * LONG, BigInt(size), true));
  return settings;
}

export function newDataset(trainer: number, examples: Examples, batchSize: number, sampling: SamplingOptions): number {
  const inputs = pictures('inputs', examples.inputs);
  const targets = targetsOf(examples);
  const count = examples.inputs.length;
  if (targets[1] && targets[1].length !== count)
    throw new DiaboloError('argument', `there are ${count} inputs and ${targets[1].length} targets`);
  // An epoch visits each example `batchSize` times, so it is `count` whole batches.
  const settings = settingsIn(trainer, examples, batchSize, sampling);
  return datasets.add({ dataset: NULL, tensors: [], batchSize }, (made) => {
    const dataset = (made.dataset = make((error) => c._dia_dataset_new(model, BigInt(count), settings, error)));
    check((error) => c._dia_dataset_add_input(dataset, NULL, sourceIn(made, inputs), error));
    check((error) => c._dia_dataset_add_target(dataset, NULL, sourceIn(made, targets), error));
    check((error) => c._dia_dataset_prepare(dataset, NULL, NULL, error));
    const used = allocate(sizeOf('dia_image_options'));
    check((error) => c._dia_dataset_read_image_options(dataset, used, sizeOf('dia_image_options'), error));
    recordImageOptions(used);
  });
}

export function stepOnDataset(trainer: number, id: number, step: number): number {
  const { dataset, batchSize } = datasets.get(id);
  const [samples] = longsAt(read('dia_dataset_info', c._dia_dataset_describe(dataset)).samples, 1).map(BigInt);
  const count = BigInt(batchSize);
  const done = BigInt(step) * count;
  const made = make((error) =>
    c._dia_dataset_batch(dataset, SPLIT_TRAINING, done / samples, done % samples, count, error),
  );
  const { inputs, inputCount, targets, targetCount } = read('dia_batch', made);
  return lossOf(c._dia_trainer_step, trainer, [inputs, inputCount, targets, targetCount]);
}
