/** The loss of each step and its running mean, on a logarithmic scale. */

import { element, say } from './dom.js';

const [LEFT, RIGHT, TOP, BOTTOM] = [70, 512, 8, 148];
const MEAN_STEPS = 10;
const SMALLEST = 1e-12;

function runningMean(losses: number[]): number[] {
  return losses.map((_, i) => {
    const recent = losses.slice(Math.max(i + 1 - MEAN_STEPS, 0), i + 1);
    return recent.reduce((sum, loss) => sum + loss) / recent.length;
  });
}

export function clearCurve(): void {
  for (const id of ['curve-steps', 'curve-mean']) element(id, SVGElement).removeAttribute('points');
  for (const id of ['curve-high', 'curve-low']) say(id, '');
  say('curve-last', 'The loss will be drawn here');
}

export function drawCurve(losses: number[], steps: number): void {
  const low = Math.max(
    losses.reduce((a, b) => Math.min(a, b)),
    SMALLEST,
  );
  const high = losses.reduce((a, b) => Math.max(a, b), 1.01 * low);
  const point = (loss: number, i: number): string => {
    const x = LEFT + ((RIGHT - LEFT) * i) / Math.max(losses.length - 1, MEAN_STEPS);
    const y = BOTTOM - ((BOTTOM - TOP) * Math.log(Math.max(loss, low) / low)) / Math.log(high / low);
    return `${x.toFixed(1)},${y.toFixed(1)}`;
  };
  element('curve-steps', SVGElement).setAttribute('points', losses.map(point).join(' '));
  element('curve-mean', SVGElement).setAttribute('points', runningMean(losses).map(point).join(' '));
  say('curve-high', high.toExponential(2));
  say('curve-low', low.toExponential(2));
  say('curve-last', `step ${losses.length} of ${steps}, loss ${losses[losses.length - 1].toExponential(2)}`);
}
