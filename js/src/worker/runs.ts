/** Runs on tensors, sequences and optionals. */

import { DiaboloError } from '../error.js';
import type { Inputs, Step, TensorLike, Value } from '../types.js';
import { c, type Pointer } from './engine.js';
import { allocate, bytesAt, copyIn, listed, NULL, textIn } from './heap.js';
import { description, entriesOf, session } from './model.js';
import { onProgress } from './replies.js';
import { awaitCheck, check, read, sizeOf } from './structs.js';
import { freedAfterRequest, newTensor, tensorOut } from './tensors.js';

type Names = readonly string[] | undefined;

function bindSequence(name: string, items: Inputs[string]): void {
  if (!(items instanceof Array))
    throw new DiaboloError('type', `input "${name}" is a sequence: give an array of tensors`);
  const size = sizeOf('dia_tensor');
  const views = allocate(items.length * size);
  for (const [index, item] of items.entries()) {
    const tensor = freedAfterRequest(newTensor(`tensor ${index} of input "${name}"`, item));
    bytesAt(views + index * size, size).set(bytesAt(tensor, size));
  }
  check(c._dia_session_set_sequence, session, textIn(name), views, items.length);
}

function bindTensor(name: string, tensor: Pointer): void {
  check(c._dia_session_set_input, session, textIn(name), tensor);
}

/** Every input is bound anew, because those of the last request are gone. */
function bind(inputs: Inputs): void {
  for (const { name, isOptional } of description.inputs) if (isOptional) bindTensor(name, NULL);
  for (const [name, given] of entriesOf('input', inputs)) {
    const info = description.inputs.find((input) => input.name === name);
    if (info?.isOptional && (given === null || given === undefined)) continue;
    if (info?.isSequence) bindSequence(name, given);
    else bindTensor(name, freedAfterRequest(newTensor(`input "${name}"`, given as TensorLike)));
  }
  const missing = description.inputs.find(({ name, isOptional }) => !isOptional && !Object.hasOwn(inputs, name));
  if (missing) throw new DiaboloError('argument', `input "${missing.name}" is missing`);
}

function select(outputs: Names): void {
  if (outputs !== undefined && !(outputs instanceof Array))
    throw new DiaboloError('argument', 'outputs must be an array of names');
  const names = outputs ? copyIn(Int32Array.from(outputs, textIn)) : NULL;
  check(c._dia_session_select_outputs, session, names, outputs?.length ?? 0);
}

function valueOut(index: number): Value {
  if (c._dia_session_output_length(session, index) < 0) return null;
  const items = listed((item) => c._dia_session_output_item(session, index, item)).map(tensorOut);
  return description.outputs[index].isSequence ? items : items[0];
}

export async function run(inputs: Inputs, outputs: Names, isWatched: boolean): Promise<Record<string, Value>> {
  bind(inputs);
  select(outputs);
  c._dia_session_set_progress(session, isWatched ? onProgress() : NULL, NULL);
  await awaitCheck(c._dia_session_run, session);
  const all = description.outputs.map(({ name }) => name);
  return Object.fromEntries((outputs ?? all).map((name) => [name, valueOut(all.indexOf(name))]));
}

export async function profile(inputs: Inputs, outputs: Names): Promise<Step[]> {
  bind(inputs);
  select(outputs);
  await awaitCheck(c._dia_session_profile, session);
  return listed((index) => c._dia_session_step(session, index)).map((step) => read('dia_step_info', step));
}
