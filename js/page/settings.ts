/** What the controls ask for. */

import type { Examples, ImageOptions } from 'diabolo';

import { filesOf, input, select } from './dom.js';
import { decodePicture, pairedTargets } from './files.js';

/** Numbers or fractions, between commas. */
function numbersIn(id: string): number[] | undefined {
  const text = input(id).value.trim();
  if (!text) return undefined;
  const numbers = text.split(',').map((part) =>
    part
      .split('/')
      .map((word) => (word.trim() ? Number(word) : NaN))
      .reduce((a, b) => a / b),
  );
  if (!numbers.every(Number.isFinite)) throw new Error(`"${text}" is not a number, a fraction or a list of them`);
  return numbers;
}

export function imageOptions(): ImageOptions {
  return {
    scale: numbersIn('scale')?.[0],
    mean: numbersIn('mean'),
    std: numbersIn('std'),
    outScale: numbersIn('out-scale')?.[0],
    bgr: input('bgr').checked || undefined,
    luma: input('luma').checked || undefined,
  };
}

export function needsTargets(): boolean {
  return ['targets', 'masks'].includes(select('task').value);
}

/** `shown` serves if no pictures have been chosen. */
export async function chosenExamples(shown: File): Promise<Examples> {
  const files = filesOf('example-files').length ? filesOf('example-files') : [shown];
  const inputs = await Promise.all(files.map(decodePicture));
  const task = select('task').value;
  if (task === 'downscale' || task === 'noise') return { inputs, degrade: task };
  const targets = await Promise.all(pairedTargets(files, filesOf('target-files')).map(decodePicture));
  return task === 'masks' ? { inputs, masks: targets } : { inputs, targets };
}
