#include "base/memory.h"
#include "image/session.h"

#include <math.h>

void dia_free_results(dia_image_session *self) {
    self->has_results = false;
    for (size_t i = 0; i < self->request_count; i++) {
        dia_image_request *request = &self->requests[i];
        dia_free(request->result.tensor.data);
        dia_free(request->joined.data);
        request->result = (dia_image_result){0};
        request->joined.data = NULL;
        request->original = NULL;
        request->range = (dia_range){0};
    }
}

static dia_dtype depth_of(const dia_image_session *self) {
    bool is_deep = self->options.depth == 16;
    for (size_t i = 0; self->options.depth == DIA_DEPTH_AUTO && i < self->input_count; i++)
        is_deep = is_deep || (self->inputs[i].picture.rank && self->inputs[i].picture.dtype == DIA_U16);
    return is_deep ? DIA_U16 : DIA_U8;
}

static dia_tensor describe_picture(const dia_image_session *self, dia_image_request *request, const int64_t size[2]) {
    const dia_tensor *picture = dia_shown(self->lead);
    dia_image_options rules = dia_rules_of(self, request);
    int64_t shape[3] = {size[DIA_Y], size[DIA_X], dia_values_of(self, request).shape[DIA_C]}, given = shape[DIA_C];
    request->result.classes = dia_classes_of(given, &rules);
    request->result.is_mask = request->kind != DIA_KIND_PICTURE || request->result.classes;
    if (request->result.classes) {
        shape[DIA_C] = 1;
        return dia_tensor_dense(request->result.classes > 256 ? DIA_U16 : DIA_U8, 3, shape, NULL);
    }
    bool shows_whole = !request->result.is_mask && !request->is_cut;
    bool keeps_hue = shows_whole && rules.luma && given == 1 && picture->shape[DIA_C] >= 3;
    bool keeps_alpha = shows_whole && given != 4 && self->lead->covered.data;
    request->original = keeps_hue || keeps_alpha ? picture : NULL;
    shape[DIA_C] = (keeps_hue ? 3 : given) + keeps_alpha;
    return dia_tensor_dense(depth_of(self), 3, shape, NULL);
}

static dia_tensor describe_values(const dia_image_session *self, const dia_image_request *request,
                                  const int64_t size[2]) {
    dia_tensor output = *dia_output_of(self, request);
    if (output.rank == 4)
        output.shape[0] = 1;
    for (int axis = 0; axis < 2; axis++)
        output.shape[dia_model_axis(output.rank, request->layout, axis)] = size[axis];
    return dia_tensor_dense(output.dtype, output.rank, output.shape, NULL);
}

static dia_status new_result(dia_image_session *self, dia_image_request *request, const int64_t size[2],
                             dia_error *error) {
    request->result.tensor = request->form == DIA_FORM_PICTURE ? describe_picture(self, request, size)
                                                               : describe_values(self, request, size);
    return dia_allocate_pixels(&request->result.tensor, self->options.allocator, error);
}

dia_tensor dia_canvas_of(const dia_image_request *request) {
    const dia_tensor *result = &request->result.tensor;
    if (request->joined.data)
        return request->joined;
    return request->form == DIA_FORM_PICTURE ? *result : dia_first_example(result, request->layout);
}

dia_status dia_output_part(const dia_image_session *self, const dia_image_request *request, const int64_t start[2],
                           const int64_t size[2], dia_tensor *part, dia_error *error) {
    DIA_TRY(dia_check_one_item(self, request, "fit by resizing, and ask for its values, as in .npy", error));
    dia_tensor values = dia_values_of(self, request);
    bool is_inside = values.shape[DIA_C] == request->channels;
    for (int axis = 0; axis < 2; axis++)
        is_inside = is_inside && start[axis] >= 0 && size[axis] > 0 && start[axis] + size[axis] <= values.shape[axis];
    if (!is_inside || dia_tensor_count(dia_output_of(self, request)) == 0)
        return dia_fail_not_spatial(self, request, "which does not follow the input's size: fit by resizing", error);
    *part = dia_cropped(&values, start, size);
    return DIA_OK;
}

