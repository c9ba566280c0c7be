#include "base/memory.h"
#include "image/session.h"

#include <math.h>

enum { BAND_BYTES = 16 << 20 };

void dia_free_results(dia_image_session *self) {
    self->has_results = false;
    EACH_REQUEST (request, self) {
        dia_canvas_clear(&request->canvas);
        dia_reserve *reserves[] = {&request->patches[0], &request->patches[1], &request->rim};
        for (int i = 0; i < DIA_COUNT_OF(reserves); i++) {
            dia_free(reserves[i]->data);
            *reserves[i] = (dia_reserve){0};
        }
        request->has_original = false;
        request->range = (dia_range){0};
        request->matte = (dia_matte){0};
    }
}

static dia_status describe_matte(const dia_image_session *self, dia_image_request *request, const int64_t size[2],
                                 dia_error *error) {
    const dia_image_input *lead = self->lead;
    bool cuts = self->options.cutout;
    dia_dtype dtype = dia_result_type(self);
    if (cuts && (dia_has_bands(lead) || !dia_holds_levels(lead->picture.dtype) || !dia_holds_levels(dtype)))
        return dia_fail(
            error, DIA_ERROR_TYPE,
            "a cut-out is grey or colour in 8 or 16 bits, from a picture of that kind: write the mask instead");
    int64_t shape[3] = {size[DIA_Y], size[DIA_X], !cuts ? 1 : lead->picture.shape[DIA_C] < 3 ? 2 : 4};
    request->canvas.result =
        (dia_image_result){dia_tensor_dense(dtype, 3, shape, NULL), .is_mask = !cuts, .is_matte = true};
    request->has_original = cuts;
    return DIA_OK;
}

static dia_tensor describe_picture(const dia_image_session *self, dia_image_request *request, const int64_t size[2]) {
    const dia_image_input *lead = self->lead;
    dia_image_result *result = &request->canvas.result;
    dia_image_options rules = dia_rules_of(self, request);
    int64_t shape[3] = {size[DIA_Y], size[DIA_X], dia_values_of(self, request).shape[DIA_C]}, given = shape[DIA_C];
    result->classes = dia_classes_of(given, &rules);
    result->is_mask = request->kind != DIA_KIND_PICTURE || result->classes;
    if (result->classes) {
        shape[DIA_C] = 1;
        return dia_tensor_dense(result->classes > 256 ? DIA_U16 : DIA_U8, 3, shape, NULL);
    }
    result->is_multiband = given > 4 || given == 2 || (given == 4 && (result->is_mask || dia_has_bands(lead)));
    bool shows_whole = !result->is_mask && !request->is_cut && !dia_has_bands(lead);
    bool keeps_hue = shows_whole && rules.luma && given == 1 && lead->picture.shape[DIA_C] >= 3;
    bool keeps_alpha = shows_whole && (given == 1 || given == 3) && lead->is_covered;
    request->has_original = keeps_hue || keeps_alpha;
    shape[DIA_C] = (keeps_hue ? 3 : given) + keeps_alpha;
    return dia_tensor_dense(dia_result_type(self), 3, shape, NULL);
}

static dia_tensor describe_values(const dia_image_session *self, const dia_image_request *request,
                                  const int64_t size[2]) {
    dia_tensor output = *dia_image_output_of(self, request);
    if (output.rank == 4)
        output.shape[0] = 1;
    for (int axis = 0; axis < 2; axis++)
        output.shape[dia_model_axis(output.rank, request->layout, axis)] = size[axis];
    return dia_tensor_dense(output.dtype, output.rank, output.shape, NULL);
}

