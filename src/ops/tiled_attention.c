#include "ops/tiled_attention.h"

#include "ops/checks.h"
#include "ops/gradients/backward.h"
#include "ops/plain_attention.h"

/* Beyond any key, and far from overflowing. */
static const int64_t FAR = INT64_C(1) << 60;

dia_attention_form dia_plain_attention(double scale) {
    return (dia_attention_form){scale, .first = -FAR, .last = FAR};
}

dia_attention_form dia_attention_form_of(const dia_node *node) {
    const dia_attribute *edits = dia_find_attribute(node->attributes, "edits");
    dia_attention_form form = {dia_real_attribute(node, "scale", 1), (int)edits->count,
                               .first = dia_int_attribute(node, "first", 0), .last = dia_int_attribute(node, "last", 0),
                               .guard = (dia_attention_guard)dia_int_attribute(node, "guard", 0)};
    for (int i = 0; i < form.edit_count; i++)
        form.edits[i] = edits->integers[i];
    return form;
}

/* Vectors run along the queries, so a few would leave them empty. Long heads are not cut into blocks for the cache, and
 * unless there are as many keys, their scores are smaller than their inputs. */
bool dia_suits_tiles(int64_t queries, int64_t keys, int64_t size, int64_t outputs) {
    return queries >= 4 && keys > 1 && size && outputs && dia_max(size, outputs) <= dia_clamp(keys, 256, 1024);
}

dia_value *dia_emit_tiled_attention(dia_graph *graph, const char *name, const dia_attention_form *form,
                                    dia_value *const *inputs) {
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_REAL("scale", form->scale), DIA_INTS("edits", form->edits, form->edit_count),
                       DIA_INT("first", form->first), DIA_INT("last", form->last), DIA_INT("guard", form->guard));
    return dia_graph_emit(graph, &dia_op_tiled_attention, name, attributes, inputs,
                          DIA_ATTENTION_TERMS + form->edit_count);
}

static dia_status infer(const dia_call *call) {
    dia_tensor y = call->inputs[DIA_ATTENTION_QUERY];
    for (int axis = 0; axis < y.rank - 2; axis++)
        y.shape[axis] = dia_max(y.shape[axis], call->inputs[DIA_ATTENTION_KEY].shape[axis]);
    y.shape[y.rank - 1] = call->inputs[DIA_ATTENTION_VALUE].shape[y.rank - 1];
    DIA_TRY(dia_set_output(call, 0, y.dtype, y.rank, y.shape));
    y.shape[y.rank - 1] = 2;
    return dia_set_output(call, 1, y.dtype, y.rank, y.shape);
}

/* For each score, a term of both products and what Softmax counts. */
static double flops(const dia_node *node) {
    const dia_tensor *key = dia_node_input(node, DIA_ATTENTION_KEY), *y = dia_node_output(node, 0);
    int last = y->rank - 1;
    return (double)dia_shape_product(y, 0, last) * (double)key->shape[last] *
           (2 * (double)(key->shape[last - 1] + y->shape[last]) + 5);
}

static dia_value *gradient(dia_backward *b, int input) {
    int count = b->node->input_count;
    dia_value *inputs[DIA_ATTENTION_INPUTS + DIA_AG_EXTRAS];
    for (int i = 0; i < count; i++)
        inputs[i] = b->x[i];
    inputs[count + DIA_AG_Y] = b->y;
    inputs[count + DIA_AG_NORMALISERS] = dia_graph_need_output(b->graph, b->node, 1);
    inputs[count + DIA_AG_DY] = b->dy;
    if (!b->shared)
        b->shared =
            dia_build_node(b, &dia_op_attention_gradient, b->node->attributes, inputs, count + DIA_AG_EXTRAS, count);
    return dia_output_of(b->shared, input);
}

const dia_operator dia_op_tiled_attention = {
    "Attention",          DIA_ATTENTION_TERMS,
    DIA_ATTENTION_INPUTS, 2,
    .infer = infer,       .reference = dia_attend_plainly,
    .flops = flops,       .gradient = DIA_IF_TRAINING(gradient),
};

/* The gradient of a term that is omitted is a scalar of zero. */
static dia_status infer_gradient(const dia_call *call) {
    for (int i = 0; i < call->node->output_count; i++)
        DIA_TRY(dia_set_output(call, i, call->inputs[0].dtype, call->inputs[i].rank, call->inputs[i].shape));
    return DIA_OK;
}

/* The scores again, the gradient of the weights, and a product for each of the three inputs. */
static double gradient_flops(const dia_node *node) {
    const dia_tensor *key = dia_node_input(node, DIA_ATTENTION_KEY), *dy = dia_node_input(node, node->input_count - 1);
    int last = dy->rank - 1;
    return (double)dia_shape_product(dy, 0, last) * (double)key->shape[last] *
           (6 * (double)key->shape[last - 1] + 4 * (double)dy->shape[last] + 5);
}

const dia_operator dia_op_attention_gradient = {
    "AttentionGradient",     DIA_ATTENTION_TERMS,     DIA_ATTENTION_INPUTS + DIA_AG_EXTRAS,
    DIA_ATTENTION_INPUTS,    .infer = infer_gradient, .reference = dia_plain_attention_gradient,
    .flops = gradient_flops,
};
