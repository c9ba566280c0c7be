/** The published models of the folder that DIABOLO_MODELS names. */

import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';

/**
 * @typedef {{name: string, dtype: 'float32' | 'float16', shape_to_test: number[], preprocessing: string}} Input
 * @typedef {{name: string, inputs: Input[], free_shapes?: boolean}} Entry
 */

/** npm starts its scripts in the package's folder, which is one below where the variable was set. */
export const FOLDER = process.env.DIABOLO_MODELS && resolve(import.meta.dirname, '../..', process.env.DIABOLO_MODELS);

/** @type {Entry[]} */
const entries = FOLDER ? JSON.parse(readFileSync(`${FOLDER}/models.json`, 'utf8')) : [];

export const PICTURE_MODELS = entries.filter(
  ({ inputs }) => inputs.length === 1 && inputs[0].shape_to_test.length === 4,
);
