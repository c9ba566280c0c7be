/** JavaScript Promise Integration, by which WebAssembly waits for a promise. No JavaScript may lie between an export
 * that is `promising` and the import that is `suspending`. */

type Import = (...parameters: number[]) => Promise<unknown>;

const { Suspending, promising } = WebAssembly as unknown as {
  Suspending?: new (call: Import) => Import;
  promising: <P extends unknown[], R>(call: (...parameters: P) => R) => (...parameters: P) => Promise<R>;
};

export { promising };

export const canSuspend = Suspending !== undefined;

/** Without the feature it can still be imported, but must not be called. */
export const suspending = (call: Import): Import => (Suspending ? new Suspending(call) : call);
