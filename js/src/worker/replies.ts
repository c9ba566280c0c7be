/** What the worker sends to its model. */

import { parentPort } from '../host.js';
import type { Reply, Request } from '../protocol.js';
import { watchFlag } from '../stop.js';
import { c, type Pointer } from './engine.js';
import { NULL } from './heap.js';

const PROGRESS_MILLISECONDS = 30;

export const port = parentPort();
let requestId = 0;
let stopChecks: ((() => boolean) | undefined)[] = [];
let lastProgress = 0;

function buffersOf(value: unknown): ArrayBuffer[] {
  if (ArrayBuffer.isView(value)) return [value.buffer as ArrayBuffer];
  return typeof value === 'object' && value ? Object.values(value).flatMap(buffersOf) : [];
}

/** The reply's arrays move to the other thread without a copy. */
export function post(reply: Reply): void {
  port.postMessage(reply, buffersOf(reply));
}

export function beginRequest({ id, stops }: Request): void {
  requestId = id;
  stopChecks = stops.map((flag) => (flag === undefined ? undefined : watchFlag(flag)));
}

/** Whether the caller still wants the request under way, by one of its signals. */
export function isWanted(signal = 0): boolean {
  return !stopChecks[signal]?.();
}

export function postReport(report: unknown): void {
  post({ kind: 'progress', id: requestId, report });
}

let progressCallback: Pointer = NULL;

/** A dia_progress_callback that reports the share that is done, and cancels what is not wanted. */
export function onProgress(): Pointer {
  return (progressCallback ||= c.addFunction((_, done, total) => {
    if (done === total || performance.now() - lastProgress >= PROGRESS_MILLISECONDS) {
      lastProgress = performance.now();
      postReport(done / total);
    }
    return isWanted();
  }, 'iiii'));
}
