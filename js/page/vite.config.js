import { defineConfig } from 'vite';

import { ISOLATION } from '../rig/server.js';

export default defineConfig({
  base: './',
  build: {
    outDir: '../../build/web/page',
    emptyOutDir: true,
    assetsInlineLimit: 0,
    license: { fileName: 'licenses.md' },
  },
  preview: { headers: ISOLATION },
});
