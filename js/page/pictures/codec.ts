/** Picture files, in and out, by way of a worker. */

import type { Raster } from 'diabolo';

import type { Chunk } from './chunks.js';
import type { Answer, Job } from './worker.js';

/** An upright picture, with the profile and metadata that its results should keep. */
export type Decoded = Raster & { notes: Chunk[] };

const worker = new Worker(new URL('./worker.ts', import.meta.url), { type: 'module', name: 'pictures' });
const crash = new Promise<Answer>((resolve) => (worker.onerror = () => resolve({ failure: 'the decoder stopped' })));

async function ask<T extends Decoded | Blob>(job: Job): Promise<T> {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage(job, [port2]);
  const reply = new Promise<Answer>((resolve) => (port1.onmessage = ({ data }: MessageEvent<Answer>) => resolve(data)));
  const answer = await Promise.race([reply, crash]);
  port1.close();
  if ('failure' in answer) throw new Error(answer.failure);
  return answer.result as T;
}

export async function decodePicture(file: File, isMask = false): Promise<Decoded> {
  try {
    return { ...(await ask<Decoded>({ file, isMask })), name: file.name };
  } catch (cause) {
    throw new Error(`${file.name} is not a picture that can be read: ${(cause as Error).message}`, { cause });
  }
}

export function encodePicture(raster: Raster, notes: Chunk[], level: 0 | 3 = 3): Promise<Blob> {
  return ask({ raster, notes, level });
}
