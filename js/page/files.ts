/** The user's files, in and out. */

import type { DType, Tensor } from 'diabolo';

export async function fetchFile(url: URL, name: string): Promise<File> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot read ${name}: the server answered ${response.status}`);
  return new File([await response.blob()], name);
}

export const stemOf = (name: string): string => name.replace(/\.[^.]*$/, '');

/** External data has no extension of its own, so it is whatever is nothing else. */
export function kindOf({ name, type }: File): 'model' | 'picture' | 'labels' | 'data' {
  if (/\.onnx$/i.test(name)) return 'model';
  if (type.startsWith('image/') || /\.(png|jpe?g|webp|avif|gif|bmp|tiff?|heic)$/i.test(name)) return 'picture';
  return /\.(txt|json|names|labels)$/i.test(name) ? 'labels' : 'data';
}

/** For each input, the target of its name, whatever the extensions. A lone pair may have any names. */
export function pairedTargets(inputs: File[], targets: File[]): File[] {
  if (inputs.length === 1 && targets.length === 1) return targets;
  return inputs.map((file) => {
    const matches = targets.filter((target) => stemOf(target.name) === stemOf(file.name));
    if (matches.length !== 1) throw new Error(`${file.name} needs one target of its name, and has ${matches.length}`);
    return matches[0];
  });
}

export function widenBrainFloats(bits: Uint16Array): Float32Array {
  return new Float32Array(Uint32Array.from(bits, (half) => half << 16).buffer);
}

/** NumPy's .npy, which has no bfloat16. */
export function encodeArray(tensor: Tensor): Blob {
  const data = tensor.dtype === 'bfloat16' ? widenBrainFloats(tensor.data) : tensor.data;
  const kind: DType = tensor.dtype === 'bfloat16' ? 'float32' : tensor.dtype;
  const shape = tensor.shape.map((size) => `${size},`).join(' ');
  const fields = `{'descr': '<${kind[0]}${data.BYTES_PER_ELEMENT}', 'fortran_order': False, 'shape': (${shape})}`;
  const header = `${fields.padEnd(64 * Math.ceil((fields.length + 11) / 64) - 11)}\n`;
  const parts = [Uint8Array.of(0x93), 'NUMPY', Uint8Array.of(1, 0), Uint16Array.of(header.length), header, data];
  return new Blob(parts as BlobPart[]);
}

export function download(file: Blob, name: string): void {
  const href = URL.createObjectURL(file.type ? file : new Blob([file], { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
