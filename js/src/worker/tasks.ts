/** What a model can be taught from pictures. The C library says, by preparing a small data set of each kind. */

import { DiaboloError } from '../error.js';
import type { Examples, Raster, Task } from '../types.js';
import { addDataset, datasets, describe } from './datasets.js';
import { c } from './engine.js';
import { allocate } from './heap.js';
import { imageOptions } from './images.js';
import { description, model } from './model.js';
import { read, sizeOf } from './structs.js';

const LEAST_SIDE = 128;

/** The classes that the data set finds in the output, or undefined if it is refused. */
async function tryExamples(examples: Examples, maskValues?: string): Promise<number | undefined> {
  let classes;
  try {
    const plan = { trainer: {}, sampling: { maskValues, flip: false } };
    await datasets.free(await addDataset(examples, plan, (dataset) => (classes = describe(dataset).classes)));
  } catch (thrown) {
    if (!(thrown instanceof DiaboloError) || thrown.code === 'device') throw thrown;
  }
  return classes;
}

function hasWeights(): boolean {
  const counts = allocate(sizeOf('dia_parameter_info'));
  c._dia_model_count_parameters(model, counts, sizeOf('dia_parameter_info'));
  return read('dia_parameter_info', counts).learned > 0;
}

export async function tasks(): Promise<Task[]> {
  if (description.inputs.length !== 1 || !hasWeights()) return [];
  const shape = description.inputs[0].shape ?? [];
  const side = Math.max(LEAST_SIDE, ...shape.filter((size) => typeof size === 'number'));
  const stripes: Raster = { width: side, height: side, channels: 1, data: new Uint8Array(side * side) };
  stripes.data.fill(1, (side * side) >> 1);
  const inputs = [stripes];
  const classes = await tryExamples({ inputs, masks: inputs }, '0=0,1=1');
  const masks: Task[] = classes === undefined ? [] : ['masks'];
  const { logits, palette } = imageOptions();
  if (classes && (logits || palette || 'diabolo.mask_values' in description.metadata)) return masks;
  if ((await tryExamples({ inputs, degrade: 'downscale' })) === undefined) {
    const labelled = !classes && (await tryExamples({ inputs: [stripes, stripes], labels: [0, 1] })) !== undefined;
    return labelled ? ['labels'] : masks;
  }
  const takesColor = [shape[shape.length - 3], shape.at(-1)].includes(3);
  if (takesColor && classes && classes !== 3) return ['masks', 'targets'];
  const noise: Task[] = (await tryExamples({ inputs, degrade: 'noise' })) === undefined ? [] : ['noise'];
  return ['downscale', ...noise, 'targets', ...masks];
}
