#include "sound/options.h"

#include "base/options.h"

#include <inttypes.h>
#include <string.h>

static const dia_sound_options DEFAULTS = {sizeof DEFAULTS,   DIA_FREE,        .model_rate = DIA_FREE,
                                           .frame = DIA_FREE, .hop = DIA_FREE, .max_memory = DIA_FREE};

void dia_sound_options_init(dia_sound_options *options, size_t size) {
    dia_options_init(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static dia_status check_range(const char *name, int64_t value, int64_t least, int64_t most, dia_error *error) {
    if (value == DIA_FREE || (value >= least && value <= most))
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_ARGUMENT, "%s must be from %" PRId64 " to %" PRId64 ", not %" PRId64, name, least,
                    most, value);
}

dia_status dia_read_sound_options(dia_sound_options *own, const dia_sound_options *given, dia_error *error) {
    *own = DEFAULTS;
    DIA_TRY(dia_options_read(own, sizeof *own, given, "dia_sound_options", error));
    DIA_TRY(check_range("`output_rate`", own->output_rate, 1, INT32_MAX, error));
    DIA_TRY(check_range("`model_rate`", own->model_rate, 1, INT32_MAX, error));
    DIA_TRY(check_range("`max_memory`", own->max_memory, 1, INT64_MAX, error));
    DIA_TRY(own->stft ? check_range("the size of an STFT", own->frame == DIA_FREE ? 0 : own->frame, 4, DIA_LONGEST_STFT,
                                    error)
                      : check_range("a frame", own->frame, 1, DIA_LONGEST_FRAME, error));
    DIA_TRY(check_range("the hop", own->hop, 1, own->frame == DIA_FREE ? DIA_LONGEST_FRAME : own->frame, error));
    if (own->window && strcmp(own->window, "hann") != 0 && strcmp(own->window, "sqrt-hann") != 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the window must be hann or sqrt-hann, not \"%s\"", own->window);
    for (size_t i = 0; i < own->state_count; i++)
        if (!own->states || !own->states[i] || (strcmp(own->states[i], "auto") != 0 && !strchr(own->states[i], '=')))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "a state must be auto or INPUT=OUTPUT, not \"%s\"",
                            own->states && own->states[i] ? own->states[i] : "");
    return dia_check_allocator(own->allocator, error);
}

dia_status dia_sound_options_check(const dia_sound_options *options, dia_error *error) {
    dia_sound_options own;
    return dia_read_sound_options(&own, options, error);
}

bool dia_keep_sound_options(dia_sound_options *options, dia_arena *arena) {
    const char **states = DIA_NEW(arena, const char *, options->state_count);
    dia_resampler *resampler = DIA_NEW(arena, dia_resampler, 1);
    if (!states || !resampler ||
        (options->window && !(options->window = dia_arena_format(arena, "%s", options->window))))
        return false;
    for (size_t i = 0; i < options->state_count; i++)
        if (!(states[i] = dia_arena_format(arena, "%s", options->states[i])))
            return false;
    if (options->resampler)
        *resampler = *options->resampler;
    options->states = states;
    options->resampler = resampler;
    options->allocator = options->allocator ? &arena->allocator : NULL;
    return true;
}

dia_status dia_check_form(dia_sound_form form, dia_error *error) {
    bool is_known = form == DIA_SOUND_SAMPLES || form == DIA_SOUND_VALUES || form == DIA_SOUND_EITHER;
    return is_known ? DIA_OK : dia_fail(error, DIA_ERROR_ARGUMENT, "unknown form %d", form);
}
