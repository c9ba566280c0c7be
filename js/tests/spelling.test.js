// Messages name the options that help as the package spells them.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

import { load } from '../dist/index.js';
import { OPTIONS, respelled } from '../dist/spelling.js';
import { ROOT } from './models.js';

test('each spelling is an option or a method of the package', () => {
  const declared = ['types', 'model'].map((name) => readFileSync(`${ROOT}/js/src/${name}.ts`, 'utf8')).join('');
  for (const option of OPTIONS.values()) assert.match(declared, new RegExp(`\\b${option.replace('()', '')}\\??[:(]`));
});

test('values, calls and other text are told apart', () => {
  for (const [message, expected] of [
    ['give `out_scale = 127.5, out_offset = 127.5`', 'give `outScale: 127.5, outOffset: 127.5`'],
    ['`fit = DIA_FIT_RESIZE` or `bgr = true`', "`fit: 'resize'` or `bgr: true`"],
    ['`mask_values = "VALUE=CLASS,..."`', "`maskValues: 'VALUE=CLASS,...'`"],
    ['`dia_model_set_classes(3)`', '`diabolo train --classes 3`'],
    ['`my_id`.png: `max_rank` is 2', '`my_id`.png: `maxRank` is 2'],
  ])
    assert.equal(respelled(message), expected);
});

test('a failure of the library is respelled', async () => {
  await assert.rejects(load(`${ROOT}/demo/upscaler.onnx`, { maxNodes: 2 }), {
    message: /too many nodes for `maxNodes`/,
  });
});
