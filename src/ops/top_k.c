#include "ops/lines.h"
#include "ops/ranking.h"

static dia_status infer(const dia_call *call) {
    dia_tensor y = call->inputs[0];
    int axis = 0;
    DIA_TRY(dia_check_axis_attribute(call, -1, &axis));
    DIA_TRY(dia_check_one_integer(call, 1));
    int64_t k = dia_get_int(&call->inputs[1], 0);
    if (k < 0 || k > y.shape[axis])
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "K is %" PRId64 ", expected 0 to %" PRId64 " for axis %d of \"%s\" of shape %s", k,
                        y.shape[axis], axis, dia_input_name(call, 0), dia_shape_of(&y).text);
    y.shape[axis] = k;
    DIA_TRY(dia_set_output(call, 0, y.dtype, y.rank, y.shape));
    return dia_set_output(call, 1, DIA_I64, y.rank, y.shape);
}

/* Offsets into `x`, with the one to take next at the root. */
typedef struct heap {
    const dia_tensor *x;
    int64_t *items, count;
    int sign;
} heap;

/* Ties go to the lower index. */
static bool comes_before(const heap *h, int64_t a, int64_t b) {
    int order = dia_rank_elements(h->x, a, b, h->sign);
    return order ? order > 0 : a < b;
}

static void sink(const heap *h, int64_t place, int64_t item) {
    for (int64_t child = 2 * place + 1; child < h->count; place = child, child = 2 * place + 1) {
        child += child + 1 < h->count && comes_before(h, h->items[child + 1], h->items[child]);
        if (comes_before(h, item, h->items[child]))
            break;
        h->items[place] = h->items[child];
    }
    h->items[place] = item;
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *values = dia_call_output(call, 0), *indices = dia_call_output(call, 1);
    dia_axis_lines from = dia_axis_lines_of(x, dia_axis_attribute(call->node, -1)), to = from;
    to.length = dia_get_int(&call->inputs[1], 0);
    for (int64_t line = 0; line < from.count; line++) {
        heap h = {x, call->scratch, from.length, dia_int_attribute(call->node, "largest", 1) ? 1 : -1};
        int64_t start = dia_line_start(&from, line);
        for (int64_t i = h.count - 1; i >= 0; i--)
            sink(&h, i, start + i * from.step);
        for (int64_t i = 0, at = dia_line_start(&to, line); i < to.length; i++, at += to.step) {
            if (values)
                dia_take_element(values, at, x, h.items[0]);
            if (indices)
                dia_set_int(indices, at, (h.items[0] - start) / from.step);
            h.count--;
            sink(&h, 0, h.items[h.count]);
        }
    }
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    return dia_node_input(node, 0)->shape[dia_axis_attribute(node, -1)] * (int64_t)sizeof(int64_t);
}

const dia_operator dia_op_top_k = {
    "TopK",
    2,
    2,
    2,
    "axis:i largest:i sorted:i",
    .shape_inputs = 1 << 1,
    .infer = infer,
    .reference = reference,
    .scratch = scratch,
    .gradient = DIA_IF_TRAINING(dia_top_k_gradient),
};
