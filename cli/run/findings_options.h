#ifndef CLI_RUN_FINDINGS_OPTIONS_H
#define CLI_RUN_FINDINGS_OPTIONS_H

#include "run/batch.h"

#include <popt.h>

/* --labels, --confidence and the rest. */
extern struct poptOption findings_options[];

/* Decides from the outputs' places, and if need be from the model, whether the run is for classes or boxes. */
bool choose_findings(runner *self, const places *asked, const char *const *arguments, dia_error *error);

/* Then reads the labels, applies --class, and opens the session that finds them. `output` is one that was named. */
bool prepare_findings(runner *self, const char *output, dia_error *error);

#endif
