#include "ops/gradients/backward.h"
#include "ops/lines.h"
#include "ops/ranking.h"

enum { VALUES, FIRSTS, INVERSE, COUNTS, FOUND, OUTPUTS };

/* Slice i has element i of each line. Without an axis, the tensor is one line. */
static dia_axis_lines lines_of(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    return dia_find_attribute(node->attributes, "axis") ? dia_axis_lines_of(x, dia_axis_attribute(node, 0))
                                                        : (dia_axis_lines){1, dia_tensor_count(x), 1};
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    int axis = 0;
    bool has_axis = dia_find_attribute(call->node->attributes, "axis");
    if (has_axis)
        DIA_TRY(dia_check_axis_attribute(call, 0, &axis));
    int64_t length = lines_of(call->node).length;
    DIA_TRY(dia_set_output(call, VALUES, x->dtype, has_axis ? x->rank : 1, has_axis ? x->shape : &length));
    for (int i = FIRSTS; i < OUTPUTS; i++)
        DIA_TRY(dia_set_output(call, i, DIA_I64, 1, i == FOUND ? (int64_t[]){1} : &length));
    return DIA_OK;
}

/* Below zero if slice `a` comes before slice `b` in rising lexicographic order. NaN is last, and equals itself. */
static int compare(const dia_tensor *x, const dia_axis_lines *lines, int64_t a, int64_t b) {
    int order = 0;
    for (int64_t line = 0; line < lines->count && !order; line++) {
        int64_t start = dia_line_start(lines, line);
        order = dia_rank_elements(x, start + a * lines->step, start + b * lines->step, 1);
    }
    return order;
}

/* A stable merge sort of the slices' numbers, back and forth between two arrays. Returns the one that has the result.
 */
static int64_t *sort(const dia_tensor *x, const dia_axis_lines *lines, int64_t *from, int64_t *to) {
    int64_t length = lines->length;
    for (int64_t i = 0; i < length; i++)
        from[i] = i;
    for (int64_t run = 1; run < length; run *= 2) {
        for (int64_t start = 0; start < length; start += 2 * run) {
            int64_t middle = dia_min(start + run, length), end = dia_min(middle + run, length);
            for (int64_t i = start, a = start, b = middle; i < end; i++)
                to[i] = from[b == end || (a < middle && compare(x, lines, from[a], from[b]) <= 0) ? a++ : b++];
        }
        int64_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = call->outputs;
    int64_t *firsts = y[FIRSTS].data, *inverse = y[INVERSE].data, *counts = y[COUNTS].data, found = 0;
    dia_axis_lines lines = lines_of(call->node);
    const int64_t *sorted = sort(x, &lines, call->scratch, inverse);
    if (sorted == inverse && lines.length)
        sorted = memcpy(call->scratch, inverse, (size_t)lines.length * sizeof *inverse);
    /* For now, `inverse` gives each slice the first that equals it. */
    for (int64_t i = 0; i < lines.length; i++)
        inverse[sorted[i]] = i && !compare(x, &lines, sorted[i - 1], sorted[i]) ? inverse[sorted[i - 1]] : sorted[i];
    for (int64_t i = 0, is_sorted = dia_int_attribute(call->node, "sorted", 1); i < lines.length; i++) {
        int64_t slice = is_sorted ? sorted[i] : i;
        if (inverse[slice] == slice) {
            counts[found] = 0;
            firsts[found] = slice;
            inverse[slice] = found++;
        } else {
            inverse[slice] = inverse[inverse[slice]];
        }
        counts[inverse[slice]]++;
    }
    for (int64_t line = 0; found && line < lines.count; line++)
        for (int64_t i = 0, start = dia_line_start(&lines, line); i < found; i++)
            dia_take_element(&y[VALUES], start + i * lines.step, x, start + firsts[i] * lines.step);
    dia_set_int(&y[FOUND], 0, found);
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    return dia_saturating_mul(lines_of(node).length, sizeof(int64_t));
}

/* Equal slices share the gradient evenly. */
static dia_value *gradient(dia_backward *b, int input) {
    int axis = dia_find_attribute(b->node->attributes, "axis") ? dia_axis_attribute(b->node, 0) : 0;
    dia_value *inverse = b->node->outputs[INVERSE];
    dia_value *whole = DIA_BUILD(b, gather, DIA_ATTRIBUTES(DIA_INT("axis", axis)), b->dy, inverse);
    dia_value *ties =
        dia_cast_to(b, DIA_BUILD(b, gather, NULL, b->node->outputs[COUNTS], inverse), b->dy->tensor.dtype);
    return dia_reshaped_like(b, dia_over(b, whole, dia_reshaped_like(b, ties, b->dy, ~(1U << axis))), b->x[input], 0);
}

const dia_operator dia_op_unique = {
    "Unique",
    1,
    1,
    OUTPUTS,
    "axis:i sorted:i",
    .infer = infer,
    .reference = reference,
    .scratch = scratch,
    .gradient = DIA_IF_TRAINING(gradient),
};
