export { findAdapter } from './adapter.js';
export { DiaboloError, type ErrorCode } from './error.js';
export { load, type Model, type OutputOptions, type RunImageOptions, type RunOptions } from './model.js';
export { toImageData } from './raster.js';
export { Trainer } from './trainer.js';
export { tune } from './tune.js';
export type * from './types.js';
