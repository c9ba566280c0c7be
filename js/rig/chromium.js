import { chromium } from 'playwright-core';

/** WebGL on the CPU, so that no GPU is needed. */
export const SOFTWARE_GL = ['--use-angle=swiftshader', '--enable-unsafe-swiftshader'];

/**
 * Starts the system's Chromium, or the one that CHROMIUM names, without a window.
 * @param {string[]} args
 */
export function launch(args = SOFTWARE_GL) {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? '/usr/bin/chromium', args });
}
