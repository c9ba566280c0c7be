/** In the order of the C library's dia_status, from 1. */
export const ERROR_CODES = [
  'argument',
  'shape',
  'type',
  'io',
  'format',
  'unsupported',
  'memory',
  'limit',
  'cancelled',
  'numeric',
  'device',
] as const;

/** The kind of a failure. "device" is a GPU that was lost or is full, and "stopped" a model that can take no more calls. */
export type ErrorCode = (typeof ERROR_CODES)[number] | 'stopped';

/** A failure: one line that names the cause, and its kind in `code`. */
export class DiaboloError extends Error {
  override name = 'DiaboloError';
  readonly code: ErrorCode;
  /** The file of external data that `load` needs, and was not given. */
  declare readonly missingFile?: string;

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}

/** @internal */
export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

/** @internal Takes what is left of some options once the known ones are out. */
export function refuseOthers(others: object): void {
  const [name] = Object.keys(others);
  if (name !== undefined) throw new DiaboloError('argument', `there is no option "${name}"`);
}
