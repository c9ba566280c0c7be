#include "ops/conv.h"

#include "ops/checks.h"

static dia_status read_gradient_shape(const dia_node *node, dia_conv_shape *shape, dia_error *error) {
    const dia_tensor *x = dia_node_input(node, 0), *dy = dia_node_input(node, 1);
    int64_t groups = dia_int_attribute(node, "group", 1);
    if (groups < 1 || x->rank < 3 || x->rank != dy->rank || x->shape[0] != dy->shape[0] || x->shape[1] % groups ||
        dy->shape[1] % groups)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "shapes %s and %s are not those of a convolution with %" PRId64 " groups", dia_shape_of(x).text,
                        dia_shape_of(dy).text, groups);
    *shape = (dia_conv_shape){.batch = x->shape[0], groups, x->shape[1] / groups, dy->shape[1] / groups};
    DIA_TRY(dia_window_of(node, NULL, false, &shape->window, error));
    for (int axis = 2; axis < dy->rank; axis++)
        shape->window.out[axis + DIA_WINDOW_AXES - dy->rank] = dy->shape[axis];
    return DIA_OK;
}

static dia_status read_shape(const dia_node *node, dia_conv_shape *shape, dia_error *error) {
    if (node->op->variant == DIA_CONV_WEIGHT)
        return read_gradient_shape(node, shape, error);
    const dia_tensor *x = dia_node_input(node, 0), *w = dia_node_input(node, 1);
    bool is_transposed = node->op->variant == DIA_CONV_WIDE;
    int64_t groups = dia_int_attribute(node, "group", 1), channels = x->shape[1];
    if (groups < 1 || channels % groups)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "groups (%" PRId64 ") must divide the %" PRId64 " channels of \"%s\" of shape %s", groups,
                        channels, node->inputs[0]->name, dia_shape_of(x).text);
    if (!is_transposed && w->shape[0] % groups)
        return dia_fail(error, DIA_ERROR_SHAPE, "groups (%" PRId64 ") must divide the %" PRId64 " output channels",
                        groups, w->shape[0]);
    *shape = (dia_conv_shape){.batch = x->shape[0], .groups = groups, .inputs = channels / groups};
    shape->outputs = is_transposed ? w->shape[1] : w->shape[0] / groups;
    return dia_window_of(node, w->shape + 2, is_transposed, &shape->window, error);
}

dia_conv_shape dia_conv_shape_of(const dia_node *node) {
    dia_conv_shape shape = {0};
    read_shape(node, &shape, NULL);
    return shape;
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_type(call, 1, x->dtype));
    DIA_TRY(dia_check_type(call, 2, x->dtype));
    DIA_TRY(dia_check_rank(call, 0, 3, DIA_WINDOW_AXES + 2));
    if (call->inputs[1].rank != x->rank)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "input \"%s\" has shape %s, expected rank %d for \"%s\" of shape %s", dia_input_name(call, 1),
                        dia_shape_of(&call->inputs[1]).text, x->rank, dia_input_name(call, 0), dia_shape_of(x).text);
    dia_conv_shape shape;
    DIA_TRY(read_shape(call->node, &shape, call->error));
    dia_tensor weight = call->inputs[1];
    if (shape.window.is_transposed)
        weight.shape[0] = x->shape[1];
    else
        weight.shape[1] = shape.inputs;
    int64_t channels = dia_saturating_mul(shape.groups, shape.outputs);
    DIA_TRY(dia_check_shape(call, 1, weight.rank, weight.shape));
    DIA_TRY(dia_check_shape(call, 2, 1, &channels));
    return dia_set_window_output(call, 0, x->dtype, channels, &shape.window);
}

static dia_status infer_weight_gradient(const dia_call *call) {
    dia_conv_shape s;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_type(call, 1, call->inputs[0].dtype));
    DIA_TRY(read_gradient_shape(call->node, &s, call->error));
    int64_t shape[DIA_MAX_RANK] = {s.groups * s.outputs, s.inputs};
    for (int i = 0; i < s.window.rank; i++)
        shape[i + 2] = s.window.kernel[i + DIA_WINDOW_AXES - s.window.rank];
    return dia_set_output(call, 0, call->inputs[0].dtype, s.window.rank + 2, shape);
}