dia_status dia_begin_result(dia_image_session *self, dia_image_request *request, const int64_t size[2],
                            const int64_t seen[2], dia_error *error) {
    const int64_t *picture = self->lead->picture.shape;
    dia_region *covered = &request->covered;
    /* What the model saw of a cropped picture, in the picture's own pixels. */
    double ratio = fmin((double)picture[DIA_Y] / (double)seen[DIA_Y], (double)picture[DIA_X] / (double)seen[DIA_X]);
    for (int axis = 0; axis < 2; axis++) {
        double enlargement = fmax((double)size[axis] / (double)seen[axis], request->is_cut ? 0 : 1);
        enlargement = dia_is_matte(self, request) ? 1 : enlargement;
        double part = self->options.fit == DIA_FIT_CROP ? (double)seen[axis] * ratio : (double)picture[axis];
        covered->whole[axis] = (int64_t)fmin(fmax(round((double)picture[axis] * enlargement), 1), INT32_MAX);
        covered->size[axis] = (int64_t)fmin(fmax(round(part * enlargement), 1), (double)covered->whole[axis]);
        covered->start[axis] = (covered->whole[axis] - covered->size[axis]) / 2;
    }
    if (dia_is_matte(self, request))
        DIA_TRY(describe_matte(self, request, covered->size, error));
    else
        request->canvas.result.tensor = request->form == DIA_FORM_PICTURE
                                            ? describe_picture(self, request, covered->size)
                                            : describe_values(self, request, size);
    return dia_canvas_begin(&request->canvas, self->options.allocator, error);
}

dia_status dia_output_part(const dia_image_session *self, const dia_image_request *request, const int64_t start[2],
                           const int64_t size[2], dia_tensor *part, dia_error *error) {
    dia_image_request latest = *request;
    latest.like = *dia_image_output_of(self, request);
    DIA_TRY(dia_check_one_item(self, &latest, "fit by resizing, and ask for its values with `DIA_FORM_VALUES`", error));
    dia_tensor values = dia_values_of(self, request);
    bool is_inside = values.shape[DIA_C] == request->channels;
    for (int axis = 0; axis < 2; axis++)
        is_inside = is_inside && start[axis] >= 0 && size[axis] > 0 && start[axis] + size[axis] <= values.shape[axis];
    if (!is_inside || dia_tensor_count(dia_image_output_of(self, request)) == 0)
        return dia_fail_not_spatial(self, &latest, "which does not follow the input's size: fit by resizing", error);
    *part = dia_cropped(&values, start, size);
    return DIA_OK;
}

static dia_status about_output(const dia_image_session *self, const dia_image_request *request, dia_status status,
                               dia_error *error) {
    if (status != DIA_OK)
        dia_error_prefix(error, "output \"%s\"", dia_model_output(self->model, request->output)->name);
    return status;
}

/* A picture of floats can hold any value. */
static bool has_range(const dia_image_request *request) {
    return request->form == DIA_FORM_PICTURE && request->canvas.result.tensor.dtype != DIA_F32;
}

dia_status dia_note_range(const dia_image_session *self, dia_image_request *request, const dia_tensor *values,
                          dia_error *error) {
    dia_image_options rules = dia_rules_of(self, request);
    dia_status status =
        has_range(request) ? dia_extend_range(&request->range, values, &rules, dia_pool_of(self), error) : DIA_OK;
    if (status == DIA_OK && dia_is_matte(self, request) && request->matte.score_kind == DIA_SCORES_UNKNOWN)
        status = dia_study_matte(&request->matte, self->model, request->output, values, &rules, error);
    return about_output(self, request, status, error);
}

dia_status dia_put_crop(dia_image_session *self, dia_image_request *request, const dia_resized_crop *values,
                        dia_error *error) {
    dia_image_options rules = dia_rules_of(self, request);
    const dia_tensor *result = &request->canvas.result.tensor;
    bool is_matte = dia_is_matte(self, request);
    if (self->is_measuring)
        return dia_paint_matte(&request->matte, NULL, values, NULL, &rules, NULL, error);
    dia_region place = request->covered;
    const int64_t *size = values->region.size;
    int64_t row_bytes = size[DIA_X] * result->shape[DIA_C] * (int64_t)dia_dtype_size(result->dtype);
    place.start[DIA_X] += values->region.start[DIA_X];
    place.size[DIA_X] = size[DIA_X];
    place.size[DIA_Y] = size[DIA_Y];
    int64_t most = dia_max(BAND_BYTES / row_bytes, 1);
    if (request->has_original)
        most = dia_min(most, dia_rows_at_once(self->lead, &place));
    for (int64_t y = 0; y < size[DIA_Y]; y += most) {
        dia_resized_crop rows = *values, original;
        rows.region.start[DIA_Y] += y;
        place.start[DIA_Y] = request->covered.start[DIA_Y] + rows.region.start[DIA_Y];
        place.size[DIA_Y] = rows.region.size[DIA_Y] = dia_min(most, size[DIA_Y] - y);
        if (request->has_original)
            DIA_TRY((is_matte ? dia_fetch_original : dia_fetch)(self, self->lead, &place, &original, error));
        int64_t start[3] = {rows.region.start[DIA_Y], rows.region.start[DIA_X]};
        int64_t shape[3] = {place.size[DIA_Y], place.size[DIA_X], result->shape[DIA_C]};
        dia_tensor box;
        DIA_TRY(dia_canvas_open(&request->canvas, start, shape, self->options.allocator, &box, error));
        const dia_resized_crop *lender = request->has_original ? &original : NULL;
        DIA_TRY(is_matte ? dia_paint_matte(&request->matte, &box, &rows, lender, &rules, dia_pool_of(self), error)
                         : dia_paint(&box, &rows, lender, &rules, dia_pool_of(self), error));
        DIA_TRY(dia_canvas_close(&request->canvas, start, &box, error));
    }
    return DIA_OK;
}

