/* Pictures on the tiler: what each tile shows, and how its part of a result is painted. */
#include "image/session.h"

/* A vast picture takes this share of the usual memory, which leaves room to decode and encode it. */
enum { VAST_SHARE = 4 };

/* The values of earlier tiles that a stretched one draws on, above it and to its left. */
enum { RIM = 3 };

dia_tile_options dia_picture_tiling(const dia_image_session *self) {
    const dia_image_options *options = &self->options;
    const int64_t *size = self->lead->picture.shape;
    bool saves = dia_is_vast(self) && dia_has_usual_memory(options);
    return (dia_tile_options){{size[DIA_Y], size[DIA_X]},
                              {options->tile, options->tile},
                              dia_states_tile(options),
                              options->overlap,
                              options->max_memory / (saves ? VAST_SHARE : 1),
                              options->max_memory};
}

dia_status dia_choose_tiles(dia_image_session *self, dia_error *error) {
    EACH_REQUEST (request, self) {
        if (!dia_follows(self, request))
            return dia_fail_not_spatial(self, request,
                                        "which has no height and width along which to join tiles: ask for it in a run "
                                        "of its own, or give `fit = DIA_FIT_RESIZE`",
                                        error);
        if (!dia_can_join(self, request))
            return dia_fail_not_spatial(
                self, request, "which is finer than the picture that it is to fit: give `fit = DIA_FIT_RESIZE`", error);
        self->tiler.outputs[request - self->requests].holds_levels = request->form == DIA_FORM_PICTURE &&
                                                                     dia_holds_levels(request->like.dtype) &&
                                                                     request->kind == DIA_KIND_PICTURE;
    }
    dia_tile_options tiling = dia_picture_tiling(self);
    return dia_lay_out_tiles(&self->tiler, &tiling, error);
}

static dia_status show(void *user, const int64_t *start, const int64_t *size, dia_error *error) {
    dia_image_session *self = user;
    dia_region region = dia_whole_region(self->lead->picture.shape);
    region.is_mirrored = self->tiler.is_blended;
    for (int axis = 0; axis < 2; axis++) {
        region.start[axis] = start[axis];
        region.size[axis] = size[axis];
        /* Repeated edges would skew the statistics that such a model takes. */
        DIA_EACH_TILE_OUTPUT (output, &self->tiler)
            region.is_mirrored |= !output->laid[axis].is_bounded;
    }
    return dia_show_region(self, &region, NULL, error);
}

/* Copies a rectangle of `size` between two tensors. */
static void copy(const dia_tensor *to, int64_t to_y, int64_t to_x, const dia_tensor *from, int64_t from_y,
                 int64_t from_x, const int64_t size[2]) {
    dia_tensor part = dia_cropped(to, (int64_t[]){to_y, to_x}, size);
    dia_tensor other = dia_cropped(from, (int64_t[]){from_y, from_x}, size);
    dia_convert(&part, &other);
}

/* Gives a tile's values the rim of the tiles before it, and keeps its last rows for the tile below. */
static dia_status add_rim(dia_image_session *self, dia_image_request *request, const int64_t *start, int64_t width,
                          dia_resized_crop *crop, dia_error *error) {
    dia_tensor values = crop->tensor, before = request->crop;
    int64_t top = dia_min(start[DIA_Y], RIM), left = dia_min(start[DIA_X], RIM), own = values.shape[DIA_X];
    int64_t shape[3] = {top + values.shape[DIA_Y], left + own, values.shape[DIA_C]};
    dia_tensor rim = dia_tensor_dense(values.dtype, 3, (int64_t[]){RIM, width, shape[DIA_C]}, NULL);
    dia_tensor *grown = &request->crop;
    *grown = dia_tensor_dense(values.dtype, 3, shape, NULL);
    dia_reserve *room = &request->patches[before.data == request->patches[0].data];
    DIA_TRY(dia_grow(self->options.allocator, room, dia_tensor_bytes(grown), error));
    DIA_TRY(dia_grow(self->options.allocator, &request->rim, dia_tensor_bytes(&rim), error));
    grown->data = room->data;
    rim.data = request->rim.data;
    copy(grown, top, left, &values, 0, 0, values.shape);
    copy(grown, 0, left, &rim, RIM - top, start[DIA_X], (int64_t[]){top, own});
    if (left)
        copy(grown, 0, 0, &before, 0, before.shape[DIA_X] - left, (int64_t[]){shape[DIA_Y], left});
    int64_t kept = dia_min(shape[DIA_Y], RIM);
    copy(&rim, RIM - kept, start[DIA_X], grown, shape[DIA_Y] - kept, left, (int64_t[]){kept, own});
    crop->tensor = *grown;
    crop->region.corner[DIA_Y] -= top;
    crop->region.corner[DIA_X] -= left;
    return DIA_OK;
}

/* The first of `whole` pixels, stretched from `size` values, that may draw on value `position` or a later one. */
static int64_t first_pixel(int64_t position, int64_t size, int64_t whole) {
    return size == whole ? position : position == size ? whole : dia_max(dia_ceil_div((position - 1) * whole, size), 0);
}

static dia_status take(void *user, size_t index, const int64_t *start, const dia_tensor *values, dia_error *error) {
    dia_image_session *self = user;
    dia_image_request *request = &self->requests[index];
    const int64_t *size = self->tiler.outputs[index].size, *whole = request->canvas.result.tensor.shape;
    dia_resized_crop crop = {dia_first_example(values, request->layout), dia_whole_region(whole)};
    if (request->form == DIA_FORM_VALUES)
        return self->is_measuring ? DIA_OK : dia_put_values(self, request, start, &crop.tensor, error);
    DIA_TRY(dia_note_range(self, request, &crop.tensor, error));
    dia_region *region = &crop.region;
    for (int axis = 0; axis < 2; axis++) {
        region->picture[axis] = size[axis];
        region->corner[axis] = start[axis];
        region->start[axis] = first_pixel(start[axis], size[axis], whole[axis]);
        region->size[axis] =
            first_pixel(start[axis] + crop.tensor.shape[axis], size[axis], whole[axis]) - region->start[axis];
    }
    if (size[DIA_Y] != whole[DIA_Y] || size[DIA_X] != whole[DIA_X])
        DIA_TRY(add_rim(self, request, start, size[DIA_X], &crop, error));
    return region->size[DIA_Y] && region->size[DIA_X] ? dia_put_crop(self, request, &crop, error) : DIA_OK;
}

dia_status dia_run_tiles(dia_image_session *self, dia_error *error) {
    EACH_REQUEST (request, self) {
        const int64_t *size = self->tiler.outputs[request - self->requests].size;
        DIA_TRY(dia_begin_result(self, request, size, self->lead->picture.shape, error));
    }
    /* The range must be known before the first tile is painted, and keeping the values would take unbounded memory. */
    bool measures = self->options.stretch;
    self->tiler.run_count = (size_t)dia_tile_count(&self->tiler) * (1 + measures);
    dia_tile_client client = {show, take, self};
    self->is_measuring = measures;
    dia_status status = measures ? dia_tiler_run(&self->tiler, &client, error) : DIA_OK;
    self->is_measuring = false;
    return status == DIA_OK ? dia_tiler_run(&self->tiler, &client, error) : status;
}
