/** Fine-tuning. It works on a copy in a worker of its own, so the model in use is never harmed, and can still run. */

import { type Assumptions, DiaboloError, type Model, type Score, tune, type TuneOptions } from 'diabolo';

import { chosenBackend } from './backends.js';
import { describeAssumptions, describeScores, showCrops } from './comparison.js';
import { clearCurve, drawCurve } from './curve.js';
import { describeBackend } from './describe.js';
import { block, button, input, say, showError, termsOf, warnIn } from './dom.js';
import { type Loaded, loadVersion, type Version } from './network.js';
import { imageOptions } from './settings.js';
import { chosenExamples, cropFor } from './tasks.js';

const BATCH_SIZE = 4;

type Shown = Parameters<typeof chosenExamples>[0];

interface Run {
  training: AbortController;
  scoring: AbortController;
  assumed?: Assumptions;
  losses: number[];
  scores: Score[];
}

let current: Run | undefined;

export const isTraining = (): boolean => current !== undefined;

function setCurrent(run: Run | undefined): void {
  current = run;
  button('train').disabled = isTraining();
  button('stop').disabled = !isTraining();
  block('train-status').ariaBusy = String(isTraining());
}

/** Abandons the training under way, and clears what the last one showed. */
export function resetTuner(): void {
  current?.training.abort();
  current?.scoring.abort();
  setCurrent(undefined);
  clearCurve();
  showCrops(undefined, undefined);
  block('train-error').hidden = true;
  for (const id of ['train-status', 'train-warnings', 'assumed']) say(id, '');
}

/** The last steps are kept only if they are scored, which for large pictures takes a while. */
export function stopTraining(): void {
  if (!current) return;
  const wasAsked = current.training.signal.aborted;
  (wasAsked ? current.scoring : current.training).abort();
  say(
    'train-status',
    wasAsked || !current.losses.length ? 'Stopping…' : 'Scoring the last steps. Stop again to drop them.',
  );
}

function chosenOptions(): TuneOptions & { steps: number } {
  const [steps, rate] = [input('steps'), input('rate')];
  if (!steps.value || !steps.checkValidity()) throw new Error('Steps must be a whole number from 1.');
  if (!rate.checkValidity()) throw new Error('The learning rate must be a number from 0, or empty.');
  const maskValues = block('mask-label').hidden ? '' : input('mask-values').value.replaceAll(' ', '');
  return {
    steps: steps.valueAsNumber,
    batchSize: BATCH_SIZE,
    optimizer: { learningRate: rate.value ? rate.valueAsNumber : undefined },
    maskValues: maskValues || undefined,
    image: imageOptions(),
  };
}

function watchers(run: Run, model: Model, steps: number, pictures: number): TuneOptions {
  const tell = (text: string): void => void (run.training.signal.aborted || say('train-status', text));
  return {
    signal: run.training.signal,
    scoringSignal: run.scoring.signal,
    onStart(assumed) {
      if (current !== run) return;
      run.assumed = assumed;
      block('assumed').replaceChildren(
        ...termsOf([...describeAssumptions(assumed, pictures), ['Trains on', describeBackend(model)]]),
      );
      tell('Scoring the model as it is…');
    },
    onStep(_, loss) {
      run.losses.push(loss);
      if (current === run) drawCurve(run.losses, steps);
    },
    onScore(score) {
      if (current !== run || !run.assumed) return;
      const [start] = (run.scores = [run.scores[0] ?? score, score]);
      showCrops(start.preview, score.preview);
      tell(`Training: ${describeScores(run.assumed, start.value, score.value)} ${score.step} steps`);
    },
  };
}

async function tuned(run: Run, model: Model, shown: Shown): Promise<{ file?: Blob; scores: string; text: string }> {
  const options = chosenOptions();
  const examples = await chosenExamples(shown);
  const watched = watchers(run, model, options.steps, examples.inputs.length);
  const crop = cropFor(model, examples);
  const result = await tune(model, examples, { ...options, ...watched, crop }).catch((thrown: unknown) => {
    // A model that does not take such crops gets those that the library chooses.
    if (!(crop && !run.assumed && thrown instanceof DiaboloError && thrown.code === 'shape')) throw thrown;
    return tune(model, examples, { ...options, ...watched });
  });
  const [start, last] = run.scores;
  const assumed = run.assumed as Assumptions;
  if (current === run && result.failure) showError('train-error', result.failure);
  if (result.isBetter) {
    if (current === run) showCrops(start.preview, result.preview);
    const scores = describeScores(assumed, result.before, result.after);
    const pictures = `${result.examples} ${result.isHeldOut ? 'held-out' : 'training'} picture${result.examples > 1 ? 's' : ''}`;
    return { file: new Blob([await model.save()]), scores, text: `Fine-tuned: ${scores}, on ${pictures}.` };
  }
  const scores = last?.step ? `: ${describeScores(assumed, result.before, last.value)}` : '';
  const advice = run.training.signal.aborted ? '' : ' Try a lower learning rate, or other pictures.';
  return { scores, text: `Training made it no better${scores}. The model is as it was.${advice}` };
}

/** Only a model that scores better becomes a version. */
export async function train({ network, version }: Loaded, shown: Shown, use: (tuned: Version) => void): Promise<void> {
  resetTuner();
  const run = { training: new AbortController(), scoring: new AbortController(), losses: [], scores: [] };
  setCurrent(run);
  say('train-status', 'Preparing…');
  let model;
  try {
    const backend = (await chosenBackend()) === 'gpu' ? 'gpu' : 'cpu';
    model = await loadVersion(network, version, { backend, onWarning: warnIn('train-warnings') });
    const { file, scores, text } = await tuned(run, model, shown);
    if (current !== run) return;
    say('train-status', text);
    if (!file) return;
    const made = { title: `Fine-tuned ${network.versions.length}: ${scores}`, file, parent: version, isSaved: false };
    network.versions.push(made);
    use(made);
  } catch (thrown) {
    if (current !== run) return;
    const isStopped = thrown instanceof DiaboloError && thrown.code === 'cancelled';
    say('train-status', isStopped ? 'Stopped. The model is as it was.' : '');
    if (!isStopped) showError('train-error', thrown);
  } finally {
    void model?.dispose();
    if (current === run) setCurrent(undefined);
  }
}
