/** What the worker sends to its model. */

import { parentPort } from '../host.js';
import type { Reply } from '../protocol.js';

const PROGRESS_MILLISECONDS = 30;

export const port = parentPort();
let requestId = 0;
let lastProgress = 0;

function buffersOf(value: unknown): ArrayBuffer[] {
  if (ArrayBuffer.isView(value)) return [value.buffer as ArrayBuffer];
  return typeof value === 'object' && value ? Object.values(value).flatMap(buffersOf) : [];
}

/** The reply's arrays move to the other thread without a copy. */
export function post(reply: Reply): void {
  port.postMessage(reply, buffersOf(reply));
}

export function beginRequest(id: number): void {
  requestId = id;
}

export function postProgress(share: number): void {
  if (share < 1 && performance.now() - lastProgress < PROGRESS_MILLISECONDS) return;
  lastProgress = performance.now();
  post({ kind: 'progress', id: requestId, share });
}
