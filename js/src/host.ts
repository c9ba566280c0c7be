/** All that differs between a browser and Node. Node's modules are not imported, so bundlers never look for them. */

import { DiaboloError, messageOf } from './error.js';
import type { Reply, Request } from './protocol.js';

const node = typeof process === 'object' && 'getBuiltinModule' in process ? process : undefined;

export const hasThreads = node !== undefined || globalThis.crossOriginIsolated;

export function cpuCount(): number {
  return node ? node.getBuiltinModule('node:os').availableParallelism() : navigator.hardwareConcurrency || 1;
}

/** Reads a URL or, in Node, a path. */
export async function readBytes(place: string | URL): Promise<Uint8Array<ArrayBuffer>> {
  const name = String(place);
  try {
    if (node && !/^(https?|data|blob):/i.test(name))
      return await node.getBuiltinModule('node:fs/promises').readFile(name.startsWith('file:') ? new URL(name) : name);
    const response = await fetch(place);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (thrown) {
    throw new DiaboloError('io', `cannot read ${name}: ${messageOf(thrown)}`);
  }
}

export interface Thread {
  post(request: Request): void;
  /** Whether it keeps a Node process alive. */
  setAwaited(isAwaited: boolean): void;
  stop(): Promise<unknown>;
}

export function startThread(script: URL, onReply: (reply: Reply) => void, onCrash: (cause: string) => void): Thread {
  if (node) {
    // The process's own flags, such as --input-type, need not suit a worker.
    const worker = new (node.getBuiltinModule('node:worker_threads').Worker)(script, { execArgv: [] });
    worker.on('message', onReply);
    worker.on('error', (error) => onCrash(messageOf(error)));
    worker.on('exit', () => onCrash('its worker ended'));
    return {
      post: (request) => worker.postMessage(request),
      setAwaited: (isAwaited) => (isAwaited ? worker.ref() : worker.unref()),
      stop: () => worker.terminate(),
    };
  }
  const worker = new Worker(script, { type: 'module', name: 'diabolo' });
  worker.onmessage = (event: MessageEvent<Reply>) => onReply(event.data);
  worker.onerror = (event) => onCrash(event.message || `cannot start ${script.href}`);
  worker.onmessageerror = () => onCrash('a reply could not be read');
  return {
    post: (request) => worker.postMessage(request),
    setAwaited: () => undefined,
    stop: () => Promise.resolve(worker.terminate()),
  };
}

/** Inside a worker: the port to the thread that started it. */
export function parentPort(): MessagePort {
  return (node?.getBuiltinModule('node:worker_threads').parentPort ?? globalThis) as unknown as MessagePort;
}
