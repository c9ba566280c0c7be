/** The messages between a model and its worker. */

import type { ErrorCode } from './error.js';

export interface Request {
  id: number;
  operation: string;
  parameters: unknown[];
}

export type Reply =
  | { kind: 'result'; id: number; result: unknown }
  | { kind: 'failure'; id: number; code: ErrorCode; message: string }
  | { kind: 'progress'; id: number; share: number }
  | { kind: 'warning'; message: string };
