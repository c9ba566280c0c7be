/** The model's files while it loads. They lie in Emscripten's file system, where the C library finds them by name. */

import { c } from './engine.js';

const FOLDER = '/model';
/** A name that no model gives to its data. */
export const MODEL_FILE = '.diabolo.onnx';
export const MODEL_PATH = `${FOLDER}/${MODEL_FILE}`;

const paths: string[] = [];

export function addFile(location: string, bytes: Uint8Array): void {
  const path = `${FOLDER}/${location}`;
  c.FS.mkdirTree(path.slice(0, path.lastIndexOf('/')));
  c.FS.writeFile(path, bytes, { canOwn: true });
  paths.push(path);
}

export function removeFiles(): void {
  for (const path of paths.splice(0)) c.FS.unlink(path);
}

/** The file that a failure to load says is missing. The library has checked that it lies inside the folder. */
export function missingFile(message: string): string | undefined {
  const location = /external data file "(.*)": it is missing/.exec(message)?.[1];
  return paths.includes(`${FOLDER}/${location}`) ? undefined : location;
}
