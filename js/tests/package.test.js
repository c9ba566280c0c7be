// The tarball, as its users meet it.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import {
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { after, test } from 'node:test';

import { build, createServer } from 'vite';

import { launch } from '../rig/chromium.js';
import { ISOLATION, serve } from '../rig/server.js';
import { oracle, ROOT, UPSCALER } from './models.js';

const folder = mkdtempSync(`${tmpdir()}/diabolo-`);
const inFolder = (command, ...parameters) =>
  execFileSync(command, parameters, { cwd: folder, encoding: 'utf8', timeout: 120_000 });
const [version] = /(?<=DIA_VERSION ").*(?=")/.exec(readFileSync(`${ROOT}/include/diabolo/base.h`, 'utf8'));
writeFileSync(`${folder}/package.json`, '{"type": "module"}');
inFolder('npm', 'install', '--offline', '--no-audit', `${ROOT}/build/web/diabolo-${version}.tgz`);
mkdirSync(`${folder}/public`);
copyFileSync(UPSCALER, `${folder}/public/upscaler.onnx`);

const program = (path) => `
  import { load } from 'diabolo';
  const model = await load('${path}', { threads: 2 });
  const { doubled } = await model.run({ picture: { shape: [1, 3, 8, 8], data: new Float32Array(192).fill(0.5) } });
  console.log(doubled.data[100]);
`;
writeFileSync(
  `${folder}/index.html`,
  '<!doctype html><link rel="icon" href="data:,"><script type="module" src="main.ts"></script>',
);
writeFileSync(`${folder}/main.ts`, program('/upscaler.onnx'));

const grey = { dtype: 'float32', shape: [1, 3, 8, 8], data: new Float32Array(192).fill(0.5) };
const expected = (await oracle(UPSCALER, { picture: grey })).doubled.data[100];
const assertRight = (printed) => assert.ok(Math.abs(Number(printed) - expected) < 1e-5, `it printed ${printed}`);
const browser = await launch();
after(() => browser.close().then(() => rmSync(folder, { recursive: true })));

async function printedBy(url) {
  const page = await browser.newPage();
  const printed = new Promise((resolve, reject) => {
    page.on('console', (message) => message.type() === 'log' && resolve(message.text()));
    page.on('pageerror', reject);
  });
  return (await Promise.all([printed, page.goto(url)]).finally(() => page.close()))[0];
}

test('each .wasm is at most 1.4 MB', (t) => {
  const dist = `${folder}/node_modules/diabolo/dist`;
  const sizes = readdirSync(dist).flatMap((name) => (name.endsWith('.wasm') ? statSync(`${dist}/${name}`).size : []));
  t.diagnostic(`${sizes.join(' and ')} bytes`);
  assert.deepEqual(
    sizes.map((size) => size <= 1.4e6),
    [true, true, true],
  );
});

test('it runs in Node, which then exits although the model was not disposed', () => {
  assertRight(inFolder(process.execPath, '--input-type=module', '--eval', program('public/upscaler.onnx')));
});

test('its types check a program, with and without the DOM', () => {
  const painted = (type) => `
    import { load, Trainer, type Picture } from 'diabolo';
    const model = await load('model.onnx');
    export const painted: ${type} = await model.runImage({} as Picture);
    // @ts-expect-error: there is no such loss
    await Trainer.create(model, { loss: 'hinge' });
  `;
  const node = ['--typeRoots', `${ROOT}/js/node_modules/@types`, '--types', 'node'];
  for (const [type, options] of [
    ['ImageData', ['--lib', 'es2022,dom']],
    ['Picture', ['--lib', 'es2022', ...node]],
  ]) {
    writeFileSync(`${folder}/typed.ts`, painted(type));
    assert.equal(
      inFolder(
        `${ROOT}/js/node_modules/.bin/tsc`,
        '--strict',
        '--noEmit',
        '--module',
        'nodenext',
        ...options,
        'typed.ts',
      ),
      '',
    );
  }
});

test('it runs in a page that Vite has built', async (t) => {
  await build({ root: folder, logLevel: 'warn' });
  const server = await serve([`${folder}/dist`], ISOLATION);
  t.after(server.close);
  assertRight(await printedBy(server.url));
});

test("it runs in Vite's development server", async (t) => {
  const server = await createServer({
    root: folder,
    logLevel: 'error',
    server: { host: '127.0.0.1', port: 0, headers: ISOLATION },
  });
  t.after(() => server.close());
  await server.listen();
  assertRight(await printedBy(server.resolvedUrls.local[0]));
});
