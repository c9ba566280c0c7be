import { DiaboloError } from './error.js';
import type { Model } from './model.js';
import type { Examples, Feed, FitOptions, TrainerOptions } from './types.js';

/** @internal */
export function checkCount(name: string, count: number): void {
  if (!Number.isInteger(count) || count < 1)
    throw new DiaboloError('argument', `${name} must be a whole number from 1, not ${count}`);
}

/** Changes a model's variables in place. A step that fails leaves them as they were. */
export class Trainer {
  readonly model: Model;
  readonly #id: number;

  private constructor(model: Model, id: number) {
    this.model = model;
    this.#id = id;
  }

  static async create(model: Model, options: TrainerOptions = {}): Promise<Trainer> {
    return new Trainer(model, await model.connection.call('newTrainer', [options]));
  }

  /** Updates the model, and gives the loss from before that. Axis 0 is the batch, of any size. */
  step(inputs: Feed, targets: Feed): Promise<number> {
    return this.model.connection.call('step', [this.#id, inputs, targets]);
  }

  /** Gives the loss with the stored statistics, and changes nothing. */
  evaluate(inputs: Feed, targets: Feed): Promise<number> {
    return this.model.connection.call('evaluate', [this.#id, inputs, targets]);
  }

  /** Trains on random crops of pictures, and gives each step's loss. The model can be run between the steps.
   * At the end, the stored statistics are fitted to the weights. */
  async fit(examples: Examples, options: FitOptions = {}): Promise<number[]> {
    const { steps = 100, batchSize = 8, onStep, signal, ...sampling } = options;
    checkCount('steps', steps);
    checkCount('batchSize', batchSize);
    const { connection } = this.model;
    const dataset = await connection.call('newDataset', [this.#id, examples, batchSize, sampling]);
    const losses: number[] = [];
    try {
      while (losses.length < steps && !signal?.aborted) {
        const loss = await connection.call('stepOnDataset', [this.#id, dataset, batchSize, losses.length]);
        losses.push(loss);
        onStep?.(losses.length, loss);
      }
      if (losses.length) await connection.call('fitStatistics', [this.#id, dataset, batchSize]);
    } finally {
      if (connection.isOpen) await connection.call('freeDataset', [dataset]);
    }
    return losses;
  }

  /** Frees the optimiser's state and the working memory. The model keeps what it has learned. */
  async dispose(): Promise<void> {
    if (this.model.connection.isOpen) await this.model.connection.call('freeTrainer', [this.#id]);
  }
}
