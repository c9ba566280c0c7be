import { compiledBuild } from './builds.js';
import { Connection } from './connection.js';
import { DiaboloError } from './error.js';
import { cpuCount, hasThreads, readBytes } from './host.js';
import type {
  Backend,
  Feed,
  ImageOptions,
  LoadOptions,
  Picture,
  ResultPicture,
  Step,
  Tensor,
  TensorInfo,
} from './types.js';
import type { Description } from './worker/model.js';

/** A URL, in Node also a path, or the bytes of an ONNX file that has no external data. */
export type ModelSource = string | URL | Blob | ArrayBuffer | ArrayBufferView;

export interface RunImageOptions extends ImageOptions {
  /** Hears what share of the work is done, from 0 to 1. */
  onProgress?: (share: number) => void;
}

const DEFAULT_THREADS = 8;
const MOST_THREADS = 64;

const forgotten = new FinalizationRegistry<Connection>((connection) => void connection.close());

/** A network with its variables. It lives in a worker of its own, which takes calls in their order. */
export class Model {
  readonly inputs: readonly TensorInfo[];
  readonly outputs: readonly TensorInfo[];
  /** As it was on loading. */
  readonly metadata: Readonly<Record<string, string>>;
  readonly backend: Backend;
  /** What it runs on, for people to read: the GPU, or the kind of WebAssembly. */
  readonly device: string;
  readonly threads: number;
  /** @internal */
  readonly connection: Connection;

  /** @internal */
  constructor(connection: Connection, description: Description) {
    this.inputs = description.inputs;
    this.outputs = description.outputs;
    this.metadata = description.metadata;
    this.backend = description.backend;
    this.device = description.device;
    this.threads = description.threads;
    this.connection = connection;
    forgotten.register(this, connection);
  }

  /** Gives new tensors by name. It never changes the model. */
  run(inputs: Feed): Promise<Record<string, Tensor>> {
    return this.connection.call('run', [inputs]);
  }

  /** Runs on a picture of any size, and paints an output, by default the first. Classes become colours. */
  async runImage(picture: Picture, options: RunImageOptions & { output?: string } = {}): Promise<ResultPicture> {
    const { output, onProgress, ...rules } = options;
    const { data, width, height } = await this.connection.call('runImage', [picture, output, rules], onProgress);
    return typeof ImageData === 'function'
      ? new ImageData(data, width, height)
      : ({ data, width, height } as ImageData);
  }

  /** Runs on a picture of any size, and gives the outputs' values, such as a classifier's scores. */
  imageValues(picture: Picture, options: RunImageOptions = {}): Promise<Record<string, Tensor>> {
    const { onProgress, ...rules } = options;
    return this.connection.call('imageValues', [picture, rules], onProgress);
  }

  /** Runs once, and tells what each step did, where, and in what time. */
  profile(inputs: Feed): Promise<Step[]> {
    return this.connection.call('profile', [inputs]);
  }

  /** Copies of the weights and statistics, under the file's names. */
  variables(): Promise<Record<string, Tensor>> {
    return this.connection.call('variables', []);
  }

  /** The ONNX file that was loaded, with the current variables. */
  save(): Promise<Uint8Array<ArrayBuffer>> {
    return this.connection.call('save', []);
  }

  /** The bytes of WebAssembly memory that the model and its trainers have allocated. */
  memoryInUse(): Promise<number> {
    return this.connection.call('memoryInUse', []);
  }

  /** Once the calls under way have ended, frees the model's memory, threads, WebGL context and trainers. */
  dispose(): Promise<void> {
    return this.connection.close();
  }
}

async function bytesOf(source: ModelSource): Promise<Uint8Array> {
  if (typeof source === 'string' || source instanceof URL) return readBytes(source);
  if (source instanceof Blob) return new Uint8Array(await source.arrayBuffer());
  if (source instanceof ArrayBuffer) return new Uint8Array(source.slice(0));
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength).slice();
  throw new DiaboloError('argument', 'a model is a URL, a path, a Blob or bytes');
}

function checkThreads(threads: number): void {
  if (!Number.isInteger(threads) || threads < 1 || threads > MOST_THREADS)
    throw new DiaboloError('argument', `threads must be 1 to ${MOST_THREADS}, not ${threads}`);
  if (threads > 1 && !hasThreads)
    throw new DiaboloError('unsupported', `${threads} threads need a cross-origin isolated page, and this one is not`);
}

/** Loads an ONNX model. */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  const {
    threads = hasThreads ? Math.min(cpuCount(), DEFAULT_THREADS) : 1,
    onWarning = (message: string): void => console.warn(`diabolo: ${message}`),
    ...others
  } = options;
  checkThreads(threads);
  const [bytes, build] = await Promise.all([bytesOf(source), compiledBuild()]);
  const connection = new Connection(onWarning);
  try {
    await connection.call('start', [build, threads]);
    return new Model(connection, await connection.call('load', [bytes, { threads, ...others }]));
  } catch (thrown) {
    await connection.close();
    throw thrown;
  }
}
