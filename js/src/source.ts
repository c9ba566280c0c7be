/** The bytes of a model, and of the files that hold its weights. */

import { DiaboloError } from './error.js';
import { readBeside, readBytes } from './host.js';
import type { ModelSource } from './types.js';

const isPlace = (source: ModelSource): source is string | URL => typeof source === 'string' || source instanceof URL;

export async function bytesOf(source: ModelSource): Promise<Uint8Array> {
  if (isPlace(source)) return readBytes(source);
  if (source instanceof Blob) return new Uint8Array(await source.arrayBuffer());
  if (source instanceof ArrayBuffer) return new Uint8Array(source.slice(0));
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength).slice();
  throw new DiaboloError('argument', 'a model is a URL, a path, a Blob or bytes');
}

/** A file that the model names: one that was given, or else the one beside the model. */
export function externalBytes(
  model: ModelSource,
  location: string,
  given: Readonly<Record<string, ModelSource>>,
): Promise<Uint8Array> {
  const name = [location, location.slice(location.lastIndexOf('/') + 1)].find((key) => Object.hasOwn(given, key));
  if (name !== undefined) return bytesOf(given[name]);
  if (isPlace(model) && !/^(data|blob):/i.test(String(model))) return readBeside(model, location);
  const error = new DiaboloError('io', `the model keeps its weights in "${location}": give that file in externalData`);
  throw Object.assign(error, { missingFile: location });
}
