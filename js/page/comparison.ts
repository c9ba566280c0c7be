/** What fine-tuning assumed, and what it did to the score and to some fixed crops. */

import { type Assumptions, type Raster, toImageData } from 'diabolo';

import { block, canvas, type Terms } from './dom.js';

const METRICS = { psnr: 'PSNR', iou: 'IoU', accuracy: 'Accuracy' };

export function describeScores({ metric }: Assumptions, before: number, after: number): string {
  const text = (score: number): string =>
    Number.isNaN(score) ? 'no score' : metric === 'psnr' ? `${score.toFixed(2)} dB` : score.toFixed(3);
  return `${METRICS[metric]} ${text(before)} before, ${text(after)} after`;
}

export function describeAssumptions(assumed: Assumptions, pictures: number): Terms {
  const { size, heldOut, shares, maskValues, parameters } = assumed;
  const count = (number: number): string => number.toLocaleString('en');
  const classes = shares.flatMap((share, i) => (share ? `${i}: ${(100 * share).toFixed(1)}%` : []));
  const terms: Terms = [
    ['Pictures', `${pictures - heldOut} to train on, ${heldOut || 'none'} held out`],
    ['Size', `${assumed.isCropped ? 'crops of' : 'whole pictures at'} ${size[1]} × ${size[0]}`],
    ['Mask values', maskValues.replaceAll(',', ', ')],
    ['Classes', classes.join(', ')],
    ['Loss', `${assumed.loss}, at a rate of ${assumed.learningRate}`],
    ['Parameters', `${count(parameters.learned)} learn, ${count(parameters.fixed + parameters.frozen)} stay fixed`],
  ];
  return terms.filter(([, text]) => text);
}

/** A preview has three columns: input, output and target. This shows the outputs of two side by side. */
export function showCrops(before: Raster | undefined, after: Raster | undefined): void {
  block('comparison').hidden = !before || !after;
  if (!before || !after) return;
  const third = Math.round(before.width / 3);
  const context = Object.assign(canvas('crops'), { width: before.width + third, height: before.height }).getContext(
    '2d',
  );
  context?.putImageData(toImageData(after), third, 0);
  context?.putImageData(toImageData(before), 0, 0, 0, 0, 2 * third, before.height);
}
