#ifndef DIA_IMAGE_OPTIONS_H
#define DIA_IMAGE_OPTIONS_H

#include <diabolo/image.h>

#define DIA_KEY_PREFIX "diabolo."
#define DIA_USUAL_MEMORY ((size_t)1 << 30)
enum { DIA_USUAL_TILE = 1024 };

/* Fills `own` with the defaults and the caller's options, which may be NULL, and checks them. */
dia_status dia_image_options_read(dia_image_options *own, const dia_image_options *given, dia_error *error);

static inline bool dia_has_usual_memory(const dia_image_options *options) {
    return options->max_memory == DIA_USUAL_MEMORY && !options->has_max_memory;
}

static inline bool dia_states_tile(const dia_image_options *options) {
    return options->tile != DIA_USUAL_TILE || options->has_tile;
}

/* As dia_image_options_get(), with room for a mean for each of many channels. */
enum { DIA_LONGEST_OPTION = DIA_MAX_MEANS * DIA_IMAGE_TEXT_SIZE / 4 };
dia_status dia_spell_option(const dia_image_options *options, const char *key, char text[DIA_LONGEST_OPTION],
                            dia_error *error);

/* Spells an option, and says whether a model with the `recorded` ones must record it to run in the same way. */
dia_status dia_spell_change(const dia_image_options *recorded, const dia_image_options *options, const char *key,
                            char text[DIA_LONGEST_OPTION], bool *is_changed, dia_error *error);

/* Fails unless the mean and the std suit this many channels. */
dia_status dia_check_means(const dia_image_options *options, int64_t channels, dia_error *error);

static inline double dia_mean_of(const dia_image_options *options, int64_t channel) {
    return channel < 4                     ? options->mean[channel]
           : channel < options->mean_count ? options->more_mean[channel - 4]
                                           : options->mean[0];
}

static inline double dia_std_of(const dia_image_options *options, int64_t channel) {
    return channel < 4                    ? options->std[channel]
           : channel < options->std_count ? options->more_std[channel - 4]
                                          : options->std[0];
}

/* The scale for levels, or for stored values. Those have none by default: 257 is that of a model that takes uint16. */
static inline double dia_scale_for(const dia_image_options *options, bool is_stored) {
    bool is_stated = options->has_scale || options->raw || (options->scale != 1.0 / 255 && options->scale != 257);
    return is_stored && !is_stated ? 1 : options->scale;
}

/* The rules for a result that holds floats, and so needs no scale or offset but those that are stated. */
dia_image_options dia_unclipped_rules(const dia_image_options *options, bool is_stored);

#endif
