/** The user's model: the file that was chosen, and each version that fine-tuning has made of it. */

import { DiaboloError, load, type LoadOptions, type Model, type Precision } from 'diabolo';

import { chosenBackend } from './backends.js';
import { describeModel } from './describe.js';
import { block, button, create, select, termsOf, warnIn } from './dom.js';
import { download, stemOf } from './files.js';
import type { Labels } from './labels.js';

export interface Version {
  title: string;
  file: Blob;
  /** The version that it was tuned from. */
  parent?: Version;
  isSaved: boolean;
}

export interface Network {
  name: string;
  /** Files that may hold the original's weights. */
  data: File[];
  versions: Version[];
  labels?: Labels;
}

/** A version, loaded for runs. */
export interface Loaded {
  network: Network;
  version: Version;
  model: Model;
}

export function newNetwork(file: File, data: File[]): Network {
  return { name: file.name, data, versions: [{ title: 'Original', file, isSaved: true }] };
}

/** The error for a model whose external data has not been chosen yet. */
export class MissingData extends Error {}

export async function loadVersion(network: Network, version: Version, options: LoadOptions): Promise<Model> {
  const externalData = Object.fromEntries(network.data.map((file) => [file.name, file]));
  const backend = await chosenBackend();
  const precision = select('precision').value as Precision;
  try {
    return await load(version.file, { backend, precision, externalData, ...options });
  } catch (cause) {
    if (!(cause instanceof DiaboloError && cause.missingFile))
      throw new Error(`${network.name}: ${(cause as Error).message}`, { cause });
    throw new MissingData(`${network.name} keeps its weights in ${cause.missingFile}. Choose or drop that file too.`);
  }
}

export async function loadForRuns(network: Network, version: Version): Promise<Loaded> {
  block('warnings').replaceChildren();
  return { network, version, model: await loadVersion(network, version, { onWarning: warnIn('warnings') }) };
}

/** A version lives on in those that were tuned from it, unless it is the one in use. */
export function hasUnsavedWork({ network: { versions }, version }: Loaded): boolean {
  return versions.some(
    (each) => !each.isSaved && (each === version || !versions.some(({ parent }) => parent === each)),
  );
}

export function showNetwork({ network: { name, versions }, version, model }: Loaded): void {
  block('facts').replaceChildren(...termsOf(describeModel(name, model)));
  select('backend').value = model.backend;
  select('precision').value = model.precision;
  select('version').replaceChildren(...versions.map(({ title }) => create('option', {}, title)));
  select('version').selectedIndex = versions.indexOf(version);
  select('version').hidden = versions.length === 1;
  button('go-back').hidden = !version.parent;
  button('download').disabled = false;
}

/** A model with external data becomes one file. */
export async function downloadVersion({ network, version }: Loaded): Promise<void> {
  let { file } = version;
  if (!version.parent && network.data.length) {
    const model = await loadVersion(network, version, { backend: 'cpu', threads: 1, onWarning: () => undefined });
    file = new Blob([await model.save().finally(() => model.dispose())]);
  }
  download(file, `${stemOf(network.name)}${version.parent ? '-tuned' : ''}.onnx`);
  version.isSaved = true;
}
