/** The rules between pixels and values. A field shows the model's own until the user edits it. */

import type { ImageOptions, Model } from 'diabolo';

import { block, create, input, say } from './dom.js';

const FIELDS = {
  scale: 'scale',
  mean: 'mean',
  std: 'std',
  bgr: 'bgr',
  outScale: 'out-scale',
  outOffset: 'out-offset',
  logits: 'logits',
  palette: 'palette',
  luma: 'luma',
} as const;
type Rule = keyof typeof FIELDS;
const RULES = Object.keys(FIELDS) as Rule[];

const PLAIN = { scale: 1 / 255, mean: 0, std: 1, bgr: false };
const PRESETS: Record<string, Record<string, ImageOptions>> = {
  'input-presets': {
    '0 to 1': PLAIN,
    ImageNet: { ...PLAIN, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] },
    '−1 to 1': { ...PLAIN, mean: 0.5, std: 0.5 },
    '0 to 255': { ...PLAIN, scale: 1 },
    Caffe: { scale: 1, mean: [103.939, 116.779, 123.68], std: 1, bgr: true },
  },
  'output-presets': {
    '0 to 1': { outScale: 255, outOffset: 0 },
    '−1 to 1': { outScale: 127.5, outOffset: 127.5 },
    '0 to 255': { outScale: 1, outOffset: 0 },
  },
};

/** When each edited rule was last edited. */
const edits = new Map<Rule, number>();
const presetButtons = new Map<HTMLButtonElement, ImageOptions>();

const fieldOf = (rule: Rule): HTMLInputElement => input(FIELDS[rule]);
const isFlag = (rule: Rule): boolean => fieldOf(rule).type === 'checkbox';

function textOf(value: ImageOptions[Rule]): string {
  const short = (number: number): number => Number(number.toPrecision(7));
  const texts = [value].flat().map((one) => {
    if (typeof one !== 'number') return String(one);
    return one > 0 && one < 0.01 && Number.isInteger(2 * short(1 / one)) ? `1/${short(1 / one)}` : String(short(one));
  });
  return texts.every((text) => text === texts[0]) ? texts[0] : texts.join(', ');
}

function fill(rule: Rule, value: ImageOptions[Rule]): void {
  if (isFlag(rule)) Object.assign(fieldOf(rule), { checked: value === true, indeterminate: value === 'auto' });
  else fieldOf(rule).value = textOf(value);
}

/** Numbers or fractions, between commas. An empty field leaves the rule to the model. */
function valueOf(rule: Rule): ImageOptions[Rule] {
  const field = fieldOf(rule);
  if (isFlag(rule)) return field.checked;
  if (!field.value.trim()) return undefined;
  const numbers = field.value.split(',').map((part) =>
    part
      .split('/')
      .map((word) => (word.trim() ? Number(word.replace('−', '-')) : NaN))
      .reduce((a, b) => a / b),
  );
  const takesList = rule === 'mean' || rule === 'std';
  if (numbers.every(Number.isFinite) && (takesList || numbers.length === 1))
    return numbers.length === 1 ? numbers[0] : numbers;
  const wanted = `a number or a fraction${takesList ? ', or one for each channel' : ''}`;
  throw new Error(`${field.labels?.[0].textContent.trim()}: "${field.value}" is not ${wanted}`);
}

function markPresets(): void {
  const shown = (rule: Rule): string => (isFlag(rule) ? String(fieldOf(rule).checked) : fieldOf(rule).value.trim());
  for (const [button, preset] of presetButtons)
    button.ariaPressed = String(RULES.every((rule) => !(rule in preset) || shown(rule) === textOf(preset[rule])));
}

/** What the user has set. The model has the rest. */
export function imageOptions(): ImageOptions {
  return Object.fromEntries(Array.from(edits.keys(), (rule) => [rule, valueOf(rule)]));
}

/** Shows a model's own rules, in all fields but those edited since the time `keptSince`. */
export function showSettings(own: ImageOptions, { inputs, metadata }: Model, keptSince: number): void {
  block('luma-label').hidden = inputs[0]?.shape?.slice(1).includes(3) ?? false;
  for (const rule of RULES) {
    if ((edits.get(rule) ?? -1) < keptSince) {
      edits.delete(rule);
      fill(rule, own[rule]);
    }
    fieldOf(rule).placeholder = textOf(own[rule]);
  }
  markPresets();
  const recorded = Object.entries(metadata)
    .filter(([key]) => /^(diabolo|image)\./i.test(key) && key !== 'diabolo.classes')
    .map(([key, text]) => `${key.slice(key.indexOf('.') + 1).replace('_', ' ')} ${text}`);
  say(
    'recorded',
    recorded.length
      ? `The model records: ${recorded.join('; ')}.`
      : 'The model records no pixel settings. If its results look wrong, try another of these.',
  );
}

export function watchSettings(onChange: () => void): void {
  for (const rule of RULES) {
    for (const event of ['input', 'change'])
      fieldOf(rule).addEventListener(event, () => (edits.set(rule, performance.now()), markPresets()));
    fieldOf(rule).addEventListener('change', onChange);
  }
  for (const [id, presets] of Object.entries(PRESETS))
    for (const [name, preset] of Object.entries(presets)) {
      const onclick = (): void => {
        for (const rule of RULES.filter((each) => each in preset)) {
          fill(rule, preset[rule]);
          edits.set(rule, performance.now());
        }
        markPresets();
        onChange();
      };
      presetButtons.set(block(id).appendChild(create('button', { type: 'button', onclick }, name)), preset);
    }
}
