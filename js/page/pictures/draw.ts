/** Pictures on canvases. */

import { type Raster, toImageData } from 'diabolo';

import type { Chunk } from './chunks.js';
import { encodePicture } from './codec.js';

/** A phone refuses a larger canvas, and no screen shows more. */
const LONGEST_SIDE = 2048;
const COLOR_NOTES = ['iCCP', 'gAMA', 'cHRM', 'cICP'];

function thinned(raster: Raster): Raster {
  const stride = Math.ceil(Math.max(raster.width, raster.height) / LONGEST_SIDE);
  if (stride === 1) return raster;
  const { channels, data: from } = raster;
  const [width, height] = [Math.ceil(raster.width / stride), Math.ceil(raster.height / stride)];
  const data = from.slice(0, width * height * channels);
  for (let y = 0, to = 0; y < height; y++)
    for (let x = 0; x < width; x++)
      for (let c = 0; c < channels; c++) data[to++] = from[(y * raster.width + x) * stride * channels + c];
  return { ...raster, width, height, data };
}

/** The browser applies a profile only to a file, so a picture that has one is shown by way of a PNG. */
export async function bitmapOf(raster: Raster, notes: Chunk[] = []): Promise<ImageBitmap> {
  const small = thinned(raster);
  const hasProfile = notes.some(({ type }) => COLOR_NOTES.includes(type));
  return createImageBitmap(hasProfile ? await encodePicture(small, notes, 0) : toImageData(small));
}

export function draw(canvas: HTMLCanvasElement, bitmap: ImageBitmap): HTMLCanvasElement {
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  canvas.getContext('2d')?.drawImage(bitmap, 0, 0);
  bitmap.close();
  return canvas;
}
