/** PNG without loss. A canvas would drop 16 bits, a palette's indices and the colour under transparency. */

import type { Raster } from 'diabolo';
import { decode, encode } from 'fast-png';
import { unzlibSync } from 'fflate';

import { decodeByBrowser } from './canvas.js';
import { ascii, type Chunk, joined, readChunks, startsWith, viewOf, writeChunks } from './chunks.js';
import type { Decoded } from './codec.js';
import { swapsAxes, takeOrientation, turned, uprightXmp } from './exif.js';

const NOTES = ['iCCP', 'sRGB', 'gAMA', 'cHRM', 'cICP', 'pHYs', 'eXIf', 'tEXt', 'zTXt', 'iTXt'];
const [DEPTH_AT, COLOR_TYPE_AT, INTERLACE_AT] = [8, 9, 12];
const INDEXED = 3;
export const XMP_START = ascii('XML:com.adobe.xmp\0\0\0\0\0');

/** A byte for each sample of 1, 2 or 4 bits. */
function unpacked(packed: ArrayLike<number>, width: number, height: number, depth: number): Uint8Array {
  const rowBits = 8 * Math.ceil((width * depth) / 8);
  return new Uint8Array(width * height).map((_, i) => {
    const bit = Math.floor(i / width) * rowBits + (i % width) * depth;
    return (packed[Math.floor(bit / 8)] >> (8 - depth - (bit % 8))) & ((1 << depth) - 1);
  });
}

async function samplesOf(header: Uint8Array, chunks: Chunk[]): Promise<Raster> {
  const depth = header[DEPTH_AT];
  const body = chunks.filter(({ type }) => type === 'IDAT' || type === 'IEND');
  if (depth < 8 && header[INTERLACE_AT]) {
    // fast-png misreads these. Under a palette of greys, the browser gives each sample as it is.
    const indexed = header.map((byte, i) => (i === COLOR_TYPE_AT ? INDEXED : byte));
    const greys = new Uint8Array(3 << depth).map((_, i) => i / 3);
    const file = writeChunks([{ type: 'IHDR', data: indexed }, { type: 'PLTE', data: greys }, ...body]);
    return decodeByBrowser(file, true, true);
  }
  const { width, height, channels, data } = decode(
    await writeChunks([{ type: 'IHDR', data: header }, ...body]).arrayBuffer(),
  );
  return { width, height, channels, data: depth < 8 ? unpacked(data, width, height, depth) : (data as Uint8Array) };
}

function withAlpha(raster: Raster, transparent: Uint8Array, white: number): Raster {
  const { channels, data: from } = raster;
  const key = Array.from({ length: channels }, (_, c) => viewOf(transparent).getUint16(2 * c));
  const data = new (from instanceof Uint16Array ? Uint16Array : Uint8Array)((from.length / channels) * (channels + 1));
  for (let to = 0, i = 0; i < from.length; i += channels) {
    for (let c = 0; c < channels; c++) data[to++] = from[i + c];
    data[to++] = key.every((level, c) => from[i + c] === level) ? 0 : white;
  }
  return { ...raster, channels: channels + 1, data };
}

function colored({ width, height, data: indices }: Raster, colors: Uint8Array, alphas: Uint8Array): Raster {
  const data = new Uint8Array(4 * indices.length);
  indices.forEach((index, i) => {
    for (let c = 0; c < 3; c++) data[4 * i + c] = colors[3 * index + c];
    data[4 * i + 3] = alphas[index] ?? 255;
  });
  return { width, height, channels: 4, data };
}

function upright({ type, data }: Chunk, orientation: number): Chunk[] {
  if (type === 'eXIf') return [takeOrientation(data).upright ?? []].flat().map((data) => ({ type, data }));
  if (type === 'pHYs' && swapsAxes(orientation))
    return [{ type, data: joined(data.subarray(4, 8), data.subarray(0, 4), data.subarray(8)) }];
  if (type === 'iTXt' && startsWith(data, XMP_START))
    return [{ type, data: new TextEncoder().encode(uprightXmp(new TextDecoder().decode(data))) }];
  return [{ type, data }];
}

/** A palette's indices are kept, unless it has transparency and the picture is no mask. */
export async function decodePng(bytes: Uint8Array, isMask: boolean): Promise<Decoded> {
  const chunks = readChunks(bytes);
  const [header, colors, transparent, exif] = ['IHDR', 'PLTE', 'tRNS', 'eXIf'].map(
    (wanted) => chunks.find(({ type }) => type === wanted)?.data,
  );
  if (!header) throw new Error('it is damaged');
  let raster = await samplesOf(header, chunks);
  if (header[COLOR_TYPE_AT] === INDEXED) {
    if (!colors) throw new Error('it has no palette');
    const colorAt = (_: unknown, i: number): number =>
      (colors[3 * i] << 16) | (colors[3 * i + 1] << 8) | colors[3 * i + 2];
    raster = { ...raster, palette: Array.from({ length: colors.length / 3 }, colorAt) };
    if (transparent && !isMask) raster = colored(raster, colors, transparent);
  } else {
    const white = 2 ** header[DEPTH_AT] - 1;
    if (transparent && raster.channels % 2) raster = withAlpha(raster, transparent, white);
    if (white < 255) raster = { ...raster, data: raster.data.map((level) => (level * 255) / white) };
  }
  const { orientation = 1 } = exif ? takeOrientation(exif) : {};
  const notes = chunks.filter(({ type }) => NOTES.includes(type)).flatMap((chunk) => upright(chunk, orientation));
  return { ...turned(raster, orientation), notes: notes.map(({ type, data }) => ({ type, data: data.slice() })) };
}

/** A profile describes either grey or colour, and PNG forbids the other kind. */
function suits({ type, data }: Chunk, channels: number): boolean {
  if (type !== 'iCCP') return true;
  try {
    const profile = unzlibSync(data.subarray(data.indexOf(0) + 2));
    return startsWith(profile.subarray(16), ascii(channels < 3 ? 'GRAY' : 'RGB '));
  } catch {
    return false;
  }
}

/** Indices beyond a palette's 256 are written as grey of 16 bits. */
export function encodePng(raster: Raster, notes: Chunk[], level: 0 | 3): Blob {
  const { width, height, channels, data } = raster;
  const depth = data instanceof Uint16Array ? 16 : 8;
  const colors = depth === 8 ? raster.palette?.slice(0, 256) : undefined;
  const palette = colors?.map((color) => [color >> 16, (color >> 8) & 255, color & 255]);
  const [header, ...rest] = readChunks(encode({ width, height, channels, depth, data, palette }, { zlib: { level } }));
  return writeChunks([header, ...notes.filter((note) => suits(note, channels)), ...rest]);
}
