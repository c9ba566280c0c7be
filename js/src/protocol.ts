/** The messages between a model and its worker. */

import type { ErrorCode } from './error.js';
import type { StopFlag } from './stop.js';

export interface Request {
  id: number;
  operation: string;
  parameters: unknown[];
  stops: (StopFlag | undefined)[];
}

export type Reply =
  | { kind: 'result'; id: number; result: unknown }
  | { kind: 'failure'; id: number; code: ErrorCode; message: string }
  | { kind: 'progress'; id: number; report: unknown }
  | { kind: 'warning'; message: string };
