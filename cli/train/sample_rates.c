#include "train/sample_rates.h"

#include "common/message.h"
#include "common/model_rate.h"

#include <diabolo/sound.h>
#include <stdlib.h>

/* The rate of an output for these inputs, or 0 if `run` would make no sound of it. */
static int output_rate(dia_model *model, const media *inputs, const char *name) {
    dia_sound_session *session = dia_sound_session_new(model, NULL, NULL);
    bool ok = session && dia_sound_session_request(session, name, DIA_SOUND_SAMPLES, NULL) == DIA_OK;
    for (size_t i = 0; ok && i < dia_model_input_count(model); i++) {
        const dia_tensor_info *port = dia_model_input(model, i);
        dia_tensor batch = {NULL, port->dtype, inputs[i].view.rank + 1, {1}};
        for (int axis = 1; axis < batch.rank && axis < DIA_MAX_RANK; axis++)
            batch.shape[axis] = inputs[i].view.shape[axis - 1];
        ok = (inputs[i].kind == MEDIA_SOUND
                  ? dia_sound_session_set_sound(session, port->name, &inputs[i].view, inputs[i].sample_rate, NULL)
                  : dia_sound_session_set_tensor(session, port->name, &batch, NULL)) == DIA_OK;
    }
    int rate =
        ok && dia_sound_session_plan(session, NULL) == DIA_OK ? dia_sound_session_result(session, 0)->sample_rate : 0;
    dia_sound_session_free(session);
    return rate;
}

/* The first sound of an input stands for all, at the rate that they are brought to. */
static bool settle_input(feed *input, dia_model *model, media *first, dia_error *error) {
    int recorded = dia_sound_recorded_rate(model);
    input->sample_rate = first->sample_rate = recorded ? recorded : first->sample_rate;
    return dia_sound_record_rate(model, input->sample_rate, error) == DIA_OK;
}

static void settle_target(feed *target, dia_model *model, const media *inputs, int own_rate) {
    int rate = output_rate(model, inputs, target->port->name);
    target->sample_rate = rate ? rate : own_rate;
    target->is_enlarged = rate > dia_sound_recorded_rate(model);
}

bool settle_sample_rates(feed *feeds, size_t count, dia_model *model, dia_error *error) {
    media *firsts = checked(calloc(count + 1, sizeof *firsts));
    bool has_sound = false;
    for (size_t i = 0; i < dia_model_input_count(model); i++)
        has_sound |= feeds[i].kind == DIA_SOURCE_SOUND;
    bool ok = check_model_rate(has_sound, error) && apply_model_rate(model, error);
    for (size_t i = 0; ok && i < count; i++) {
        const example_set *from = &feeds[i].sets[0];
        if (feeds[i].kind == DIA_SOURCE_PICTURE || feeds[i].kind == DIA_SOURCE_MASK ||
            feeds[i].kind == DIA_SOURCE_VOLUME || !from->count)
            continue;
        ok = read_example(from, 0, false, &firsts[i], error);
        if (!ok || firsts[i].kind != MEDIA_SOUND)
            continue;
        if (i < dia_model_input_count(model))
            ok = settle_input(&feeds[i], model, &firsts[i], error);
        else
            settle_target(&feeds[i], model, firsts, firsts[i].sample_rate);
    }
    for (size_t i = 0; i < count; i++)
        media_free(&firsts[i]);
    free(firsts);
    return ok;
}
