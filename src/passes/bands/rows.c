#include "passes/bands/rows.h"

#include "ops/ops.h"
#include "ops/resize.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <string.h>

enum { RESIZE_SIZES = 3 };

/* A band is given its padding on every axis, which attributes must be able to say. */
static bool can_cut_window(const dia_node *node, const dia_axis_rule *rules) {
    const dia_tensor *x = dia_node_input(node, 0), *y = dia_node_output(node, 0);
    const dia_axis_rule *rows = &rules[DIA_ROW_AXIS];
    for (int axis = DIA_ROW_AXIS; axis < y->rank; axis++) {
        int64_t before, after;
        dia_row_padding(&rules[axis], (dia_rows){0, x->shape[axis]}, (dia_rows){0, y->shape[axis]}, &before, &after);
        if (before < 0 || after <= -rules[axis].stride || dia_max(before, after) > INT32_MAX)
            return false;
    }
    if (rows->reach > INT16_MAX)
        return false;
    return rows->is_transposed ? rows->reach >= rows->stride
                               : dia_is_product(node) || !dia_int_attribute(node, "ceil_mode", 0);
}

/* A band of a Slice is a Pad too, with negative pads. */
static bool only_pads(const dia_axis_rule *rules, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (rules[axis].axis != axis || rules[axis].stride != 1)
            return false;
    return true;
}

/* A band is given its sizes, which must mean the same scales. */
static bool can_cut_resize(const dia_node *node) {
    dia_resize resize = dia_resize_of(node);
    if (!dia_resize_is_periodic(&resize, DIA_ROW_AXIS) || dia_find_attribute(node->attributes, "axes") ||
        strcmp(dia_text_attribute(node, "keep_aspect_ratio_policy", "stretch"), "stretch") != 0)
        return false;
    for (int axis = 0; axis < resize.rank; axis++)
        if (resize.axes[axis].scale != (double)resize.axes[axis].out / (double)resize.axes[axis].in)
            return false;
    return true;
}

/* Whether all that a node reads whole are constants, and it has just one result. */
static bool has_plain_ports(const dia_node *node) {
    bool joins = dia_has_trait(node, DIA_JOINS);
    for (int i = 1; i < node->input_count; i++)
        if (joins ? !dia_tensor_count(dia_node_input(node, i)) : node->inputs[i] && !node->inputs[i]->tensor.data)
            return false;
    for (int i = 1; i < node->output_count; i++)
        if (node->outputs[i])
            return false;
    return true;
}

bool dia_find_row_rule(const dia_node *node, dia_axis_rule *rule) {
    const dia_tensor *x = dia_node_input(node, 0), *y = dia_node_output(node, 0);
    if (!dia_has_trait(node, DIA_RUNS_IN_BANDS) || !x || !y || (y->dtype != DIA_F32 && !dia_is_byte(y->dtype)) ||
        y->rank <= DIA_ROW_AXIS || y->shape[DIA_ROW_AXIS] < 2 || !dia_tensor_count(x) || !dia_tensor_count(y) ||
        !has_plain_ports(node))
        return false;
    *rule = dia_same_positions(DIA_ROW_AXIS);
    if (node->op == &dia_op_elementwise)
        return true;
    if (x->rank != y->rank || x->shape[0] != y->shape[0] || x->shape[DIA_ROW_AXIS] < 2)
        return false;
    dia_axis_rule rules[DIA_MAX_RANK];
    dia_find_axis_rules(node, 0, 0, rules);
    *rule = rules[DIA_ROW_AXIS];
    if (!dia_keeps_positions(&rules[0]) || rule->axis != DIA_ROW_AXIS)
        return false;
    if (node->op->window)
        return can_cut_window(node, rules);
    if (dia_has_trait(node, DIA_PADS))
        return only_pads(rules, y->rank);
    if (dia_has_trait(node, DIA_JOINS))
        return (dia_int_attribute(node, "axis", 0) + y->rank) % y->rank == 1;
    if (dia_is_normalisation(node)) /* its weights are read whole */
        return node->inputs[1]->tensor.rank == 1;
    return node->op != &dia_op_resize || can_cut_resize(node);
}

