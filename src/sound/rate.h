#ifndef DIA_SOUND_RATE_H
#define DIA_SOUND_RATE_H

#include <diabolo/sound.h>

/* The rates on the way from a sound to one result. */
typedef struct dia_rates {
    int given, model; /* Of the sound, and of what the model receives. */
    int64_t up, down; /* The model's factor. */
    int made, result; /* Of what the model gives, and of what becomes of that. Both are 0 for values. */
    bool is_stated;   /* By the options. */
} dia_rates;

/* Finds the rate at which a sound reaches the model. */
dia_status dia_find_model_rate(const dia_model *model, const dia_sound_options *options, int given, int *rate,
                               dia_error *error);

/* Finds the last three fields from the others, for a result that is a sound. */
dia_status dia_find_result_rate(dia_rates *rates, const dia_sound_options *options, dia_error *error);

/* The length of the result of so many frames. */
int64_t dia_result_length(const dia_rates *rates, int64_t frames);

#endif
