/** The browser's own decoders. */

import type { Raster } from 'diabolo';

/** Has as few channels as hold the picture. With `keepsValues` no profile is applied. */
export async function decodeByBrowser(file: Blob, keepsValues: boolean, isGrey = false): Promise<Raster> {
  const colorSpaceConversion = keepsValues ? 'none' : 'default';
  const bitmap = await createImageBitmap(file, { premultiplyAlpha: 'none', colorSpaceConversion }).catch(() => {
    throw new Error('this browser does not know its format, or it is damaged');
  });
  const { width, height } = bitmap;
  const context = new OffscreenCanvas(width, height).getContext('2d', { willReadFrequently: true });
  if (!context) throw new Error('it is too large for this browser');
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  const rgba = context.getImageData(0, 0, width, height).data;
  let channels = isGrey ? 1 : 3;
  for (let i = 3; i < rgba.length && channels < 4; i += 4) if (rgba[i] < 255) channels = 4;
  const data = new Uint8Array(width * height * channels);
  for (let to = 0, i = 0; i < rgba.length; i += 4) for (let c = 0; c < channels; c++) data[to++] = rgba[i + c];
  return { width, height, channels, data };
}
