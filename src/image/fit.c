#include "image/options.h"
#include "image/session.h"
#include "runtime/model.h"

#include <math.h>

static bool wants_pictures(const dia_image_session *self) {
    EACH_REQUEST (request, self) {
        if (request->form == DIA_FORM_PICTURE)
            return true;
    }
    return false;
}

static const dia_image_request *find_awaited(const dia_image_session *self) {
    EACH_REQUEST (request, self) {
        if (dia_awaits_size(request))
            return request;
    }
    return NULL;
}

bool dia_can_tile(const dia_image_session *self) {
    EACH_REQUEST (request, self) {
        if (!dia_can_join(self, request))
            return false;
    }
    return true;
}

/* Whether resizing to the model would cost an output its resolution. Values that cannot be joined from tiles are
 * worth that, but a picture is not. */
static bool needs_tiles(const dia_image_session *self) {
    EACH_REQUEST (request, self) {
        bool is_picture = (request->kind == DIA_KIND_PICTURE || request->binarizes) && !request->shrinks;
        if (dia_can_tile(self) ? is_picture || request->enlarges : is_picture && request->form == DIA_FORM_PICTURE)
            return true;
    }
    return false;
}

static dia_status run_once(dia_image_session *self, const dia_region *region, dia_error *error) {
    self->tiler.run_count = 1;
    return dia_run_region(self, region, NULL, error);
}

/* One run on the picture stretched to this size, or on its centre. */
static dia_status run_resized(dia_image_session *self, const int64_t size[2], dia_error *error) {
    dia_region region = dia_fitted_region(self->lead->picture.shape, size,
                                          self->options.fit == DIA_FIT_CROP ? DIA_FIT_CROP : DIA_FIT_RESIZE);
    DIA_TRY(run_once(self, &region, error));
    EACH_REQUEST (request, self) {
        if (request->form == DIA_FORM_VALUES) {
            request->frame = region;
            DIA_TRY(dia_keep_output(self, request, error));
            continue;
        }
        if (request->is_undecided) {
            DIA_TRY(dia_settle_layout(self, request, size, error));
            dia_settle_kind(self, request);
        }
        dia_tensor values = dia_values_of(self, request);
        DIA_TRY(dia_output_part(self, request, (int64_t[]){0, 0}, values.shape, &values, error));
        DIA_TRY(dia_put_whole(self, request, &values, size, error));
    }
    return DIA_OK;
}

void dia_proportional_size(const dia_image_session *self, int64_t size[2]) {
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
        if (request->form == DIA_FORM_VALUES)
            request->frame = request->is_spatial ? dia_whole_region(region->whole) : *region;
        if (!request->is_spatial) {
            DIA_TRY(dia_keep_output(self, request, error));
            continue;
        }
        int64_t start[2], size[2];
        for (int axis = 0; axis < 2; axis++) {
            start[axis] = dia_output_position(request->scaling[axis], -region->start[axis]);
            size[axis] = dia_scaled_size(request->scaling[axis], region->whole[axis]);
            if (region->is_boxed && start[axis] > 0) /* Both were rounded up. */
                start[axis] = dia_min(start[axis], dia_values_of(self, request).shape[axis] - size[axis]);
        }
        dia_tensor values;
        DIA_TRY(dia_output_part(self, request, start, size, &values, error));
        DIA_TRY(dia_put_whole(self, request, &values, region->whole, error));
    }
    return DIA_OK;
}

static dia_status pad_or_tile(dia_image_session *self, dia_error *error) {
    dia_region region = {0};
    dia_status status = padded_region(self, &region, error);
    bool is_too_large =
        status == DIA_ERROR_LIMIT || (status == DIA_OK && !dia_tiler_is_within(&self->tiler, self->options.max_memory));
    bool tiles = is_too_large && self->options.fit == DIA_FIT_AUTO && dia_can_tile(self);
    bool may_stay_whole =
        status == DIA_OK && dia_has_usual_memory(&self->options) && dia_tiler_is_within(&self->tiler, SIZE_MAX);
    if (tiles)
        DIA_TRY(dia_choose_tiles(self, error));
    /* Memory that nobody asked to save, and that is there, is not worth a different result or a much longer run. */
    if (tiles && (!may_stay_whole || (self->tiler.is_exact && dia_tile_cost(&self->tiler) <= DIA_MOST_TILE_COST)))
        return dia_run_tiles(self, error);
    return status == DIA_OK ? run_padded(self, &region, error) : status;
}

