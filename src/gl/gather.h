#ifndef DIA_GL_GATHER_H
#define DIA_GL_GATHER_H

#include "gl/lowering.h"

/* The name of its steps, which do no arithmetic. */
extern const char dia_gl_gather_kernel[];

/* Draws the elements of a view of a texture, in ONNX's order, into a tensor of `like`'s shape. */
dia_gl_tensor dia_gl_gather(dia_gl_lowering *lowering, const dia_gl_view *view, const dia_tensor *like);

#endif
