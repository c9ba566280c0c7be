/** What is in use, and what each control does to it. No control is disabled for work: the latest request wins. */

import { watchBackend } from './backends.js';
import { block, button, canvas, onFiles, pointerAtRest, say, select, showError } from './dom.js';
import { fetchFile, kindOf } from './files.js';
import { readLabels } from './labels.js';
import {
  downloadVersion,
  hasUnsavedWork,
  type Loaded,
  loadForRuns,
  MissingData,
  type Network,
  newNetwork,
  showNetwork,
  type Version,
} from './network.js';
import { type Decoded, decodePicture } from './pictures/codec.js';
import { bitmapOf, draw } from './pictures/draw.js';
import { run, stopRun } from './runner.js';
import { showSettings, watchSettings } from './settings.js';
import { offerTasks, watchTasks } from './tasks.js';
import { isTraining, resetTuner, stopTraining, train } from './tuner.js';

let loaded: Loaded | undefined;
/** What the latest request asks for, which may still be loading. */
let wanted: Omit<Loaded, 'model'> | undefined;
let picture: { file: File; pixels: Decoded } | undefined;
let wantedPicture: File | undefined;
/** A model that waits for its external data, or such data that waits for its model. */
let waiting: { network?: Network; data: File[] } = { data: [] };
let actions = 0;

const hasWorkToLose = (): boolean => isTraining() || (loaded !== undefined && hasUnsavedWork(loaded));

/** Makes some changes, shows why any of them failed, and runs the model on what is then in use. */
async function act(...changes: (Promise<unknown> | undefined)[]): Promise<void> {
  block('status').ariaBusy = String(++actions > 0);
  const failures = (await Promise.allSettled(changes.filter((change) => change !== undefined))).filter(
    (change) => change.status === 'rejected',
  );
  await pointerAtRest();
  block('error').hidden = true;
  if (failures.length) showError('error', failures.map(({ reason }) => (reason as Error).message).join('\n'));
  if (loaded && picture) await run(loaded, picture.pixels);
  else say('status', '');
  block('status').ariaBusy = String(--actions > 0);
}

/** The model in use stays until its successor has loaded. */
async function use(network: Network, version: Version): Promise<void> {
  const request = (wanted = { network, version });
  const asked = performance.now();
  say('status', `Loading ${network.name}…`);
  let next: Loaded | undefined;
  try {
    next = await loadForRuns(network, version);
    const isNew = network !== loaded?.network;
    const [rules, tasks] = await Promise.all([next.model.imageOptions(), isNew && next.model.tasks()]);
    await pointerAtRest();
    if (wanted !== request) return;
    showSettings(rules, next.model, isNew ? asked : 0);
    if (tasks) {
      resetTuner();
      offerTasks(tasks);
    }
    [loaded, next] = [next, loaded];
    showNetwork(loaded);
  } catch (thrown) {
    if (wanted !== request) return;
    wanted = loaded;
    if (loaded) showNetwork(loaded);
    if (thrown instanceof MissingData) waiting = { network, data: network.data };
    throw thrown;
  } finally {
    void next?.model.dispose();
  }
}

function useModel(file: File | undefined, data: File[]): Promise<void> | undefined {
  const network = file ? newNetwork(file, []) : waiting.network;
  waiting.data = [...waiting.data, ...data];
  if (!network) {
    const name = data[0].name;
    return Promise.reject(
      new Error(`${name} is no picture or model. If it holds weights, choose their .onnx file too.`),
    );
  }
  const question = `Load ${network.name}? The fine-tuning of ${loaded?.network.name} has not been downloaded, and will be lost.`;
  if (hasWorkToLose() && !confirm(question)) return undefined;
  network.data = waiting.data;
  waiting = { data: [] };
  return use(network, network.versions[0]);
}

async function usePicture(file: File): Promise<void> {
  wantedPicture = file;
  const decoded = await decodePicture(file);
  const bitmap = await bitmapOf(decoded, decoded.notes);
  await pointerAtRest();
  if (wantedPicture !== file) return;
  picture = { file, pixels: decoded };
  draw(canvas('before'), bitmap);
  say('before-caption', `Before: ${file.name}, ${decoded.width} × ${decoded.height}`);
}

async function useLabels(file: File): Promise<void> {
  const network = wanted?.network;
  if (network) network.labels = await readLabels(file);
}

function useFiles(files: File[], kindOfFile = kindOf): void {
  const all = (kind: ReturnType<typeof kindOf>): File[] => files.filter((file) => kindOfFile(file) === kind);
  const [[model], data, [photo], [labels]] = [all('model'), all('data'), all('picture'), all('labels')];
  const loading = model || data.length ? useModel(model, data) : undefined;
  const isDeclined = model && !loading;
  if (isDeclined && !photo) return;
  void act(loading, photo && usePicture(photo), labels && !isDeclined ? useLabels(labels) : undefined);
}

function useVersion(version: Version | undefined): void {
  if (wanted && version && wanted.network.versions.includes(version)) void act(use(wanted.network, version));
}

onFiles('picture-file', (files) => useFiles(files, () => 'picture'));
onFiles('labels-file', (files) => useFiles(files, () => 'labels'));
onFiles('model-file', (files) => useFiles(files));
watchSettings(() => void act());
watchTasks();
watchBackend(() => useVersion(wanted?.version));
select('precision').onchange = () => useVersion(wanted?.version);
select('version').onchange = () => useVersion(loaded?.network.versions[select('version').selectedIndex]);
button('go-back').onclick = () => useVersion(loaded?.version.parent);
button('run').onclick = () => void act();
button('stop-run').onclick = stopRun;
button('train').onclick = () => void (loaded && train(loaded, picture, useVersion));
button('stop').onclick = stopTraining;
button('download').onclick = () => {
  block('model-error').hidden = true;
  if (loaded) downloadVersion(loaded).catch((thrown: unknown) => showError('model-error', thrown));
};

addEventListener('submit', (event) => event.preventDefault());
addEventListener('beforeunload', (event) => hasWorkToLose() && event.preventDefault());
document.addEventListener('dragover', (event) => {
  event.preventDefault();
  document.body.classList.add('dragging');
});
document.addEventListener('dragleave', () => document.body.classList.remove('dragging'));
document.addEventListener('drop', (event) => {
  document.body.classList.remove('dragging');
  if (event.target instanceof HTMLInputElement && event.target.type === 'file') return;
  event.preventDefault();
  const files = Array.from(event.dataTransfer?.files ?? []);
  if (files.length) useFiles(files);
});

/** What the user chooses meanwhile comes first. */
async function useDemo(): Promise<void> {
  const [model, photo] = await Promise.all([
    fetchFile(new URL('../../demo/upscaler.onnx', import.meta.url), 'upscaler.onnx'),
    fetchFile(new URL('../../demo/cat.png', import.meta.url), 'cat.png'),
  ]);
  const network = newNetwork(model, []);
  await Promise.all([
    wanted ? undefined : use(network, network.versions[0]),
    wantedPicture ? undefined : usePicture(photo),
  ]);
}

void act(useDemo());