static dia_status about_output(const dia_image_session *self, const dia_image_request *request, dia_status status,
                               dia_error *error) {
    if (status != DIA_OK)
        dia_error_prefix(error, "output \"%s\"", dia_model_output(self->model, request->output)->name);
    return status;
}

dia_status dia_put_patch(const dia_image_session *self, dia_image_request *request, dia_patch patch,
                         const dia_tensor *values, dia_error *error) {
    dia_tensor canvas = dia_canvas_of(request);
    if (request->form == DIA_FORM_VALUES || request->joined.data) {
        dia_copy_patch(&canvas, &patch, values);
        return DIA_OK;
    }
    dia_image_options rules = dia_rules_of(self, request);
    DIA_TRY(about_output(self, request, dia_extend_range(&request->range, values, &rules, error), error));
    patch.original = request->original;
    return dia_paint_patch(&canvas, &patch, values, &rules, error);
}

dia_status dia_check_results(const dia_image_session *self, dia_error *error) {
    EACH_REQUEST (request, self) {
        if (request->form != DIA_FORM_PICTURE)
            continue;
        dia_image_options rules = dia_rules_of(self, request);
        dia_origin origin = dia_request_origin(self, request, dia_shown(self->lead));
        DIA_TRY(about_output(self, request, dia_check_range(&request->range, &origin, &rules, error), error));
        /* A bright or a dark picture may not show that the range is wrong. */
        dia_tensor pattern = dia_test_pattern();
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
    int64_t size[2] = {values->shape[DIA_Y], values->shape[DIA_X]};
    for (int axis = 0; request->form == DIA_FORM_PICTURE && axis < 2; axis++) {
        double enlargement = fmax((double)values->shape[axis] / (double)seen[axis], request->is_cut ? 0 : 1);
        size[axis] = (int64_t)fmin(fmax(round((double)self->lead->picture.shape[axis] * enlargement), 1), INT32_MAX);
    }
    DIA_TRY(new_result(self, request, size, error));
    return dia_put_patch(self, request, (dia_patch){dia_whole_region(size)}, values, error);
}

dia_status dia_start_joining(dia_image_session *self, dia_image_request *request, dia_error *error) {
    const int64_t *picture = self->lead->picture.shape;
    int64_t shape[3] = {dia_scaled(request->scaling[DIA_Y], picture[DIA_Y]),
                        dia_scaled(request->scaling[DIA_X], picture[DIA_X]), dia_values_of(self, request).shape[DIA_C]};
    if (request->form == DIA_FORM_VALUES || (shape[DIA_Y] >= picture[DIA_Y] && shape[DIA_X] >= picture[DIA_X]))
        return new_result(self, request, shape, error);
    request->joined = dia_tensor_dense(DIA_F32, 3, shape, NULL);
    return dia_allocate_pixels(&request->joined, self->options.allocator, error);
}

dia_status dia_finish_joining(dia_image_session *self, dia_image_request *request, dia_error *error) {
    dia_tensor joined = request->joined;
    request->joined.data = NULL;
    dia_status status = joined.data ? dia_put_whole(self, request, &joined, self->lead->picture.shape, error) : DIA_OK;
    dia_free(joined.data);
    return status;
}

dia_status dia_keep_output(dia_image_session *self, dia_image_request *request, dia_error *error) {
    const dia_tensor *output = dia_output_of(self, request);
    if (output->rank == DIA_FREE)
        return about_output(self, request, dia_fail(error, DIA_ERROR_TYPE, "it is absent"), error);
    request->result.tensor = dia_tensor_dense(output->dtype, output->rank, output->shape, NULL);
    DIA_TRY(dia_allocate_pixels(&request->result.tensor, self->options.allocator, error));
    dia_convert(&request->result.tensor, output);
    return DIA_OK;
}
