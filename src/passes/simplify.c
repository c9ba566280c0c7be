#include "ops/conv.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <math.h>
#include <string.h>

/* A rule gives the value that replaces the node's first output, or NULL. */
typedef dia_value *rule(dia_graph *graph, const dia_node *node);

/* NaN unless the value is a constant of one element. */
static double scalar_of(const dia_value *value) {
    return value && value->tensor.data && dia_tensor_count(&value->tensor) == 1 ? dia_get_real(&value->tensor, 0) : NAN;
}

static const dia_node *made_by(const dia_value *value, const dia_operator *op) {
    return value && value->producer && value->producer->op == op ? value->producer : NULL;
}

static bool keeps_everything(const dia_node *node) {
    const dia_tensor *input = &node->inputs[0]->tensor, *output = dia_node_output(node, 0);
    if (node->op == &dia_op_detach || input->dtype != output->dtype || !dia_same_shape(input, output))
        return false;
    if (node->op == &dia_op_dropout)
        return !dia_node_input(node, 2) || scalar_of(node->inputs[2]) == 0;
    if (node->op->view) {
        dia_tensor view = *input;
        return node->op->view(node, 0, &view) == 0 && dia_is_dense(&view, NULL);
    }
    return node->op == &dia_op_cast || (node->op == &dia_op_concat && node->input_count == 1);
}

static dia_value *drop_identity(dia_graph *graph, const dia_node *node) {
    (void)graph;
    return keeps_everything(node) ? node->inputs[0] : NULL;
}

/* If `value` is x + c or x * c, by `op`, with a scalar c that leaves the shape alone: gives x and c. */
static dia_value *with_scalar(const dia_value *value, const dia_operator *op, double *c) {
    const dia_node *node = made_by(value, op);
    for (int side = 0; node && side < (op == &dia_op_div ? 1 : 2); side++) {
        *c = scalar_of(node->inputs[1 - side]);
        if (isfinite(*c) && dia_same_shape(&node->inputs[side]->tensor, &value->tensor))
            return node->inputs[side];
    }
    return NULL;
}

static bool is_near(double a, double b) {
    return fabs(a - b) <= 1e-7 * fabs(b);
}

/* If `value` is Clip(x + shift, 0, top), gives x and the shift. */
static dia_value *shifted_clip(const dia_value *value, double top, double *shift) {
    const dia_node *clip = made_by(value, &dia_op_clip);
    dia_link link = {0};
    bool is_ramp = clip && clip->op->link(clip, &link) && link.alpha == 0 && top > 0 && is_near(link.beta, top);
    return is_ramp ? with_scalar(clip->inputs[0], &dia_op_add, shift) : NULL;
}

/* Exporters before opset 14 spell HardSwish as x * Clip(x + 3, 0, 6) / 6, in several orders. */
static dia_value *find_hard_sigmoid(dia_graph *graph, const dia_node *node) {
    double top, shift;
    dia_value *scaled = with_scalar(node->outputs[0], &dia_op_div, &top);
    if (!scaled && (scaled = with_scalar(node->outputs[0], &dia_op_mul, &top)))
        top = 1 / top;
    if (!scaled || scaled->tensor.dtype != DIA_F32 || !isfinite(top))
        return NULL;
    dia_value *x = shifted_clip(scaled, top, &shift);
    if (x)
        return DIA_EMIT(graph, &dia_op_hard_sigmoid, node->name,
                        DIA_ATTRIBUTES(DIA_REAL("alpha", 1 / top), DIA_REAL("beta", shift / top)), x);
    const dia_node *product = made_by(scaled, &dia_op_mul);
    for (int side = 0; product && is_near(top, 6) && side < 2; side++) {
        x = shifted_clip(product->inputs[1 - side], top, &shift);
        if (x && x == product->inputs[side] && shift == 3)
            return DIA_EMIT(graph, &dia_op_hard_swish, node->name, NULL, x);
    }
    return NULL;
}

static dia_value *find_hard_swish(dia_graph *graph, const dia_node *node) {
    for (int side = 0; node->op == &dia_op_mul && side < 2; side++) {
        const dia_node *gate = made_by(node->inputs[1 - side], &dia_op_hard_sigmoid);
        dia_link link = {0};
        dia_value *x = gate ? gate->inputs[0] : NULL;
        if (x && x == node->inputs[side] && x->tensor.dtype == DIA_F32 && gate->op->link(gate, &link) &&
            is_near(link.alpha, 1.0 / 6) && is_near(link.beta, 0.5))
            return DIA_EMIT(graph, &dia_op_hard_swish, node->name, NULL, x);
    }
    return NULL;
}

