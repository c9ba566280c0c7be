#include "run/sound_options.h"

#include "common/message.h"
#include "common/model_rate.h"
#include "common/picture_options.h"
#include "common/ports.h"

#include <diabolo/soxr.h>
#include <diabolo/vision.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { UNSET = INT_MIN };

static struct {
    int sample_rate, frame, hop;
    char *sample_format, *stft, *window;
    const char **states;
} given = {UNSET, UNSET, UNSET};

static const char no_file[] = "";

struct poptOption sound_options[] = {
    {"sample-rate", 0, POPT_ARG_INT, &given.sample_rate, 0,
     "to state in an output, which is not resampled (default: from the input's)", "HZ"},
    {"sample-format", 0, POPT_ARG_STRING, &given.sample_format, 0, SAMPLE_FORMAT_NAMES " (default: the input's, or 16)",
     "BITS"},
    {"state", 0, POPT_ARG_ARGV, &given.states, 0, "feed an input with an output of the frame before; may be repeated",
     "auto|IN=OUT"},
    {"frame", 0, POPT_ARG_INT, &given.frame, 0, "run on frames of so many samples (default: the input's length)", "N"},
    {"hop", 0, POPT_ARG_INT, &given.hop, 0, "new samples in each frame (default: all)", "N"},
    {"stft", 0, POPT_ARG_STRING, &given.stft, 0, "give the model spectra, and make sound of its own", "SIZE,HOP"},
    {"window", 0, POPT_ARG_STRING, &given.window, 0, "hann or sqrt-hann (default: hann with --stft, or else none)",
     "NAME"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, model_rate_option},
    POPT_TABLEEND};

static const char *framing_option(void) {
    return given.stft             ? "stft"
           : given.states         ? "state"
           : given.frame != UNSET ? "frame"
           : given.hop != UNSET   ? "hop"
           : given.window         ? "window"
                                  : NULL;
}

static bool read_stft(dia_sound_options *options, dia_error *error) {
    if (given.frame != UNSET || given.hop != UNSET)
        return fail(error, "--stft has its own size and hop, so --%s cannot take effect",
                    given.frame != UNSET ? "frame" : "hop");
    char *end;
    options->stft = true;
    options->frame = strtoll(given.stft, &end, 10);
    options->hop = *end == ',' ? strtoll(end + 1, &end, 10) : 0;
    return (!*end && options->frame > 0 && options->hop > 0) ||
           fail(error, "--stft must be a size and a hop, such as 512,256, not \"%s\"", given.stft);
}

static bool read_positive(const char *name, int value, int64_t *field, dia_error *error) {
    *field = value == UNSET ? DIA_FREE : value;
    return value == UNSET || value > 0 || fail(error, "--%s must be positive", name);
}

bool read_sound_options(dia_sound_options *options, dia_error *error) {
    int64_t output_rate;
    dia_sound_options_init(options, sizeof *options);
    if (given.sample_format && !stated_sample_format())
        return fail(error, "--sample-format must be " SAMPLE_FORMAT_NAMES ", not \"%s\"", given.sample_format);
    if (!read_positive("sample-rate", given.sample_rate, &output_rate, error) ||
        !read_positive("frame", given.frame, &options->frame, error) ||
        !read_positive("hop", given.hop, &options->hop, error) || (given.stft && !read_stft(options, error)))
        return false;
    options->output_rate = (int)output_rate;
    options->resampler = dia_soxr();
    options->max_memory = stated_max_memory() > 0 ? stated_max_memory() : DIA_FREE;
    options->window = given.window;
    options->states = given.states;
    options->state_count = count_words(given.states);
    return apply_model_rate(NULL, error) && dia_sound_options_check(options, error) == DIA_OK;
}

bool check_sound_options(bool reads, bool leads, bool writes, dia_error *error) {
    if ((stated_sample_rate() || given.sample_format) && !writes)
        return fail(error, "--sample-%s cannot take effect: no output is a sound",
                    stated_sample_rate() ? "rate" : "format");
    if (framing_option() && !leads)
        return fail(error, "--%s cannot take effect: %s", framing_option(),
                    reads ? "a picture is among the inputs" : "no input is a sound");
    return check_model_rate(reads, error);
}

int stated_sample_rate(void) {
    return given.sample_rate == UNSET ? 0 : given.sample_rate;
}

const sample_format *stated_sample_format(void) {
    return given.sample_format ? sample_format_named(given.sample_format) : NULL;
}

bool is_without_file(const char *place) {
    return place == no_file;
}

static bool names(const char *argument, const char *name) {
    return strncmp(argument, name, strlen(name)) == 0 && argument[strlen(name)] == '=';
}

static const char *naming(const char *const *arguments, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (names(arguments[i], name))
            return arguments[i];
    return NULL;
}

/* An input that takes no file has its place held, as NAME=FILE would hold it. */
const char **assign_files_to_inputs(const dia_model *model, const char *const *files, size_t count, bool finds,
                                    dia_error *error) {
    ports side = inputs_of(model);
    const char **arguments = checked(calloc(count + side.count + 1, sizeof *arguments));
    char **holders = checked(calloc(side.count + 1, sizeof *holders));
    size_t used = 0;
    for (; used < count; used++)
        arguments[used] = files[used];
    for (size_t i = 0; i < side.count; i++) {
        const char *name = side.at(model, i)->name, *state = naming(given.states, count_words(given.states), name);
        bool is_filled = finds && count < side.count && dia_vision_fills_input(side.at(model, i));
        if ((state || is_filled) && !naming(files, count, name))
            arguments[used++] = holders[i] = format_text("%s=", name);
    }
    const char **places = assign_to_ports(side, arguments, used, exists, error);
    for (size_t i = 0; i < side.count; i++) {
        if (places && (holders[i] || (framing_option() && !places[i])))
            places[i] = no_file;
        free(holders[i]);
    }
    free(arguments);
    free(holders);
    return places;
}
