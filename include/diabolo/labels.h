/** @file
 * Labels: the names of a model's classes, in order. Each is valid UTF-8, and may be empty.
 *
 * A byte that is not part of a UTF-8 character is taken as Windows-1252. Names may hold control characters and anything
 * that a spreadsheet takes for a formula, so escape them as suits the place where they are shown.
 */
#ifndef DIABOLO_LABELS_H
#define DIABOLO_LABELS_H

#include <diabolo/image.h>

/** They never change, so any number of threads may share them. */
typedef struct dia_labels dia_labels;

/** Copies `count` names. */
DIA_API dia_labels *dia_labels_new(const char *const *names, size_t count, dia_error *error);

/** Reads the bytes of a text file with a name on each line, of at most 16 MiB.
 *
 * It is UTF-8, or UTF-16 with a byte order mark, and has any line ends. Spaces around a name and blank lines at the end
 * are dropped, and so are the quotes that a spreadsheet adds to a name. Any other blank line is a class without a name.
 */
DIA_API dia_labels *dia_labels_parse(const void *bytes, size_t size, dia_error *error);

/** Those of dia_model_class_names(), which may be none. */
DIA_API dia_labels *dia_labels_of_model(const dia_model *model, dia_error *error);

DIA_API void dia_labels_free(dia_labels *labels);

/** How many there are. NULL has none. */
DIA_API size_t dia_labels_count(const dia_labels *labels);

/** One name, or NULL for an index past the last. */
DIA_API const char *dia_labels_name(const dia_labels *labels, size_t index);

/** Sets `class_number` and `class_count` from a class's number or name. NULL `labels` stands for the model's own.
 *
 * A name that none has exactly may differ in case, and may be one of several that a line parts by commas.
 */
DIA_API dia_status dia_image_options_set_class(dia_image_options *options, const dia_model *model,
                                               const dia_labels *labels, const char *text, dia_error *error);

#endif
