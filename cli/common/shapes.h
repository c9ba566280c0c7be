#ifndef CLI_COMMON_SHAPES_H
#define CLI_COMMON_SHAPES_H

#include "formats/media.h"

#include <diabolo/session.h>
#include <popt.h>

/* "1x3x256x256", or "scalar". `shape_of(t).text` lives to the end of the statement. */
typedef struct shape_text {
    char text[DIA_MAX_RANK * 32];
} shape_text;

shape_text shape_of(const dia_tensor *tensor);

/* The same for a declared shape, with a name or "?" for each free size. */
shape_text declared_shape_of(const dia_tensor_info *info);

/* --shape and --input, for the commands that make up their inputs. */
extern struct poptOption shape_options[];

bool has_shape_options(void);

/* Whether each --shape is well formed. */
bool check_shape_options(dia_error *error);

/* A new array with a tensor for each input: the array that --input names, or else one without data, as --shape says or
 * as the model declares, with a typical size on each free axis. */
media *choose_inputs(const dia_model *model, dia_error *error);
void free_inputs(const dia_model *model, media *inputs);

/* Binds an input to a tensor, and one that is a sequence to a list of just that. */
bool bind_chosen(dia_session *session, const dia_tensor_info *input, const dia_tensor *tensor, dia_error *error);

#endif
