import { type Backend, DiaboloError, load, type Model, type ModelSource, Trainer } from 'diabolo';

import { clearCurve, drawCurve } from './curve.js';
import { describeBackend, describeModel, describeValues } from './describe.js';
import { block, button, draw, element, filesOf, input, say, select, showTerms, withText } from './dom.js';
import { decodePicture, download, fetchFile, stemOf } from './files.js';
import { chosenExamples, imageOptions, needsTargets } from './settings.js';

const BATCH_SIZE = 4;
const CROP = 64;

let network: { file: File; model: Model; isTuned: boolean } | undefined;
let picture: { file: File; pixels: ImageData } | undefined;
let isBusy = false;

function setBusy(busy: boolean): void {
  isBusy = busy;
  block('status').ariaBusy = String(busy);
  for (const id of ['run-controls', 'tune-controls', 'image-controls'])
    element(id, HTMLFieldSetElement).disabled = busy;
  for (const id of ['train', 'download']) button(id).disabled = busy || !network;
}

/** Does one thing at a time, and shows why it failed. */
async function act(action: () => Promise<void>): Promise<void> {
  if (isBusy) return;
  setBusy(true);
  block('error').hidden = true;
  try {
    await action();
  } catch (thrown) {
    say('status', network ? describeBackend(network.model) : '');
    say('error', thrown instanceof Error ? thrown.message : String(thrown));
    block('error').hidden = false;
  }
  setBusy(false);
}

/** The model in use stays until its successor has loaded. */
async function useModel(file: File, tuned?: ModelSource): Promise<void> {
  say('status', `Loading ${file.name}…`);
  block('warnings').replaceChildren();
  const onWarning = (message: string): void => block('warnings').append(withText('li', message));
  try {
    const model = await load(tuned ?? file, { backend: select('backend').value as Backend, onWarning });
    await network?.model.dispose();
    network = { file, model, isTuned: tuned !== undefined };
    if (!network.isTuned) clearCurve();
    showTerms('facts', describeModel(file.name, model));
  } catch (cause) {
    throw new Error(`${file.name}: ${(cause as Error).message}`, { cause });
  } finally {
    select('backend').value = network?.model.backend ?? 'cpu';
  }
}

async function usePicture(file: File): Promise<void> {
  picture = { file, pixels: await decodePicture(file) };
  draw('before', picture.pixels);
  say('before-caption', `Before: ${file.name}, ${picture.pixels.width} × ${picture.pixels.height}`);
}

async function run(): Promise<void> {
  block('after').hidden = block('values').hidden = true;
  say('after-caption', 'After');
  if (!network || !picture) return;
  const { model } = network;
  const onProgress = (share: number): void => say('status', `Running: ${Math.round(100 * share)}%`);
  const options = { ...imageOptions(), onProgress };
  let start = performance.now();
  try {
    const result = await model.runImage(picture.pixels, options);
    draw('after', result);
    say('after-caption', `After${network.isTuned ? ', fine-tuned' : ''}: ${result.width} × ${result.height}`);
    block('after').hidden = false;
  } catch (thrown) {
    // An output that is no picture, such as a classifier's, still has values.
    if (!(thrown instanceof DiaboloError && thrown.code === 'shape')) throw thrown;
    start = performance.now();
    showTerms('values', describeValues(await model.imageValues(picture.pixels, options)));
    say('after-caption', 'After: the largest values');
    block('values').hidden = false;
  }
  say('status', `${(performance.now() - start).toFixed(0)} ms on ${describeBackend(model)}`);
}

async function useFiles(files: File[]): Promise<void> {
  const isModel = (file: File): boolean => /\.onnx$/i.test(file.name);
  const [modelFile, pictureFile] = [files.find(isModel), files.find((file) => !isModel(file))];
  if (modelFile) await useModel(modelFile);
  if (pictureFile) await usePicture(pictureFile);
  await run();
}

async function train(): Promise<void> {
  if (!network || !picture) return;
  const tuning = network;
  const examples = await chosenExamples(picture.file);
  const steps = input('steps').valueAsNumber;
  const hasFreeSize = tuning.model.inputs[0].shape?.slice(1).some((size) => typeof size !== 'number') ?? true;
  const side = examples.inputs.reduce((least, { width, height }) => Math.min(least, width / 2, height / 2), CROP);
  const trainer = await Trainer.create(tuning.model, {
    loss: 'masks' in examples ? 'cross-entropy' : 'mse',
    optimizer: { learningRate: input('rate').valueAsNumber },
    // Batches this small would give poor statistics.
    batchNorm: 'frozen',
  });
  const stop = new AbortController();
  const losses: number[] = [];
  Object.assign(button('stop'), { disabled: false, onclick: () => stop.abort() });
  say('status', 'Training on WebAssembly…');
  try {
    await trainer.fit(examples, {
      steps,
      batchSize: BATCH_SIZE,
      crop: hasFreeSize && side === CROP ? [CROP, CROP] : undefined,
      image: imageOptions(),
      signal: stop.signal,
      onStep(_, loss) {
        tuning.isTuned = true;
        losses.push(loss);
        drawCurve(losses, steps);
      },
    });
  } finally {
    button('stop').disabled = true;
    await trainer.dispose();
  }
  await run();
}

async function changeBackend(): Promise<void> {
  if (network) await useModel(network.file, network.isTuned ? await network.model.save() : undefined);
  await run();
}

async function save(): Promise<void> {
  if (network) download(await network.model.save(), `${stemOf(network.file)}${network.isTuned ? '-tuned' : ''}.onnx`);
}

function on(id: string, event: string, action: () => Promise<void>): void {
  block(id).addEventListener(event, () => void act(action));
}

on('picture-file', 'change', () => useFiles(filesOf('picture-file')));
on('model-file', 'change', async () => {
  for (const file of filesOf('model-file')) await useModel(file);
  await run();
});
on('backend', 'change', changeBackend);
on('image-controls', 'change', run);
on('run', 'click', run);
on('train', 'click', train);
on('download', 'click', save);
select('task').addEventListener('change', () => (block('target-label').hidden = !needsTargets()));

document.addEventListener('dragover', (event) => {
  event.preventDefault();
  if (event.dataTransfer && isBusy) event.dataTransfer.dropEffect = 'none';
  document.body.classList.toggle('dragging', !isBusy);
});
document.addEventListener('dragleave', () => document.body.classList.remove('dragging'));
document.addEventListener('drop', (event) => {
  document.body.classList.remove('dragging');
  if (event.target instanceof HTMLInputElement && event.target.type === 'file') return;
  event.preventDefault();
  const files = Array.from(event.dataTransfer?.files ?? []);
  if (files.length) void act(() => useFiles(files));
});

void act(async () =>
  useFiles(
    await Promise.all([
      fetchFile(new URL('../../demo/upscaler.onnx', import.meta.url), 'upscaler.onnx'),
      fetchFile(new URL('../../demo/cat.png', import.meta.url), 'cat.png'),
    ]),
  ),
);
