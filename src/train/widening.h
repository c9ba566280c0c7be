#ifndef DIA_TRAIN_WIDENING_H
#define DIA_TRAIN_WIDENING_H

/* Copying a file's graph for training. No half float stays in it, since gradients would underflow. */

#include "passes/specialise.h"

/* `value` in float32. */
dia_value *dia_as_floats(dia_graph *graph, dia_value *value);

/* As dia_copy_of() and dia_pattern_of(), with float32 in place of halves. */
dia_value *dia_wide_copy_of(dia_specialiser *copier, const dia_value *original);
bool dia_wide_pattern_of(dia_specialiser *copier, const dia_node *original, dia_node *pattern);

#endif
