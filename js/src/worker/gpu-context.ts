/** A WebGPU device with its queued work. The first failure sticks: nothing is done after it, and `wait` reports it. */

import { messageOf } from '../error.js';

export interface Pipeline {
  layout: GPUBindGroupLayout;
  /** All of a program's shaders compile side by side, until the first is needed. */
  compiling: Promise<unknown>;
  compiled?: GPUComputePipeline;
}

interface Reading {
  staging: GPUBuffer;
  to: number;
  bytes: number;
}

/** WebGPU's flags, which TypeScript does not declare. */
const [MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE] = [0x1, 0x4, 0x8, 0x40, 0x80];
const [COMPUTE_STAGE, READ_MODE] = [0x4, 0x1];

const UNIFORM_BYTES = 1024;
const FEATURES = ['shader-f16', 'subgroups'] as const;
const FAULTS = ['validation', 'internal', 'out-of-memory'] as const;
/** To hear whether a buffer was made takes a round trip to the browser's GPU process, which only large ones are worth. */
const LARGE_PAGE = 4 << 20;

const inWords = (bytes: number): number => 4 * Math.ceil(bytes / 4);

export class GpuContext {
  readonly #device: GPUDevice;
  #encoder?: GPUCommandEncoder;
  #pass?: GPUComputePassEncoder;
  #readings: Reading[] = [];
  /** By the place of a reading among those of one wait. */
  readonly #stagings: GPUBuffer[] = [];
  #failure?: string;

  static async open(adapter: GPUAdapter): Promise<GpuContext> {
    const { limits, features } = adapter;
    const requiredLimits = {
      maxBufferSize: limits.maxBufferSize,
      maxStorageBufferBindingSize: limits.maxStorageBufferBindingSize,
      maxStorageBuffersPerShaderStage: limits.maxStorageBuffersPerShaderStage,
      maxComputeWorkgroupStorageSize: limits.maxComputeWorkgroupStorageSize,
      maxComputeInvocationsPerWorkgroup: limits.maxComputeInvocationsPerWorkgroup,
      maxComputeWorkgroupSizeX: limits.maxComputeWorkgroupSizeX,
      maxComputeWorkgroupSizeY: limits.maxComputeWorkgroupSizeY,
    };
    const requiredFeatures = FEATURES.filter((feature) => features.has(feature));
    try {
      return new GpuContext(await adapter.requestDevice({ requiredLimits, requiredFeatures }));
    } catch (cause) {
      throw new Error(`the GPU cannot be opened: ${messageOf(cause)}`, { cause });
    }
  }

