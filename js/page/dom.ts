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
export const filesOf = (id: string): File[] => Array.from(input(id).files ?? []);

export function say(id: string, text: string): void {
  element(id, Element).textContent = text;
}

export function withText(tag: string, text: string): HTMLElement {
  return Object.assign(document.createElement(tag), { textContent: text });
}

export function showTerms(id: string, terms: [string, string][]): void {
  block(id).replaceChildren(...terms.flatMap(([term, text]) => [withText('dt', term), withText('dd', text)]));
}

export function draw(id: string, picture: ImageData): void {
  const canvas = Object.assign(element(id, HTMLCanvasElement), { width: picture.width, height: picture.height });
  canvas.getContext('2d')?.putImageData(picture, 0, 0);
}
