#include "image/session.h"

#include <inttypes.h>

/* Tiles shrink to the first for `max_memory`, which is a wish, and to the second for the limit on a plan. */
enum { SMALL_TILE = 64, SMALLEST_TILE = 16 };

/* The tiles along one axis, in input pixels from the start of the border that is added to the picture. */
typedef struct tiling {
    int64_t border, extent; /* The extent is the picture with both borders and any padding. */
    int64_t tile, step, count;
    int64_t last_start; /* The last tile moves back to end with the extent, so that it holds the least padding. */
} tiling;

static dia_status choose_tile(dia_image_session *self, int64_t tile[2], dia_error *error) {
    bool is_free = dia_is_free(self, DIA_Y) || dia_is_free(self, DIA_X);
    for (int64_t side = self->options.tile;; side = side * 3 / 4) {
        tile[DIA_Y] = tile[DIA_X] = side;
        dia_status status = dia_grow_to_accepted(self, tile, error);
        size_t most = side > SMALL_TILE ? self->options.max_memory : SIZE_MAX;
        bool is_too_large = status == DIA_ERROR_LIMIT || (status == DIA_OK && !dia_is_within(self, most));
        if (!is_too_large || !is_free || side <= SMALLEST_TILE)
            return status;
    }
}

static int64_t needed_extent(const dia_image_session *self, int axis) {
    return self->lead->picture.shape[axis] + 2 * dia_border(self, axis);
}

static dia_status lay_out(const dia_image_session *self, int axis, int64_t tile, int64_t extent, tiling *t,
                          dia_error *error) {
    const dia_reach *reach = &self->reach;
    int64_t border = dia_border(self, axis), alignment = reach->alignment;
    *t = (tiling){border, dia_is_free(self, axis) ? extent : tile, tile, tile, 1, 0};
    if (needed_extent(self, axis) <= tile)
        return DIA_OK;
    if (!dia_is_free(self, axis))
        t->extent = tile + dia_round_up(needed_extent(self, axis) - tile, alignment);
    t->step = dia_floor_div(tile - 2 * (border + reach->margin) - reach->fade, alignment) * alignment;
    if (t->step <= 0)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "tiles of %" PRId64 " pixels are too small to lose %" PRId64
                        " on each side and move by %" PRId64,
                        tile, border + reach->margin, alignment);
    t->last_start = (t->extent - tile) / alignment * alignment;
    t->count = dia_ceil_div(t->last_start, t->step) + 1;
    return DIA_OK;
}

/* Whether the picture and every output have the model's fixed size, which leaves nothing to measure. */
static bool fills_tile(const dia_image_session *self, int axis) {
    EACH_REQUEST (request, self) {
        dia_scaling scaling = request->scaling[axis];
        if (scaling.up != scaling.down || scaling.lost)
            return false;
    }
    return self->lead->picture.shape[axis] == self->lead->fixed[axis];
}

static dia_status lay_out_both(dia_image_session *self, tiling tilings[2], dia_error *error) {
    int64_t tile[2];
    DIA_TRY(choose_tile(self, tile, error));
    bool is_whole = true;
    for (int axis = 0; axis < 2; axis++)
        is_whole =
            is_whole && (dia_is_free(self, axis) ? needed_extent(self, axis) <= tile[axis] : fills_tile(self, axis));
    if (!is_whole)
        DIA_TRY(dia_measure_reach(self, tile, error));

    /* A side shorter than a tile must be one that the model takes. A longer one need only keep the period. */
    int64_t extent[2];
    for (int axis = 0; axis < 2; axis++)
        extent[axis] = dia_min(needed_extent(self, axis), tile[axis]);
    DIA_TRY(dia_grow_to_accepted(self, extent, error));
    for (int axis = 0; axis < 2; axis++) {
        extent[axis] += dia_round_up(dia_max(needed_extent(self, axis) - tile[axis], 0), self->geometry.period);
        DIA_TRY(lay_out(self, axis, tile[axis], extent[axis], &tilings[axis], error));
    }
    return DIA_OK;
}

