import { defineConfig } from 'vite';

import { ISOLATION } from '../rig/server.js';

export default defineConfig({
  base: './',
  build: { outDir: '../../build/web/page', emptyOutDir: true, assetsInlineLimit: 0 },
  preview: { headers: ISOLATION },
});
