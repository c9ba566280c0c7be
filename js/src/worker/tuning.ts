/** Fine-tuning, by the C library's loop over epochs. It is one request, which reports as it goes. */

import { DiaboloError } from '../error.js';
import type { Assumptions, Examples, SamplingOptions, Score, TrainerOptions, TuneResult } from '../types.js';
import { addDataset, adopt, datasets, describe } from './datasets.js';
import { c, type Pointer, waitFor } from './engine.js';
import { afterRequest, allocate, LONG, longsAt, NULL, view } from './heap.js';
import { rasterOut } from './pictures.js';
import { isWanted, postReport } from './replies.js';
import { awaitCheck, optionsIn, read, sizeOf } from './structs.js';
import { freedAfterRequest } from './tensors.js';
import { newTrainer, trainers } from './trainers.js';

const METRICS = ['psnr', 'iou', 'accuracy'] as const;
/** Few examples are visited several times in an epoch, so that scoring does not take most of the time. */
const STEPS_IN_EPOCH = 50;
/** As the command does, it holds out a tenth of this many examples or more. */
const ENOUGH_TO_HOLD_OUT = 20;
/** The request's two signals. */
const [STOP_TRAINING, STOP_SCORING] = [0, 1];

export interface TunePlan {
  steps: number;
  batchSize: number;
  trainer: TrainerOptions;
  sampling: SamplingOptions;
}

export type TuneReport = { assumptions: Assumptions } | { step: number; loss: number } | { score: Score };

function assumptionsOf(id: number, dataset: Pointer, heldOut: number): Assumptions {
  const { trainer, learningRate, options } = trainers.get(id);
  const { window, metric, isCropped, loss } = describe(dataset);
  const { classes, shares, maskValues } = read('dia_target_info', c._dia_dataset_describe_target(dataset, 0));
  const counts = allocate(sizeOf('dia_parameter_info'));
  c._dia_trainer_count_parameters(trainer, counts, sizeOf('dia_parameter_info'));
  return {
    loss:
      options.loss ?? (c.UTF8ToString(c._dia_loss_name(read('dia_loss_options', loss).kind)) as Assumptions['loss']),
    metric: METRICS[metric - 1],
    learningRate,
    size: longsAt(window, 2) as [number, number],
    isCropped,
    heldOut,
    shares: Array.from({ length: shares ? classes : 0 }, (_, i) => view().getFloat64(shares + i * LONG, true)),
    maskValues,
    parameters: read('dia_parameter_info', counts),
  };
}

/** The loop under way. A callback must not throw through C. */
let loop: Record<'steps' | 'stepsInEpoch' | 'samples' | 'batchSize' | 'step' | 'lossSum', number> & {
  result?: TuneResult;
};
let callbacks: Record<'onStart' | 'onReport' | 'onEnd' | 'onProgress', Pointer> | undefined;

const previewOut = (sheet: Pointer): Score['preview'] => (sheet ? rasterOut(sheet) : undefined);
const scoreOf = (step: number, value: number, sheet: Pointer): Score => ({ step, value, preview: previewOut(sheet) });

function onStart(sheet: Pointer, report: Pointer): boolean {
  postReport({ score: scoreOf(0, read('dia_loop_report', report).metric, sheet) } satisfies TuneReport);
  return isWanted(STOP_TRAINING);
}

function onReport(sheet: Pointer, report: Pointer): boolean {
  const { step, loss: mean, metric, endsEpoch } = read('dia_loop_report', report);
  if (endsEpoch) {
    postReport({ score: scoreOf(step, metric, sheet) } satisfies TuneReport);
    loop.lossSum = 0;
    return step < loop.steps && isWanted(STOP_TRAINING);
  }
  // The report has the mean of the epoch so far, whose last batch may be smaller.
  const before = ((step - 1) % loop.stepsInEpoch) * loop.batchSize;
  const seen = Math.min(before + loop.batchSize, loop.samples);
  postReport({ step, loss: (mean * seen - loop.lossSum) / (seen - before) } satisfies TuneReport);
  Object.assign(loop, { step, lossSum: mean * seen });
  return (step < loop.steps || seen === loop.samples) && isWanted(STOP_TRAINING);
}

function onEnd(_: Pointer, result: Pointer): void {
  const { startMetric, metric, epoch, examples, isHeldOut } = read('dia_loop_result', result);
  loop.result = { before: startMetric, after: metric, isBetter: epoch > 0, examples, isHeldOut };
}

/** Before the first step there is nothing to keep. */
const onProgress = (): boolean => isWanted(STOP_SCORING) && (loop.step > 0 || isWanted(STOP_TRAINING));

export async function tune(examples: Examples, { steps, batchSize, ...plan }: TunePlan): Promise<TuneResult> {
  const count = examples.inputs?.length ?? 0;
  const validationCount = count >= ENOUGH_TO_HOLD_OUT ? Math.round(count / 10) : 0;
  const repeats = Math.ceil((Math.min(steps, STEPS_IN_EPOCH) * batchSize) / Math.max(count - validationCount, 1));
  const datasetId = await addDataset(examples, { ...plan, repeats, validationCount });
  afterRequest(() => datasets.free(datasetId));
  const { dataset } = datasets.get(datasetId);
  const [samples] = longsAt(describe(dataset).samples, 1);
  const stepsInEpoch = Math.ceil(samples / batchSize);
  const id = await newTrainer(plan.trainer, stepsInEpoch);
  afterRequest(() => trainers.free(id));
  await adopt(id, dataset);
  postReport({ assumptions: assumptionsOf(id, dataset, validationCount) } satisfies TuneReport);

  callbacks ??= {
    onStart: c.addFunction(onStart, 'iii'),
    onReport: c.addFunction(onReport, 'iii'),
    onEnd: c.addFunction(onEnd, 'vii'),
    onProgress: c.addFunction(onProgress, 'iiii'),
  };
  const epochs = Math.ceil(steps / stepsInEpoch);
  const options = optionsIn('dia_loop_options', c._dia_loop_options_init, { epochs, batchSize, ...callbacks });
  const { trainer } = trainers.get(id);
  c._bridge_add_previews(options, trainer, dataset);
  loop = { steps, stepsInEpoch, samples, batchSize, step: 0, lossSum: 0 };
  let failure: DiaboloError | undefined;
  try {
    await awaitCheck(c._dia_trainer_run_epochs, trainer, dataset, options);
  } catch (thrown) {
    if (!(thrown instanceof DiaboloError && loop.result && ['cancelled', 'numeric'].includes(thrown.code)))
      throw thrown;
    failure = thrown;
  }
  const result = loop.result as TuneResult;
  return {
    ...result,
    preview: previewOut(freedAfterRequest(await waitFor(c._dia_trainer_preview, trainer, dataset, NULL))),
    ...(failure?.code === 'numeric' && { failure: failure.message }),
  };
}
