import { WORKER } from './builds.js';
import { DiaboloError, messageOf } from './error.js';
import { startThread, type Thread } from './host.js';
import type { Reply } from './protocol.js';
import { respelled } from './spelling.js';
import { followSignal } from './stop.js';
import type { Operations } from './worker/main.js';

interface Call {
  resolve: (result: unknown) => void;
  reject: (error: DiaboloError) => void;
  onProgress?: (report: never) => void;
}

interface Watch {
  onProgress?: Call['onProgress'];
  signals?: (AbortSignal | undefined)[];
}

/** A worker that holds one model, and answers calls in their order. */
export class Connection {
  readonly #thread: Thread;
  readonly #calls = new Map<number, Call>();
  readonly #onWarning: (message: string) => void;
  #nextId = 0;
  #whyStopped?: string;
  #closing?: Promise<void>;

  constructor(onWarning: (message: string) => void) {
    this.#onWarning = onWarning;
    this.#thread = startThread(
      WORKER,
      (reply) => this.#receive(reply),
      (cause) => this.#abandon(`the engine stopped: ${cause}`),
    );
  }

  get isOpen(): boolean {
    return this.#whyStopped === undefined;
  }

  /** The parameters are copied before this returns. */
  call<K extends keyof Operations>(
    operation: K,
    parameters: Parameters<Operations[K]>,
    { onProgress, signals = [] }: Watch = {},
  ): Promise<Awaited<ReturnType<Operations[K]>>> {
    const stops = signals.map((signal) => signal && followSignal(signal));
    return new Promise<Awaited<ReturnType<Operations[K]>>>((resolve, reject) => {
      if (this.#whyStopped !== undefined) throw new DiaboloError('stopped', this.#whyStopped);
      const id = this.#nextId++;
      try {
        this.#thread.post({ id, operation, parameters, stops: stops.map((stop) => stop?.flag) });
      } catch (thrown) {
        throw new DiaboloError('argument', `an argument is not plain data: ${messageOf(thrown)}`);
      }
      this.#calls.set(id, { resolve: resolve as Call['resolve'], reject, onProgress });
      this.#thread.setAwaited(true);
    }).finally(() => stops.forEach((stop) => stop?.release()));
  }

  /** Lets the calls under way finish. Only the worker's end gives WebAssembly's memory back to the system. */
  close(): Promise<void> {
    this.#closing ??= Promise.allSettled([this.call('close', [])]).then(async () => {
      await this.#thread.stop();
    });
    this.#whyStopped ??= 'the model has been disposed';
    return this.#closing;
  }

  #receive(reply: Reply): void {
    if (reply.kind === 'warning') return this.#onWarning(respelled(reply.message));
    const call = this.#calls.get(reply.id);
    if (reply.kind === 'progress') return call?.onProgress?.(reply.report as never);
    if (reply.kind === 'failure' && reply.code === 'stopped') return this.#abandon(reply.message);
    this.#calls.delete(reply.id);
    this.#thread.setAwaited(this.#calls.size > 0 || !this.isOpen);
    if (reply.kind === 'result') call?.resolve(reply.result);
    else call?.reject(new DiaboloError(reply.code, reply.message));
  }

  #abandon(reason: string): void {
    this.#whyStopped ??= reason;
    for (const call of this.#calls.values()) call.reject(new DiaboloError('stopped', reason));
    this.#calls.clear();
    void this.#thread.stop();
  }
}
