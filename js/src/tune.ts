import type { Model } from './model.js';
import { checkCount } from './trainer.js';
import type { Examples, TuneOptions, TuneResult } from './types.js';
import type { TuneReport } from './worker/tuning.js';

/** Fine-tunes a model on pictures, and leaves it as it scored best, which may be as it began. */
export async function tune(model: Model, examples: Examples, options: TuneOptions = {}): Promise<TuneResult> {
  const { steps = 200, batchSize = 8, onStart, onStep, onScore, signal, scoringSignal, ...rest } = options;
  const { crop, flip, noise, maskValues, image, ...trainer } = rest;
  checkCount('steps', steps);
  checkCount('batchSize', batchSize);
  const onProgress = (report: TuneReport): void => {
    if ('assumptions' in report) onStart?.(report.assumptions);
    else if ('score' in report) onScore?.(report.score);
    else onStep?.(report.step, report.loss);
  };
  const plan = { steps, batchSize, trainer, sampling: { crop, flip, noise, maskValues, image } };
  return model.connection.call('tune', [examples, plan], { onProgress, signals: [signal, scoringSignal] });
}
