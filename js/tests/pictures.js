// Small picture files.

import crc from 'crc-32';
import { encode } from 'fast-png';
import { zlibSync } from 'fflate';

export function png(width, height, levelsAt, { depth = 8, palette } = {}) {
  const levels = Array.from({ length: width * height }, (_, i) => levelsAt(i % width, Math.floor(i / width))).flat();
  const data = (depth === 16 ? Uint16Array : Uint8Array).from(levels);
  return encode({ width, height, depth, palette, data, channels: data.length / (width * height) });
}

function chunk(type, data) {
  const whole = Buffer.concat([Buffer.alloc(4), Buffer.from(type), Buffer.from(data), Buffer.alloc(4)]);
  whole.writeUInt32BE(data.length);
  whole.writeInt32BE(crc.buf(whole.subarray(4, -4)), whole.length - 4);
  return whole;
}

export const withChunk = (file, type, data) =>
  Buffer.concat([file.subarray(0, 33), chunk(type, data), file.subarray(33)]);

/** Each of Adam7's passes as its first column and row, and its steps. */
const PASSES = [
  [0, 0, 8, 8],
  [4, 0, 8, 8],
  [0, 4, 4, 8],
  [2, 0, 4, 4],
  [0, 2, 2, 4],
  [1, 0, 2, 2],
  [0, 1, 1, 2],
];

/** A square of one bit to a pixel, in black and white or in the two colours of a palette. */
export function bitPng(side, bitAt, { isInterlaced = false, palette } = {}) {
  const from = (first, step) => Array.from({ length: Math.ceil((side - first) / step) }, (_, i) => first + i * step);
  const rows = (isInterlaced ? PASSES : [[0, 0, 1, 1]]).flatMap(([left, top, across, down]) =>
    from(top, down).flatMap((y) => {
      const bits = from(left, across).map((x) => Number(bitAt(x, y)));
      const bytes = bits.join('').match(/.{1,8}/g);
      return [0, ...bytes.map((byte) => parseInt(byte.padEnd(8, '0'), 2))];
    }),
  );
  return Buffer.concat([
    png(1, 1, () => 0).subarray(0, 8),
    chunk('IHDR', [0, 0, 0, side, 0, 0, 0, side, 1, palette ? 3 : 0, 0, 0, Number(isInterlaced)]),
    palette ? chunk('PLTE', palette.flat()) : Buffer.alloc(0),
    chunk('IDAT', zlibSync(Uint8Array.from(rows))),
    chunk('IEND', []),
  ]);
}

export const exif = (orientation) =>
  Buffer.from(`4d4d002a 00000008 0001 0112 0003 00000001 000${orientation}0000 00000000`.replaceAll(' ', ''), 'hex');

export function segment(marker, ...parts) {
  const data = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.of(0xff, marker, (data.length + 2) >> 8, data.length + 2), data]);
}

/** The browser's JPEG of a PNG, with these segments first. It has a profile of its own. */
export async function jpeg(page, file, ...segments) {
  const bytes = await page.evaluate(async (given) => {
    const bitmap = await createImageBitmap(new Blob([given]));
    const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
    canvas.getContext('2d', { colorSpace: 'display-p3' }).drawImage(bitmap, 0, 0);
    return (await canvas.convertToBlob({ type: 'image/jpeg', quality: 0.95 })).bytes();
  }, Uint8Array.from(file));
  return Buffer.concat([bytes.subarray(0, 2), ...segments, bytes.subarray(2)]);
}
