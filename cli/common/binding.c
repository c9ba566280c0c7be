#include "common/binding.h"

#include "common/kinds.h"
#include "common/message.h"
#include "common/model_rate.h"
#include "common/picture_options.h"
#include "common/tensors.h"

#include <diabolo/sound.h>
#include <inttypes.h>
#include <math.h>

/* NumPy's default types are seldom the model's, so any will do in which the values survive. */
static bool convert_array(media *item, const dia_tensor_info *input, dia_error *error) {
    dia_tensor *copy = dia_tensor_new(input->dtype, item->view.rank, item->view.shape, error);
    if (copy && dia_tensor_copy_checked(copy, &item->view, error) != DIA_OK) {
        dia_tensor_free(copy);
        return fail(error, "input \"%s\": %s", input->name, error->message);
    }
    return replace_storage(item, copy);
}

void warn_of_mixing(void) {
    print_warning(NULL, "the model takes one channel of sound, so it receives the mean of them all");
}

static bool convert_sound(media *item, const dia_tensor_info *input, dia_error *error) {
    dia_tensor *waveform = dia_sound_to_tensor(&item->view, input, error);
    if (waveform && dia_tensor_count(waveform) < dia_tensor_count(&item->view))
        warn_of_mixing();
    return replace_storage(item, waveform);
}

/* Gives `tensor` storage in the input's layout, and `values` a view of it with the item's axes. */
static bool lay_out(const media *item, const dia_tensor_info *input, bool is_last, media *tensor, dia_tensor *values,
                    dia_error *error) {
    int rank = item->view.rank, axes[4];
    int64_t shape[5] = {1};
    if (input->rank != DIA_FREE && input->rank != rank + 1)
        return fail(error, "input \"%s\" has %d axes, and a %s needs %d", input->name, input->rank,
                    item->kind == MEDIA_VOLUME ? "volume" : "picture", rank + 1);
    for (int axis = 0; axis < rank; axis++) {
        int own = axes[axis] = is_last ? axis + 1 : axis + 1 < rank ? axis + 2 : 1;
        shape[own] =
            input->rank == DIA_FREE || input->shape[own] == DIA_FREE ? item->view.shape[axis] : input->shape[own];
    }
    if (!allocate_media(tensor, DIA_F32, rank + 1, shape, error))
        return false;
    *values = (dia_tensor){tensor->view.data, DIA_F32, rank};
    for (int axis = 0; axis < rank; axis++) {
        values->shape[axis] = shape[axes[axis]];
        values->strides[axis] = tensor->view.strides[axes[axis]];
    }
    return true;
}

/* Stored values, in the middle of zeros or cut to their middle. */
static bool place_measurements(const media *item, const dia_tensor *values, const dia_image_options *options,
                               dia_error *error) {
    int last = values->rank - 1;
    int64_t from[4] = {0}, to[4] = {0}, size[4] = {0}, channels = values->shape[last];
    if (channels != item->view.shape[last])
        return fail(error, "it has %" PRId64 " channels, and the model takes %" PRId64, item->view.shape[last],
                    channels);
    for (int axis = 0; axis <= last; axis++) {
        size[axis] = values->shape[axis] < item->view.shape[axis] ? values->shape[axis] : item->view.shape[axis];
        from[axis] = (item->view.shape[axis] - size[axis]) / 2;
        to[axis] = (values->shape[axis] - size[axis]) / 2;
    }
    dia_tensor source = box_of(&item->view, from, size), place = box_of(values, to, size);
    if (dia_tensor_copy(&place, &source, error) != DIA_OK)
        return false;
    float *numbers = values->data;
    for (int64_t i = 0, count = dia_tensor_count(values); i < count; i++) {
        int64_t c = i / values->strides[last] % channels;
        double mean = c < 4 ? options->mean[c] : c < options->mean_count ? options->more_mean[c - 4] : options->mean[0];
        double std = c < 4 ? options->std[c] : c < options->std_count ? options->more_std[c - 4] : options->std[0];
        numbers[i] = (float)((numbers[i] * (options->has_scale ? options->scale : 1) - mean) / std);
    }
    return true;
}

static bool convert_pixels(media *item, const dia_model *model, const dia_tensor_info *input, dia_error *error) {
    dia_image_options options;
    if (!read_picture_options(model, &options, error))
        return false;
    int64_t first = input->rank > 2 ? input->shape[1] : 1,
            last = input->rank > 2 ? input->shape[input->rank - 1] : DIA_FREE;
    bool is_last = options.layout == DIA_LAYOUT_AUTO ? last != DIA_FREE && (first == DIA_FREE || last < first)
                                                     : options.layout == DIA_LAYOUT_LAST;
    bool has_levels = item->kind == MEDIA_PICTURE && !item->is_multiband &&
                      (item->view.dtype == DIA_U8 || item->view.dtype == DIA_U16);
    media tensor = {0};
    dia_tensor values;
    bool ok = lay_out(item, input, is_last, &tensor, &values, error) &&
              (has_levels ? dia_image_to_tensor(&values, &item->view, &options, error) == DIA_OK
                          : place_measurements(item, &values, &options, error));
    for (int64_t i = 0; ok && !is_float(input->dtype) && i < dia_tensor_count(&values); i++)
        ((float *)values.data)[i] = rintf(((float *)values.data)[i]);
    ok = ok && replace_storage(item, converted(&tensor.view, input->dtype, error));
    media_free(&tensor);
    item->kind = MEDIA_TENSOR;
    return ok;
}

bool shape_for_input(media *item, const dia_model *model, const dia_tensor_info *input, dia_error *error) {
    if (item->kind == MEDIA_PICTURE || item->kind == MEDIA_VOLUME)
        return convert_pixels(item, model, input, error);
    if (item->kind == MEDIA_SOUND)
        return resample_for_model(item, model, error) && convert_sound(item, input, error);
    /* Integers for floats are not converted: they may be pixels that still need scaling. The session refuses them. */
    return item->view.dtype == input->dtype || is_float(item->view.dtype) != is_float(input->dtype) ||
           convert_array(item, input, error);
}

bool read_for_input(const char *path, const dia_model *model, const dia_tensor_info *input, media *item,
                    dia_error *error) {
    *item = (media){0};
    return open_media(path, item, error) && (fit_kind(item, input, error) || fail_about(error, path)) &&
           load_media(item, error) && (shape_for_input(item, model, input, error) || fail_about(error, path));
}
