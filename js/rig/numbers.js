/** Inputs and comparisons, for Node and for pages. */

/** @typedef {{dtype: 'float32', shape: number[], data: Float32Array} | {dtype: 'float16', shape: number[], data: Uint16Array}} Floats */

/**
 * Seeded waves, strokes and noise, in multiples of 1/256 from 1/256 to 1, which float16 holds exactly.
 * @param {number[]} shape
 * @param {Floats['dtype']} dtype
 * @returns {Floats}
 */
export function pattern(shape, dtype = 'float32', seed = 1) {
  const width = shape[shape.length - 1];
  const data = Float32Array.from({ length: shape.reduce((a, b) => a * b, 1) }, (_, i) => {
    seed = (seed * 48271) % 2147483647;
    const [x, y] = [i % width, Math.floor(i / width)];
    // Lines of strokes like letters, without which a detector of text gives only zeros.
    const isInk =
      y % 48 >= 28 &&
      y % 48 < 42 &&
      x % 80 < 66 &&
      x % 11 < 8 &&
      (x % 11 < 2 || (y - 28 + 2 * Math.floor(x / 11)) % 6 < 2);
    return Math.round((isInk ? 1 : 180 + 60 * Math.sin(x / 19) * Math.cos(y / 17)) + (seed % 16)) / 256;
  });
  if (dtype === 'float32') return { dtype, shape, data };
  return { dtype, shape, data: Uint16Array.from(new Uint32Array(data.buffer), (bits) => (bits >> 13) - (112 << 10)) };
}

/**
 * @param {{data: unknown}} tensor A Uint16Array is taken for the bits of finite float16 numbers.
 * @returns {Float32Array}
 */
function floatsOf({ data }) {
  if (!(data instanceof Uint16Array)) return Float32Array.from(/** @type {ArrayLike<number>} */ (data));
  const moved = Uint32Array.from(data, (bits) => ((bits & 0x8000) << 16) | ((bits & 0x7fff) << 13));
  return new Float32Array(moved.buffer).map((value) => value * 2 ** 112);
}

/**
 * The largest difference in any output, over that output's largest magnitude. NaN if they do not match up.
 * @param {Record<string, {data: unknown}>} found
 * @param {Record<string, {data: unknown}>} expected
 */
export function relativeError(found, expected) {
  const errors = Object.keys(expected).map((name) => {
    const [a, b] = [floatsOf(found[name]), floatsOf(expected[name])];
    const difference = b.reduce((most, value, i) => Math.max(most, Math.abs(a[i] - value)), 0);
    return a.length === b.length ? difference / b.reduce((most, value) => Math.max(most, Math.abs(value)), 1e-30) : NaN;
  });
  return errors.length ? Math.max(...errors) : NaN;
}
