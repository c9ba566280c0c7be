#ifndef CLI_QUANTISE_INPUTS_H
#define CLI_QUANTISE_INPUTS_H

#include <diabolo/quantise.h>

/* Reads every example that the arguments of --inputs give, and adds it. None may be the file at `output`. */
bool add_examples(dia_calibration *calibration, const dia_model *model, const char *const *arguments,
                  const char *output, dia_error *error);

#endif
