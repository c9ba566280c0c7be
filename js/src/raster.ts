import type { Raster, ResultPicture } from './types.js';

/** A raster with the four bytes to a pixel that a canvas takes. */
export function toImageData({ width, height, channels, data: from, palette }: Raster): ResultPicture {
  const data = new Uint8ClampedArray(4 * width * height);
  const unit = from instanceof Uint16Array ? 257 : 1;
  const step = channels >= 3 ? 1 : 0;
  for (let to = 0, i = 0; to < data.length; to += 4, i += channels) {
    for (let c = 0; c < 3; c++)
      data[to + c] = palette ? (palette[from[i]] >> (16 - 8 * c)) & 255 : from[i + c * step] / unit;
    data[to + 3] = channels % 2 ? 255 : from[i + channels - 1] / unit;
  }
  return typeof ImageData === 'function' ? new ImageData(data, width, height) : ({ data, width, height } as ImageData);
}
