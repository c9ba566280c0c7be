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

/** What a run may give: a tensor, a sequence of them, or null for an optional that is absent. */
export type Value = Tensor | Tensor[] | null;

/** A run's inputs by name. A sequence is an array of tensors, and an absent optional is null or left out. */
export type Inputs = Readonly<Record<string, TensorLike | readonly TensorLike[] | null | undefined>>;

/** Rows of red, green, blue and alpha bytes, as in an ImageData. */
export interface Picture {
  readonly width: number;
  readonly height: number;
  readonly data: Uint8ClampedArray | Uint8Array;
}

/** A picture as a file holds it, which a canvas cannot: in 16 bits, as indices, or with colour under transparency. */
export interface Raster {
  readonly width: number;
  readonly height: number;
  /** Grey; grey and alpha; red, green and blue; or those and alpha. */
  readonly channels: number;
  readonly data: Uint8Array | Uint16Array;
  /** The one channel holds indices of these colours, each 0xRRGGBB. */
  readonly palette?: readonly number[];
  /** It came from a JPEG or the like, so a mask's values are only near those that were drawn. */
  readonly isLossy?: boolean;
  /** Of a result: it shows classes or probabilities, so the input's profile does not describe it. */
  readonly isMask?: boolean;
  /** What messages call it, such as its file's name. */
  readonly name?: string;
}

export type Pixels = Picture | Raster;

/** An ImageData, or a plain object like one where that class does not exist. */
export type ResultPicture = typeof globalThis extends { ImageData: { prototype: infer T } } ? T : Picture;

/** An input or output, as the file declares it. */
export interface TensorInfo {
  name: string;
  dtype: DType;
  /** A free size is its name or null, and a free rank makes the shape null. */
  shape: (number | string | null)[] | null;
  /** It is an array of tensors. The type and the shape are then those of each. */
  isSequence?: true;
  /** It may be absent. */
  isOptional?: true;
}

/** "cpu" is WebAssembly, "gpu" is WebGPU, "gl" is WebGL 2, and "reference" is the plain kernels. */
export type Backend = 'cpu' | 'gpu' | 'gl' | 'reference';

/** An adapter of WebGPU. */
export interface AdapterInfo {
  /** As much as the browser tells, such as "nvidia ampere". */
  name: string;
  /** It runs on the CPU, and is far slower than WebAssembly. */
  isSoftware: boolean;
  /** The precision "fast" uses this. */
  hasFloat16: boolean;
  hasSubgroups: boolean;
}

/** "fast" lets large products round their operands to 16 bits. Sums, values and weights stay float32. */
export type Precision = 'exact' | 'fast';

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

/** A URL, in Node also a path, or the bytes of a file. */
export type ModelSource = string | URL | Blob | ArrayBuffer | ArrayBufferView;

export interface LoadOptions extends Limits {
  /** The files that hold the model's weights, such as "model.onnx.data", by name. Default: those beside its URL or path. */
  externalData?: Readonly<Record<string, ModelSource>>;
  /** Default: "cpu". Asking for one that the browser lacks is an error. */
  backend?: Backend;
  /** More than 1 needs Node or a cross-origin isolated page. Default: there, the CPUs, up to 8. */
  threads?: number;
  /** Ignore the input sizes that the file declares. */
  freeShapes?: boolean;
  /** False convolves directly: slower, with less rounding. */
  winograd?: boolean;
  /** For runs and training on "cpu" and "gpu". Default: "exact". */
  precision?: Precision;
  /** For the random operators. Each run draws other numbers, in an order that the seed decides. Default: 0. */
  seed?: number;
  /** Hears of what is suspect but does not stop the work. Default: console.warn. */
  onWarning?: (message: string) => void;
}

