/** A PNG file as its chunks. They are also how a picture's notes, its profile and metadata, travel to its results. */

import crc from 'crc-32';

export interface Chunk {
  type: string;
  data: Uint8Array;
}

const SIGNATURE = Uint8Array.of(0x89, 0x50, 0x4e, 0x47, 0x0d, 0x0a, 0x1a, 0x0a);

export const ascii = (text: string): Uint8Array => Uint8Array.from(text, (letter) => letter.charCodeAt(0));

export const startsWith = (bytes: Uint8Array, start: Uint8Array): boolean =>
  start.every((byte, i) => bytes[i] === byte);

export const isPng = (bytes: Uint8Array): boolean => startsWith(bytes, SIGNATURE);

export const viewOf = (bytes: Uint8Array): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

export function joined(...parts: Uint8Array[]): Uint8Array<ArrayBuffer> {
  const whole = new Uint8Array(parts.reduce((sum, { length }) => sum + length, 0));
  parts.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
  return whole;
}

export function word(value: number): Uint8Array {
  return Uint8Array.of(value >>> 24, value >>> 16, value >>> 8, value);
}

/** Checks that the file is whole. A damaged chunk that only describes the picture is left out. */
export function readChunks(bytes: Uint8Array): Chunk[] {
  const view = viewOf(bytes);
  const chunks: Chunk[] = [];
  for (let at = SIGNATURE.length; chunks.at(-1)?.type !== 'IEND';) {
    const end = at + 8 <= bytes.length ? at + 8 + view.getUint32(at) : Infinity;
    if (end + 4 > bytes.length) throw new Error('it is cut short');
    const type = String.fromCharCode(...bytes.subarray(at + 4, at + 8));
    if (crc.buf(bytes.subarray(at + 4, end)) === view.getInt32(end))
      chunks.push({ type, data: bytes.subarray(at + 8, end) });
    else if (/^[A-Z]|tRNS/.test(type)) throw new Error('it is damaged');
    at = end + 4;
  }
  return chunks;
}

export function writeChunks(chunks: Chunk[]): Blob {
  const parts = chunks.flatMap(({ type, data }) => {
    const name = ascii(type);
    return [word(data.length), name, data, word(crc.buf(data, crc.buf(name)))];
  });
  return new Blob([SIGNATURE, ...parts] as BlobPart[], { type: 'image/png' });
}