/* float64 copies with five axes, and with the channels fastest. */
typedef struct products {
    dia_conv_shape shape;
    dia_tensor parts[DIA_CONV_PARTS];
    dia_conv_part result;
} products;

static void add_products(const products *p, double *narrow, double *wide, double *weight) {
    int64_t rows = p->parts[DIA_CONV_NARROW].shape[1] / p->shape.groups, columns = p->parts[DIA_CONV_WEIGHT].shape[1];
    for (int64_t group = 0; group < p->shape.groups; group++, wide += columns)
        for (int64_t a = 0; a < rows; a++, narrow++, weight += columns) {
            double value = *narrow;
            if (p->result == DIA_CONV_WIDE)
                for (int64_t b = 0; b < columns; b++)
                    wide[b] += value * weight[b];
            else if (p->result == DIA_CONV_WEIGHT)
                for (int64_t b = 0; b < columns; b++)
                    weight[b] += value * wide[b];
            else
                for (int64_t b = 0; b < columns; b++)
                    value += weight[b] * wide[b];
            *narrow = value;
        }
}

static double *element_at(const dia_tensor *tensor, const int64_t *index) {
    return (double *)tensor->data + dia_offset_of(index, tensor->strides, DIA_WINDOW_AXES + 2);
}

static void add_tap(const products *p, const int64_t *tap) {
    const dia_window *w = &p->shape.window;
    const dia_tensor *narrow = &p->parts[DIA_CONV_NARROW], *wide = &p->parts[DIA_CONV_WIDE];
    int64_t at[DIA_MAX_RANK] = {0},
            ends[] = {narrow->shape[0], 1, narrow->shape[2], narrow->shape[3], narrow->shape[4]};
    do {
        int64_t joined[DIA_MAX_RANK] = {at[0]};
        bool is_inside = true;
        for (int i = 0, axis = 2; i < DIA_WINDOW_AXES; i++, axis++) {
            joined[axis] = at[axis] * w->stride[i] + tap[axis] * w->dilation[i] - w->pad_begin[i];
            is_inside &= joined[axis] >= 0 && joined[axis] < wide->shape[axis];
        }
        if (is_inside)
            add_products(p, element_at(narrow, at), element_at(wide, joined),
                         element_at(&p->parts[DIA_CONV_WEIGHT], tap));
    } while (dia_next_index(at, ends, DIA_COUNT_OF(ends)));
}

static int64_t scratch(const dia_node *node) {
    int64_t count = dia_tensor_count(dia_node_input(node, 0)) + dia_tensor_count(dia_node_input(node, 1));
    return (count + dia_tensor_count(dia_node_output(node, 0))) * (int64_t)sizeof(double);
}

static dia_status reference(const dia_call *call) {
    products p = {dia_conv_shape_of(call->node), .result = (dia_conv_part)call->node->op->variant};
    dia_tensor given[DIA_CONV_PARTS];
    given[p.result == DIA_CONV_WIDE ? DIA_CONV_NARROW : DIA_CONV_WIDE] = dia_as_volume(&call->inputs[0]);
    given[p.result == DIA_CONV_WEIGHT ? DIA_CONV_NARROW : DIA_CONV_WEIGHT] = dia_as_volume(&call->inputs[1]);
    given[p.result] = dia_as_volume(&call->outputs[0]);
    dia_tensor start = {&(double){0}, DIA_F64};
    if (dia_call_input(call, 2))
        start = dia_tensor_dense(given[DIA_CONV_WEIGHT].dtype, 4, (int64_t[]){given[p.result].shape[1], 1, 1, 1},
                                 call->inputs[2].data);
    start = dia_broadcast(&start, &given[p.result]);
    double *next = call->scratch;
    for (dia_conv_part i = 0; i < DIA_CONV_PARTS; next += dia_tensor_count(&given[i++])) {
        p.parts[i] = dia_tensor_dense(DIA_F64, given[i].rank, given[i].shape, next);
        dia_make_dense(&p.parts[i], i == DIA_CONV_WEIGHT ? (int[]){2, 3, 4, 0, 1} : (int[]){0, 2, 3, 4, 1});
        dia_convert(&p.parts[i], i == p.result ? &start : &given[i]);
    }
    int64_t tap[DIA_MAX_RANK] = {0};
    for (bool has_more = dia_tensor_count(&call->inputs[0]) && dia_tensor_count(&call->inputs[1]); has_more;
         has_more = dia_next_index(tap + 2, p.shape.window.kernel, DIA_WINDOW_AXES))
        add_tap(&p, tap);
    dia_convert(&given[p.result], &p.parts[p.result]);
    return DIA_OK;
}