/* Where a tile starts in the picture. */
static int64_t start_of(const tiling *t, int64_t index) {
    return (index == t->count - 1 ? t->last_start : index * t->step) - t->border;
}

static dia_region tile_region(const dia_image_session *self, const tiling tilings[2], const int64_t index[2]) {
    dia_region region = dia_whole_region(self->lead->picture.shape);
    region.is_mirrored = self->reach.fade > 0; /* Repeated edges would skew the statistics that such a model takes. */
    for (int axis = 0; axis < 2; axis++) {
        const tiling *t = &tilings[axis];
        region.start[axis] = start_of(t, index[axis]);
        region.size[axis] = index[axis] == t->count - 1 ? t->extent - t->last_start : t->tile;
    }
    return region;
}

/* Where in a result of `size` a tile takes over from the one before: just past its margin. */
static int64_t seam_before(const dia_image_session *self, const tiling *t, int64_t index, dia_scaling scaling,
                           int64_t size) {
    if (index == 0 || index == t->count)
        return index ? size : 0;
    int64_t margin = self->reach.margin * scaling.up / scaling.down;
    return dia_clamp(margin - dia_output_position(scaling, -start_of(t, index)), 0, size);
}

static dia_status put_tile(dia_image_session *self, dia_image_request *request, const tiling tilings[2],
                           const int64_t index[2], dia_error *error) {
    dia_tensor canvas = dia_canvas_of(request), values;
    dia_patch patch = {dia_whole_region(canvas.shape)};
    int64_t start[2];
    for (int axis = 0; axis < 2; axis++) {
        const tiling *t = &tilings[axis];
        dia_scaling scaling = request->scaling[axis];
        int64_t size = canvas.shape[axis], fade = self->reach.fade * scaling.up / scaling.down;
        int64_t begin = seam_before(self, t, index[axis], scaling, size);
        int64_t next = seam_before(self, t, index[axis] + 1, scaling, size), end = dia_min(next + fade, size);
        if (end <= begin)
            return DIA_OK;
        start[axis] = begin + dia_output_position(scaling, -start_of(t, index[axis]));
        patch.region.start[axis] = begin;
        patch.region.size[axis] = end - begin;
        patch.fade[axis] = index[axis] ? fade : 0;
        if (axis == DIA_X)
            patch.shared_columns = end - next;
    }
    DIA_TRY(dia_output_part(self, request, start, patch.region.size, &values, error));
    return dia_put_patch(self, request, patch, &values, error);
}

dia_status dia_tiles_are_exact(dia_image_session *self, bool *are_exact, dia_error *error) {
    tiling tilings[2];
    DIA_TRY(lay_out_both(self, tilings, error));
    *are_exact = !self->reach.fade;
    return DIA_OK;
}

dia_status dia_run_tiles(dia_image_session *self, dia_error *error) {
    EACH_REQUEST (request, self) {
        if (!request->is_spatial)
            return dia_fail_not_spatial(self, request,
                                        "which has no height and width along which to join tiles: ask for it in a run "
                                        "of its own, or give --fit resize",
                                        error);
    }
    tiling tilings[2];
    DIA_TRY(lay_out_both(self, tilings, error));
    EACH_REQUEST (request, self) {
        DIA_TRY(dia_start_joining(self, request, error));
    }
    int64_t index[2] = {0}, counts[2] = {tilings[DIA_Y].count, tilings[DIA_X].count};
    self->run_count = (size_t)(counts[DIA_Y] * counts[DIA_X]);
    do {
        dia_region region = tile_region(self, tilings, index);
        DIA_TRY(dia_run_region(self, &region, NULL, error));
        EACH_REQUEST (request, self) {
            DIA_TRY(put_tile(self, request, tilings, index, error));
        }
        self->runs_done++;
    } while (dia_next_index(index, counts, 2));
    EACH_REQUEST (request, self) {
        DIA_TRY(dia_finish_joining(self, request, error));
    }
    return DIA_OK;
}