/* A convolution pads with zeros at no cost. */
static dia_value *merge_zero_pad(dia_graph *graph, const dia_node *node) {
    const dia_node *pad = node->op == &dia_op_conv ? made_by(node->inputs[0], &dia_op_pad) : NULL;
    if (!pad || strcmp(dia_text_attribute(pad, "mode", "constant"), "constant") != 0 || dia_node_input(pad, 3) ||
        (dia_node_input(pad, 2) && scalar_of(pad->inputs[2]) != 0) || !dia_tensor_count(dia_node_input(pad, 0)))
        return NULL;
    dia_conv_shape shape = dia_conv_shape_of(node);
    const dia_window *w = &shape.window;
    int rank = w->rank, first = DIA_WINDOW_AXES - rank;
    int64_t pads[2 * DIA_WINDOW_AXES];
    for (int end = 0; end < 2; end++)
        for (int axis = 0; axis < rank + 2; axis++) {
            int64_t added = dia_get_int(dia_node_input(pad, 1), end * (rank + 2) + axis);
            if (added < 0 || added > (axis < 2 ? 0 : INT16_MAX))
                return NULL;
            if (axis >= 2)
                pads[end * rank + axis - 2] = added + (end ? w->pad_end : w->pad_begin)[first + axis - 2];
        }
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("group", shape.groups), DIA_INTS("strides", w->stride + first, rank),
                       DIA_INTS("dilations", w->dilation + first, rank), DIA_INTS("pads", pads, 2 * rank));
    return DIA_EMIT(graph, node->op, node->name, attributes, pad->inputs[0], node->inputs[1],
                    node->input_count > 2 ? node->inputs[2] : NULL);
}

/* Exporters before opset 11 spell a pixel shuffle as Reshape, Transpose and Reshape. */
static dia_value *find_pixel_shuffle(dia_graph *graph, const dia_node *node) {
    const dia_node *transpose = node->op == &dia_op_reshape ? made_by(node->inputs[0], &dia_op_transpose) : NULL;
    const dia_node *cut = transpose ? made_by(transpose->inputs[0], &dia_op_reshape) : NULL;
    const dia_tensor *x = cut ? dia_node_input(cut, 0) : NULL, *y = dia_node_output(node, 0);
    if (!x || x->rank != 4 || y->rank != 4 || !dia_tensor_count(y))
        return NULL;
    int64_t block = y->shape[2] / x->shape[2];
    if (block < 2 || y->shape[0] != x->shape[0] || y->shape[2] != block * x->shape[2] ||
        y->shape[3] != block * x->shape[3])
        return NULL;
    dia_tensor spelled = *dia_node_output(cut, 0);
    transpose->op->view(transpose, 0, &spelled);
    for (int is_channel_major = 0; is_channel_major < 2; is_channel_major++) {
        const dia_attribute *attributes =
            DIA_ATTRIBUTES(DIA_INT("blocksize", block), DIA_TEXT("mode", is_channel_major ? "CRD" : "DCR"));
        dia_tensor shuffled = *x;
        dia_op_depth_to_space.view(&(dia_node){.attributes = attributes}, 0, &shuffled);
        if (dia_reshape(&shuffled, spelled.rank, spelled.shape) && dia_same_strides(&shuffled, &spelled))
            return DIA_EMIT(graph, &dia_op_depth_to_space, node->name, attributes, cut->inputs[0]);
    }
    return NULL;
}

void dia_simplify(dia_graph *graph) {
    static rule *const RULES[] = {drop_identity, find_hard_sigmoid, find_hard_swish, merge_zero_pad,
                                  find_pixel_shuffle};
    int count;
    dia_node **nodes = dia_graph_detach(graph, &count);
    for (int n = 0; n < count && graph->status == DIA_OK; n++) {
        dia_node *node = nodes[n];
        dia_node_resolve(node);
        dia_graph_keep(graph, node);
        dia_value *output = dia_node_input(node, 0) ? node->outputs[0] : NULL;
        for (int i = 0; output && !output->replacement && i < DIA_COUNT_OF(RULES); i++)
            output->replacement = RULES[i](graph, node);
    }
    dia_graph_tidy(graph);
}
