/** JPEG. The browser decodes it; this checks that it is whole, and gathers its notes as the chunks of a PNG. */

import { zlibSync } from 'fflate';

import { decodeByBrowser } from './canvas.js';
import { ascii, type Chunk, joined, startsWith, viewOf, word } from './chunks.js';
import type { Decoded } from './codec.js';
import { swapsAxes, takeOrientation, turned, uprightXmp } from './exif.js';
import { XMP_START } from './png.js';

const [END, APP0, APP1, APP2, COMMENT] = [0xd9, 0xe0, 0xe1, 0xe2, 0xfe];
const FRAMES = [0xc0, 0xc1, 0xc2];
const METRES_IN_UNIT = [undefined, 0.0254, 0.01];

interface Segment {
  marker: number;
  start: number;
  data: Uint8Array;
}

export const isJpeg = (bytes: Uint8Array): boolean => startsWith(bytes, Uint8Array.of(0xff, 0xd8, 0xff));

/** Passes over the coded data, restart markers and stray bytes between the segments. */
function readSegments(bytes: Uint8Array): Segment[] {
  const segments = [];
  for (let at = 2; (at = bytes.indexOf(0xff, at) + 1) && at < bytes.length;) {
    const marker = bytes[at];
    if (marker === END) return segments;
    if (marker < 0xc0 || marker === 0xff || (marker >= 0xd0 && marker < END)) continue;
    const end = at + 1 + Math.max((bytes[at + 1] << 8) | bytes[at + 2], 2);
    segments.push({ marker, start: at - 1, data: bytes.subarray(at + 3, end) });
    at = end;
  }
  throw new Error('it is cut short');
}

function payloads(segments: Segment[], wanted: number, name: string): Uint8Array[] {
  return segments
    .filter(({ marker, data }) => marker === wanted && startsWith(data, ascii(name)))
    .map(({ data }) => data.subarray(name.length));
}

function profileOf(segments: Segment[]): Chunk[] {
  const parts = payloads(segments, APP2, 'ICC_PROFILE\0').sort((a, b) => a[0] - b[0]);
  const profile = joined(...parts.map((part) => part.subarray(2)));
  return parts.length ? [{ type: 'iCCP', data: joined(ascii('ICC profile\0\0'), zlibSync(profile)) }] : [];
}

function densityOf(segments: Segment[], orientation: number): Chunk[] {
  const [jfif] = payloads(segments, APP0, 'JFIF\0');
  const metres = jfif?.length >= 7 && METRES_IN_UNIT[jfif[2]];
  if (!metres) return [];
  const offsets = swapsAxes(orientation) ? [5, 3] : [3, 5];
  const densities = offsets.map((at) => word(Math.round(viewOf(jfif).getUint16(at) / metres)));
  return [{ type: 'pHYs', data: joined(...densities, Uint8Array.of(1)) }];
}

function textsOf(segments: Segment[]): Chunk[] {
  const note = (start: Uint8Array, text: Uint8Array): Chunk => ({
    type: 'iTXt',
    data: joined(start, new TextEncoder().encode(uprightXmp(new TextDecoder().decode(text)).replaceAll('\0', ''))),
  });
  return [
    ...payloads(segments, APP1, 'http://ns.adobe.com/xap/1.0/\0').map((xmp) => note(XMP_START, xmp)),
    ...payloads(segments, COMMENT, '').map((comment) => note(ascii('Comment\0\0\0\0\0'), comment)),
  ];
}

/** Without its EXIF, so that no browser turns it: they differ on where that may stand. */
function unturned(bytes: Uint8Array<ArrayBuffer>, segments: Segment[]): Blob {
  const cuts = segments.flatMap(({ marker, start, data }) => (marker === APP1 ? [start, start + 4 + data.length] : []));
  const ends = [0, ...cuts, bytes.length];
  return new Blob(ends.flatMap((end, i) => (i % 2 ? [bytes.subarray(ends[i - 1], end)] : [])));
}

export async function decodeJpeg(bytes: Uint8Array<ArrayBuffer>): Promise<Decoded> {
  const segments = readSegments(bytes);
  const components = segments.find(({ marker }) => FRAMES.includes(marker))?.data[5];
  const [exif] = payloads(segments, APP1, 'Exif\0\0');
  const { orientation = 1, upright } = exif ? takeOrientation(exif) : {};
  // Four components are inks, which only their profile turns into colours.
  const raster = await decodeByBrowser(unturned(bytes, segments), components !== 4, components === 1);
  const notes = [
    ...profileOf(components === 4 ? [] : segments),
    ...densityOf(segments, orientation),
    ...(upright ? [{ type: 'eXIf', data: upright }] : []),
    ...textsOf(segments),
  ];
  return { ...turned(raster, orientation), isLossy: true, notes };
}
