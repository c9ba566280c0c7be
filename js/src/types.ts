/** The array that holds each element type. Half-precision numbers are held as their bits. */
export interface Arrays {
  float32: Float32Array;
  float64: Float64Array;
  float16: Uint16Array;
  bfloat16: Uint16Array;
  bool: Uint8Array;
  uint8: Uint8Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
}

export type DType = keyof Arrays;

/** Dense elements, with the last axis varying fastest. */
export type Tensor = { [D in DType]: { dtype: D; shape: number[]; data: Arrays[D] } }[DType];

/** A tensor whose `dtype` may be left to follow from its array. */
export interface TensorLike {
  dtype?: DType;
  shape: readonly number[];
  data: Arrays[DType];
}

/** Tensors by the name of an input or output. */
export type Feed = Readonly<Record<string, TensorLike>>;

/** Rows of red, green, blue and alpha bytes, as in an ImageData. */
export interface Picture {
  readonly width: number;
  readonly height: number;
  readonly data: Uint8ClampedArray | Uint8Array;
}

/** An ImageData, or a plain object like one where that class does not exist. */
export type ResultPicture = typeof globalThis extends { ImageData: { prototype: infer T } } ? T : Picture;

/** An input or output, as the file declares it. */
export interface TensorInfo {
  name: string;
  dtype: DType;
  /** A free size is its name or null, and a free rank makes the shape null. */
  shape: (number | string | null)[] | null;
}

/** "cpu" is WebAssembly, "gl" is WebGL 2, and "reference" is the plain kernels. */
export type Backend = 'cpu' | 'gl' | 'reference';

/** What a file may ask for. Past one of these, the work is refused with the code "limit". */
export interface Limits {
  /** Of the file, and of its sparse tensors when dense. Default: 4 GiB. */
  maxFileBytes?: number;
  /** Of the file's messages, and of its function calls; at most 200. Default: 100. */
  maxNesting?: number;
  /** Of the inputs and of what nodes compute. Default: 8, which is the most. */
  maxRank?: number;
  /** With those that functions expand to. Default: 100,000. */
  maxNodes?: number;
  /** Of a run's working memory, a plan's constants, or one tensor. Default: 64 GiB. */
  maxPlanBytes?: number;
  /** Operations that one plan spends on computing constants. Default: 2^30. */
  maxFoldingWork?: number;
}

export interface LoadOptions extends Limits {
  /** Default: "cpu". Asking for "gl" where there is no WebGL 2 is an error. */
  backend?: Backend;
  /** More than 1 needs Node or a cross-origin isolated page. Default: there, the CPUs, up to 8. */
  threads?: number;
  /** Ignore the input sizes that the file declares. */
  freeShapes?: boolean;
  /** False convolves directly: slower, with less rounding. */
  winograd?: boolean;
  /** Hears of what is suspect but does not stop the work. Default: console.warn. */
  onWarning?: (message: string) => void;
}

/** The rules between pixels and values. Each default is what the model records, or else as stated. */
export interface ImageOptions {
  /** An input is `(pixel * scale - mean) / std`. Default: 1/255. */
  scale?: number;
  mean?: number | readonly number[];
  std?: number | readonly number[];
  /** An output pixel is `value * outScale + outOffset`. Default: 255. */
  outScale?: number;
  outOffset?: number;
  /** How a picture meets the size that the model takes. */
  fit?: 'auto' | 'resize' | 'pad' | 'tile';
  /** Where the model's input has its channels. */
  layout?: 'auto' | 'first' | 'last';
  /** The model takes and gives blue first. */
  bgr?: boolean;
  /** Run a one-channel model on brightness, and keep the colour. */
  luma?: boolean;
  /** Three output channels are class scores, not colour. */
  palette?: boolean;
  /** The largest side of a tile. Default: 512. */
  tile?: number;
  /** Pixels to discard at a tile's inner edges. Default: as far as the model is measured to see. */
  overlap?: number;
}

/** One step of a run: a node, several fused nodes, or a change of layout. */
export interface Step {
  name: string;
  op: string;
  fused: string;
  backend: string;
  kernel: string;
  flops: number;
  seconds: number;
  /** Why a model on "gl" leaves this step to the CPU, or "". */
  reason: string;
}

/** Formulas and defaults are PyTorch's. */
export interface OptimizerOptions {
  /** Default: "adam". */
  kind?: 'sgd' | 'adam' | 'adamw';
  learningRate?: number;
  weightDecay?: number;
  momentum?: number;
  beta1?: number;
  beta2?: number;
  epsilon?: number;
  /** The rate rises over these steps. With `totalSteps` it then falls along half a cosine to `finalRate`. */
  warmupSteps?: number;
  totalSteps?: number;
  finalRate?: number;
  /** Gradients are scaled to at most this joint L2 norm. */
  clipNorm?: number;
}

export interface TrainerOptions {
  /** Default: "mse". */
  loss?: 'mse' | 'l1' | 'bce' | 'cross-entropy' | 'dice';
  optimizer?: OptimizerOptions;
  /** Globs on the names of the variables or nodes to keep as they are. */
  freeze?: readonly string[];
  /** "batch" (default) uses and tracks each batch's statistics, and "frozen" keeps the stored ones. */
  batchNorm?: 'batch' | 'frozen';
  classWeights?: readonly number[];
  classAxis?: number;
  ignoreLabel?: number;
  /** For Dropout, and the order, crops, flips and noise of `fit`. Default: 0. */
  seed?: number;
}

/** Pictures for a model's first input, and one kind of target for its first output. */
export type Examples = { inputs: readonly Picture[] } & (
  | { targets: readonly Picture[] }
  /** Class numbers in the red channel, or black and white for two classes. */
  | { masks: readonly Picture[] }
  /** A class number for each picture. */
  | { labels: readonly number[] }
  /** The pictures are the targets, and the model sees them shrunk, or with noise. */
  | { degrade: 'downscale' | 'noise' }
);

export interface SamplingOptions {
  /** The height and width of the model's input, where it leaves them free. Default: up to 256. */
  crop?: readonly [number, number];
  /** Flip examples left to right at random. Default: true. */
  flip?: boolean;
  /** The deviation of the noise, in levels of 255. Default: 25. */
  noise?: number;
  /** These are recorded in the model. */
  image?: ImageOptions;
}

export interface FitOptions extends SamplingOptions {
  /** Default: 100. */
  steps?: number;
  /** Default: 8. */
  batchSize?: number;
  /** Hears each step's loss. Steps count from 1. */
  onStep?: (step: number, loss: number) => void;
  /** Ends training after the step under way, and keeps what was learned. */
  signal?: AbortSignal;
}
