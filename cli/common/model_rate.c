#include "common/model_rate.h"

#include "common/message.h"

#include <diabolo/sound.h>
#include <diabolo/soxr.h>
#include <limits.h>

enum { UNSET = INT_MIN };

static int model_rate = UNSET;

struct poptOption model_rate_option[] = {{"model-rate", 0, POPT_ARG_INT, &model_rate, 0,
                                          "resample sound to this for the model (default: the rate that it records)",
                                          "HZ"},
                                         POPT_TABLEEND};

bool apply_model_rate(dia_model *model, dia_error *error) {
    if (model_rate == UNSET)
        return true;
    if (model_rate < 1)
        return fail(error, "--model-rate must be positive");
    char text[16];
    snprintf(text, sizeof text, "%d", model_rate);
    return !model || dia_model_set_metadata(model, "diabolo.sample_rate", text, error) == DIA_OK;
}

bool check_model_rate(bool has_sound, dia_error *error) {
    return has_sound || model_rate == UNSET || fail(error, "--model-rate cannot take effect: no input is a sound");
}

bool resample_for_model(media *item, const dia_model *model, dia_error *error) {
    int rate = dia_sound_recorded_rate(model);
    if (!rate || rate == item->sample_rate)
        return dia_sound_check_rate(model, item->sample_rate, error) == DIA_OK;
    if (!replace_storage(item, dia_sound_resample(&item->view, item->sample_rate, rate, dia_soxr(), error)))
        return false;
    item->sample_rate = rate;
    return true;
}
