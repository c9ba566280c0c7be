#include "gl/device.h"

#include "base/memory.h"
#include "base/os/system.h"

#include <float.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The layers that OpenGL ES 3.0 promises, and the shortest side that can be asked for. */
enum { FEWEST_LAYERS = 256, SHORTEST_SIDE = 16 };

/* A driver's threads, locks and connections do not survive fork(), so GL belongs to the first process that asks. */
static bool is_forked(void) {
    static _Atomic int64_t owner;
    int64_t first = 0, own = dia_process_id();
    return !atomic_compare_exchange_strong(&owner, &first, own) && first != own;
}

static dia_status fail_forked(dia_error *error) {
    return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                    "the back end \"gl\" cannot run in a process that was forked after its parent used it; fork first, "
                    "spawn the process, or load the model with the back end \"cpu\"");
}

static dia_status fail_lost(dia_error *error) {
    return dia_fail(error, DIA_ERROR_DEVICE,
                    "the GPU's context was lost; the next run rebuilds the model on a new one");
}

/* GL keeps a flag for each kind of error. */
static GLenum take_error(const dia_gl_functions *gl) {
    GLenum first = gl->GetError();
    for (int i = 0; first != GL_NO_ERROR && i < 8 && gl->GetError() != GL_NO_ERROR;)
        i++;
    return first;
}

static void drop_context(dia_gl_device *device, bool is_entered) {
    dia_gl_sweep(&device->cache, is_entered ? &device->gl : NULL, true);
    for (int i = 0; is_entered && i < device->surface_count; i++)
        dia_gl_delete_surface(&device->gl, &device->surfaces[i]);
    dia_arena_clear(&device->arena);
    device->surfaces = NULL;
    device->surface_count = 0;
    if (is_entered)
        dia_gl_context_leave(device->context);
    dia_gl_context_free(device->context);
    device->context = NULL;
}

static bool covers(const dia_gl_abilities *found, const dia_gl_abilities *needed) {
    return found->limits.side >= needed->limits.side && found->limits.layers >= needed->limits.layers &&
           found->limits.lanes >= needed->limits.lanes && found->precision_bits >= needed->precision_bits;
}

/* Leaves a new context entered, or none. */
static dia_status open_context(dia_gl_device *device, dia_gl_abilities *found, dia_error *error) {
    if (!(device->context = dia_gl_context_new(&device->gl, error)))
        return DIA_ERROR_UNSUPPORTED;
    bool is_entered = dia_gl_context_enter(device->context);
    dia_status status = is_entered ? dia_gl_probe(&device->gl, device->pretends_half, found, error) : fail_lost(error);
    if (status == DIA_OK && !covers(found, &device->abilities))
        status = dia_fail(error, DIA_ERROR_DEVICE,
                          "the GPU's new context can do less than the lost one; load the model again");
    if (status == DIA_OK)
        take_error(&device->gl); /* from what the probe tried in vain */
    else
        drop_context(device, is_entered);
    return status;
}

static dia_status lower_limits(dia_gl_limits *limits, dia_error *error) {
    const char *text = getenv("DIABOLO_GL_TEXTURE_LIMIT");
    if (!text || !*text)
        return DIA_OK;
    char *end;
    long side = strtol(text, &end, 10);
    if (*end || side < SHORTEST_SIDE)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "DIABOLO_GL_TEXTURE_LIMIT is \"%.40s\", expected a number from %d up", text, SHORTEST_SIDE);
    while (limits->side > side)
        limits->side /= 2;
    limits->layers = (int)dia_min(limits->layers, dia_max(side, FEWEST_LAYERS));
    return DIA_OK;
}

static dia_status start(dia_gl_device *device, const dia_model_options *options, dia_error *error) {
    const char *half = getenv("DIABOLO_GL_HALF");
    device->pretends_half = half && *half && strcmp(half, "0") != 0;
    dia_gl_abilities found;
    DIA_TRY(open_context(device, &found, error));
    const char *name = (const char *)device->gl.GetString(GL_RENDERER);
    snprintf(device->name, sizeof device->name, "%s", name ? name : "unknown");
    dia_gl_context_leave(device->context);
    DIA_TRY(lower_limits(&found.limits, error));
    device->abilities = found;
    device->info = (dia_gpu_info){device->name, found.limits.side, found.precision_bits};
    if (found.precision_bits < FLT_MANT_DIG && options->on_warning) {
        dia_error warning;
        dia_error_set(&warning, DIA_OK,
                      "%s is a half-precision GPU: it keeps %d bits of a float's %d, so results are less exact",
                      device->name, found.precision_bits, FLT_MANT_DIG);
        options->on_warning(options->warning_user, warning.message);
    }
    return DIA_OK;
}

dia_status dia_gl_device_new(const dia_model_options *options, dia_gl_device **device, dia_error *error) {
    if (is_forked())
        return fail_forked(error);
    dia_gl_device *fresh = dia_alloc_zeroed(options->allocator, sizeof *fresh);
    if (!fresh)
        return dia_fail_memory(error);
    fresh->arena = fresh->cache.arena = dia_arena_make(options->allocator);
    dia_mutex_init(&fresh->cache.lock);
    dia_mutex_init(&fresh->lock);
    dia_status status = start(fresh, options, error);
    if (status == DIA_OK)
        *device = fresh;
    else
        dia_gl_device_free(fresh);
    return status;
}

/* A child leaves all of it alone: another of the parent's threads may have been in the middle of a run. */
void dia_gl_device_free(dia_gl_device *device) {
    if (!device || is_forked())
        return;
    drop_context(device, device->context && dia_gl_context_enter(device->context));
    dia_arena_clear(&device->cache.arena);
    dia_mutex_destroy(&device->cache.lock);
    dia_mutex_destroy(&device->lock);
    dia_free(device->staging);
    dia_free(device);
}

static void release(dia_gl_device *device) {
    atomic_store(&device->holder, 0);
    dia_mutex_unlock(&device->lock);
}

dia_status dia_gl_enter(dia_gl_device *device, dia_error *error) {
    if (is_forked())
        return fail_forked(error);
    if (atomic_load(&device->holder) == dia_thread_id())
        return dia_fail(error, DIA_ERROR_ARGUMENT, "a callback cannot run the model whose GPU its caller is using");
    dia_mutex_lock(&device->lock);
    atomic_store(&device->holder, dia_thread_id());
    dia_status status = DIA_OK;
    if (!device->context) {
        status = open_context(device, &(dia_gl_abilities){0}, error);
    } else if (!dia_gl_context_enter(device->context)) {
        drop_context(device, false);
        status = fail_lost(error);
    }
    if (status != DIA_OK)
        release(device);
    return status;
}

dia_status dia_gl_check(dia_gl_device *device, dia_error *error) {
    GLenum code = take_error(&device->gl);
    if (dia_gl_context_is_lost(device->context))
        return fail_lost(error);
    if (code == GL_OUT_OF_MEMORY)
        return dia_fail(error, DIA_ERROR_DEVICE, "the GPU is out of memory");
    return code == GL_NO_ERROR ? DIA_OK
                               : dia_fail(error, DIA_ERROR_DEVICE, "the GPU's driver reports error 0x%X", code);
}

/* Whatever went wrong in a lost context went wrong because of that. */
dia_status dia_gl_leave(dia_gl_device *device, dia_status status, dia_error *error) {
    dia_status own = dia_gl_check(device, error);
    status = own != DIA_OK ? own : status;
    if (status == DIA_ERROR_DEVICE)
        drop_context(device, true);
    else
        dia_gl_context_leave(device->context);
    release(device);
    return status;
}
