/** Runs on pictures. */

import { DiaboloError } from '../error.js';
import type { ImageOptions, Picture, Tensor } from '../types.js';
import { c, type Pointer } from './engine.js';
import { allocate, listed, NULL, textIn } from './heap.js';
import { description, model, outputsOut } from './model.js';
import { postProgress } from './replies.js';
import { check, make, optionsIn, read } from './structs.js';
import { freedAfterRequest, newTensor, type Painting, pictureOut, pictureTensor } from './tensors.js';

const FORM_PICTURE = 0;
const FORM_VALUES = 1;
const TEXT_SIZE = 128;

/** Below the C library's, as WebAssembly has 2 GiB in all and a phone gives a page less. */
const DEFAULT_TILE = 512;
const MAX_MEMORY = 256 << 20;

const recordableKeys = (): Pointer[] => listed((index) => c._dia_image_options_key(index));

/** A dia_image_options with what the model records, and then with `options`. */
export function imageOptionsIn(options: ImageOptions): Pointer {
  const { tile = DEFAULT_TILE, overlap, ...rules } = options;
  const at = optionsIn('dia_image_options', c._dia_image_options_init, { tile, overlap, maxMemory: MAX_MEMORY });
  check((error) => c._dia_image_options_read_model(at, model, error));
  for (const [name, value] of Object.entries<(typeof rules)[keyof typeof rules]>(rules)) {
    const wanted = `diabolo.${name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`)}`;
    const key = recordableKeys().find((known) => c.UTF8ToString(known) === wanted);
    if (!key) throw new DiaboloError('argument', `there is no option "${name}"`);
    if (value !== undefined) check((error) => c._dia_image_options_set(at, key, textIn(String(value)), error));
  }
  return at;
}

/** Writes into the model's metadata each rule that it does not state already. */
export function recordImageOptions(used: Pointer): void {
  const recorded = imageOptionsIn({});
  for (const key of recordableKeys()) {
    const [before, now] = [recorded, used].map((options) => {
      const text = allocate(TEXT_SIZE);
      check((error) => c._dia_image_options_get(options, key, text, error));
      return c.UTF8ToString(text);
    });
    if (before !== now) check((error) => c._dia_model_set_metadata(model, key, textIn(now), error));
  }
  freeImageSession();
}

/** The latest session is kept, with its working memory and what it has measured, for calls with its settings. */
let session: Pointer = NULL;
let sessionSettings = '';
let onProgress: Pointer = NULL;

export function freeImageSession(): void {
  c._dia_image_session_free(session);
  session = NULL;
  sessionSettings = '';
}

function runSession(picture: Picture, outputs: string[], form: number, options: ImageOptions): void {
  if (description.inputs.length !== 1)
    throw new DiaboloError(
      'argument',
      `a picture needs a model with one input, and this has ${description.inputs.length}`,
    );
  const rules = imageOptionsIn(options);
  const settings = JSON.stringify([outputs, form, options]);
  if (settings !== sessionSettings) {
    freeImageSession();
    session = make((error) => c._dia_image_session_new(model, rules, error));
    for (const name of outputs) check((error) => c._dia_image_session_request(session, textIn(name), form, error));
    onProgress ||= c.addFunction((_, done, total) => (postProgress(done / total), true), 'iiii');
    c._dia_image_session_set_progress(session, onProgress, NULL);
    sessionSettings = settings;
  }
  const tensor = freedAfterRequest(newTensor('the picture', pictureTensor('the picture', picture)));
  check((error) => c._dia_image_session_set_picture(session, textIn(description.inputs[0].name), tensor, error));
  check((error) => c._dia_image_session_run(session, error));
}

export function runImage(picture: Picture, output: string | undefined, options: ImageOptions): Painting {
  runSession(picture, [output ?? description.outputs[0].name], FORM_PICTURE, options);
  return pictureOut(c._dia_image_session_result(session, 0));
}

export function imageValues(picture: Picture, options: ImageOptions): Record<string, Tensor> {
  const outputs = description.outputs.map(({ name }) => name);
  runSession(picture, outputs, FORM_VALUES, options);
  return outputsOut((index) => read('dia_image_result', c._dia_image_session_result(session, index)).tensor);
}
