#include "passes/bands/rows.h"

#include "ops/conv.h"
#include "ops/ops.h"
#include "ops/pad.h"
#include "ops/pooling.h"
#include "ops/resize.h"
#include "passes/passes.h"
#include "tensor/view.h"

#include <string.h>

enum { RESIZE_SIZES = 3 };

static bool is_conv(const dia_node *node) {
    return node->op == &dia_op_conv || node->op == &dia_op_conv_transpose;
}

static bool has_window(const dia_node *node) {
    return is_conv(node) || node->op == &dia_op_max_pool || node->op == &dia_op_average_pool;
}

static dia_window window_of(const dia_node *node) {
    return is_conv(node) ? dia_conv_shape_of(node).window : dia_pooling_window_of(node);
}

static bool window_rule(const dia_node *node, dia_row_rule *rule) {
    dia_window w = window_of(node);
    int first = DIA_WINDOW_AXES - w.rank;
    for (int axis = first; axis < DIA_WINDOW_AXES; axis++)
        if (w.pad_begin[axis] < 0 || w.pad_end[axis] <= -w.stride[axis] ||
            dia_max(w.pad_begin[axis], w.pad_end[axis]) > INT32_MAX)
            return false;
    rule->is_transposed = w.is_transposed;
    rule->stride = w.stride[first];
    rule->extent = (w.kernel[first] - 1) * w.dilation[first] + 1;
    rule->pad = w.pad_begin[first];
    if (rule->extent > INT16_MAX)
        return false;
    return w.is_transposed ? rule->extent >= rule->stride : is_conv(node) || !dia_int_attribute(node, "ceil_mode", 0);
}

/* The pads of a Pad, or the negative ones of a Slice. False if they cannot say what it does. */
static bool list_pads(const dia_node *node, int64_t *pads) {
    const dia_tensor *x = dia_node_input(node, 0), *y = dia_node_output(node, 0);
    bool is_plain = true;
    if (node->op == &dia_op_slice) {
        dia_tensor view = *x;
        dia_unravel(node->op->view(node, 0, &view), x->shape, x->rank, pads);
        for (int axis = 0; axis < x->rank; axis++) {
            pads[axis] = -pads[axis];
            is_plain &= y->shape[axis] == 1 || view.strides[axis] == x->strides[axis];
        }
    } else {
        dia_padding padding = dia_padding_of(node);
        for (int axis = 0; axis < x->rank; axis++)
            pads[axis] = padding.axes[axis].before - padding.axes[axis].first;
        is_plain = padding.mode != DIA_PAD_WRAP;
    }
    for (int axis = 0; axis < x->rank; axis++)
        pads[x->rank + axis] = y->shape[axis] - x->shape[axis] - pads[axis];
    return is_plain && !pads[0];
}

static bool pad_rule(const dia_node *node, dia_row_rule *rule) {
    int64_t pads[2 * DIA_MAX_RANK] = {0};
    bool is_plain = list_pads(node, pads);
    rule->pad = pads[DIA_ROW_AXIS];
    rule->mirrors = node->op == &dia_op_pad && !strcmp(dia_text_attribute(node, "mode", ""), "reflect");
    return is_plain;
}

/* A band is given its sizes, which must mean the same scales. */
static bool resize_rule(const dia_node *node, dia_row_rule *rule) {
    dia_resize resize = dia_resize_of(node);
    const dia_resize_axis *rows = &resize.axes[DIA_ROW_AXIS];
    if (!dia_resize_is_periodic(&resize, DIA_ROW_AXIS) || dia_find_attribute(node->attributes, "axes") ||
        strcmp(dia_text_attribute(node, "keep_aspect_ratio_policy", "stretch"), "stretch") != 0)
        return false;
    for (int axis = 0; axis < resize.rank; axis++)
        if (resize.axes[axis].scale != (double)resize.axes[axis].out / (double)resize.axes[axis].in)
            return false;
    int64_t factor = rows->out / rows->in;
    int64_t reach = dia_resize_repeats(&resize, DIA_ROW_AXIS) ? 0 : resize.mode == DIA_CUBIC ? 2 : 1;
    *rule = (dia_row_rule){true, rows->in, factor, (2 * reach + 1) * factor, reach * factor};
    return true;
}

/* Whether all that a node reads whole are constants, and it has just one result. */
static bool has_plain_ports(const dia_node *node) {
    for (int i = 1; i < node->input_count && node->op != &dia_op_concat; i++)
        if (node->inputs[i] && !node->inputs[i]->tensor.data)
            return false;
    for (int i = 0; i < node->input_count && node->op == &dia_op_concat; i++)
        if (!dia_tensor_count(dia_node_input(node, i)))
            return false;
    for (int i = 1; i < node->output_count; i++)
        if (node->outputs[i])
            return false;
    return true;
}

