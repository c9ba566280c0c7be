export { DiaboloError, type ErrorCode } from './error.js';
export { load, type Model, type ModelSource, type RunImageOptions } from './model.js';
export { Trainer } from './trainer.js';
export type * from './types.js';
