import { DiaboloError } from '../error.js';

/** Objects of the engine, by numbers that are never used again, so that a late call cannot reach a freed one. */
export class Handles<T> {
  readonly #objects = new Map<number, T>();
  readonly #noun: string;
  readonly #destroy: (object: T) => void;
  #nextId = 0;

  constructor(noun: string, destroy: (object: T) => void) {
    this.#noun = noun;
    this.#destroy = destroy;
  }

  /** `object` starts empty. If `fill` fails, what it has made so far is freed. */
  add(object: T, fill: (object: T) => void): number {
    try {
      fill(object);
    } catch (thrown) {
      this.#destroy(object);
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

  free(id: number): void {
    const object = this.#objects.get(id);
    this.#objects.delete(id);
    if (object) this.#destroy(object);
  }

  freeAll(): void {
    for (const id of this.#objects.keys()) this.free(id);
  }
}
