/** Trainers, and their steps on tensors. */

import { DiaboloError, refuseOthers } from '../error.js';
import type { Feed, TrainerOptions } from '../types.js';
import { type Batch, c, type Pointer } from './engine.js';
import { Handles } from './handles.js';
import { allocate, bytesAt, copyIn, LONG, NULL, textIn, view } from './heap.js';
import { entriesOf, model } from './model.js';
import { check, choice, make, optionsIn, read, sizeOf, write } from './structs.js';
import { freedAfterRequest, newTensor } from './tensors.js';

const SWITCH_LEARN = 4;

interface Trainer {
  trainer: Pointer;
  optimizer: Pointer;
  options: TrainerOptions;
  learningRate: number;
  /** The parts of its loss that a data set may change. */
  loss: string;
}

export const trainers = new Handles<Trainer>('trainer', ({ trainer, optimizer }) => {
  c._dia_trainer_free(trainer);
  c._dia_optimizer_free(optimizer);
});

export function lossOptionsIn({ loss = 'mse', classAxis, classWeights, ignoreLabel }: TrainerOptions): Pointer {
  const kind = choice('loss', loss, ['mse', 'l1', 'bce', 'cross-entropy', 'dice']);
  const weights = classWeights && Float32Array.from(classWeights);
  return optionsIn('dia_loss_options', (at, size) => c._dia_loss_options_init(at, size, kind), {
    classAxis,
    classWeights: weights && copyIn(weights),
    classWeightCount: weights?.length,
    ignoredLabel: ignoreLabel,
    hasIgnoredLabel: ignoreLabel !== undefined,
  });
}

/** Gives the trainer this dia_loss_options. The optimiser, with all that it remembers, stays. */
function setLoss(made: Trainer, loss: Pointer): void {
  const { kind, hasIgnoredLabel, ignoredLabel } = read('dia_loss_options', loss);
  const summary = String([kind, hasIgnoredLabel && ignoredLabel]);
  if (summary === made.loss) return;
  const { seed, batchNorm, freeze = [] } = made.options;
  const settings = optionsIn('dia_trainer_options', c._dia_trainer_options_init, { loss, seed });
  c._dia_trainer_free(made.trainer);
  Object.assign(made, { trainer: NULL, loss: '' });
  made.trainer = make((error) => c._dia_trainer_new(model, made.optimizer, settings, error));
  if (batchNorm === 'frozen') check((error) => c._dia_trainer_set_batch_norm(made.trainer, NULL, SWITCH_LEARN, error));
  for (const pattern of [freeze].flat())
    check((error) => c._dia_trainer_freeze(made.trainer, textIn(pattern), true, error));
  made.loss = summary;
}

export const useLoss = (id: number, loss: Pointer): void => setLoss(trainers.get(id), loss);

/** Given the length of an epoch, the optimiser's defaults are the command's, which suit the model's weights. */
export function newTrainer(options: TrainerOptions, stepsInEpoch?: number): number {
  const known = ['loss', 'classAxis', 'classWeights', 'ignoreLabel', 'optimizer', 'freeze', 'batchNorm', 'seed'];
  refuseOthers(Object.fromEntries(Object.entries(options).filter(([name]) => !known.includes(name))));
  if (typeof options.optimizer === 'string')
    throw new DiaboloError('argument', 'optimizer must be an object, such as { kind: "sgd" }');
  const { kind: word = 'adam', ...numbers } = options.optimizer ?? {};
  const kind = choice('optimizer.kind', word, ['sgd', 'adam', 'adamw']);
  const init = (at: Pointer, size: number): void => {
    c._dia_optimizer_options_init(at, size, kind);
    if (stepsInEpoch && numbers.learningRate === undefined)
      c._dia_optimizer_options_suit(at, model, BigInt(stepsInEpoch));
  };
  const rule = optionsIn('dia_optimizer_options', init, numbers);
  const { learningRate = NaN } = read('dia_optimizer_options', rule);
  choice('batchNorm', options.batchNorm ?? 'batch', ['batch', 'frozen']);
  return trainers.add({ trainer: NULL, optimizer: NULL, options, learningRate, loss: '' }, (made) => {
    made.optimizer = make((error) => c._dia_optimizer_new(rule, error));
    setLoss(made, lossOptionsIn(options));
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

export function lossOf(call: typeof c._dia_trainer_step, id: number, batch: Batch): number {
  const loss = allocate(LONG);
  check((error) => call(trainers.get(id).trainer, ...batch, loss, error));
  return view().getFloat64(loss, true);
}

export function step(id: number, inputs: Feed, targets: Feed): number {
  return lossOf(c._dia_trainer_step, id, [...feedIn('input', inputs), ...feedIn('target', targets)]);
}

export function evaluate(id: number, inputs: Feed, targets: Feed): number {
  return lossOf(c._dia_trainer_evaluate, id, [...feedIn('input', inputs), ...feedIn('target', targets)]);
}
