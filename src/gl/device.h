#ifndef DIA_GL_DEVICE_H
#define DIA_GL_DEVICE_H

/* A model's share of the GPU: a context and all that lives in it. One run at a time has it. */

#include "gl/cache.h"
#include "gl/context.h"
#include "gl/probe.h"

#include <diabolo/model.h>

typedef struct dia_gl_device {
    dia_gl_abilities abilities; /* as plans assume them; they never change */
    dia_gl_cache cache;
    bool pretends_half;
    char name[128];

    _Atomic uintptr_t holder; /* the thread that has the lock, or 0 */
    dia_mutex lock;           /* held from dia_gl_enter() to dia_gl_leave(), and guards the rest */
    dia_gpu_info info;
    dia_gl_context *context; /* NULL from a failure to the next entry */
    dia_gl_functions gl;
    dia_arena arena;
    dia_gl_surface *surfaces; /* for the values of whichever plan runs; they only grow */
    int surface_count;
    float *staging; /* for texels on their way in or out */
    size_t staging_bytes;
} dia_gl_device;

/* Of the options it takes the allocator, and the callback to report a half-precision device to. */
dia_status dia_gl_device_new(const dia_model_options *options, dia_gl_device **device, dia_error *error);

/* After its programs. */
void dia_gl_device_free(dia_gl_device *device);

/* Waits for the device and makes its context current, or a new one if the last has failed. */
dia_status dia_gl_enter(dia_gl_device *device, dia_error *error);

/* DIA_ERROR_DEVICE if the context is lost or GL has met an error since the last check. */
dia_status dia_gl_check(dia_gl_device *device, dia_error *error);

/* Ends an entry whose work came to `status`, and gives its outcome. A failed context is dropped. */
dia_status dia_gl_leave(dia_gl_device *device, dia_status status, dia_error *error);

#endif
