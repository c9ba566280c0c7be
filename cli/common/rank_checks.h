#ifndef CLI_COMMON_RANK_CHECKS_H
#define CLI_COMMON_RANK_CHECKS_H

/* Checks that every rank was given what the root was. All ranks make each, and all get one answer. */

#include "common/files.h"

#include <diabolo/model.h>
#include <popt.h>

bool check_same_text(const char *what, const char *text, dia_error *error);

/* After parsing. Paths may differ, and so may the threads and the cache. */
bool check_same_options(const struct poptOption *options, dia_error *error);

bool check_same_model(dia_model *model, dia_error *error);

typedef enum file_trait { SAME_NAMES = 1, SAME_CONTENT = 2 } file_trait;

/* Compares the sizes of the files in `place`, and these traits, or-ed together. A name is what follows `place`.
 * Content is read only if the ranks have copies, and not the very same files. */
bool check_same_files(const char *place, const listing *files, unsigned traits, dia_error *error);

#endif
