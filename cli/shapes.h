#ifndef CLI_SHAPES_H
#define CLI_SHAPES_H

#include <diabolo/model.h>
#include <popt.h>

/* "1x3x256x256", or "scalar". `shape_of(t).text` lives to the end of the statement. */
typedef struct shape_text {
    char text[DIA_MAX_RANK * 32];
} shape_text;

shape_text shape_of(const dia_tensor *tensor);

/* The same for a declared shape, with a name or "?" for each free size. */
shape_text declared_shape_of(const dia_tensor_info *info);

/* --shape, for the commands that make up their inputs. */
extern struct poptOption shape_options[];

bool has_shape_options(void);

/* Whether each --shape is well formed. */
bool check_shape_options(dia_error *error);

/* A new array with a dense tensor without data for each input: as --shape says, or else as the
 * model declares, with a typical size on each free axis. */
dia_tensor *choose_input_shapes(const dia_model *model, dia_error *error);

#endif
