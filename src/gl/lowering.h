#ifndef DIA_GL_LOWERING_H
#define DIA_GL_LOWERING_H

/* What a function that turns one node into draws can ask for.
 *
 * Every value is a strided view of a constant or of a texture's tensor, so Transpose, Slice, Reshape and their kin cost
 * nothing until a shader needs the result, and then one draw for any number of them. Failure sticks to the graph: none
 * of these functions needs a check, unless it returns a pointer.
 */

#include "gl/program.h"
#include "graph/node.h"

/* llvmpipe silently ends a shader's loops after 65,535 turns in all, so no fragment is given more than this. */
enum { DIA_GL_MOST_TURNS = 1 << 15 };

/* A tensor as a shader reads it. */
typedef struct dia_gl_tensor {
    dia_gl_layout layout;
    dia_gl_texture *texture;
} dia_gl_tensor;

typedef struct dia_gl_view {
    dia_tensor tensor;    /* with dtype 0 if it is absent, and data if it is a constant */
    dia_gl_tensor source; /* otherwise the strides count its elements, in ONNX's order */
    int64_t offset;
} dia_gl_view;

typedef struct dia_gl_lowering {
    dia_graph *graph;
    dia_gl_target target;
    dia_gl_program *program;
    dia_gl_view **views;  /* by id */
    dia_arena drafts;     /* all that the finished program does not need */
    const dia_node *node; /* being lowered */
    bool is_fusion_taken;
    dia_gl_texture nowhere; /* stands in after a failure */
} dia_gl_lowering;

/* Zeroed memory that lives as long as the plan. */
void *dia_gl_alloc(dia_gl_lowering *lowering, int64_t count, size_t item_size);

/* A value, which is uploaded if the CPU has it. NULL gives an absent view. */
dia_gl_view dia_gl_input(dia_gl_lowering *lowering, const dia_value *value);
dia_gl_view dia_gl_node_input(dia_gl_lowering *lowering, int index);

/* Says that output `index` of the node, if it is needed, has the view's elements in ONNX's order. */
void dia_gl_set_output(dia_gl_lowering *lowering, int index, const dia_gl_view *view);

/* Whether anything reads output `index` of the node. */
static inline bool dia_gl_needs_output(const dia_node *node, int index) {
    return dia_node_output(node, index) && node->outputs[index]->uses;
}

/* Constants over memory that outlives the plan, and of one float. */
dia_gl_view dia_gl_constant(const dia_tensor *tensor);
dia_gl_view dia_gl_scalar(dia_gl_lowering *lowering, double value);

dia_gl_view dia_gl_view_of(const dia_gl_tensor *tensor);

static inline void dia_gl_narrow(dia_gl_view *view, int axis, int64_t start, int64_t count) {
    view->offset += dia_narrow_shape(&view->tensor, axis, start, count, 1);
}

/* The same elements in another shape, and as a shader reads them. Each takes a draw only if it must. */
dia_gl_view dia_gl_reshaped(dia_gl_lowering *lowering, const dia_gl_view *view, int rank, const int64_t *shape);
dia_gl_tensor dia_gl_laid_out(dia_gl_lowering *lowering, const dia_gl_view *view);

/* A texture that no step has written yet. */
dia_gl_tensor dia_gl_new_tensor(dia_gl_lowering *lowering, const dia_tensor *like, int lanes);

/* Appends a copy of the step. `like` has the shape of what it moves or makes. */
void dia_gl_add_step(dia_gl_lowering *lowering, const dia_gl_step *step, const char *kernel, const dia_tensor *like);

/* Appends a step that reads the view's elements back, for value number `id` if it is a download. */
void dia_gl_read_back(dia_gl_lowering *lowering, dia_gl_action action, const dia_gl_view *view, int id);

#endif