dia_image_fit dia_choose_fit(const dia_image_session *self) {
    if (self->options.fit != DIA_FIT_AUTO)
        return self->options.fit;
    if (dia_has_size(self) || !self->geometry.period || find_awaited(self))
        return DIA_FIT_RESIZE;
    if (dia_is_vast(self) && dia_can_tile(self))
        return DIA_FIT_TILE;
    if (dia_is_all_free(self))
        return DIA_FIT_PAD;
    return needs_tiles(self) ? DIA_FIT_TILE : DIA_FIT_RESIZE;
}

dia_status dia_study_model(dia_image_session *self, dia_error *error) {
    DIA_TRY(dia_survey_inputs(self, error));
    DIA_TRY(dia_find_geometry(self, error));
    int64_t size[2];
    dia_proportional_size(self, size);
    /* Where nothing is known of its sizes, the model itself takes or refuses this one. */
    return dia_find_kinds(self, size, error);
}

static bool is_plain_run(dia_image_session *self) {
    return self->options.fit == DIA_FIT_AUTO && !dia_has_size(self) && !wants_pictures(self) && !dia_is_vast(self) &&
           dia_plan_size(self, self->lead->picture.shape, NULL) == DIA_OK &&
           dia_tiler_is_within(&self->tiler, self->options.max_memory);
}

dia_status dia_fit_and_run(dia_image_session *self, dia_error *error) {
    EACH_REQUEST (request, self) {
        request->frame = dia_whole_region(self->lead->picture.shape);
    }
    DIA_TRY(dia_survey_inputs(self, error));
    bool is_plain = is_plain_run(self);
    if (!is_plain || dia_has_hidden_colors(self)) {
        DIA_TRY(dia_study_model(self, error));
        DIA_TRY(dia_cover_inputs(self, error));
    }
    if (is_plain)
        return run_resized(self, self->lead->picture.shape, error);

    dia_image_fit fit = dia_choose_fit(self);
    if (fit != DIA_FIT_RESIZE && find_awaited(self))
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "data decides the size of output \"%s\", so its picture cannot be %s: fit by resizing",
                        dia_model_output(self->model, find_awaited(self)->output)->name,
                        fit == DIA_FIT_TILE   ? "joined from tiles"
                        : fit == DIA_FIT_CROP ? "placed in the photo"
                                              : "told from padding");
    int64_t size[2];
    dia_proportional_size(self, size);
    if (self->geometry.period && fit == DIA_FIT_LETTERBOX)
        DIA_TRY(dia_grow_to_accepted(self, size, error));
    if (fit == DIA_FIT_LETTERBOX) {
        dia_region region = dia_fitted_region(self->lead->picture.shape, size, fit);
        return run_padded(self, &region, error);
    }
    if (!self->geometry.period)
        return fit == DIA_FIT_TILE
                   ? dia_fail(error, DIA_ERROR_SHAPE, "cannot tile: the outputs' sizes do not follow the input's")
                   : run_resized(self, size, error);
    if (fit == DIA_FIT_TILE) {
        DIA_TRY(dia_choose_tiles(self, error));
        return dia_run_tiles(self, error);
    }
    if (fit == DIA_FIT_PAD)
        return pad_or_tile(self, error);
    DIA_TRY(dia_grow_to_accepted(self, size, error));
    return run_resized(self, size, error);
}

dia_status dia_choose_frame(dia_image_session *self, int64_t side, dia_region *region, dia_error *error) {
    *region = dia_whole_region(self->lead->picture.shape);
    dia_status status = dia_study_model(self, error);
    if (status != DIA_OK)
        return is_plain_run(self) ? DIA_OK : status;
    DIA_TRY(dia_cover_inputs(self, error));
    dia_image_fit fit = dia_choose_fit(self);
    int64_t size[2];
    dia_proportional_size(self, size);
    if (!self->geometry.period || fit == DIA_FIT_RESIZE || dia_centres(fit)) {
        if (self->geometry.period)
            DIA_TRY(dia_grow_to_accepted(self, size, error));
        *region = dia_fitted_region(self->lead->picture.shape, size, dia_centres(fit) ? fit : DIA_FIT_RESIZE);
        return DIA_OK;
    }
    if (fit == DIA_FIT_PAD && !(dia_is_all_free(self) && dia_can_tile(self)))
        return padded_region(self, region, error);
    for (int axis = 0; axis < 2; axis++)
        region->size[axis] = dia_is_free(self, axis) ? dia_min(side, region->whole[axis]) : self->lead->fixed[axis];
    return dia_grow_to_accepted(self, region->size, error);
}
