import { compiledBuild } from './builds.js';
import { Connection } from './connection.js';
import { DiaboloError } from './error.js';
import { cpuCount, hasThreads } from './host.js';
import { bytesOf, externalBytes } from './source.js';
import type {
  AdapterInfo,
  Backend,
  ImageOptions,
  Inputs,
  LoadOptions,
  ModelSource,
  Pixels,
  Precision,
  Raster,
  ResultPicture,
  Step,
  Task,
  Tensor,
  TensorInfo,
  Value,
} from './types.js';
import type { Description } from './worker/model.js';

export interface RunOptions {
  /** Hears what share of the work is done, from 0 to 1. */
  onProgress?: (share: number) => void;
  /** Ends the run after the step under way. The call then fails with the code "cancelled". */
  signal?: AbortSignal;
}

export interface OutputOptions {
  /** The outputs to give. Only what they need is computed. Default: all. */
  outputs?: readonly string[];
}

export interface RunImageOptions extends ImageOptions, RunOptions {}

const DEFAULT_THREADS = 8;
const MOST_THREADS = 64;

const forgotten = new FinalizationRegistry<Connection>((connection) => void connection.close());

/** A network with its variables. It lives in a worker of its own, which takes calls in their order. */
export class Model {
  readonly inputs: readonly TensorInfo[];
  readonly outputs: readonly TensorInfo[];
  /** As it was on loading. */
  readonly metadata: Readonly<Record<string, string>>;
  /** Those that the metadata gives, if any. */
  readonly classNames: readonly string[];
  readonly backend: Backend;
  readonly precision: Precision;
  /** What it runs on, for people to read: the GPU, or the kind of WebAssembly. */
  readonly device: string;
  /** On "gpu". */
  readonly adapter?: AdapterInfo;
  readonly threads: number;
  /** @internal */
  readonly connection: Connection;

  /** @internal */
  constructor(connection: Connection, description: Description) {
    this.inputs = description.inputs;
    this.outputs = description.outputs;
    this.metadata = description.metadata;
    this.classNames = description.classNames;
    this.backend = description.backend;
    this.precision = description.precision;
    this.device = description.device;
    this.adapter = description.adapter;
    this.threads = description.threads;
    this.connection = connection;
    forgotten.register(this, connection);
  }

  /** Gives new tensors by name. It never changes the model. */
  run(inputs: Inputs, options?: RunOptions & OutputOptions): Promise<Record<string, Tensor>>;
  /** The same, as `run<Value>`, for a model that gives sequences or optionals. */
  run<T extends Value>(inputs: Inputs, options?: RunOptions & OutputOptions): Promise<Record<string, T>>;
  run(
    inputs: Inputs,
    { outputs, onProgress, signal }: RunOptions & OutputOptions = {},
  ): Promise<Record<string, Value>> {
    const watch = { onProgress, signals: [signal] };
    return this.connection.call('run', [inputs, outputs, Boolean(onProgress ?? signal)], watch);
  }

  /** Runs on a picture of any size, and paints an output, by default the first, for a canvas. Classes become colours. */
  async runImage(picture: Pixels, options: RunImageOptions & { output?: string } = {}): Promise<ResultPicture> {
    const { output, onProgress, signal, ...rules } = options;
    const watch = { onProgress, signals: [signal] };
    const { data, width, height } = await this.connection.call('runImage', [picture, output, rules], watch);
    return typeof ImageData === 'function'
      ? new ImageData(data as Uint8ClampedArray<ArrayBuffer>, width, height)
      : ({ data, width, height } as ImageData);
  }

  /** Runs on a picture of any size, and gives the outputs' values, such as a classifier's scores. */
  imageValues(picture: Pixels, options: RunImageOptions = {}): Promise<Record<string, Tensor>> {
    const { onProgress, signal, ...rules } = options;
    return this.connection.call('imageValues', [picture, rules], { onProgress, signals: [signal] });
  }

  /** Runs once on a picture, and gives each output as a picture of the input's depth, or else as its values. */
  imageOutputs(picture: Pixels, options: RunImageOptions = {}): Promise<Record<string, Raster | Tensor>> {
    const { onProgress, signal, ...rules } = options;
    return this.connection.call('imageOutputs', [picture, rules], { onProgress, signals: [signal] });
  }

  /** The rules for pictures that hold where a call gives none: what the model records, or else the defaults. */
  imageOptions(): Promise<ImageOptions> {
    return this.connection.call('imageOptions', []);
  }

  /** The kinds of examples that the model can learn from, the likeliest first. */
  tasks(): Promise<Task[]> {
    return this.connection.call('tasks', []);
  }

  /** Runs once, and tells what each step did, where, and in what time. */
  profile(inputs: Inputs, { outputs }: OutputOptions = {}): Promise<Step[]> {
    return this.connection.call('profile', [inputs, outputs]);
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

  /** Once the calls under way have ended, frees the model's memory, threads, share of the GPU and trainers. */
  dispose(): Promise<void> {
    return this.connection.close();
  }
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
    externalData = {},
    ...others
  } = options;
  checkThreads(threads);
  const [bytes, build] = await Promise.all([bytesOf(source), compiledBuild(options.backend === 'gpu')]);
  const connection = new Connection(onWarning);
  try {
    await connection.call('start', [build, threads]);
    await connection.call('addModel', [bytes]);
    for (;;) {
      const loaded = await connection.call('load', [{ threads, ...others }]);
      if (!('missing' in loaded)) return new Model(connection, loaded);
      await connection.call('addFile', [loaded.missing, await externalBytes(source, loaded.missing, externalData)]);
    }
  } catch (thrown) {
    await connection.close();
    throw thrown;
  }
}