/** The rules between pixels and values. Each default is what the model records, or else as stated. */
export interface ImageOptions {
  /** An input is `(pixel * scale - mean) / std`. Default: 1/255. */
  scale?: number;
  mean?: number | readonly number[];
  std?: number | readonly number[];
  /** An output pixel is `value * outScale + outOffset`. Default: 255. Without either, values that lie in
   * another range are an error. */
  outScale?: number;
  outOffset?: number;
  /** An output pixel is `(value * std + mean) / scale`. Default: if the output shows the input in those units. */
  denormalize?: boolean;
  /** How a picture meets the size that the model takes. */
  fit?: 'auto' | 'resize' | 'pad' | 'tile' | 'crop' | 'letterbox';
  /** Where the model's input has its channels. */
  layout?: 'auto' | 'first' | 'last';
  /** The model takes and gives blue first. */
  bgr?: boolean;
  /** Run a one-channel model on brightness, and keep the colour. Default: "auto", for one that gives a picture. */
  luma?: boolean | 'auto';
  /** A one-channel output holds logits, so its picture shows their sigmoid. */
  logits?: boolean;
  /** "WIDTHxHEIGHT" at which a model of free size is shown whole pictures. Default: "auto", their own. */
  size?: string;
  /** The model takes and gives linear light. */
  linear?: boolean;
  /** Four output channels are colour and alpha. Default: it is found out. */
  rgba?: boolean;
  /** Three or four output channels are class scores, not colour. */
  palette?: boolean;
  /** The outputs are measurements, such as a flow field, so `imageOutputs` gives them as tensors. */
  values?: boolean;
  /** The largest side of a tile. Default: 512. */
  tile?: number;
  /** Pixels to discard at a tile's inner edges. Default: as far as the model sees. */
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
  /** Why a model on "gpu" or "gl" leaves this step to the CPU, or "". */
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
  /** A name such as "l1", "focal" or "ssim", or a sum such as "dice+0.5*cross-entropy".
   * Default: "mse". For pictures to train on, "cross-entropy" if their targets are masks or labels. */
  loss?:
    'mse' | 'l1' | 'bce' | 'cross-entropy' | 'dice' | 'focal' | 'ssim' | 'spectral' | `${string}${'+' | '*'}${string}`;
  /** For "ssim", the distance from black to white. Default: 1, or 255 for targets that count so far. */
  dataRange?: number;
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
export type Examples = { inputs: readonly Pixels[] } &
  /** Without a stated loss, those that turn out to be masks are read as such. */
  (
    | { targets: readonly Pixels[] }
    /** Levels, colours or a palette's indices that stand for classes, read as the command reads them. */
    | { masks: readonly Pixels[] }
    /** A class number for each picture. */
    | { labels: readonly number[] }
    /** The pictures are the targets, and the model sees them shrunk, or with noise. */
    | { degrade: 'downscale' | 'noise' }
  );

export type Task = 'downscale' | 'noise' | 'targets' | 'masks' | 'labels';

export interface SamplingOptions {
  /** The height and width of the model's input, where it leaves them free. Default: up to 256. */
  crop?: readonly [number, number];
  /** Flip examples left to right at random. Default: only with `degrade`. */
  flip?: boolean;
  /** The deviation of the noise, in levels of 255. Default: 25. */
  noise?: number;
  /** The class of each value in masks, as "0=0,128=1,255=ignore". Default: their one clear reading. */
  maskValues?: string;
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

/** The elements of a model's variables, by what training does to them. */
export interface ParameterCounts {
  learned: number;
  frozen: number;
  /** Constants, such as the input's mean. */
  fixed: number;
}

/** What `tune` has found and chosen. */
export interface Assumptions {
  loss: NonNullable<TrainerOptions['loss']>;
  /** What the scores are. More is better. */
  metric: 'psnr' | 'iou' | 'accuracy';
  learningRate: number;
  /** The height and width of the model's input, which are a crop's or a whole picture's. */
  size: [number, number];
  isCropped: boolean;
  /** The number of examples that are only scored. */
  heldOut: number;
  /** Of each class, among the pixels or the examples. */
  shares: number[];
  /** How masks are read, or "". */
  maskValues: string;
  parameters: ParameterCounts;
}

export interface Score {
  /** 0 for the model as it began. */
  step: number;
  /** NaN for a model whose results are not numbers. */
  value: number;
  /** A row of input, output and target for a few crops, which are the same each time. */
  preview?: Raster;
}

/** Without a learning rate, the optimiser's defaults are the command's, which suit pretrained weights. */
export interface TuneOptions extends TrainerOptions, SamplingOptions {
  /** Default: 200. */
  steps?: number;
  /** Default: 8. */
  batchSize?: number;
  onStart?: (assumptions: Assumptions) => void;
  /** Hears each step's loss. Steps count from 1. */
  onStep?: (step: number, loss: number) => void;
  /** Hears of the start, and then of each pass over the examples, or of every 50 steps or so if they are few. */
  onScore?: (score: Score) => void;
  /** Ends training after the step under way. That model is still scored, and competes for best. */
  signal?: AbortSignal;
  /** Ends training in the middle of scoring, and leaves the best model before that. */
  scoringSignal?: AbortSignal;
}

export interface TuneResult {
  /** The scores of the model as it began, and as it is left. */
  before: number;
  after: number;
  /** If not, the model has the weights that it began with. */
  isBetter: boolean;
  /** How many examples the scores are of, and whether those are held out or a sample of the training examples. */
  examples: number;
  isHeldOut: boolean;
  /** As in a Score, of the model that is left. */
  preview?: Raster;
  /** Why training ended early, if its numbers overflowed. */
  failure?: string;
}
