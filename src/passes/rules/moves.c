/* Rules for nodes that move data for nothing. */

#include "graph/traits.h"
#include "ops/conv.h"
#include "ops/dropout.h"
#include "passes/rules/rules.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <string.h>

enum { X, INNER, CUT };

static dia_value *first_input(const dia_match *m) {
    return m->values[X];
}

static bool keeps_everything(const dia_match *m) {
    const dia_node *node = m->root;
    dia_tensor view = m->values[X]->tensor;
    const dia_tensor *y = dia_node_output(node, 0);
    if (dia_has_trait(node, DIA_STOPS_GRADIENT) || view.dtype != y->dtype || !dia_same_shape(&view, y))
        return false;
    if (node->op->view)
        return node->op->view(node, 0, &view) == 0 && dia_is_dense(&view, NULL);
    return dia_has_trait(node, DIA_COPIES) || (dia_has_trait(node, DIA_JOINS) && node->input_count == 1);
}

const dia_rule dia_rule_identity = {DIA_OP_WITH(DIA_ONLY_MOVES | DIA_COPIES, DIA_ANY(X)), keeps_everything,
                                    first_input};

static bool drops_nothing(const dia_match *m) {
    return !dia_node_input(m->root, DIA_DROPOUT_MODE) || dia_scalar_of(m->root->inputs[DIA_DROPOUT_MODE]) == 0;
}

const dia_rule dia_rule_idle_dropout = {DIA_OP(dropout, DIA_ANY(X)), drops_nothing, first_input};

/* As when a detector has no boxes on one level of its pyramid. */
static bool updates_nothing(const dia_match *m) {
    return !dia_tensor_count(dia_node_input(m->root, 1)) && !dia_tensor_count(dia_node_input(m->root, 2));
}

const dia_rule dia_rule_idle_scatter = {
    DIA_EITHER(DIA_OP(scatter_elements, DIA_ANY(X)), DIA_OP(scatter_nd, DIA_ANY(X))), updates_nothing, first_input};

/* A convolution pads with zeros at no cost. */

static bool pads_space_with_zeros(const dia_match *m) {
    const dia_node *pad = dia_maker(m, INNER);
    const dia_tensor *x = dia_node_input(pad, 0);
    if (strcmp(dia_text_attribute(pad, "mode", "constant"), "constant") != 0 || dia_node_input(pad, 3) ||
        (dia_node_input(pad, 2) && dia_scalar_of(pad->inputs[2]) != 0) || !dia_tensor_count(x))
        return false;
    for (int i = 0; i < 2 * x->rank; i++) {
        int64_t added = dia_get_int(dia_node_input(pad, 1), i);
        if (added < 0 || added > (i % x->rank < 2 ? 0 : INT16_MAX))
            return false;
    }
    return true;
}

static dia_value *padding_conv(const dia_match *m) {
    const dia_node *conv = m->root;
    const dia_tensor *added = dia_node_input(dia_maker(m, INNER), 1);
    dia_conv_shape shape = dia_conv_shape_of(conv);
    const dia_window *w = &shape.window;
    int rank = w->rank, first = DIA_WINDOW_AXES - rank;
    int64_t pads[2 * DIA_WINDOW_AXES];
    for (int i = 0; i < rank; i++) {
        pads[i] = w->pad_begin[first + i] + dia_get_int(added, 2 + i);
        pads[rank + i] = w->pad_end[first + i] + dia_get_int(added, rank + 4 + i);
    }
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("group", shape.groups), DIA_INTS("strides", w->stride + first, rank),
                       DIA_INTS("dilations", w->dilation + first, rank), DIA_INTS("pads", pads, 2 * rank));
    return DIA_REPLACE(m, conv, attributes, m->values[X], conv->inputs[1],
                       conv->input_count > 2 ? conv->inputs[2] : NULL);
}

const dia_rule dia_rule_zero_pad = {DIA_OP(conv, DIA_NAMED(INNER, DIA_OP(pad, DIA_ANY(X)))), pads_space_with_zeros,
                                    padding_conv};

/* Exporters before opset 11 spell a pixel shuffle as Reshape, Transpose and Reshape. */

static int64_t block_of(const dia_match *m) {
    return dia_node_output(m->root, 0)->shape[2] / m->values[X]->tensor.shape[2];
}

#define SHUFFLE(m, mode) DIA_ATTRIBUTES(DIA_INT("blocksize", block_of(m)), DIA_TEXT("mode", mode))

static bool shuffles_as(const dia_match *m, const char *mode) {
    const dia_node *transpose = dia_maker(m, INNER);
    dia_tensor spelled = m->values[CUT]->tensor, shuffled = m->values[X]->tensor;
    transpose->op->view(transpose, 0, &spelled);
    dia_op_depth_to_space.view(&(dia_node){.attributes = SHUFFLE(m, mode)}, 0, &shuffled);
    return dia_reshape(&shuffled, spelled.rank, spelled.shape) && dia_same_strides(&shuffled, &spelled);
}

static bool shuffles_pixels(const dia_match *m) {
    const dia_tensor *x = &m->values[X]->tensor, *y = dia_node_output(m->root, 0);
    int64_t block = x->rank == 4 && y->rank == 4 && dia_tensor_count(y) ? block_of(m) : 0;
    return block > 1 && y->shape[0] == x->shape[0] && y->shape[2] == block * x->shape[2] &&
           y->shape[3] == block * x->shape[3] && (shuffles_as(m, "DCR") || shuffles_as(m, "CRD"));
}

static dia_value *depth_to_space(const dia_match *m) {
    return DIA_REPLACE(m, depth_to_space, SHUFFLE(m, shuffles_as(m, "DCR") ? "DCR" : "CRD"), m->values[X]);
}

DIA_DEFINE_PATTERN(BLOCKS, DIA_NAMED(CUT, DIA_OP(reshape, DIA_ANY(X))));

const dia_rule dia_rule_pixel_shuffle = {DIA_OP(reshape, DIA_NAMED(INNER, DIA_OP(transpose, BLOCKS))), shuffles_pixels,
                                         depth_to_space};
