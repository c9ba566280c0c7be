/* global addToLibrary */

// A library for Emscripten's linker. These C functions are those of `Module.webgpu`, which only the first thread has.
for (const name of [
  'request_context',
  'context_free',
  'page_new',
  'page_free',
  'pipeline_new',
  'pipeline_free',
  'bindings_new',
  'bindings_free',
  'write',
  'dispatch',
  'copy',
  'read',
  'submit',
  'await_work',
])
  addToLibrary({ [`dia_gpu_${name}`]: `=Module['webgpu']?.['${name}'] ?? abort` });
