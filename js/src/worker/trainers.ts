/** Trainers, and their steps on tensors. */

import { DiaboloError, refuseOthers } from '../error.js';
import type { Feed, TrainerOptions } from '../types.js';
import { type Batch, c, type Pointer, waitFor } from './engine.js';
import { Handles } from './handles.js';
import { allocate, bytesAt, copyIn, LONG, NULL, textIn, view } from './heap.js';
import { entriesOf, model } from './model.js';
import { awaitCheck, awaitMake, check, choice, make, optionsIn, read, sizeOf, write } from './structs.js';
import { freedAfterRequest, newTensor } from './tensors.js';

const LOSS_MSE = 1;
const SWITCH_LEARN = 4;

interface Trainer {
  trainer: Pointer;
  optimizer: Pointer;
  options: TrainerOptions;
  learningRate: number;
}

export const trainers = new Handles<Trainer>('trainer', async ({ trainer, optimizer }) => {
  await waitFor(c._dia_trainer_free, trainer);
  await waitFor(c._dia_optimizer_free, optimizer);
});

/** By their texts. Trainers and data sets share them, so they last as long as the worker. */
const sums = new Map<string, Pointer>();

function sumOf(text: string): Pointer {
  if (typeof text !== 'string') throw new DiaboloError('argument', 'loss must be text, such as "dice+cross-entropy"');
  const known = sums.get(text);
  if (known) return known;
  const sum = make(c._dia_loss_sum_new);
  try {
    check(c._dia_loss_sum_add_text, sum, 1, textIn(text), NULL);
  } catch (thrown) {
    c._dia_loss_sum_free(sum);
    throw thrown;
  }
  sums.set(text, sum);
  return sum;
}

export function lossOptionsIn(options: TrainerOptions): Pointer {
  const { loss = 'mse', classAxis, classWeights, ignoreLabel, dataRange } = options;
  const weights = classWeights && Float32Array.from(classWeights);
  return optionsIn('dia_loss_options', (at, size) => c._dia_loss_options_init(at, size, LOSS_MSE), {
    sum: sumOf(loss),
    dataRange,
    classAxis,
    classWeights: weights && copyIn(weights),
    classWeightCount: weights?.length,
    ignoredLabel: ignoreLabel,
    hasIgnoredLabel: ignoreLabel !== undefined,
  });
}

async function makeTrainer(made: Trainer, loss: Pointer): Promise<void> {
  const { seed, batchNorm, freeze = [] } = made.options;
  const settings = optionsIn('dia_trainer_options', c._dia_trainer_options_init, { loss, seed });
  made.trainer = await awaitMake(c._dia_trainer_new, model, made.optimizer, settings);
  if (batchNorm === 'frozen') await awaitCheck(c._dia_trainer_set_batch_norm, made.trainer, NULL, SWITCH_LEARN);
  for (const pattern of [freeze].flat()) await awaitCheck(c._dia_trainer_freeze, made.trainer, textIn(pattern), true);
}

export async function useLoss(id: number, loss: Pointer): Promise<void> {
  await awaitCheck(c._dia_trainer_set_loss, trainers.get(id).trainer, loss);
}

/** Given the length of an epoch, the optimiser's defaults are the command's, which suit the model's weights. */
export async function newTrainer(options: TrainerOptions, stepsInEpoch?: number): Promise<number> {
  const ofLoss = ['loss', 'classAxis', 'classWeights', 'ignoreLabel', 'dataRange'];
  const known = [...ofLoss, 'optimizer', 'freeze', 'batchNorm', 'seed'];
  refuseOthers(Object.fromEntries(Object.entries(options).filter(([name]) => !known.includes(name))));
  if (typeof options.optimizer === 'string')
    throw new DiaboloError('argument', 'optimizer must be an object, such as { kind: "sgd" }');
  const { kind: word = 'adam', ...numbers } = options.optimizer ?? {};
  const kind = choice('optimizer.kind', word, ['sgd', 'adam', 'adamw']);
  const rule = optionsIn('dia_optimizer_options', (at, size) => c._dia_optimizer_options_init(at, size, kind), {});
  if (stepsInEpoch && numbers.learningRate === undefined)
    await waitFor(c._dia_optimizer_options_suit, rule, model, BigInt(stepsInEpoch));
  write('dia_optimizer_options', rule, numbers);
  const { learningRate = NaN } = read('dia_optimizer_options', rule);
  choice('batchNorm', options.batchNorm ?? 'batch', ['batch', 'frozen']);
  return trainers.add({ trainer: NULL, optimizer: NULL, options, learningRate }, async (made) => {
    made.optimizer = make(c._dia_optimizer_new, rule);
    await makeTrainer(made, lossOptionsIn(options));
  });
}

/** An array of dia_named_tensor, and its length. */
function feedIn(what: string, feed: Feed): [Pointer, number] {
  const entries = entriesOf(what, feed);
  const array = allocate(entries.length * sizeOf('dia_named_tensor'));
  entries.forEach(([name, given], index) => {
    const tensor = freedAfterRequest(newTensor(`${what} "${name}"`, given));
    const entry = write('dia_named_tensor', array + index * sizeOf('dia_named_tensor'), { name });
    const size = sizeOf('dia_tensor');
    bytesAt(read('dia_named_tensor', entry).tensor, size).set(bytesAt(tensor, size));
  });
  return [array, entries.length];
}

export async function lossOf(call: typeof c._dia_trainer_step, id: number, batch: Batch): Promise<number> {
  const loss = allocate(LONG);
  await awaitCheck(call, trainers.get(id).trainer, ...batch, loss);
  return view().getFloat64(loss, true);
}

export function step(id: number, inputs: Feed, targets: Feed): Promise<number> {
  return lossOf(c._dia_trainer_step, id, [...feedIn('input', inputs), ...feedIn('target', targets)]);
}

export function evaluate(id: number, inputs: Feed, targets: Feed): Promise<number> {
  return lossOf(c._dia_trainer_evaluate, id, [...feedIn('input', inputs), ...feedIn('target', targets)]);
}