static double flops(const dia_node *node) {
    dia_conv_shape s = dia_conv_shape_of(node);
    int64_t positions = dia_volume(s.window.is_transposed ? s.window.in : s.window.out);
    return 2.0 * (double)s.batch * (double)positions *
           (double)(s.groups * s.inputs * s.outputs * dia_volume(s.window.kernel));
}

static dia_window window_of(const dia_node *node) {
    return dia_conv_shape_of(node).window;
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    (void)output;
    dia_conv_shape s = dia_conv_shape_of(node);
    if (input) {
        bool is_by_columns = input == 1 && s.window.is_transposed;
        if (!is_by_columns || s.groups == 1)
            rules[1] = dia_same_positions(is_by_columns);
        return;
    }
    rules[0] = dia_same_positions(0);
    if (s.groups > 1 && (s.inputs == 1 || s.outputs == 1))
        rules[1] = dia_in_runs(1, s.inputs * s.outputs, s.outputs > 1);
    dia_window_axes(&s.window, rules);
}

static dia_weight_form weight_form(const dia_node *node, int input, const dia_tensor *weight) {
    (void)input;
    if (node->op->variant == DIA_CONV_NARROW)
        return (dia_weight_form){0, 1, (double)dia_shape_product(weight, 1, weight->rank)};
    double terms = (double)weight->shape[0] * (double)dia_shape_product(weight, 2, weight->rank);
    const dia_attribute *strides = dia_find_attribute(node->attributes, "strides");
    for (int i = 0; strides && i < strides->count; i++)
        terms /= (double)dia_max(strides->integers[i], 1);
    return (dia_weight_form){1, 1, terms / (double)dia_max(dia_int_attribute(node, "group", 1), 1)};
}

#define LAYER                                                                                                          \
    .flags = DIA_IS_PRODUCT | DIA_TAKES_CHAIN | DIA_RUNS_IN_BANDS, .infer = infer, .reference = reference,             \
    .scratch = scratch, .flops = flops, .weight_inputs = 1 << 1 | 1 << 2, .axes = axis_rules, .window = window_of,     \
    .weight_form = weight_form

const dia_operator dia_op_conv = {
    "Conv",
    2,
    3,
    1,
    DIA_WINDOW_ATTRIBUTES " group:i",
    LAYER,
    .variant = DIA_CONV_NARROW,
    .gradient = DIA_IF_TRAINING(dia_conv_gradient),
};

const dia_operator dia_op_conv_transpose = {
    "ConvTranspose",
    2,
    3,
    1,
    DIA_WINDOW_ATTRIBUTES " group:i output_padding:I output_shape:I",
    LAYER,
    .variant = DIA_CONV_WIDE,
    .gradient = DIA_IF_TRAINING(dia_conv_transpose_gradient),
};

const dia_operator dia_op_conv_weight_gradient = {
    "ConvWeightGradient",
    2,
    2,
    1,
    DIA_WINDOW_ATTRIBUTES " group:i",
    .variant = DIA_CONV_WEIGHT,
    .infer = infer_weight_gradient,
    .reference = reference,
    .scratch = scratch,
    .flops = flops,
};
