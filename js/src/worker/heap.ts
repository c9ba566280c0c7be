/** The engine's memory. What `allocate` gives lasts until the end of the request. */

import { DiaboloError } from '../error.js';
import { c, type Pointer } from './engine.js';

export const WORD = 4;
export const LONG = 8;
export const NULL = 0;
const MOST_BYTES = 2 ** 31 - 1;

const cleanUps: (() => unknown)[] = [];

export function afterRequest(cleanUp: () => unknown): void {
  cleanUps.push(cleanUp);
}

export async function endRequest(): Promise<void> {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
}

/** The memory may have grown in any call to the engine, so views of it are never kept. */
export function bytesAt(at: Pointer, count: number): Uint8Array {
  return new Uint8Array(c.wasmMemory.buffer, at, count);
}

export function view(): DataView {
  return new DataView(c.wasmMemory.buffer);
}

export function bytesOf(array: ArrayBufferView): Uint8Array {
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

export function allocate(bytes: number): Pointer {
  const block = bytes <= MOST_BYTES ? c._malloc(Math.max(bytes, 1)) : NULL;
  if (!block) throw new DiaboloError('memory', `out of memory for ${bytes} bytes`);
  afterRequest(() => c._free(block));
  return block;
}

export function copyIn(array: ArrayBufferView): Pointer {
  const block = allocate(array.byteLength);
  bytesAt(block, array.byteLength).set(bytesOf(array));
  return block;
}

export function textIn(text: string): Pointer {
  if (typeof text !== 'string' || text.includes('\0'))
    throw new DiaboloError('argument', `expected text without a NUL, found ${JSON.stringify(text)}`);
  return copyIn(new TextEncoder().encode(`${text}\0`));
}

export function wordAt(at: Pointer, index = 0): number {
  return view().getInt32(at + index * WORD, true);
}

export function longsAt(at: Pointer, count: number): number[] {
  return Array.from(new BigInt64Array(c.wasmMemory.buffer, at, count), Number);
}

/** What a C function gives for the indices 0, 1, 2, ... before its first NULL. */
export function listed(entryAt: (index: number) => Pointer): Pointer[] {
  const entries = [];
  for (let entry; (entry = entryAt(entries.length));) entries.push(entry);
  return entries;
}
