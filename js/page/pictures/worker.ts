/** Decodes and encodes pictures, which for large ones takes seconds that the page should not wait for. */

import type { Raster } from 'diabolo';

import { decodeByBrowser } from './canvas.js';
import { ascii, type Chunk, isPng, startsWith } from './chunks.js';
import type { Decoded } from './codec.js';
import { decodeJpeg, isJpeg } from './jpeg.js';
import { decodePng, encodePng } from './png.js';

export type Job = { file: File; isMask: boolean } | { raster: Raster; notes: Chunk[]; level: 0 | 3 };
export type Answer = { result: Decoded | Blob } | { failure: string };

async function decode(file: File, isMask: boolean): Promise<Decoded> {
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (isPng(bytes)) return decodePng(bytes, isMask);
  if (isJpeg(bytes)) return decodeJpeg(bytes);
  // Any other format becomes sRGB, and so needs no profile.
  const isExact = ['BM', 'GIF'].some((start) => startsWith(bytes, ascii(start)));
  return { ...(await decodeByBrowser(file, isMask)), isLossy: !isExact, notes: [] };
}

async function answer(job: Job, port: MessagePort): Promise<void> {
  try {
    const result = 'file' in job ? await decode(job.file, job.isMask) : encodePng(job.raster, job.notes, job.level);
    port.postMessage({ result } satisfies Answer, 'data' in result ? [result.data.buffer] : []);
  } catch (thrown) {
    port.postMessage({ failure: (thrown as Error).message } satisfies Answer);
  }
}

onmessage = ({ data, ports: [port] }: MessageEvent<Job>) => void answer(data, port);
