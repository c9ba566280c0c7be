/** Data sets, in which the C library reads masks, and crops, flips, degrades and batches pictures. */

import { DiaboloError, refuseOthers } from '../error.js';
import type { Examples, SamplingOptions, TrainerOptions } from '../types.js';
import { c, type Pointer, waitFor } from './engine.js';
import { columnsOf, sourceIn } from './examples.js';
import { Handles } from './handles.js';
import { bytesAt, LONG, longsAt, NULL, view } from './heap.js';
import { freeImageSession, imageOptionsIn } from './images.js';
import { model } from './model.js';
import { awaitCheck, awaitMake, choice, optionsIn, read } from './structs.js';
import { lossOf, lossOptionsIn, trainers, useLoss } from './trainers.js';

const SPLIT_TRAINING = 0;

interface Dataset {
  dataset: Pointer;
  /** The examples, and the tables of them that the sources read. */
  tensors: Pointer[];
}

export const datasets = new Handles<Dataset>('data set', async ({ dataset, tensors }) => {
  await waitFor(c._dia_dataset_free, dataset);
  for (const tensor of tensors) c._dia_tensor_free(tensor);
});

interface Plan {
  trainer: TrainerOptions;
  sampling: SamplingOptions;
  repeats?: number;
  validationCount?: number;
}

/** Without a stated loss, the targets choose it. */
function settingsIn(examples: Examples, { trainer, sampling, ...counts }: Plan): Pointer {
  const { crop, flip = 'degrade' in examples, noise, maskValues, image = {}, ...others } = sampling;
  refuseOthers(others);
  const { loss = 'masks' in examples || 'labels' in examples ? 'cross-entropy' : 'mse', seed } = trainer;
  const settings = optionsIn('dia_dataset_options', c._dia_dataset_options_init, {
    ...counts,
    image: imageOptionsIn(image),
    loss: lossOptionsIn({ ...trainer, loss }),
    findsMasks: 'targets' in examples && !trainer.loss,
    maskValues,
    seed,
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

/** Gives a prepared data set, which `use` may refuse by throwing. */
export function addDataset(examples: Examples, plan: Plan, use?: (dataset: Pointer) => unknown): Promise<number> {
  const [inputs, targets] = columnsOf(examples);
  const settings = settingsIn(examples, plan);
  return datasets.add({ dataset: NULL, tensors: [] }, async (made) => {
    const dataset = await awaitMake(c._dia_dataset_new, model, BigInt(examples.inputs.length), settings);
    made.dataset = dataset;
    await awaitCheck(c._dia_dataset_add_input, dataset, NULL, sourceIn(made.tensors, inputs));
    await awaitCheck(c._dia_dataset_add_target, dataset, NULL, sourceIn(made.tensors, targets));
    await awaitCheck(c._dia_dataset_prepare, dataset, NULL, NULL);
    await use?.(dataset);
  });
}

export const describe = (dataset: Pointer): ReturnType<typeof read<'dia_dataset_info'>> =>
  read('dia_dataset_info', c._dia_dataset_describe(dataset));

/** Makes the trainer and the model's metadata fit the data set. */
export async function adopt(trainer: number, dataset: Pointer): Promise<void> {
  await useLoss(trainer, describe(dataset).loss);
  await awaitCheck(c._dia_dataset_record, dataset);
  freeImageSession();
}

/** An epoch visits each example `batchSize` times, so it is of whole batches. */
export function newDataset(
  trainer: number,
  examples: Examples,
  batchSize: number,
  sampling: SamplingOptions,
): Promise<number> {
  const plan = { trainer: trainers.get(trainer).options, sampling, repeats: batchSize };
  return addDataset(examples, plan, (dataset) => adopt(trainer, dataset));
}

export async function stepOnDataset(trainer: number, id: number, batchSize: number, step: number): Promise<number> {
  const { dataset } = datasets.get(id);
  const [samples] = longsAt(describe(dataset).samples, 1).map(BigInt);
  const count = BigInt(batchSize);
  const done = BigInt(step) * count;
  const made = await awaitMake(c._dia_dataset_batch, dataset, SPLIT_TRAINING, done / samples, done % samples, count);
  const { inputs, inputCount, targets, targetCount } = read('dia_batch', made);
  return lossOf(c._dia_trainer_step, trainer, [inputs, inputCount, targets, targetCount]);
}

export async function fitStatistics(id: number, dataset: number, batchSize: number): Promise<void> {
  const { trainer } = trainers.get(id);
  await awaitCheck(c._dia_trainer_fit_statistics, trainer, datasets.get(dataset).dataset, BigInt(batchSize));
}
