/** EXIF's orientation, which is applied on reading and reset for writing. */

import type { Raster } from 'diabolo';

const ORIENTATION = 0x0112;
const ENTRY_BYTES = 12;

/** Gives the orientation, and a copy that states none and has no thumbnail, which would show the old picture. */
export function takeOrientation(exif: Uint8Array): { orientation: number; upright?: Uint8Array } {
  const upright = exif.slice();
  const view = new DataView(upright.buffer);
  const isLittle = exif[0] === 0x49;
  let orientation = 1;
  try {
    const first = view.getUint32(4, isLittle) + 2;
    const end = first + ENTRY_BYTES * view.getUint16(first - 2, isLittle);
    for (let at = first; at < end; at += ENTRY_BYTES) {
      if (view.getUint16(at, isLittle) !== ORIENTATION) continue;
      orientation = view.getUint16(at + 8, isLittle);
      view.setUint16(at + 8, 1, isLittle);
    }
    view.setUint32(end, 0);
    return { orientation, upright };
  } catch {
    return { orientation };
  }
}

export function uprightXmp(xmp: string): string {
  return xmp.replace(/(tiff:Orientation(?:\s*=\s*["']|>)\s*)[2-8]/g, (_, start: string) => `${start}1`);
}

export const swapsAxes = (orientation: number): boolean => orientation >= 5 && orientation <= 8;

export function turned<T extends Raster>(raster: T, orientation: number): T {
  if (orientation < 2 || orientation > 8) return raster;
  const { width: columns, height: rows, channels, data: from } = raster;
  const [width, height] = swapsAxes(orientation) ? [rows, columns] : [columns, rows];
  const mirrorsColumns = [2, 3, 7, 8].includes(orientation);
  const mirrorsRows = [3, 4, 6, 7].includes(orientation);
  const data = from.slice();
  for (let y = 0, to = 0; y < height; y++)
    for (let x = 0; x < width; x++) {
      const column = swapsAxes(orientation) ? y : x;
      const row = swapsAxes(orientation) ? x : y;
      const at = (mirrorsRows ? rows - 1 - row : row) * columns + (mirrorsColumns ? columns - 1 - column : column);
      for (let c = 0; c < channels; c++) data[to++] = from[at * channels + c];
    }
  return { ...raster, width, height, data };
}