bool dia_find_row_rule(const dia_node *node, dia_row_rule *rule) {
    const dia_tensor *x = dia_node_input(node, 0), *y = dia_node_output(node, 0);
    if (!x || !y || y->dtype != DIA_F32 || y->rank <= DIA_ROW_AXIS || y->shape[DIA_ROW_AXIS] < 2 ||
        !dia_tensor_count(x) || !dia_tensor_count(y) || !has_plain_ports(node))
        return false;
    *rule = (dia_row_rule){false, y->shape[DIA_ROW_AXIS], 1, 1};
    if (node->op == &dia_op_elementwise)
        return true;
    if (x->rank != y->rank || x->shape[0] != y->shape[0] || x->shape[DIA_ROW_AXIS] < 2)
        return false;
    rule->in = x->shape[DIA_ROW_AXIS];
    if (has_window(node))
        return window_rule(node, rule);
    if (node->op == &dia_op_pad || node->op == &dia_op_slice)
        return pad_rule(node, rule);
    if (node->op == &dia_op_resize)
        return resize_rule(node, rule);
    if (node->op == &dia_op_depth_to_space) {
        rule->stride = rule->extent = y->shape[DIA_ROW_AXIS] / rule->in;
        return rule->is_transposed = true;
    }
    if (node->op == &dia_op_batch_normalization)
        return !dia_int_attribute(node, "training_mode", 0) && node->inputs[1]->tensor.rank == 1;
    return node->op == &dia_op_concat && (dia_int_attribute(node, "axis", 0) + y->rank) % y->rank == 1;
}

dia_rows dia_rows_needed(const dia_row_rule *rule, dia_rows out) {
    int64_t last = out.begin + out.count - 1, begin, end;
    if (rule->is_transposed) {
        begin = dia_ceil_div(out.begin + rule->pad - rule->extent + 1, rule->stride);
        end = (last + rule->pad) / rule->stride + 1;
    } else {
        begin = out.begin * rule->stride - rule->pad;
        end = last * rule->stride - rule->pad + rule->extent;
    }
    begin = dia_clamp(begin, 0, rule->in);
    return (dia_rows){begin, dia_clamp(end, begin, rule->in) - begin};
}

void dia_row_padding(const dia_row_rule *rule, dia_rows in, dia_rows out, int64_t *before, int64_t *after) {
    dia_rows narrow = rule->is_transposed ? in : out, wide = rule->is_transposed ? out : in;
    *before = wide.begin + rule->pad - narrow.begin * rule->stride;
    *after = (narrow.count - 1) * rule->stride + rule->extent - wide.count - *before;
}

dia_row_reading dia_row_reading_of(const dia_node *node, int read) {
    if (read < node->input_count && node->op != &dia_op_elementwise)
        return !read || node->op == &dia_op_concat ? DIA_READS_BY_RULE : DIA_READS_ALL;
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
    dia_window w = window_of(node);
    int rank = w.rank, first = DIA_WINDOW_AXES - rank;
    int64_t pads[2 * DIA_WINDOW_AXES], extra[DIA_WINDOW_AXES];
    w.pad_begin[first] = before;
    w.pad_end[first] = after;
    for (int i = 0; i < rank; i++) {
        pads[i] = w.pad_begin[first + i];
        pads[rank + i] = dia_max(w.pad_end[first + i], 0);
        extra[i] = pads[rank + i] - w.pad_end[first + i];
    }
    const char *other = is_conv(node) ? "group" : node->op == &dia_op_max_pool ? "storage_order" : "count_include_pad";
    const dia_attribute *attributes = DIA_ATTRIBUTES(
        DIA_INTS("pads", pads, 2 * rank), DIA_INTS("strides", w.stride + first, rank),
        DIA_INTS("dilations", w.dilation + first, rank), DIA_INTS("kernel_shape", w.kernel + first, rank),
        DIA_INTS("output_padding", extra, rank), DIA_INT(other, dia_int_attribute(node, other, is_conv(node))));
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

dia_value *dia_add_rows(dia_graph *graph, const dia_node *node, const dia_row_rule *rule, dia_value *const *reads,
                        dia_rows in, dia_rows out) {
    if (node->op == &dia_op_resize || node->op == &dia_op_depth_to_space)
        return dia_crop_rows(graph, add_enlarged(graph, node, reads[0], in.count * rule->stride),
                             (dia_rows){out.begin - in.begin * rule->stride, out.count});
    int64_t before, after, pads[2 * DIA_MAX_RANK] = {0};
    dia_row_padding(rule, in, out, &before, &after);
    dia_node pattern = *node;
    dia_value *inputs[] = {reads[0], NULL, NULL};
    pattern.inputs = (dia_value **)reads;
    pattern.fusion = node->fusion ? fusion_with(graph, node, reads) : NULL;
    if (has_window(node)) {
        pattern.attributes = window_attributes(graph, node, before, after);
    } else if (node->op == &dia_op_pad || node->op == &dia_op_slice) {
        int rank = node->outputs[0]->tensor.rank;
        bool is_pad = node->op == &dia_op_pad;
        list_pads(node, pads);
        pads[rank] = 0;
        pads[DIA_ROW_AXIS] = before;
        pads[rank + DIA_ROW_AXIS] = after;
        inputs[1] = dia_graph_ints(graph, pads, 2 * rank);
        inputs[2] = is_pad && node->input_count > 2 ? node->inputs[2] : NULL;
        pattern = (dia_node){&dia_op_pad, node->name, is_pad ? node->attributes : NULL, 3, 1, inputs};
    }
    return add_shaped(graph, &pattern, node->outputs[0], out.count);
}