dia_rows dia_rows_needed(const dia_axis_rule *rule, int64_t input_rows, dia_rows out) {
    int64_t last = out.begin + out.count - 1, begin, end;
    if (rule->is_transposed) {
        begin = dia_ceil_div(out.begin - rule->offset - rule->reach + 1, rule->stride);
        end = (last - rule->offset) / rule->stride + 1;
    } else {
        begin = out.begin * rule->stride + rule->offset;
        end = last * rule->stride + rule->offset + rule->reach;
    }
    begin = dia_clamp(begin, 0, input_rows);
    return (dia_rows){begin, dia_clamp(end, begin, input_rows) - begin};
}

void dia_row_padding(const dia_axis_rule *rule, dia_rows in, dia_rows out, int64_t *before, int64_t *after) {
    dia_rows narrow = rule->is_transposed ? in : out, wide = rule->is_transposed ? out : in;
    *before = wide.begin - rule->offset - narrow.begin * rule->stride;
    *after = (narrow.count - 1) * rule->stride + rule->reach - wide.count - *before;
}

dia_row_reading dia_row_reading_of(const dia_node *node, int read) {
    if (read < node->input_count && node->op != &dia_op_elementwise)
        return !read || dia_has_trait(node, DIA_JOINS) ? DIA_READS_BY_RULE : DIA_READS_ALL;
    const dia_tensor *operand = &(*dia_node_read(node, read))->tensor;
    int axis = DIA_ROW_AXIS + operand->rank - node->outputs[0]->tensor.rank;
    return axis >= 0 && operand->shape[axis] > 1 ? DIA_READS_SAME_ROWS : DIA_READS_ALL;
}

/* The shape is known, which spares the shape rule. */
static dia_value *add_shaped(dia_graph *graph, const dia_node *pattern, const dia_value *like, int64_t rows) {
    dia_tensor shape = like->tensor;
    shape.shape[0] = 1;
    shape.shape[DIA_ROW_AXIS] = rows;
    dia_arena *arena = &graph->arena;
    dia_value *value = dia_graph_borrow(graph, like->name, &shape);
    dia_node *node = dia_graph_check(graph, dia_arena_copy(arena, pattern, 1, sizeof *node));
    if (!node)
        return NULL;
    node->inputs =
        dia_graph_check(graph, dia_arena_copy(arena, pattern->inputs, (size_t)node->input_count, sizeof(dia_value *)));
    node->outputs = dia_graph_check(graph, dia_arena_copy(arena, &value, 1, sizeof(dia_value *)));
    node->output_count = 1;
    value->tensor.data = NULL;
    value->producer = node;
    dia_graph_keep(graph, node);
    return graph->status == DIA_OK ? value : NULL;
}

dia_value *dia_crop_rows(dia_graph *graph, dia_value *value, dia_rows kept) {
    if (!value || kept.count == value->tensor.shape[DIA_ROW_AXIS])
        return value;
    dia_value *inputs[] = {value, dia_graph_ints(graph, &kept.begin, 1),
                           dia_graph_ints(graph, (int64_t[]){kept.begin + kept.count}, 1),
                           dia_graph_ints(graph, (int64_t[]){DIA_ROW_AXIS}, 1)};
    return add_shaped(graph, &(dia_node){&dia_op_slice, value->name, NULL, DIA_COUNT_OF(inputs), 1, inputs}, value,
                      kept.count);
}

