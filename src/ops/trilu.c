#include "ops/trilu.h"

#include "ops/gradients/backward.h"
#include "ops/operands.h"

#include <string.h>

static dia_status infer(const dia_call *call) {
    DIA_TRY(dia_check_rank(call, 0, 2, DIA_MAX_RANK));
    DIA_TRY(dia_check_type(call, 1, DIA_I64));
    DIA_TRY(dia_check_single(call, 1));
    return dia_infer_same(call);
}

dia_triangles dia_triangles_of(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    return (dia_triangles){x->shape[x->rank - 2], x->shape[x->rank - 1], (int64_t)dia_dtype_size(x->dtype),
                           dia_int_attribute(node, "upper", 1)};
}

void dia_trilu_rows(const dia_triangles *t, void *y, const void *x, const int64_t *diagonal, int64_t begin,
                    int64_t end) {
    int64_t k = diagonal ? dia_clamp(*diagonal, -t->rows, t->columns) : 0, width = t->columns * t->element;
    for (int64_t row = begin; row < end; row++) {
        int64_t edge = dia_clamp(row % t->rows + k + !t->is_upper, 0, t->columns) * t->element;
        int64_t kept = t->is_upper ? width - edge : edge, first = row * width + (t->is_upper ? edge : 0);
        memcpy((char *)y + first, (const char *)x + first, (size_t)kept);
        memset((char *)y + row * width + (t->is_upper ? 0 : edge), 0, (size_t)(width - kept));
    }
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *diagonal = dia_call_input(call, 1);
    dia_triangles t = dia_triangles_of(call->node);
    dia_trilu_rows(&t, call->outputs->data, x->data, diagonal ? diagonal->data : NULL, 0,
                   dia_tensor_count(x) / t.columns);
    return DIA_OK;
}

static dia_value *gradient(dia_backward *b, int input) {
    (void)input;
    dia_value *inputs[] = {b->dy, dia_node_input(b->node, 1) ? b->x[1] : NULL};
    return dia_graph_emit(b->graph, b->node->op, b->name, b->node->attributes, inputs, b->node->input_count);
}

const dia_operator dia_op_trilu = {
    "Trilu",
    1,
    2,
    1,
    "upper:i",
    .flags = DIA_ONLY_MOVES,
    .infer = infer,
    .reference = reference,
    .gradient = DIA_IF_TRAINING(gradient),
};
