#ifndef CLI_COMMON_MODEL_RATE_H
#define CLI_COMMON_MODEL_RATE_H

#include "formats/media.h"

#include <popt.h>

/* --model-rate, for the commands that give a model sound. */
extern struct poptOption model_rate_option[];

/* Has the model record that rate, in the place of its own. A NULL model only checks the option. */
bool apply_model_rate(dia_model *model, dia_error *error);

/* Fails if the option is given although no input is a sound. */
bool check_model_rate(bool has_sound, dia_error *error);

/* Brings a sound that is loaded to the rate that the model records, if it records one. */
bool resample_for_model(media *item, const dia_model *model, dia_error *error);

#endif
