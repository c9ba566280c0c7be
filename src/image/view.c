#include "image/view.h"

#include "base/memory.h"

#include <inttypes.h>
#include <math.h>

/* Keeps the product of two sides, and of a side and a scale, far from overflowing. */
enum { LONGEST_SIDE = 1 << 24 };

dia_image_layout dia_guess_layout(int rank, const int64_t *shape, dia_image_layout layout) {
    if (layout != DIA_LAYOUT_AUTO)
        return layout;
    bool is_last = !dia_is_channel_count(shape[rank - 3]) && dia_is_channel_count(shape[rank - 1]);
    return is_last ? DIA_LAYOUT_LAST : DIA_LAYOUT_FIRST;
}

dia_tensor dia_first_example(const dia_tensor *tensor, dia_image_layout layout) {
    if (tensor->rank == 2)
        return (dia_tensor){tensor->data,
                            tensor->dtype,
                            3,
                            {tensor->shape[0], tensor->shape[1], 1},
                            {tensor->strides[0], tensor->strides[1], 1}};
    dia_tensor values = {tensor->data, tensor->dtype, 3};
    for (int axis = 0; axis < 3; axis++) {
        values.shape[axis] = tensor->shape[dia_model_axis(tensor->rank, layout, axis)];
        values.strides[axis] = tensor->strides[dia_model_axis(tensor->rank, layout, axis)];
    }
    return values;
}

/* The roundings are those of torchvision's Resize and CenterCrop, and of Ultralytics' LetterBox. */
dia_region dia_fitted_region(const int64_t picture[2], const int64_t size[2], dia_image_fit fit) {
    dia_region region = dia_whole_region(size);
    region.is_boxed = region.is_aliased = fit == DIA_FIT_LETTERBOX;
    double tall = (double)size[DIA_Y] / (double)picture[DIA_Y], wide = (double)size[DIA_X] / (double)picture[DIA_X];
    double ratio = fit == DIA_FIT_CROP ? fmax(tall, wide) : fmin(fmin(tall, wide), fit == DIA_FIT_PAD ? 1 : INFINITY);
    for (int axis = 0; axis < 2 && (dia_centres(fit) || fit == DIA_FIT_PAD); axis++) {
        double side = fmin((double)picture[axis] * ratio, INT32_MAX);
        if (fit == DIA_FIT_CROP) {
            region.whole[axis] = dia_max((int64_t)(side + 1e-6), size[axis]);
            region.start[axis] = llrint((double)(region.whole[axis] - size[axis]) / 2);
        } else {
            region.whole[axis] = dia_max(llrint(side), 1);
            region.start[axis] = region.is_boxed ? (region.whole[axis] - size[axis]) / 2 : 0;
        }
    }
    return region;
}

dia_tensor dia_cropped(const dia_tensor *picture, const int64_t start[2], const int64_t size[2]) {
    dia_tensor part = *picture;
    dia_narrow(&part, DIA_Y, start[DIA_Y], size[DIA_Y], 1);
    dia_narrow(&part, DIA_X, start[DIA_X], size[DIA_X], 1);
    return part;
}

dia_status dia_allocate_pixels(dia_tensor *tensor, const dia_allocator *allocator, dia_error *error) {
    DIA_TRY(dia_tensor_check(tensor, error));
    tensor->data = dia_alloc_zeroed(allocator, dia_tensor_bytes(tensor));
    if (!tensor->data)
        return dia_fail(error, DIA_ERROR_MEMORY, "out of memory: pixels of shape %s need %zu MiB",
                        dia_shape_of(tensor).text, (dia_tensor_bytes(tensor) >> 20) + 1);
    return DIA_OK;
}

dia_status dia_image_view(const dia_tensor *tensor, dia_image_layout layout, int64_t index, dia_tensor *values,
                          dia_error *error) {
    DIA_TRY(dia_check_argument(tensor, "tensor", error));
    if (!values || (unsigned)layout > DIA_LAYOUT_LAST)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the view is NULL, or the layout (%d) is unknown", layout);
    if (tensor->rank != 3 && tensor->rank != 4)
        return dia_fail(error, DIA_ERROR_SHAPE, "a picture's tensor has rank 3 or 4, not shape %s",
                        dia_shape_of(tensor).text);
    if (index < 0 || index >= (tensor->rank == 4 ? tensor->shape[0] : 1))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "shape %s has no example %" PRId64, dia_shape_of(tensor).text,
                        index);
    dia_tensor batch = *tensor;
    if (index > 0 && batch.data)
        dia_narrow(&batch, 0, index, 1, 1);
    *values = dia_first_example(&batch, dia_guess_layout(batch.rank, batch.shape, layout));
    return DIA_OK;
}

dia_status dia_check_sides(const dia_tensor *tensor, const char *name, dia_error *error) {
    if (tensor->rank != 3 || dia_tensor_count(tensor) == 0)
        return dia_fail(error, DIA_ERROR_SHAPE, "the %s must be [height, width, channels] and not empty, not %s", name,
                        dia_shape_of(tensor).text);
    if (dia_max(tensor->shape[DIA_Y], tensor->shape[DIA_X]) > LONGEST_SIDE)
        return dia_fail(error, DIA_ERROR_LIMIT, "the %s has shape %s; no side may pass %d", name,
                        dia_shape_of(tensor).text, LONGEST_SIDE);
    return DIA_OK;
}

dia_status dia_check_values(const dia_tensor *values, dia_error *error) {
    DIA_TRY(dia_check_argument(values, "values", error));
    return dia_check_sides(values, "values", error);
}

dia_status dia_check_picture(const dia_tensor *picture, dia_error *error) {
    DIA_TRY(dia_check_argument(picture, "picture", error));
    return dia_check_sides(picture, "picture", error);
}
