#include "base/error.h"

#include <diabolo/sound.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static const char OWN_KEY[] = "diabolo.sample_rate";

/* Reads "16000", "16000.0", "16000 Hz", "16k" or "44.1 kHz" in any locale. Gives 0 for what is no rate. */
static int parse_rate(const char *text) {
    char *end;
    double rate = (double)strtoll(text, &end, 10), unit = 1;
    for (end += *end == '.'; *end >= '0' && *end <= '9'; end++)
        rate += (unit /= 10) * (*end - '0');
    end += *end == ' ';
    rate = (*end == 'k' || *end == 'K' ? 1000 * rate : rate) + 0.5;
    return rate >= 1 && rate <= INT_MAX ? (int)rate : 0;
}

static int recorded_rate(const dia_model *model) {
    const char *text = dia_model_metadata(model, OWN_KEY);
    if (!text)
        text = dia_model_metadata(model, "sample_rate");
    return text ? parse_rate(text) : 0;
}

dia_status dia_sound_check_rate(const dia_model *model, int sample_rate, dia_error *error) {
    if (!model || sample_rate < 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the model must not be NULL, and the sample rate must be positive");
    int rate = recorded_rate(model);
    if (!rate && dia_model_metadata(model, OWN_KEY))
        return dia_fail(error, DIA_ERROR_FORMAT, "the model's metadata \"%s\" is \"%s\", which is no sample rate",
                        OWN_KEY, dia_model_metadata(model, OWN_KEY));
    if (rate && rate != sample_rate)
        return dia_fail(
            error, DIA_ERROR_ARGUMENT,
            "the sound is at %d Hz, and the model records %d Hz: resample it, as with 'sox in.wav -r %d out.wav'",
            sample_rate, rate, rate);
    return DIA_OK;
}

dia_status dia_sound_record_rate(dia_model *model, int sample_rate, dia_error *error) {
    DIA_TRY(dia_sound_check_rate(model, sample_rate, error));
    char text[16];
    (void)snprintf(text, sizeof text, "%d", sample_rate);
    return recorded_rate(model) ? DIA_OK : dia_model_set_metadata(model, OWN_KEY, text, error);
}
