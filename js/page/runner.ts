/** Runs of the model on the picture. A new one stops the one under way, so no control ever has to wait. */

import { describeBackend } from './describe.js';
import { block, button, pointerAtRest, say, showError } from './dom.js';
import type { Loaded } from './network.js';
import type { Decoded } from './pictures/codec.js';
import { downloadOutput, figuresOf, isPicture, type Results } from './results.js';
import { imageOptions } from './settings.js';

let stopper = new AbortController();
let latest: Promise<Results | undefined> = Promise.resolve(undefined);

/** What is on show may be about to be replaced, so this saves what the latest run gives. */
async function save(name: string): Promise<void> {
  // An edit that this click has ended starts its run only now.
  await pointerAtRest();
  const results = await latest;
  if (results && Object.hasOwn(results.outputs, name))
    await downloadOutput(results, name).catch((thrown: unknown) => showError('error', thrown));
}

async function attempt(loaded: Loaded, picture: Decoded, signal: AbortSignal): Promise<Results | undefined> {
  const { model } = loaded;
  const onProgress = (share: number): void => {
    if (!signal.aborted) say('status', `Running: ${Math.round(100 * share)}%`);
  };
  try {
    const start = performance.now();
    const outputs = await model.imageOutputs(picture, { ...imageOptions(), onProgress, signal });
    const time = performance.now() - start;
    const figures = await figuresOf({ loaded, picture, outputs }, save);
    await pointerAtRest();
    signal.throwIfAborted();
    block('output-row').hidden = !Object.values(outputs).some(isPicture);
    end(`${time.toFixed(0)} ms on ${describeBackend(model)}`, figures);
    return { loaded, picture, outputs };
  } catch (thrown) {
    await pointerAtRest();
    if (signal.aborted) return undefined;
    block('output-row').hidden = false;
    end(describeBackend(model), []);
    showError('error', thrown);
    return undefined;
  }
}

function end(status: string, figures: HTMLElement[]): void {
  say('status', status);
  block('results').replaceChildren(...figures);
  block('results').classList.remove('stale');
  button('stop-run').disabled = true;
}

export function stopRun(): void {
  stopper.abort();
  end('Stopped', []);
}

export async function run(loaded: Loaded, picture: Decoded): Promise<void> {
  stopper.abort();
  stopper = new AbortController();
  say('status', 'Running…');
  block('results').classList.add('stale');
  button('stop-run').disabled = false;
  await (latest = attempt(loaded, picture, stopper.signal));
}
