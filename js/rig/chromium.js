import { chromium } from 'playwright-core';

/** WebGL and WebGPU on the CPU, so that no GPU is needed. */
export const SOFTWARE_GPU = [
  '--use-angle=swiftshader',
  '--enable-unsafe-swiftshader',
  '--enable-unsafe-webgpu',
  '--use-webgpu-adapter=swiftshader',
];

/** The machine's own GPU. For WebGPU without one, Chromium takes SwiftShader. */
export const HARDWARE_GPU = [
  '--enable-gpu',
  '--ignore-gpu-blocklist',
  '--enable-unsafe-webgpu',
  '--enable-unsafe-swiftshader',
  ...(process.platform === 'linux' ? ['--enable-features=Vulkan', '--disable-vulkan-surface'] : []),
];

/**
 * Starts the system's Chromium, or the one that CHROMIUM names, without a window.
 * @param {string[]} args
 */
export function launch(args = SOFTWARE_GPU) {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? '/usr/bin/chromium', args });
}
