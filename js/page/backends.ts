/** The choice of a back end, for runs and for training. A hardware GPU comes first, unless the user has chosen. */

import { type Backend, findAdapter } from 'diabolo';

import { select } from './dom.js';

let hasChosen = false;

/** Without an adapter WebGPU can still be chosen, so that the error says what is missing. */
const offered = findAdapter().then(
  ({ isSoftware }) => {
    const option = Array.from(select('backend').options).find(({ value }) => value === 'gpu') as HTMLOptionElement;
    if (isSoftware) option.text += ', in software';
    else if (!hasChosen) option.selected = true;
  },
  () => undefined,
);

export async function chosenBackend(): Promise<Backend> {
  if (!hasChosen) await offered;
  return select('backend').value as Backend;
}

export function watchBackend(onChange: () => void): void {
  select('backend').onchange = () => {
    hasChosen = true;
    onChange();
  };
}
