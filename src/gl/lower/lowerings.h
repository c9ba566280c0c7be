#ifndef DIA_GL_LOWER_LOWERINGS_H
#define DIA_GL_LOWER_LOWERINGS_H

#include "gl/lowering.h"

/* Lowers a node to which there is no objection, and sets its outputs. */
typedef void dia_gl_lower_function(dia_gl_lowering *lowering, const dia_node *node);

/* Why a node of float32 tensors, none empty or too large, cannot run on the GPU, or NULL. */
typedef const char *dia_gl_objection_function(const dia_node *node);

dia_gl_lower_function dia_gl_lower_batch_norm, dia_gl_lower_clip, dia_gl_lower_concat, dia_gl_lower_conv,
    dia_gl_lower_elementwise, dia_gl_lower_fold, dia_gl_lower_gather, dia_gl_lower_matmul, dia_gl_lower_normalization,
    dia_gl_lower_pad, dia_gl_lower_pooling, dia_gl_lower_reduce, dia_gl_lower_resize, dia_gl_lower_softmax,
    dia_gl_lower_tile, dia_gl_lower_view;

dia_gl_objection_function dia_gl_conv_objection, dia_gl_gather_objection, dia_gl_pooling_objection,
    dia_gl_remap_objection, dia_gl_resize_objection;

/* Whether some nodes of the operator can run on the GPU. */
bool dia_gl_has_lowering(const dia_operator *op);

/* The function for the node, or NULL and the reason why it is left to the CPU, which lives as long as the graph. */
dia_gl_lower_function *dia_gl_find_lowering(dia_gl_lowering *lowering, const dia_node *node, const char **reason);

#endif
