/** The library's messages name options between backquotes, as C spells them. This gives the package's instead. */

/** These differ only in their case. */
const ALIKE = `bgr crop denormalize fit flip free_shapes linear logits loss luma mask_values max_file_bytes
  max_folding_work max_nesting max_nodes max_plan_bytes max_rank mean noise out_offset out_scale overlap palette scale
  std tile`;

/** @internal */
export const OPTIONS = new Map([
  ...ALIKE.split(/\s+/).map((name) => [name, name.replace(/_(.)/g, (_, c: string) => c.toUpperCase())] as const),
  ['degradation', 'degrade'],
  ['DIA_FORM_VALUES', 'imageValues()'],
  ['ignored_label', 'ignoreLabel'],
  ['input_size', 'size'],
]);

/** What a message may advise, and the package cannot do. */
const COMMAND_OPTIONS = new Map([
  ['dia_model_set_classes', 'diabolo train --classes'],
  ['stretch', 'diabolo run --stretch'],
]);

function spell(setting: string): string | undefined {
  const [, name = '', given = ''] = /^(\w+)(?:(?: = |\()(.+?)\)?)?$/.exec(setting) ?? [];
  const command = COMMAND_OPTIONS.get(name);
  if (command) return given === 'true' ? command : `${command} ${given}`.trimEnd();
  const value = given.replace(/^DIA_.*_(.*)/, (_, word: string) => `'${word.toLowerCase()}'`).replaceAll('"', "'");
  const option = OPTIONS.get(name);
  return option && value ? `${option}: ${value}` : option;
}

/** @internal `out_scale = 1, bgr = true` becomes `outScale: 1, bgr: true`. Other text between backquotes stays. */
export function respelled(message: string): string {
  return message.replace(/`(\w[^`]*)`/g, (whole, settings: string) => {
    const spelled = settings.split(', ').map(spell);
    return spelled.includes(undefined) ? whole : `\`${spelled.join(', ')}\``;
  });
}
