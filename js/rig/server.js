/** A web server on this machine alone, for the tests and the benchmark. */

import { once } from 'node:events';
import { createServer } from 'node:http';

import sirv from 'sirv';

/** The headers that let a page have threads. */
export const ISOLATION = {
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Cross-Origin-Embedder-Policy': 'require-corp',
};

/**
 * Serves the files of some folders as one, and an empty page as /blank.
 * @param {string[]} folders
 * @param {Record<string, string>} headers
 * @returns {Promise<{url: string, close: () => void}>}
 */
export async function serve(folders, headers) {
  const handlers = folders.map((folder) => sirv(folder, { dev: true }));
  const server = createServer((request, response) => {
    response.setHeaders(new Map(Object.entries(headers)));
    /** @type {(index: number) => void} */
    const tryFolder = (index) => {
      if (index < handlers.length) return handlers[index](request, response, () => tryFolder(index + 1));
      response.writeHead(request.url === '/blank' ? 200 : 404, { 'Content-Type': 'text/html' });
      response.end('<!doctype html><link rel="icon" href="data:,">');
    };
    tryFolder(0);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  return { url: `http://127.0.0.1:${port}`, close: () => server.close().closeAllConnections() };
}
