/** What the fine-tuning controls ask for. */

import type { Examples, Model, Task } from 'diabolo';

import { block, create, input, onFiles, say, select } from './dom.js';
import { pairedTargets } from './files.js';
import { type Decoded, decodePicture } from './pictures/codec.js';

const TITLES: Partial<Record<Task, string>> = {
  downscale: 'Restore shrunken pictures',
  noise: 'Remove noise',
  targets: 'Match target pictures',
  masks: 'Match masks',
};

const chosen = { example: [] as File[], target: [] as File[] };

function showChoice(): void {
  const names = (files: File[]): string => (files.length > 1 ? `${files.length} files` : files[0]?.name);
  const task = select('task').value;
  say('example-names', names(chosen.example) ?? 'the one above');
  say('target-names', names(chosen.target) ?? 'named as the pictures');
  block('target-label').hidden = task !== 'targets' && task !== 'masks';
  block('mask-label').hidden = task !== 'masks';
}

export function watchTasks(): void {
  for (const kind of ['example', 'target'] as const)
    onFiles(`${kind}-files`, (files) => {
      chosen[kind] = files;
      showChoice();
    });
  select('task').onchange = showChoice;
}

export function offerTasks(tasks: Task[]): void {
  const offered = tasks.filter((task) => task in TITLES);
  select('task').replaceChildren(...offered.map((value) => create('option', { value }, TITLES[value] ?? '')));
  block('tuner').hidden = !offered.length;
  block('no-task').hidden = offered.length > 0;
  say(
    'no-task',
    tasks.includes('labels')
      ? 'This model is a classifier. The command fine-tunes those, on a folder for each class: diabolo train.'
      : 'This page fine-tunes models that have weights, take one picture and give a picture or a mask.',
  );
  input('mask-values').value = '';
  showChoice();
}

/** `shown` serves if no pictures have been chosen. */
export async function chosenExamples(shown: { file: File; pixels: Decoded } | undefined): Promise<Examples> {
  const task = select('task').value;
  const files = chosen.example.length ? chosen.example : shown ? [shown.file] : [];
  if (!files.length) throw new Error('Choose pictures to train on.');
  const targetFiles = task === 'targets' || task === 'masks' ? pairedTargets(files, chosen.target) : [];
  const [inputs, targets] = await Promise.all([
    Promise.all(files.map(async (file) => (file === shown?.file ? shown.pixels : decodePicture(file)))),
    Promise.all(targetFiles.map((file) => decodePicture(file, task === 'masks'))),
  ]);
  if (task === 'downscale' || task === 'noise') return { inputs, degrade: task };
  return task === 'masks' ? { inputs, masks: targets } : { inputs, targets };
}

const CROP = 64;

/** Small crops make quick steps. A segmenter needs to see more, and gets those that the library chooses. */
export function cropFor(model: Model, examples: Examples): [number, number] | undefined {
  const hasFreeSize = model.inputs[0].shape?.slice(1).some((size) => typeof size !== 'number') ?? true;
  const fits = examples.inputs.every(({ width, height }) => Math.min(width, height) >= 2 * CROP);
  return hasFreeSize && fits && !('masks' in examples) ? [CROP, CROP] : undefined;
}
