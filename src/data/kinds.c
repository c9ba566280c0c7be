/* What arrays are taken for, where no file says. */

#include "data/dataset.h"
#include "tensor/element.h"
#include "train/loss.h"

enum { FEWEST_TO_SPLIT = 20, FEWEST_VOLUMES_TO_SPLIT = 5, FEWEST_OF_A_CLASS = 4 };

bool dia_array_as_picture(dia_tensor *array) {
    if (!array || (array->rank != 2 && array->rank != 3))
        return false;
    if (array->rank == 2) {
        array->shape[array->rank++] = 1;
        return true;
    }
    bool is_last = dia_is_channel_count(array->shape[2]) && (array->shape[0] != 1 || array->dtype == DIA_U8);
    bool is_first = !is_last && dia_is_channel_count(array->shape[0]);
    if (is_first)
        *array = dia_permuted(array, (const int[]){1, 2, 0});
    return is_first || is_last;
}

static bool holds_pixels(dia_tensor example) {
    return example.dtype == DIA_U8 && dia_array_as_picture(&example);
}

/* Whole numbers, with one for each pixel. */
static bool holds_labels(const dia_tensor *example) {
    bool is_plane = example->rank == 2 || (example->rank == 3 && (example->shape[0] == 1 || example->shape[2] == 1));
    return is_plane && !dia_is_float(example->dtype);
}

/* Bands of floats that are laid out as a picture, for an output that has its channels first. */
static bool has_channels_last(const dia_tensor_info *output, const dia_tensor *example) {
    return output->rank == 4 && example->rank == 3 && dia_is_float(example->dtype) &&
           !dia_is_channel_count(example->shape[2]) && example->shape[2] == output->shape[1] &&
           example->shape[0] != output->shape[1] && example->shape[0] > 4;
}

dia_source_kind dia_choose_input_kind(const dia_tensor_info *input, const dia_tensor *example) {
    if (!input || !example)
        return DIA_SOURCE_TENSOR;
    if (input->rank == 5 && example->rank >= 3)
        return DIA_SOURCE_VOLUME;
    return holds_pixels(*example) && dia_is_float(input->dtype) ? DIA_SOURCE_PICTURE : DIA_SOURCE_TENSOR;
}

dia_source_kind dia_choose_target_kind(const dia_tensor_info *output, const dia_tensor *example, dia_source_kind input,
                                       const dia_loss_options *loss) {
    if (!output || !example)
        return DIA_SOURCE_TENSOR;
    if (input != DIA_SOURCE_PICTURE)
        return input == DIA_SOURCE_VOLUME && example->rank >= 3 ? input : DIA_SOURCE_TENSOR;
    bool has_classes = loss && dia_loss_has_classes(loss->kind);
    bool is_mask = holds_labels(example) && output->rank != 2 && (has_classes || !loss);
    /* Sixteen bits may as well be depth. */
    if (holds_pixels(*example) || (is_mask && example->dtype == DIA_U16))
        return has_classes ? DIA_SOURCE_MASK : DIA_SOURCE_PICTURE;
    if (!has_classes && has_channels_last(output, example))
        return DIA_SOURCE_PICTURE;
    return is_mask ? DIA_SOURCE_MASK : DIA_SOURCE_TENSOR;
}

int64_t dia_choose_validation_count(int64_t count, dia_source_kind input, size_t classes) {
    if (count < (input == DIA_SOURCE_VOLUME ? FEWEST_VOLUMES_TO_SPLIT : FEWEST_TO_SPLIT))
        return 0;
    bool has_room = classes <= (uint64_t)count / FEWEST_OF_A_CLASS;
    return dia_max(count / 10 + (count % 10 >= 5), has_room ? (int64_t)classes : 0);
}
