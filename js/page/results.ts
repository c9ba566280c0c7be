/** A run's outputs, each shown with a button that downloads it. */

import type { Raster, Tensor } from 'diabolo';

import { describeValues } from './describe.js';
import { create, termsOf } from './dom.js';
import { download, encodeArray, stemOf } from './files.js';
import type { Labels } from './labels.js';
import type { Loaded } from './network.js';
import type { Chunk } from './pictures/chunks.js';
import { type Decoded, encodePicture } from './pictures/codec.js';
import { bitmapOf, draw } from './pictures/draw.js';

export interface Results {
  loaded: Loaded;
  picture: Decoded;
  outputs: Record<string, Raster | Tensor>;
}

export const isPicture = (output: Raster | Tensor): output is Raster => 'width' in output;

/** A mask is no photograph, and gets none. */
function notesFor(output: Raster, { notes }: Decoded): Chunk[] {
  return output.isMask ? [] : notes;
}

export async function downloadOutput({ loaded, picture, outputs }: Results, name: string): Promise<void> {
  const output = outputs[name];
  const parts = [stemOf(picture.name ?? ''), stemOf(loaded.network.name)];
  if (loaded.version.parent) parts.push('tuned');
  if (Object.keys(outputs).length > 1) parts.push(name);
  if (isPicture(output)) download(await encodePicture(output, notesFor(output, picture)), `${parts.join('-')}.png`);
  else download(encodeArray(output), `${parts.join('-')}.npy`);
}

function hintAbout(labels: Labels | undefined, { data }: Tensor): string {
  if (!labels) return 'If these are classes, choose or drop a file of their names.';
  if (labels.names.length === data.length) return `The names are from ${labels.origin}.`;
  return `There are ${labels.names.length} names in ${labels.origin}, and ${data.length} values here, so they are not used.`;
}

/** The first output's elements have ids. */
export async function figuresOf(results: Results, save: (name: string) => Promise<void>): Promise<HTMLElement[]> {
  const { loaded, picture, outputs } = results;
  const { classNames } = loaded.model;
  const labels = loaded.network.labels ?? (classNames.length ? { names: classNames, origin: 'the model' } : undefined);
  const figures = loaded.model.outputs.map(async ({ name }, index, { length }) => {
    const output = outputs[name];
    const id = (word: string): { id?: string } => (index ? {} : { id: word });
    const heading = `After${loaded.version.parent ? ', fine-tuned' : ''}: ${length > 1 ? `${name}, ` : ''}`;
    const caption = heading + (isPicture(output) ? `${output.width} × ${output.height}` : 'the largest values');
    const text = `Download ${isPicture(output) ? 'PNG' : 'NPY'}`;
    const saver = create('button', { type: 'button' }, text);
    saver.onclick = () => {
      saver.textContent = 'Saving…';
      void save(name).finally(() => (saver.textContent = text));
    };
    const figure = create('figure', {}, create('figcaption', {}, create('span', id('after-caption'), caption), saver));
    if (isPicture(output)) {
      const view = create('canvas', { ...id('after'), role: 'img', ariaLabel: caption });
      figure.append(draw(view, await bitmapOf(output, notesFor(output, picture))));
    } else {
      const names = labels?.names.length === output.data.length ? labels.names : undefined;
      figure.append(create('dl', id('values'), ...termsOf(describeValues(name, output, names))));
      if (names ?? !index) figure.append(create('p', { className: 'hint' }, hintAbout(labels, output)));
    }
    return figure;
  });
  return Promise.all(figures);
}
