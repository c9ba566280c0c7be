#ifndef DIA_GPU_CONTEXT_H
#define DIA_GPU_CONTEXT_H

/* The little of WebGPU that the back end uses: native/context.c over wgpu-native, or JavaScript in a browser.
 *
 * One thread at a time uses a context. Work is queued, and the first failure sticks: from then on nothing is done,
 * the functions that make objects may give NULL, and dia_gpu_wait() reports it. Objects are freed before the context.
 */

#include "base/error.h"

typedef struct dia_gpu_context dia_gpu_context;
typedef struct dia_gpu_page dia_gpu_page; /* one buffer of WebGPU */
typedef struct dia_gpu_pipeline dia_gpu_pipeline;
typedef struct dia_gpu_bindings dia_gpu_bindings;

enum { DIA_GPU_MAX_BINDINGS = 30, DIA_GPU_UNIFORM_BYTES = 1024, DIA_GPU_UNIFORM_ALIGNMENT = 256 };

typedef struct dia_gpu_abilities {
    char name[128];
    int64_t page_bytes; /* the most that one binding takes */
    int bindings;       /* of storage, to a shader */
    int workgroup_bytes, workgroup_size;
    bool is_software, has_f16, has_subgroups;
    bool enables_subgroups; /* a shader that uses them must say so, and otherwise must not */
} dia_gpu_abilities;

/* Without an adapter or the library it fails with DIA_ERROR_UNSUPPORTED, and says what to install. */
dia_status dia_gpu_context_new(dia_gpu_context **context, dia_gpu_abilities *abilities, dia_error *error);
void dia_gpu_context_free(dia_gpu_context *context);

/* Sizes are multiples of four bytes, here and below. If memory is short it gives NULL, and that does not stick. */
dia_gpu_page *dia_gpu_page_new(dia_gpu_context *context, size_t bytes, bool holds_uniforms);
void dia_gpu_page_free(dia_gpu_page *page);

/* Binding 0 of a shader is DIA_GPU_UNIFORM_BYTES of uniforms at a dynamic offset, and `count` of storage follow.
 * Bit i of `written` says that binding i + 1 is read_write. The entry point is the only one. */
dia_gpu_pipeline *dia_gpu_pipeline_new(dia_gpu_context *context, const char *text, int count, unsigned written);
void dia_gpu_pipeline_free(dia_gpu_pipeline *pipeline);

/* `pages` are the uniforms and then the storage. */
dia_gpu_bindings *dia_gpu_bindings_new(dia_gpu_context *context, dia_gpu_pipeline *pipeline, dia_gpu_page *const *pages,
                                       int count);
void dia_gpu_bindings_free(dia_gpu_bindings *bindings);

/* Copies at once, and takes effect before all work that has not been submitted. */
void dia_gpu_write(dia_gpu_context *context, dia_gpu_page *to, size_t offset, const void *from, size_t bytes);

void dia_gpu_dispatch(dia_gpu_context *context, dia_gpu_pipeline *pipeline, dia_gpu_bindings *bindings,
                      uint32_t uniform_offset, uint32_t workgroups);

/* Without `from` it writes zeros. */
void dia_gpu_copy(dia_gpu_context *context, dia_gpu_page *to, dia_gpu_page *from, size_t bytes);

/* The bytes, of any number, arrive during the next wait. */
void dia_gpu_read(dia_gpu_context *context, void *to, dia_gpu_page *from, size_t bytes);

void dia_gpu_submit(dia_gpu_context *context);

/* Submits, and returns when all is done. A failure is DIA_ERROR_DEVICE. */
dia_status dia_gpu_wait(dia_gpu_context *context, dia_error *error);

#endif
