/** Runs on pictures. */

import { DiaboloError } from '../error.js';
import { toImageData } from '../raster.js';
import type { ImageOptions, Picture, Pixels, Raster, Tensor, TensorInfo } from '../types.js';
import { c, type Pointer } from './engine.js';
import { allocate, listed, NULL, textIn } from './heap.js';
import { description, model } from './model.js';
import { pictureTensor, resultOut } from './pictures.js';
import { onProgress } from './replies.js';
import { awaitCheck, awaitMake, check, optionsIn, read } from './structs.js';
import { freedAfterRequest, newTensor, tensorOut } from './tensors.js';

const FORM_PICTURE = 0;
const FORM_VALUES = 1;
const TEXT_SIZE = 128;
const PREFIX = 'diabolo.';

/** Below the C library's, as WebAssembly has 2 GiB in all and a phone gives a page less. */
const DEFAULT_TILE = 512;
const MAX_MEMORY = 256 << 20;

/** The metadata key of each option that a model can record. */
function recordableKeys(): Map<string, Pointer> {
  const nameOf = (key: Pointer): string =>
    c.UTF8ToString(key + PREFIX.length).replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  return new Map(listed((index) => c._dia_image_options_key(index)).map((key) => [nameOf(key), key]));
}

/** A dia_image_options with what the model records, and then with `options`. */
export function imageOptionsIn(options: ImageOptions): Pointer {
  const { tile = DEFAULT_TILE, overlap, ...rules } = options;
  const at = optionsIn('dia_image_options', c._dia_image_options_init, { tile, overlap, maxMemory: MAX_MEMORY });
  check(c._dia_image_options_read_model, at, model);
  for (const [name, value] of Object.entries<(typeof rules)[keyof typeof rules]>(rules)) {
    const key = recordableKeys().get(name);
    if (!key) throw new DiaboloError('argument', `there is no option "${name}"`);
    if (value !== undefined) check(c._dia_image_options_set, at, key, textIn(String(value)));
  }
  return at;
}

function parsed(text: string): unknown {
  if (text === 'true' || text === 'false') return text === 'true';
  const numbers = text.split(',').map((part) => part.split('/').map(Number));
  if (!numbers.flat().every(Number.isFinite)) return text;
  const values = numbers.map(([value, divisor = 1]) => value / divisor);
  return values.length === 1 ? values[0] : values;
}

export function imageOptions(): ImageOptions {
  const [options, text] = [imageOptionsIn({}), allocate(TEXT_SIZE)];
  const entries = Array.from(recordableKeys(), ([name, key]): [string, unknown] => {
    check(c._dia_image_options_get, options, key, text);
    return [name, parsed(c.UTF8ToString(text))];
  });
  return Object.fromEntries(entries);
}

const givesValues = ({ values }: ImageOptions): boolean => values ?? imageOptions().values ?? false;

/** The latest session is kept, with its working memory and what it has measured, for calls with its settings. */
let session: Pointer = NULL;
let sessionSettings = '';

export function freeImageSession(): void {
  c._dia_image_session_free(session);
  session = NULL;
  sessionSettings = '';
}

type Requests = [output: string, form: number][];

async function runSession(
  picture: Pixels,
  requests: Requests,
  options: ImageOptions,
  callback = onProgress(),
): Promise<void> {
  if (description.inputs.length !== 1)
    throw new DiaboloError(
      'argument',
      `a picture needs a model with one input, and this has ${description.inputs.length}`,
    );
  const rules = imageOptionsIn(options);
  const settings = JSON.stringify([requests, options]);
  if (settings !== sessionSettings) {
    freeImageSession();
    session = await awaitMake(c._dia_image_session_new, model, rules);
    for (const [name, form] of requests) await awaitCheck(c._dia_image_session_request, session, textIn(name), form);
    sessionSettings = settings;
  }
  c._dia_image_session_set_progress(session, callback, NULL);
  const tensor = freedAfterRequest(newTensor('the picture', pictureTensor('the picture', picture)));
  await awaitCheck(c._dia_image_session_set_picture, session, textIn(description.inputs[0].name), tensor);
  await awaitCheck(c._dia_image_session_run, session);
}

const resultAt = (index: number): Pointer => c._dia_image_session_result(session, index);
const valuesAt = (index: number): Pointer => read('dia_image_result', resultAt(index)).tensor;

export async function runImage(picture: Pixels, output: string | undefined, options: ImageOptions): Promise<Picture> {
  const name = output ?? description.outputs[0].name;
  if (givesValues(options))
    throw new DiaboloError('type', `output "${name}" holds values, which no canvas can: call imageValues`);
  await runSession(picture, [[name, FORM_PICTURE]], options);
  const { width, height, data } = toImageData(resultOut(name, resultAt(0)));
  return { width, height, data };
}

export async function imageValues(picture: Pixels, options: ImageOptions): Promise<Record<string, Tensor>> {
  const requests: Requests = description.outputs.map(({ name }) => [name, FORM_VALUES]);
  await runSession(picture, requests, options);
  return Object.fromEntries(requests.map(([name], i) => [name, tensorOut(valuesAt(i))]));
}

let cancelAtOnce: Pointer = NULL;
const knownForms = new Map<string, number>();

/** Whether the file declares it with the input's batch, and the channels of a picture. */
function isDeclaredPicture({ shape }: TensorInfo): boolean {
  const isChannels = (size: unknown): boolean => size === 1 || size === 3 || size === 4;
  const hasBatch = shape?.length === 4 && shape[0] !== null && shape[0] === description.inputs[0]?.shape?.[0];
  return hasBatch && (isChannels(shape[1]) || isChannels(shape[3]));
}

/**
 * The library refuses what is no picture as it plans, so the trial of a static model ends at its first step.
 * Where data decides a shape no trial can tell, and padding is refused, so the file's word counts.
 */
async function formOf(output: TensorInfo, options: ImageOptions): Promise<number> {
  if (givesValues(options)) return FORM_VALUES;
  const { name } = output;
  const isStatic = c._dia_model_is_static(model);
  const key = JSON.stringify([name, options.layout]);
  const dot = { width: 64, height: 64, channels: 1, data: new Uint8Array(64 * 64) };
  try {
    if (!knownForms.has(key)) {
      const callback = isStatic ? (cancelAtOnce ||= c.addFunction(() => false, 'iiii')) : onProgress();
      await runSession(dot, [[name, FORM_PICTURE]], isStatic ? options : { ...options, fit: 'pad' }, callback);
      knownForms.set(key, FORM_PICTURE);
    }
  } catch (thrown) {
    const code = thrown instanceof DiaboloError && thrown.code;
    if (code !== 'shape' && !(isStatic && code === 'cancelled')) throw thrown;
    const isPicture = isStatic
      ? code === 'cancelled'
      : isDeclaredPicture(output) && /data decides/.test((thrown as Error).message);
    knownForms.set(key, isPicture ? FORM_PICTURE : FORM_VALUES);
  }
  return knownForms.get(key) ?? FORM_PICTURE;
}

export async function imageOutputs(picture: Pixels, options: ImageOptions): Promise<Record<string, Raster | Tensor>> {
  const requests: Requests = [];
  for (const output of description.outputs) requests.push([output.name, await formOf(output, options)]);
  await runSession(picture, requests, options);
  return Object.fromEntries(
    requests.map(([name, form], i) => [
      name,
      form === FORM_VALUES ? tensorOut(valuesAt(i)) : resultOut(name, resultAt(i)),
    ]),
  );
}
