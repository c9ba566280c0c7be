#include "common/binding.h"

#include "common/message.h"
#include "common/tensors.h"

#include <diabolo/sound.h>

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

bool shape_for_input(media *item, const dia_model *model, const dia_tensor_info *input, dia_error *error) {
    if (item->kind == MEDIA_SOUND)
        return dia_sound_check_rate(model, item->sample_rate, error) == DIA_OK && convert_sound(item, input, error);
    /* Integers for floats are not converted: they may be pixels that still need scaling. The session refuses them. */
    return item->view.dtype == input->dtype || is_float(item->view.dtype) != is_float(input->dtype) ||
           convert_array(item, input, error);
}
