#ifndef DIA_GPU_DEVICE_H
#define DIA_GPU_DEVICE_H

/* A model's share of the GPU: a context and all that lives in it. One run at a time has it. */

#include "backend/backend.h"
#include "base/os/threads.h"
#include "gpu/context.h"

/* Linear memory, in pages that each fit one binding. It has pages from its first use until the context goes. */
struct dia_buffer {
    struct dia_buffer *next, **link; /* among those that have pages */
    int64_t bytes;
    dia_gpu_page **pages;
    uint64_t serial;     /* of those pages, which bindings remember */
    uint64_t submission; /* the last that uses it */
};

/* A constant, shared by the programs that name its address. */
typedef struct dia_gpu_weight {
    dia_buffer buffer;
    const void *data;
    int owners;
    struct dia_gpu_weight *next;
} dia_gpu_weight;

/* A buffer for each slot of a program. They only grow. */
struct dia_device_memory {
    dia_buffer **slots;
    int count;
};

/* A shader's pipeline, and the bindings with which one step last ran it. */
typedef struct dia_gpu_launch {
    struct dia_gpu_launch *next, **link; /* among those that have a pipeline */
    dia_gpu_pipeline *pipeline;
    dia_gpu_bindings *bindings;
} dia_gpu_launch;

enum { DIA_GPU_WEIGHT_LISTS = 251 };

typedef struct dia_gpu_device {
    dia_device base;
    dia_allocator allocator;
    dia_gpu_abilities abilities; /* as plans assume them; `page_bytes` is a power of two */

    dia_mutex lock; /* guards the rest */
    dia_gpu_info info;
    dia_gpu_context *context; /* NULL from a failure to the next entry */
    uint64_t serials, submission;
    double queued_work; /* of that submission, as dia_shader_end() counts it */
    dia_arena arena;    /* of the context */
    dia_map pipelines;  /* by their text */
    dia_gpu_pipeline **pipeline_list;
    int pipeline_count;
    dia_buffer *buffers;
    dia_gpu_launch *launches;
    dia_gpu_weight *weights[DIA_GPU_WEIGHT_LISTS]; /* by address */
    dia_device_memory memory;                      /* for runs that bring none */
} dia_gpu_device;

/* Fills a zeroed device but for its `base`. Whatever that gives, dia_gpu_device_close() undoes it. */
dia_status dia_gpu_device_open(dia_gpu_device *device, const dia_model_options *options, dia_error *error);
void dia_gpu_device_close(dia_gpu_device *device);

/* Waits for the device, and makes a new context if the last has failed. */
dia_status dia_gpu_enter(dia_gpu_device *device, dia_error *error);

/* Ends an entry whose work came to `status`, and gives its outcome. */
dia_status dia_gpu_leave(dia_gpu_device *device, dia_status status, bool waits, dia_error *error);

/* The rest need an entry, or for freeing just the lock. */

/* Starts the work that is queued. */
void dia_gpu_flush(dia_gpu_device *device);

/* Waits for all work. A context that has failed is dropped. */
dia_status dia_gpu_finish(dia_gpu_device *device, dia_error *error);

static inline int64_t dia_gpu_page_count(const dia_gpu_abilities *abilities, int64_t bytes) {
    return bytes ? (bytes - 1) / abilities->page_bytes + 1 : 1;
}

static inline dia_status dia_gpu_fail_lost(dia_error *error) {
    return dia_fail(error, DIA_ERROR_DEVICE, "the GPU was lost, and with it values that only it held");
}

/* Gives a buffer its pages if it has none. */
dia_status dia_gpu_buffer_open(dia_gpu_device *device, dia_buffer *buffer, bool holds_uniforms, dia_error *error);
void dia_gpu_buffer_close(dia_gpu_device *device, dia_buffer *buffer);

/* Between the first `bytes` of open buffers and the caller's memory, in order with all other work. */
void dia_gpu_upload(dia_gpu_device *device, dia_buffer *to, const void *from, int64_t bytes);
void dia_gpu_download(dia_gpu_device *device, void *to, dia_buffer *from, int64_t bytes);
void dia_gpu_copy_buffer(dia_gpu_device *device, dia_buffer *to, dia_buffer *from, int64_t bytes);

/* Opens a buffer of at least each of these sizes. */
dia_status dia_gpu_reserve(dia_gpu_device *device, dia_device_memory *memory, const int64_t *sizes, int count,
                           dia_error *error);
void dia_gpu_memory_clear(dia_gpu_device *device, dia_device_memory *memory);

/* The weight with these bytes, uploaded. The caller becomes an owner, unless `*weight` says that it is one. */
dia_status dia_gpu_weight_open(dia_gpu_device *device, const void *data, int64_t bytes, dia_gpu_weight **weight,
                               dia_error *error);
void dia_gpu_weight_free(dia_gpu_device *device, dia_gpu_weight *weight);

/* Gives a launch its pipeline if it has none. The arguments are those of dia_gpu_pipeline_new(). */
dia_status dia_gpu_launch_open(dia_gpu_device *device, dia_gpu_launch *launch, const char *text, int count,
                               unsigned written, dia_error *error);
void dia_gpu_launch_close(dia_gpu_launch *launch);

#endif