  private constructor(device: GPUDevice) {
    this.#device = device;
    void device.lost.then(({ message }) => this.#fail('the GPU was lost', message));
    this.#watch();
  }

  close(): void {
    this.#device.destroy();
  }

  /** Gives nothing if memory is short, and that does not stick. */
  async newPage(size: number, holdsUniforms: boolean): Promise<GPUBuffer | undefined> {
    if (this.#failure) return undefined;
    const wanted = { size, usage: COPY_DST | (holdsUniforms ? UNIFORM : STORAGE | COPY_SRC) };
    if (size < LARGE_PAGE) return this.#device.createBuffer(wanted);
    this.#device.pushErrorScope('out-of-memory');
    const page = this.#device.createBuffer(wanted);
    return (await this.#popError()) ? undefined : page;
  }

  newPipeline(code: string, count: number, written: number): Pipeline | undefined {
    if (this.#failure) return undefined;
    const storage = Array.from({ length: count }, (_, i): GPUBufferBindingLayout => ({
      type: (written >> i) & 1 ? 'storage' : 'read-only-storage',
    }));
    const buffers: GPUBufferBindingLayout[] = [{ type: 'uniform', hasDynamicOffset: true }, ...storage];
    const layout = this.#device.createBindGroupLayout({
      entries: buffers.map((buffer, binding) => ({ binding, visibility: COMPUTE_STAGE, buffer })),
    });
    const module = this.#device.createShaderModule({ code });
    const compiling = this.#device
      .createComputePipelineAsync({
        layout: this.#device.createPipelineLayout({ bindGroupLayouts: [layout] }),
        compute: { module },
      })
      .then(
        (compiled) => (pipeline.compiled = compiled),
        async (thrown: unknown) => {
          const fault = (await module.getCompilationInfo()).messages.find(({ type }) => type === 'error');
          const line = fault && `${fault.message}, in "${code.split('\n')[fault.lineNum - 1]}"`;
          this.#fail('the GPU refuses a shader', line ?? messageOf(thrown));
        },
      );
    const pipeline: Pipeline = { layout, compiling };
    return pipeline;
  }

  /** `pages` are the uniforms and then the storage. */
  async newBindings({ layout, compiling }: Pipeline, pages: GPUBuffer[]): Promise<GPUBindGroup | undefined> {
    await compiling;
    if (this.#failure) return undefined;
    const entries = pages.map((buffer, binding) => ({
      binding,
      resource: { buffer, size: binding ? undefined : UNIFORM_BYTES },
    }));
    return this.#device.createBindGroup({ layout, entries });
  }

  write(to: GPUBuffer, offset: number, bytes: Uint8Array): void {
    if (!this.#failure) this.#device.queue.writeBuffer(to, offset, bytes);
  }

  dispatch({ compiled }: Pipeline, bindings: GPUBindGroup, uniformOffset: number, workgroups: number): void {
    if (this.#failure) return;
    this.#pass ??= this.#commands().beginComputePass();
    this.#pass.setPipeline(compiled as GPUComputePipeline);
    this.#pass.setBindGroup(0, bindings, [uniformOffset]);
    this.#pass.dispatchWorkgroups(workgroups);
  }

  /** Without `from` it writes zeros. */
  copy(to: GPUBuffer, from: GPUBuffer | undefined, bytes: number): void {
    if (this.#failure) return;
    if (from) this.#commands().copyBufferToBuffer(from, 0, to, 0, bytes);
    else this.#commands().clearBuffer(to, 0, bytes);
  }

  /** The next `wait` delivers the bytes, with the number `to`. */
  read(to: number, from: GPUBuffer, bytes: number): void {
    if (this.#failure) return;
    const [place, size] = [this.#readings.length, inWords(bytes)];
    if (!(this.#stagings[place]?.size >= size)) {
      this.#stagings[place]?.destroy();
      this.#stagings[place] = this.#device.createBuffer({ size, usage: MAP_READ | COPY_DST });
    }
    this.#readings.push({ staging: this.#stagings[place], to, bytes });
    this.copy(this.#stagings[place], from, size);
  }

  submit(): void {
    if (!this.#failure && this.#encoder) this.#device.queue.submit([this.#commands().finish()]);
    this.#encoder = undefined;
  }

  /** Submits, and once all is done gives the failure, if there is one. */
  async wait(deliver: (to: number, bytes: Uint8Array) => void): Promise<string | undefined> {
    this.submit();
    const readings = this.#readings.splice(0);
    const errors = Promise.all(FAULTS.map(() => this.#popError()));
    this.#watch();
    const mappings = readings.map(({ staging, bytes }) => staging.mapAsync(READ_MODE, 0, inWords(bytes)));
    const done = Promise.all([...mappings, this.#device.queue.onSubmittedWorkDone()]);
    try {
      const [found] = await Promise.all([errors, done.catch(() => undefined)]);
      for (const error of found.filter((each) => each !== null))
        this.#fail(
          error instanceof GPUOutOfMemoryError ? "the GPU's memory has run out" : 'the GPU has failed',
          error.message,
        );
      await done;
      for (const { staging, to, bytes } of this.#failure ? [] : readings) {
        deliver(to, new Uint8Array(staging.getMappedRange(0, inWords(bytes)), 0, bytes));
        staging.unmap();
      }
    } catch (thrown) {
      // With no error to explain it, only a loss keeps a buffer from being mapped. Its own news may come later.
      this.#fail('the GPU was lost', messageOf(thrown));
    }
    return this.#failure;
  }

  /** The encoder, outside any pass. */
  #commands(): GPUCommandEncoder {
    this.#pass?.end();
    this.#pass = undefined;
    return (this.#encoder ??= this.#device.createCommandEncoder());
  }

  /** Errors that no scope catches are reported at no set time, and so perhaps after the results have been used. */
  #watch(): void {
    for (const kind of FAULTS) this.#device.pushErrorScope(kind);
  }

  #popError(): Promise<GPUError | null> {
    return this.#device.popErrorScope().catch((thrown: unknown) => {
      this.#fail('the GPU was lost', messageOf(thrown));
      return null;
    });
  }

  #fail(what: string, detail: string): void {
    this.#failure ??= detail ? `${what}: ${detail}` : what;
  }
}
