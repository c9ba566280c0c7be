#include "base/memory.h"
#include "image/session.h"
#include "tensor/element.h"

void dia_free_results(dia_image_session *self) {
    self->has_results = false;
    for (size_t i = 0; i < self->request_count; i++) {
        dia_free(self->requests[i].result.tensor.data);
        self->requests[i].result = (dia_image_result){0};
        self->requests[i].original = NULL;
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

dia_status dia_new_result(dia_image_session *self, dia_image_request *request, const int64_t size[2],
                          dia_error *error) {
    request->result.tensor = request->form == DIA_FORM_PICTURE ? describe_picture(self, request, size)
                                                               : describe_values(self, request, size);
    return allocate(self, &request->result.tensor, error);
}

dia_tensor dia_canvas_of(const dia_image_request *request) {
    const dia_tensor *result = &request->result.tensor;
    return request->form == DIA_FORM_PICTURE ? *result : dia_first_example(result, request->layout);
}

dia_status dia_output_part(const dia_image_session *self, const dia_image_request *request, const int64_t start[2],
                           const int64_t size[2], dia_tensor *part, dia_error *error) {
    dia_tensor values = dia_values_of(self, request);
    bool is_inside = request->form == DIA_FORM_PICTURE || values.shape[DIA_C] == dia_canvas_of(request).shape[DIA_C];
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
    if (request->form == DIA_FORM_PICTURE)
        return dia_paint_patch(&canvas, &patch, values, &self->options, error);
    dia_copy_patch(&canvas, &patch, values);
    return DIA_OK;
}

dia_status dia_keep_output(dia_image_session *self, dia_image_request *request, dia_error *error) {
    const dia_tensor *output = dia_output_of(self, request);
    request->result.tensor = dia_tensor_dense(output->dtype, output->rank, output->shape, NULL);
    DIA_TRY(allocate(self, &request->result.tensor, error));
    dia_convert(&request->result.tensor, output);
    return DIA_OK;
}
