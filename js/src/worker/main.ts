/** The worker's entry. It does one request at a time. */

import type { Build } from '../builds.js';
import { DiaboloError, messageOf } from '../error.js';
import type { Reply, Request } from '../protocol.js';
import type { LoadOptions } from '../types.js';
import { datasets, fitStatistics, newDataset, stepOnDataset } from './datasets.js';
import { c, startEngine } from './engine.js';
import { addFile, MODEL_FILE } from './files.js';
import { endRequest } from './heap.js';
import { freeImageSession, imageOptions, imageOutputs, imageValues, runImage } from './images.js';
import { type Description, freeModel, load, save, variables } from './model.js';
import { beginRequest, port, post } from './replies.js';
import { profile, run } from './runs.js';
import { learnLayouts } from './structs.js';
import { tasks } from './tasks.js';
import { evaluate, newTrainer, step, trainers } from './trainers.js';
import { tune } from './tuning.js';

let buildName = '';

const operations = {
  async start(build: Build, threads: number): Promise<void> {
    await startEngine(build, threads);
    learnLayouts();
    buildName = build.name;
  },
  addModel: (bytes: Uint8Array): void => addFile(MODEL_FILE, bytes),
  addFile,
  load: (options: LoadOptions & { threads: number }): Promise<Description | { missing: string }> =>
    load(options, buildName),
  run,
  runImage,
  imageValues,
  imageOutputs,
  imageOptions,
  profile,
  variables,
  save,
  memoryInUse: (): number => c._bridge_bytes_in_use(),
  newTrainer,
  step,
  evaluate,
  freeTrainer: (id: number): Promise<void> => trainers.free(id),
  newDataset,
  stepOnDataset,
  fitStatistics,
  tasks,
  tune,
  freeDataset: (id: number): Promise<void> => datasets.free(id),
  async close(): Promise<void> {
    await datasets.freeAll();
    await trainers.freeAll();
    freeImageSession();
    await freeModel();
  },
};

export type Operations = typeof operations;

/** A TypeError comes from an argument that is not what its type says. After a trap the engine cannot be trusted. */
function failure(id: number, thrown: unknown): Reply {
  const message = messageOf(thrown);
  if (thrown instanceof DiaboloError) return { kind: 'failure', id, code: thrown.code, message };
  if (thrown instanceof TypeError && buildName) return { kind: 'failure', id, code: 'argument', message };
  return { kind: 'failure', id, code: 'stopped', message: `the engine stopped: ${message}` };
}

async function serve(request: Request): Promise<void> {
  const { id, operation, parameters } = request;
  beginRequest(request);
  try {
    const result = (operations[operation as keyof Operations] as (...given: unknown[]) => unknown)(...parameters);
    post({ kind: 'result', id, result: await result });
  } catch (thrown) {
    post(failure(id, thrown));
  }
  await endRequest().catch((thrown: unknown) => post(failure(id, thrown)));
}

/** Messages arrive while a request waits for the GPU. */
let served = Promise.resolve();
port.onmessage = ({ data }: MessageEvent<Request>) => void (served = served.then(() => serve(data)));