dia_status dia_put_values(dia_image_session *self, dia_image_request *request, const int64_t start[2],
                          const dia_tensor *values, dia_error *error) {
    dia_tensor box = request->canvas.result.tensor;
    int64_t corner[DIA_MAX_RANK] = {0};
    box.data = values->data;
    box.dtype = values->dtype;
    for (int axis = 0; axis < 3; axis++) {
        int own = dia_model_axis(box.rank, request->layout, axis);
        box.shape[own] = values->shape[axis];
        box.strides[own] = values->strides[axis];
        corner[own] = axis == DIA_C ? 0 : start[axis];
    }
    return dia_canvas_put(&request->canvas, corner, &box, self->options.allocator, error);
}

dia_status dia_check_results(const dia_image_session *self, dia_error *error) {
    EACH_REQUEST (request, self) {
        if (!has_range(request))
            continue;
        dia_image_options rules = dia_rules_of(self, request);
        const dia_image_input *lead = self->lead;
        dia_tensor pattern = dia_test_pattern();
        const dia_tensor *shown = lead->covered.data ? &lead->covered : &lead->picture;
        bool is_at_hand = lead->picture.data && dia_holds_levels(shown->dtype);
        dia_origin origin = dia_request_origin(self, request, is_at_hand ? shown : &pattern);
        DIA_TRY(about_output(self, request, dia_check_range(&request->range, &origin, &rules, error), error));
        /* A bright or a dark picture may not show that the range is wrong. */
        origin.picture = &pattern;
        dia_status status = request->misfit.count ? dia_check_range(&request->misfit, &origin, &rules, error) : DIA_OK;
        if (status != DIA_OK) {
            dia_error_prefix(error, "on a test pattern");
            return about_output(self, request, status, error);
        }
    }
    return DIA_OK;
}

dia_status dia_put_whole(dia_image_session *self, dia_image_request *request, const dia_tensor *values,
                         const int64_t seen[2], dia_error *error) {
    DIA_TRY(dia_begin_result(self, request, values->shape, seen, error));
    if (request->form == DIA_FORM_VALUES)
        return dia_put_values(self, request, (int64_t[]){0, 0}, values, error);
    DIA_TRY(dia_note_range(self, request, values, error));
    dia_resized_crop crop = {*values, dia_whole_region(request->canvas.result.tensor.shape)};
    if (self->options.stretch)
        DIA_TRY(dia_paint_matte(&request->matte, NULL, &crop, NULL, &self->options, NULL, error));
    return dia_put_crop(self, request, &crop, error);
}

dia_status dia_keep_output(dia_image_session *self, dia_image_request *request, dia_error *error) {
    const dia_tensor *output = dia_image_output_of(self, request);
    if (output->rank == DIA_FREE)
        return about_output(self, request, dia_fail(error, DIA_ERROR_TYPE, "it is absent"), error);
    request->canvas.result.tensor = dia_tensor_dense(output->dtype, output->rank, output->shape, NULL);
    DIA_TRY(dia_canvas_begin(&request->canvas, self->options.allocator, error));
    return dia_canvas_put(&request->canvas, (int64_t[DIA_MAX_RANK]){0}, output, self->options.allocator, error);
}
