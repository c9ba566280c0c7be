import { DiaboloError } from '../error.js';

/** Objects of the engine, by numbers that are never used again, so that a late call cannot reach a freed one. */
export class Handles<T> {
  readonly #objects = new Map<number, T>();
  readonly #noun: string;
  readonly #destroy: (object: T) => Promise<void>;
  #nextId = 0;

  constructor(noun: string, destroy: (object: T) => Promise<void>) {
    this.#noun = noun;
    this.#destroy = destroy;
  }

  /** `object` starts empty. If `fill` fails, what it has made so far is freed. */
  async add(object: T, fill: (object: T) => Promise<void>): Promise<number> {
    try {
      await fill(object);
    } catch (thrown) {
      await this.#destroy(object);
      throw thrown;
    }
    this.#objects.set(this.#nextId, object);
    return this.#nextId++;
  }

  get(id: number): T {
    const object = this.#objects.get(id);
    if (!object) throw new DiaboloError('argument', `the ${this.#noun} has been disposed`);
    return object;
  }

  async free(id: number): Promise<void> {
    const object = this.#objects.get(id);
    this.#objects.delete(id);
    if (object) await this.#destroy(object);
  }

  async freeAll(): Promise<void> {
    for (const id of this.#objects.keys()) await this.free(id);
  }
}
