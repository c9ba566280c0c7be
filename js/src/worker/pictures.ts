/** Pictures, into and out of the engine's memory. */

import { DiaboloError } from '../error.js';
import type { Pixels, Raster, TensorLike } from '../types.js';
import { c, type Pointer } from './engine.js';
import { allocate, bytesAt, bytesOf, textIn, WORD, wordAt } from './heap.js';
import { model } from './model.js';
import { check, read, sizeOf, write } from './structs.js';
import { freedAfterRequest, tensorOut } from './tensors.js';

const PALETTE_SIZE = 256;

/** A palette's indices stay as they are. */
export function maskTensor(what: string, pixels: Pixels | undefined): TensorLike {
  const { width = NaN, height = NaN, channels = 4, data } = (pixels ?? {}) as Partial<Omit<Raster, 'data'> & Pixels>;
  const hasLevels = data instanceof Uint8ClampedArray || data instanceof Uint8Array || data instanceof Uint16Array;
  if (!hasLevels || data.length !== channels * width * height)
    throw new DiaboloError('argument', `${what} must be an ImageData, or a width, a height and data for each pixel`);
  return { shape: [height, width, channels], data: data instanceof Uint16Array ? data : bytesOf(data) };
}

export function isIndexed(pixels: Pixels | undefined): pixels is Required<Raster> {
  const { palette, channels } = (pixels ?? {}) as Partial<Raster>;
  return palette !== undefined && channels === 1;
}

export function pictureTensor(what: string, pixels: Pixels): TensorLike {
  const tensor = maskTensor(what, pixels);
  if (!isIndexed(pixels)) return tensor;
  const data = new Uint8Array(3 * pixels.data.length);
  for (let i = 0; i < data.length; i++) data[i] = pixels.palette[pixels.data[Math.floor(i / 3)]] >> (16 - 8 * (i % 3));
  return { shape: [pixels.height, pixels.width, 3], data };
}

/** Fills in a dia_mask_format. */
export function formatIn(at: Pointer, pixels: Pixels | undefined): Pointer {
  const { isLossy } = (pixels ?? {}) as Partial<Raster>;
  const colors = Uint32Array.from(isIndexed(pixels) ? pixels.palette.slice(0, PALETTE_SIZE) : []);
  bytesAt(read('dia_mask_format', at).palette, colors.byteLength).set(bytesOf(colors));
  return write('dia_mask_format', at, { paletteSize: colors.length, isLossy });
}

export function rasterOut(tensor: Pointer): Raster {
  const { shape, data } = tensorOut(tensor);
  return { width: shape[1], height: shape[0], channels: shape[2], data: data as Raster['data'] };
}

/** A dia_image_result. Classes are in the values of the masks that the model learned from, or else have a palette. */
export function resultOut(output: string, result: Pointer): Raster {
  const { tensor, classes, isMask } = read('dia_image_result', result);
  const [format, mask] = [allocate(sizeOf('dia_mask_format')), allocate(WORD)];
  check(c._dia_mask_draw, model, textIn(output), result, format, mask);
  if (wordAt(mask)) {
    const { palette: colors, paletteSize } = read('dia_mask_format', format);
    const palette = Array.from({ length: paletteSize }, (_, index) => wordAt(colors, index));
    return { ...rasterOut(freedAfterRequest(wordAt(mask))), ...(paletteSize && { palette }), isMask: true };
  }
  const palette = Array.from({ length: classes }, (_, index) => c._dia_image_class_color(index));
  return { ...rasterOut(tensor), ...(classes && { palette }), isMask };
}
