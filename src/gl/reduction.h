#ifndef DIA_GL_REDUCTION_H
#define DIA_GL_REDUCTION_H

#include "gl/work.h"

/* Folds the axes whose bits are set, by ADD, MUL, MIN or MAX, and leaves them with size 1. `before` is done to each
 * element, with operands that do not vary along those axes, and `after` to each result. Either may be NULL. */
dia_gl_view dia_gl_reduce(dia_gl_lowering *lowering, const dia_gl_tensor *x, unsigned axes, dia_function fold,
                          dia_gl_work *before, dia_gl_work *after);

#endif
