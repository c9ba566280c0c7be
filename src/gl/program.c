#include "gl/program.h"

#include "base/memory.h"
#include "ops/batch_norm.h"

#include <math.h>
#include <string.h>

void dia_gl_release(const dia_gl_program *program) {
    for (int i = 0; program && i < program->weight_count; i++)
        dia_gl_release_weight(&program->device->cache, program->weights[i]);
}

static dia_status upload_weight(dia_gl_device *device, dia_gl_weight *weight, dia_error *error) {
    float *texels = dia_alloc(&device->arena.allocator, dia_gl_extent_bytes(&weight->extent));
    if (!texels)
        return dia_fail_memory(error);
    dia_gl_pack(texels, &weight->extent, &weight->tensor);
    weight->texture = dia_gl_make_texture(&device->gl, GL_RGBA32F, &weight->extent);
    dia_gl_write_texture(&device->gl, weight->texture, &weight->extent, texels);
    device->info.weights_uploaded++;
    dia_free(texels);
    return DIA_OK;
}

static bool has_layers_of(const dia_gl_extent *a, const dia_gl_extent *b) {
    return a->lanes == b->lanes && a->pages == b->pages;
}

static bool has_room_for(const dia_gl_extent *a, const dia_gl_extent *b) {
    return a->rows >= b->rows && a->columns >= b->columns;
}

/* Brings a surface that suits to place `slot`, and enlarges or adds one if none does. */
static dia_status fill_slot(dia_gl_device *device, int slot, const dia_gl_extent *needed, dia_error *error) {
    int best = device->surface_count;
    for (int i = slot; i < device->surface_count; i++) {
        const dia_gl_extent *own = &device->surfaces[i].extent;
        best = has_layers_of(own, needed) ? i : best;
        if (best == i && has_room_for(own, needed))
            break;
    }
    if (best == device->surface_count &&
        !DIA_APPEND(&device->arena, device->surfaces, device->surface_count, (dia_gl_surface){0}))
        return dia_fail_memory(error);
    dia_gl_surface chosen = device->surfaces[best], *surface = &device->surfaces[slot];
    device->surfaces[best] = *surface;
    *surface = chosen;
    if (has_room_for(&chosen.extent, needed))
        return DIA_OK;
    dia_gl_extent extent = {needed->lanes, needed->pages, (int)dia_max(needed->columns, chosen.extent.columns),
                            (int)dia_max(needed->rows, chosen.extent.rows)};
    dia_gl_delete_surface(&device->gl, surface);
    if (!dia_gl_make_surface(&device->gl, device->abilities.format, &extent, surface))
        return dia_fail(error, DIA_ERROR_DEVICE, "the GPU cannot make a texture of %zu bytes",
                        dia_gl_extent_bytes(&extent));
    return DIA_OK;
}

dia_status dia_gl_prepare(const dia_gl_program *program, dia_error *error) {
    dia_gl_device *device = program->device;
    dia_gl_sweep(&device->cache, &device->gl, false);
    if (device->staging_bytes < program->staging_bytes) {
        dia_free(device->staging);
        device->staging = dia_alloc(&device->arena.allocator, program->staging_bytes);
        device->staging_bytes = device->staging ? program->staging_bytes : 0;
        if (!device->staging)
            return dia_fail_memory(error);
    }
    for (int i = 0; i < program->step_count; i++) {
        dia_gl_source *source = program->steps[i].source;
        if (!source || source->linked.name)
            continue;
        DIA_TRY(dia_gl_link(&device->gl, source->text, source->samplers, &source->linked, error));
        device->info.programs_compiled++;
    }
    for (int i = 0; i < program->weight_count; i++)
        if (!program->weights[i]->texture)
            DIA_TRY(upload_weight(device, program->weights[i], error));
    for (int i = 0; i < program->slot_count; i++)
        DIA_TRY(fill_slot(device, i, &program->slots[i], error));
    return DIA_OK;
}

static void upload(dia_gl_device *device, const dia_gl_step *step, void *data) {
    dia_tensor tensor = step->host;
    tensor.data = data;
    dia_gl_pack(device->staging, &step->written->extent, &tensor);
    dia_gl_write_texture(&device->gl, device->surfaces[step->written->slot].texture, &step->written->extent,
                         device->staging);
}

static void draw(dia_gl_device *device, const dia_gl_step *step) {
    const dia_gl_functions *gl = &device->gl;
    const dia_gl_linked *linked = &step->source->linked;
    const dia_gl_extent *extent = &step->written->extent;
    gl->UseProgram(linked->name);
    gl->Uniform4iv(linked->uniforms, step->uniform_vectors, step->uniforms);
    for (int i = 0; i < step->read_count; i++) {
        const dia_gl_texture *read = step->read[i];
        gl->ActiveTexture(GL_TEXTURE0 + (GLenum)i);
        gl->BindTexture(GL_TEXTURE_2D_ARRAY,
                        read->weight ? read->weight->texture : device->surfaces[read->slot].texture);
    }
    for (int page = 0; page < extent->pages; page++) {
        dia_gl_select_page(gl, &device->surfaces[step->written->slot], page);
        gl->Uniform1i(linked->first, page * extent->columns * extent->rows);
        dia_gl_cover(gl, extent);
    }
}

/* Into the staging memory. */
static dia_status download(dia_gl_device *device, const dia_gl_texture *texture, dia_error *error) {
    const dia_gl_extent *extent = &texture->extent;
    for (int page = 0; page < extent->pages; page++) {
        dia_gl_select_page(&device->gl, &device->surfaces[texture->slot], page);
        device->gl.ReadPixels(0, 0, extent->columns, extent->rows, GL_RGBA, GL_FLOAT,
                              device->staging + (int64_t)page * extent->columns * extent->rows * 4);
    }
    return dia_gl_check(device, error);
}

static dia_status check_variance(const dia_gl_step *step, const float *variance, dia_error *error) {
    for (int64_t c = 0, count = dia_tensor_count(&step->host); c < count; c++)
        if (isnan(variance[c])) {
            dia_status status = dia_batch_norm_refuse(c, error);
            dia_node_blame(step->node, error);
            return status;
        }
    return DIA_OK;
}

dia_status dia_gl_run_step(const dia_gl_program *program, int index, void *const *addresses, bool waits,
                           dia_error *error) {
    dia_gl_device *device = program->device;
    const dia_gl_step *step = &program->steps[index];
    switch (step->action) {
    case DIA_GL_UPLOAD: upload(device, step, addresses[step->value]); break;
    case DIA_GL_DRAW:
        draw(device, step);
        /* A browser's glFinish() does not wait. */
        if (waits)
            device->gl.ReadPixels(0, 0, 1, 1, GL_RGBA, GL_FLOAT, (float[4]){0});
        break;
    case DIA_GL_DOWNLOAD:
        DIA_TRY(download(device, step->read[0], error));
        memcpy(addresses[step->value], device->staging, dia_tensor_bytes(&step->host));
        break;
    case DIA_GL_CHECK_VARIANCE:
        DIA_TRY(download(device, step->read[0], error));
        return check_variance(step, device->staging, error);
    }
    return DIA_OK;
}