static const dia_attribute *window_attributes(dia_graph *graph, const dia_node *node, int64_t before, int64_t after) {
    dia_window w = node->op->window(node);
    int rank = w.rank, first = DIA_WINDOW_AXES - rank;
    int64_t pads[2 * DIA_WINDOW_AXES], extra[DIA_WINDOW_AXES];
    w.pad_begin[first] = before;
    w.pad_end[first] = after;
    for (int i = 0; i < rank; i++) {
        pads[i] = w.pad_begin[first + i];
        pads[rank + i] = dia_max(w.pad_end[first + i], 0);
        extra[i] = pads[rank + i] - w.pad_end[first + i];
    }
    const char *other = dia_is_product(node) ? "group" : "count_include_pad";
    const dia_attribute *attributes = DIA_ATTRIBUTES(
        DIA_INTS("pads", pads, 2 * rank), DIA_INTS("strides", w.stride + first, rank),
        DIA_INTS("dilations", w.dilation + first, rank), DIA_INTS("kernel_shape", w.kernel + first, rank),
        DIA_INTS("output_padding", extra, rank), DIA_INT(other, dia_int_attribute(node, other, dia_is_product(node))));
    return dia_graph_check(graph, dia_copy_attributes(&graph->arena, attributes));
}

static dia_fusion *fusion_with(dia_graph *graph, const dia_node *node, dia_value *const *reads) {
    dia_fusion *fusion = dia_graph_check(graph, dia_arena_copy(&graph->arena, node->fusion, 1, sizeof *fusion));
    for (int i = 1; fusion && i < fusion->chain.operand_count; i++)
        fusion->operands[i] = reads[node->input_count + i - 1];
    return fusion;
}

/* Resize and DepthToSpace cannot crop, so they give all that the rows `in` enlarge to. */
static dia_value *add_enlarged(dia_graph *graph, const dia_node *node, dia_value *x, int64_t rows) {
    dia_node pattern = *node;
    dia_value *inputs[RESIZE_SIZES + 1] = {x};
    pattern.inputs = inputs;
    if (node->op == &dia_op_resize) {
        dia_tensor sizes = node->outputs[0]->tensor;
        sizes.shape[0] = 1;
        sizes.shape[DIA_ROW_AXIS] = rows;
        inputs[RESIZE_SIZES] = dia_graph_ints(graph, sizes.shape, sizes.rank);
        pattern.input_count = DIA_COUNT_OF(inputs);
    }
    return add_shaped(graph, &pattern, node->outputs[0], rows);
}

/* The Pad that does to a band what a Pad or a Slice does to the whole. */
static dia_value *add_padded(dia_graph *graph, const dia_node *node, dia_value *band, int64_t before, int64_t after,
                             int64_t rows) {
    const dia_tensor *x = dia_node_input(node, 0), *y = dia_node_output(node, 0);
    dia_axis_rule rules[DIA_MAX_RANK];
    dia_find_axis_rules(node, 0, 0, rules);
    int64_t pads[2 * DIA_MAX_RANK] = {0};
    for (int axis = 1; axis < y->rank; axis++) {
        pads[axis] = axis == DIA_ROW_AXIS ? before : -rules[axis].offset;
        pads[y->rank + axis] = axis == DIA_ROW_AXIS ? after : y->shape[axis] - x->shape[axis] - pads[axis];
    }
    bool fills = !node->op->view;
    dia_value *inputs[] = {band, dia_graph_ints(graph, pads, 2 * y->rank),
                           fills && node->input_count > 2 ? node->inputs[2] : NULL};
    return add_shaped(graph, &(dia_node){&dia_op_pad, node->name, fills ? node->attributes : NULL, 3, 1, inputs},
                      node->outputs[0], rows);
}

dia_value *dia_add_rows(dia_graph *graph, const dia_node *node, const dia_axis_rule *rule, dia_value *const *reads,
                        dia_rows in, dia_rows out) {
    if (rule->is_transposed && !node->op->window)
        return dia_crop_rows(graph, add_enlarged(graph, node, reads[0], in.count * rule->stride),
                             (dia_rows){out.begin - in.begin * rule->stride, out.count});
    int64_t before, after;
    dia_row_padding(rule, in, out, &before, &after);
    if (dia_has_trait(node, DIA_PADS))
        return add_padded(graph, node, reads[0], before, after, out.count);
    dia_node pattern = *node;
    pattern.inputs = (dia_value **)reads;
    pattern.fusion = node->fusion ? fusion_with(graph, node, reads) : NULL;
    if (node->op->window)
        pattern.attributes = window_attributes(graph, node, before, after);
    return add_shaped(graph, &pattern, node->outputs[0], out.count);
}
