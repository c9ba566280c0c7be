/** The page's elements. Text reaches them only as text. */

export function element<T extends Element>(id: string, type: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} "${id}"`);
  return found;
}

export const input = (id: string): HTMLInputElement => element(id, HTMLInputElement);
export const select = (id: string): HTMLSelectElement => element(id, HTMLSelectElement);
export const button = (id: string): HTMLButtonElement => element(id, HTMLButtonElement);
export const block = (id: string): HTMLElement => element(id, HTMLElement);
export const canvas = (id: string): HTMLCanvasElement => element(id, HTMLCanvasElement);

export function say(id: string, text: string): void {
  element(id, Element).textContent = text;
}

export function create<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  properties: Partial<HTMLElementTagNameMap[K]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[K] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export type Terms = [term: string, text: string][];

export function termsOf(terms: Terms): HTMLElement[] {
  return terms.flatMap(([term, text]) => [create('dt', {}, term), create('dd', {}, text)]);
}

/** Adds a line to a list, once. */
export function warnIn(id: string): (message: string) => void {
  return (message) => {
    if (!Array.from(block(id).children).some(({ textContent }) => textContent === message))
      block(id).append(create('li', {}, message));
  };
}

/** A setting such as "outScale: 1" by the label of its field, if it has one here. */
function asField(setting: string): string | undefined {
  const [name, value = 'true'] = setting.split(': ');
  const field = document.getElementById(name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`));
  const label = field instanceof HTMLInputElement && field.labels?.[0]?.textContent.trim();
  if (!label) return undefined;
  return value === 'true' ? `“${label}”` : `“${label}” ${value.replaceAll("'", '')}`;
}

/** The package's messages name its options between backquotes. */
function inPageTerms(message: string): string {
  return message.replace(/`([^`]+)`/g, (whole, settings: string) => {
    const fields = settings.split(', ').map(asField);
    return fields.includes(undefined) ? whole : fields.join(' and ');
  });
}

/** Shows why something failed, and brings that into view unless the user is typing elsewhere. */
export function showError(id: string, thrown: unknown): void {
  say(id, inPageTerms(thrown instanceof Error ? thrown.message : String(thrown)));
  block(id).hidden = false;
  if (!document.activeElement?.matches('input:read-write')) block(id).scrollIntoView({ block: 'nearest' });
}

/** The input is emptied, so that the same file can be chosen again. */
export function onFiles(id: string, use: (files: File[]) => void): void {
  input(id).addEventListener('change', () => {
    const files = Array.from(input(id).files ?? []);
    input(id).value = '';
    if (files.length) use(files);
  });
}

let press = Promise.resolve();
addEventListener('mousedown', ({ target }) => {
  // A list's own menu takes the release.
  if (target instanceof HTMLSelectElement) return;
  press = new Promise((resolve) => {
    const heard = new AbortController();
    const end = (): void => (heard.abort(), void setTimeout(resolve));
    for (const event of ['mouseup', 'dragend', 'contextmenu', 'blur', 'keydown'])
      addEventListener(event, end, { signal: heard.signal });
  });
});

/** A click is lost if its button moves between press and release, so what changes the layout waits for this. */
export const pointerAtRest = (): Promise<void> => press;
