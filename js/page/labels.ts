/** Files of class names. */

/** A list, or names by number, perhaps within a Hugging Face configuration. ImageNet's index has [id, name]. */
function namesInJson(text: string): string[] | undefined {
  let parsed;
  try {
    parsed = JSON.parse(text) as Record<string, unknown> | null;
  } catch {
    return undefined;
  }
  const table = parsed?.id2label ?? parsed;
  if (!table || typeof table !== 'object') return undefined;
  const entries = Object.entries<unknown>(table as Record<string, unknown>);
  if (!entries.every(([key], i) => key === String(i))) return undefined;
  return entries.map(([, name]) => String(Array.isArray(name) ? name.at(-1) : name));
}

/** As Python prints a dictionary: {0: 'person', 1: "potter's wheel"}. */
function namesInPython(text: string): string[] | undefined {
  const entries = Array.from(text.matchAll(/[{,]\s*(\d+)\s*:\s*(['"])((?:\\.|(?!\2)[^\\])*)\2/g));
  const isWhole = text.trimStart().startsWith('{') && entries.every(([, key], i) => key === String(i));
  return isWhole && entries.length ? entries.map((entry) => entry[3].replace(/\\(.)/g, '$1')) : undefined;
}

export interface Labels {
  names: readonly string[];
  origin: string;
}

/** A name on each line, or one of the forms above. */
export async function readLabels(file: File): Promise<Labels> {
  const text = (await file.text()).trimEnd();
  const names =
    namesInJson(text) ?? namesInPython(text) ?? (/^\s*[{[]/.test(text) || !text ? undefined : text.split(/\r\n?|\n/));
  if (!names) throw new Error(`${file.name} holds no class names: expected one on each line, or a JSON list`);
  return { names: names.map((name) => name.trim()), origin: file.name };
}
