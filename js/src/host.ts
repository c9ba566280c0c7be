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

/** As the C library, this follows no link out of the folder of the model, or of the file that the model links to. */
async function pathBeside(host: NodeJS.Process, model: string, location: string): Promise<string> {
  const { realpath } = host.getBuiltinModule('node:fs/promises');
  const path = host.getBuiltinModule('node:path');
  const folders = [await realpath(path.dirname(model)), path.dirname(await realpath(model))];
  const paths = await Promise.all(folders.map((folder) => realpath(path.join(folder, location)).catch(() => '')));
  const found = paths.find(Boolean);
  if (!found) throw new DiaboloError('io', `external data file "${location}" is missing; put it in the model's folder`);
  if (folders.some((folder) => found.startsWith(path.join(folder, path.sep)))) return found;
  throw new DiaboloError('format', `external data file "${location}" lies outside the model's folder`);
}

/** Reads the file at `location`, which is relative to the model's folder and does not climb out of it. */
export async function readBeside(model: string | URL, location: string): Promise<Uint8Array<ArrayBuffer>> {
  const name = String(model);
  if (node && !/^https?:/i.test(name)) {
    const path = name.startsWith('file:') ? node.getBuiltinModule('node:url').fileURLToPath(name) : name;
    return readBytes(await pathBeside(node, path, location));
  }
  return readBytes(new URL(location.split('/').map(encodeURIComponent).join('/'), new Request(name).url));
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
