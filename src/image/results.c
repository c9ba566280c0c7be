#include "base/memory.h"
#include "image/session.h"
#include "tensor/element.h"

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
    }
}

static dia_status allocate(const dia_image_session *self, dia_tensor *tensor, dia_error *error) {
    DIA_TRY(dia_tensor_check(tensor, error));
    tensor->data = dia_alloc_zeroed(self->options.allocator, dia_tensor_bytes(tensor));
    return tensor->data ? DIA_OK : dia_fail_memory(error);
}

/* An alpha channel that is opaque throughout counts as none, so that it gives the plain picture's result. */
static bool has_transparency(const dia_tensor *picture) {
    int64_t channels = picture->shape[DIA_C], opaque = picture->dtype == DIA_U8 ? UINT8_MAX : UINT16_MAX;
    int64_t index[3] = {0, 0, channels - 1};
    for (bool more = channels % 2 == 0; more; more = dia_next_index(index, picture->shape, 2))
        if (dia_get_int(picture, dia_offset_of(index, picture->strides, 3)) != opaque)
            return true;
    return false;
}

static dia_tensor describe_picture(const dia_image_session *self, dia_image_request *request, const int64_t size[2]) {
    const dia_tensor *picture = &self->lead->picture;
    dia_tensor values = dia_values_of(self, request);
    int64_t shape[3] = {size[DIA_Y], size[DIA_X], 1};
    request->result.classes = dia_image_class_count(&values, &self->options);
    if (request->result.classes)
        return dia_tensor_dense(request->result.classes > 256 ? DIA_U16 : DIA_U8, 3, shape, NULL);

    bool keeps_hue = self->options.luma && values.shape[DIA_C] == 1 && picture->shape[DIA_C] >= 3;
    bool is_color = values.shape[DIA_C] == 3 || keeps_hue;
    bool keeps_alpha = (is_color || size[DIA_X] > picture->shape[DIA_X]) && has_transparency(picture);
    request->original = keeps_hue || keeps_alpha ? picture : NULL;
    shape[DIA_C] = (is_color ? 3 : 1) + keeps_alpha;
    return dia_tensor_dense(self->options.depth == 16 ? DIA_U16 : DIA_U8, 3, shape, NULL);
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
    return allocate(self, &request->result.tensor, error);
}

dia_tensor dia_canvas_of(const dia_image_request *request) {
    const dia_tensor *result = &request->result.tensor;
    if (request->joined.data)
        return request->joined;
    return request->form == DIA_FORM_PICTURE ? *result : dia_first_example(result, request->layout);
}

dia_status dia_output_part(const dia_image_session *self, const dia_image_request *request, const int64_t start[2],
                           const int64_t size[2], dia_tensor *part, dia_error *error) {
    dia_tensor values = dia_values_of(self, request);
    bool is_inside = values.shape[DIA_C] == request->channels;
    for (int axis = 0; axis < 2; axis++)
        is_inside = is_inside && start[axis] >= 0 && size[axis] > 0 && start[axis] + size[axis] <= values.shape[axis];
    if (!is_inside || dia_tensor_count(dia_output_of(self, request)) == 0)
        return dia_fail_not_spatial(self, request, "which does not follow the input's size: fit by resizing", error);
    *part = dia_cropped(&values, start, size);
    return DIA_OK;
}

dia_status dia_put_patch(const dia_image_session *self, const dia_image_request *request, dia_patch patch,
                         const dia_tensor *values, dia_error *error) {
    dia_tensor canvas = dia_canvas_of(request);
    patch.original = request->original;
    if (request->form == DIA_FORM_PICTURE && !request->joined.data)
        return dia_paint_patch(&canvas, &patch, values, &self->options, error);
    dia_copy_patch(&canvas, &patch, values);
    return DIA_OK;
}

dia_status dia_put_whole(dia_image_session *self, dia_image_request *request, const dia_tensor *values,
                         const int64_t seen[2], dia_error *error) {
    int64_t size[2] = {values->shape[DIA_Y], values->shape[DIA_X]};
    for (int axis = 0; request->form == DIA_FORM_PICTURE && axis < 2; axis++) {
        double enlargement = fmax((double)values->shape[axis] / (double)seen[axis], 1);
        size[axis] = (int64_t)fmin(round((double)self->lead->picture.shape[axis] * enlargement), INT32_MAX);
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
    return allocate(self, &request->joined, error);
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
    request->result.tensor = dia_tensor_dense(output->dtype, output->rank, output->shape, NULL);
    DIA_TRY(allocate(self, &request->result.tensor, error));
    dia_convert(&request->result.tensor, output);
    return DIA_OK;
}
