#include "sound/rate.h"

#include "sound/resample.h"

#include <limits.h>
#include <math.h>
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

int dia_sound_recorded_rate(const dia_model *model) {
    if (!model)
        return 0;
    const char *text = dia_model_metadata(model, OWN_KEY);
    if (!text)
        text = dia_model_metadata(model, "sample_rate");
    return text ? parse_rate(text) : 0;
}

dia_status dia_sound_check_rate(const dia_model *model, int sample_rate, dia_error *error) {
    if (!model || sample_rate < 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the model must not be NULL, and the sample rate must be positive");
    int rate = dia_sound_recorded_rate(model);
    if (!rate && dia_model_metadata(model, OWN_KEY))
        return dia_fail(error, DIA_ERROR_FORMAT, "the model's metadata \"%s\" is \"%s\", which is no sample rate",
                        OWN_KEY, dia_model_metadata(model, OWN_KEY));
    if (rate && rate != sample_rate)
        return dia_fail(
            error, DIA_ERROR_ARGUMENT,
            "the sound is at %d Hz, and the model records %d Hz: resample it, or give the session a resampler",
            sample_rate, rate);
    return DIA_OK;
}

dia_status dia_sound_record_rate(dia_model *model, int sample_rate, dia_error *error) {
    DIA_TRY(dia_sound_check_rate(model, sample_rate, error));
    char text[16];
    (void)snprintf(text, sizeof text, "%d", sample_rate);
    return dia_sound_recorded_rate(model) ? DIA_OK : dia_model_set_metadata(model, OWN_KEY, text, error);
}

dia_status dia_find_model_rate(const dia_model *model, const dia_sound_options *options, int given, int *rate,
                               dia_error *error) {
    bool is_stated = options->model_rate != DIA_FREE;
    *rate = is_stated ? options->model_rate : dia_sound_recorded_rate(model);
    if (is_stated || (*rate && options->resampler->open))
        return dia_check_resampling(options->resampler, given, *rate, error);
    *rate = given;
    return dia_sound_check_rate(model, given, error);
}

/* A model that keeps the rate has only borrowed another, and one that changes it is there to give its own. */
dia_status dia_find_result_rate(dia_rates *rates, const dia_sound_options *options, dia_error *error) {
    double natural = round((double)rates->model * (double)rates->up / (double)rates->down);
    rates->is_stated = options->output_rate != DIA_FREE;
    if (!rates->is_stated && (natural < 1 || natural > INT_MAX))
        return dia_fail(error, DIA_ERROR_SHAPE, "its sample rate would be %g Hz", natural);
    rates->made = rates->is_stated ? options->output_rate : (int)natural;
    rates->result = !rates->is_stated && rates->up == rates->down ? rates->given : rates->made;
    return DIA_OK;
}

/* Each step rounds up, which must not add up. */
int64_t dia_result_length(const dia_rates *rates, int64_t frames) {
    if (rates->made != rates->result)
        return frames;
    int64_t length = dia_scale_count(dia_scale_count(frames, rates->model, rates->given), rates->up, rates->down);
    bool is_exact = rates->made && !rates->is_stated && rates->made * rates->down == rates->model * rates->up;
    return is_exact ? dia_min(length, dia_scale_count(frames, rates->made, rates->given)) : length;
}
