/** The user's files, in and out. */

export async function fetchFile(url: URL, name: string): Promise<File> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot read ${name}: the server answered ${response.status}`);
  return new File([await response.blob()], name);
}

export async function decodePicture(file: File): Promise<ImageData> {
  const bitmap = await createImageBitmap(file, { premultiplyAlpha: 'none' }).catch(() => {
    throw new Error(`${file.name} is not a picture that this browser can read`);
  });
  const { width, height } = bitmap;
  const context = Object.assign(document.createElement('canvas'), { width, height }).getContext('2d');
  if (!context) throw new Error(`${file.name} is too large for this browser`);
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  return context.getImageData(0, 0, width, height);
}

export const stemOf = (file: File): string => file.name.replace(/\.[^.]*$/, '');

/** For each input, the target of its name, whatever the extensions. A lone pair may have any names. */
export function pairedTargets(inputs: File[], targets: File[]): File[] {
  if (inputs.length === 1 && targets.length === 1) return targets;
  return inputs.map((file) => {
    const matches = targets.filter((target) => stemOf(target) === stemOf(file));
    if (matches.length !== 1) throw new Error(`${file.name} needs one target of its name, and has ${matches.length}`);
    return matches[0];
  });
}

export function download(bytes: Uint8Array<ArrayBuffer>, name: string): void {
  const href = URL.createObjectURL(new Blob([bytes], { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
