/** Carries an AbortSignal to a worker that is busy in WebAssembly, and so hears no message.
 *
 * A page that is not isolated has no shared memory. There the flag is an object URL, which stopping revokes.
 */

import { hasThreads } from './host.js';

export type StopFlag = Int32Array | string;

const POLL_MILLISECONDS = 100;

/** A flag that follows `signal` until it is released. */
export function followSignal(signal: AbortSignal): { flag: StopFlag; release: () => void } {
  const flag = hasThreads ? new Int32Array(new SharedArrayBuffer(4)) : URL.createObjectURL(new Blob());
  const raise = (): void => {
    signal.removeEventListener('abort', raise);
    if (typeof flag === 'string') URL.revokeObjectURL(flag);
    else Atomics.store(flag, 0, 1);
  };
  signal.addEventListener('abort', raise);
  if (signal.aborted) raise();
  return { flag, release: raise };
}

function canRead(url: string): boolean {
  const request = new XMLHttpRequest();
  try {
    request.open('GET', url, false);
    request.send();
    return true;
  } catch {
    return false;
  }
}

let neverRevoked: string | undefined;

/** In the worker, gives a test of the flag. A content security policy may forbid all object URLs, which is no stop. */
export function watchFlag(flag: StopFlag): () => boolean {
  if (typeof flag !== 'string') return () => Atomics.load(flag, 0) !== 0;
  let isRevoked = false;
  let lastPoll = -Infinity;
  return () => {
    if (isRevoked || performance.now() - lastPoll < POLL_MILLISECONDS) return isRevoked;
    isRevoked = !canRead(flag) && canRead((neverRevoked ??= URL.createObjectURL(new Blob())));
    lastPoll = performance.now();
    return isRevoked;
  };
}
