#include "image/session.h"

#include <math.h>

static bool wants_pictures(const dia_image_session *self) {
    EACH_REQUEST (request, self) {
        if (request->form == DIA_FORM_PICTURE)
            return true;
    }
    return false;
}

static bool can_tile(const dia_image_session *self) {
    EACH_REQUEST (request, self) {
        if (!request->is_spatial)
            return false;
    }
    return true;
}

static bool enlarges(const dia_image_session *self) {
    EACH_REQUEST (request, self) {
        if (request->is_spatial && request->scaling[DIA_X].up > request->scaling[DIA_X].down)
            return true;
    }
    return false;
}

static dia_status run_once(dia_image_session *self, const dia_region *region, dia_error *error) {
    self->run_count = 1;
    return dia_run_region(self, region, NULL, error);
}

/* One run on the picture stretched to this size. */
static dia_status run_resized(dia_image_session *self, const int64_t size[2], dia_error *error) {
    dia_region region = dia_whole_region(size);
    DIA_TRY(run_once(self, &region, error));
    EACH_REQUEST (request, self) {
        if (request->form == DIA_FORM_VALUES) {
            DIA_TRY(dia_keep_output(self, request, error));
            continue;
        }
        dia_tensor values = dia_values_of(self, request);
        DIA_TRY(dia_output_part(self, request, region.start, values.shape, &values, error));
        DIA_TRY(dia_put_whole(self, request, &values, size, error));
    }
    return DIA_OK;
}

/* The fixed sizes, and on a free axis what keeps the picture's proportions. */
static void proportional_size(const dia_image_session *self, int64_t size[2]) {
    const int64_t *picture = self->lead->picture.shape, *fixed = self->lead->fixed;
    for (int axis = 0, other = 1; axis < 2; axis++, other--) {
        double ratio = dia_is_free(self, other) ? 1 : (double)fixed[other] / (double)picture[other];
        double wanted = fmin(fmax(round((double)picture[axis] * ratio), 1), INT32_MAX);
        size[axis] = dia_is_free(self, axis) ? (int64_t)wanted : fixed[axis];
    }
}

/* The picture with its border, shrunk if it must be to fit inside a fixed size. Plans for it. */
static dia_status padded_region(dia_image_session *self, dia_region *region, dia_error *error) {
    const int64_t *picture = self->lead->picture.shape;
    double ratio = 1;
    for (int axis = 0; axis < 2; axis++) {
        region->start[axis] = -dia_border(self, axis);
        if (!dia_is_free(self, axis))
            ratio = fmin(ratio, (double)(self->lead->fixed[axis] + 2 * region->start[axis]) / (double)picture[axis]);
    }
    for (int axis = 0; axis < 2; axis++) {
        region->whole[axis] = (int64_t)fmax(round((double)picture[axis] * ratio), 1);
        region->size[axis] = region->whole[axis] - 2 * region->start[axis];
    }
    return dia_grow_to_accepted(self, region->size, error);
}

static dia_status run_padded(dia_image_session *self, const dia_region *region, dia_error *error) {
    DIA_TRY(run_once(self, region, error));
    EACH_REQUEST (request, self) {
        if (!request->is_spatial) {
            DIA_TRY(dia_keep_output(self, request, error));
            continue;
        }
        int64_t start[2], size[2];
        for (int axis = 0; axis < 2; axis++) {
            start[axis] = dia_output_position(request->scaling[axis], -region->start[axis]);
            size[axis] = dia_scaled(request->scaling[axis], region->whole[axis]);
        }
        dia_tensor values;
        DIA_TRY(dia_output_part(self, request, start, size, &values, error));
        DIA_TRY(dia_put_whole(self, request, &values, region->whole, error));
    }
    return DIA_OK;
}

static bool is_within_memory(const dia_image_session *self) {
    return dia_session_peak_memory(self->session) <= self->options.max_memory;
}

static dia_status pad_or_tile(dia_image_session *self, dia_error *error) {
    dia_region region;
    dia_status status = padded_region(self, &region, error);
    bool is_too_large = status == DIA_ERROR_LIMIT || (status == DIA_OK && !is_within_memory(self));
    if (is_too_large && self->options.fit == DIA_FIT_AUTO && can_tile(self))
        return dia_run_tiles(self, error);
    return status == DIA_OK ? run_padded(self, &region, error) : status;
}

static dia_image_fit choose_fit(const dia_image_session *self) {
    if (self->options.fit != DIA_FIT_AUTO)
        return self->options.fit;
    if (dia_has_size(self))
        return DIA_FIT_RESIZE;
    if (dia_is_free(self, DIA_Y) && dia_is_free(self, DIA_X))
        return DIA_FIT_PAD;
    return enlarges(self) && can_tile(self) ? DIA_FIT_TILE : DIA_FIT_RESIZE;
}

dia_status dia_fit_and_run(dia_image_session *self, dia_error *error) {
    const int64_t *picture = self->lead->picture.shape;
    if (self->options.fit == DIA_FIT_AUTO && !dia_has_size(self) && !wants_pictures(self) &&
        dia_plan_size(self, picture, NULL) == DIA_OK && is_within_memory(self))
        return run_resized(self, picture, error);

    DIA_TRY(dia_find_geometry(self, error));
    dia_image_fit fit = choose_fit(self);
    int64_t size[2];
    proportional_size(self, size);
    if (!self->geometry.period) { /* Nothing is known of its sizes, so the model itself takes or refuses this one. */
        DIA_TRY(dia_find_layouts(self, size, error));
        if (fit == DIA_FIT_TILE)
            return dia_fail(error, DIA_ERROR_SHAPE, "cannot tile: the outputs' sizes do not follow the input's");
        return run_resized(self, size, error);
    }
    if (fit == DIA_FIT_TILE)
        return dia_run_tiles(self, error);
    if (fit == DIA_FIT_PAD)
        return pad_or_tile(self, error);
    DIA_TRY(dia_grow_to_accepted(self, size, error));
    return run_resized(self, size, error);
}
