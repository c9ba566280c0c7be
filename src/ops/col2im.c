#include "ops/col2im.h"

#include "ops/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/window.h"

enum { COLUMNS, IMAGE_SHAPE, BLOCK_SHAPE };

static dia_status read_sizes(const dia_node *node, int input, int rank, int64_t least, int64_t *sizes,
                             dia_error *error) {
    dia_list list;
    DIA_TRY(dia_read_exactly(node, input, rank, &list, error));
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = list.items[axis];
        if (sizes[axis] < least || sizes[axis] > INT32_MAX)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "input \"%s\" is %s, expected values from %" PRId64 " to %d",
                            node->inputs[input]->name, dia_list_text(list.items, rank).text, least, INT32_MAX);
    }
    return DIA_OK;
}

static int64_t product_of(const int64_t *sizes, int rank) {
    int64_t product = 1;
    for (int axis = 0; axis < rank; axis++)
        product = dia_saturating_mul(product, sizes[axis]);
    return product;
}

static dia_status read_columns(const dia_node *node, dia_col2im_shape *c, dia_error *error) {
    const dia_tensor *x = dia_node_input(node, COLUMNS);
    int64_t rank = dia_tensor_count(dia_node_input(node, IMAGE_SHAPE)), pads[2 * DIA_MAX_RANK] = {0};
    if (rank < 1 || rank > DIA_MAX_RANK - 2)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has %" PRId64 " sizes, expected 1 to %d",
                        node->inputs[IMAGE_SHAPE]->name, rank, DIA_MAX_RANK - 2);
    *c = (dia_col2im_shape){(int)rank};
    for (int axis = 0; axis < rank; axis++)
        c->stride[axis] = c->dilation[axis] = 1;
    DIA_TRY(read_sizes(node, IMAGE_SHAPE, c->rank, 0, c->image, error));
    DIA_TRY(read_sizes(node, BLOCK_SHAPE, c->rank, 1, c->taps, error));
    DIA_TRY(dia_read_window_list(node, "strides", c->rank, 1, c->stride, error));
    DIA_TRY(dia_read_window_list(node, "dilations", c->rank, 1, c->dilation, error));
    DIA_TRY(dia_read_window_list(node, "pads", 2 * c->rank, 0, pads, error));
    for (int axis = 0; axis < rank; axis++) {
        int64_t room = c->image[axis] + pads[axis] + pads[rank + axis] - (c->taps[axis] - 1) * c->dilation[axis];
        c->pad[axis] = pads[axis];
        c->blocks[axis] = dia_max(dia_ceil_div(room, c->stride[axis]), 0);
    }
    int64_t taps = product_of(c->taps, c->rank), blocks = product_of(c->blocks, c->rank);
    if (x->shape[1] % taps || x->shape[2] != blocks)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "input \"%s\" has shape %s, expected a multiple of %" PRId64 " on axis 1 and %" PRId64
                        " blocks on axis 2",
                        node->inputs[COLUMNS]->name, dia_shape_of(x).text, taps, blocks);
    c->planes = x->shape[0] * (x->shape[1] / taps);
    return DIA_OK;
}

dia_col2im_shape dia_col2im_shape_of(const dia_node *node) {
    dia_col2im_shape columns = {0};
    read_columns(node->forward ? node->forward : node, &columns, NULL);
    return columns;
}

void dia_each_column_run(const dia_col2im_shape *c, int64_t plane, dia_column_run *run, const void *context) {
    int last = c->rank - 1;
    int64_t tap[DIA_MAX_RANK] = {0}, block[DIA_MAX_RANK] = {0}, step = c->stride[last];
    int64_t column = plane * product_of(c->taps, c->rank) * product_of(c->blocks, c->rank);
    do {
        int64_t start = tap[last] * c->dilation[last] - c->pad[last], skipped = dia_max(dia_ceil_div(-start, step), 0);
        int64_t count = dia_min(dia_ceil_div(c->image[last] - start, step), c->blocks[last]) - skipped;
        do {
            int64_t row = plane;
            for (int axis = 0; axis < last && row >= 0; axis++) {
                int64_t at = block[axis] * c->stride[axis] + tap[axis] * c->dilation[axis] - c->pad[axis];
                row = at >= 0 && at < c->image[axis] ? row * c->image[axis] + at : -1;
            }
            if (row >= 0 && count > 0)
                run(context, column + skipped, row * c->image[last] + start + skipped * step, step, count);
            column += c->blocks[last];
        } while (dia_next_index(block, c->blocks, last));
    } while (dia_next_index(tap, c->taps, c->rank));
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[COLUMNS];
    dia_col2im_shape c;
    DIA_TRY(dia_check_rank(call, COLUMNS, 3, 3));
    DIA_TRY(read_columns(call->node, &c, call->error));
    int64_t shape[DIA_MAX_RANK] = {x->shape[0], x->shape[1] / product_of(c.taps, c.rank)};
    memcpy(shape + 2, c.image, (size_t)c.rank * sizeof *shape);
    return dia_set_output(call, 0, x->dtype, c.rank + 2, shape);
}

static void add_run(const void *context, int64_t column, int64_t pixel, int64_t step, int64_t count) {
    const dia_call *call = context;
    const dia_tensor *x = call->inputs, *y = call->outputs;
    for (int64_t end = column + count; column < end; column++, pixel += step)
        if (dia_is_float(y->dtype))
            dia_set_real(y, pixel, dia_get_real(y, pixel) + dia_get_real(x, column));
        else
            dia_set_int(y, pixel,
                        dia_evaluate_int(DIA_FN_ADD, y->dtype, dia_get_int(y, pixel), dia_get_int(x, column)));
}

static void take_run(const void *context, int64_t column, int64_t pixel, int64_t step, int64_t count) {
    const dia_call *call = context;
    for (int64_t i = 0; i < count; i++)
        dia_move(call->outputs, column + i, call->inputs, pixel + i * step, 1);
}

static dia_status reference(const dia_call *call) {
    dia_col2im_shape c = dia_col2im_shape_of(call->node);
    memset(call->outputs->data, 0, dia_tensor_bytes(call->outputs));
    for (int64_t plane = 0; dia_tensor_count(call->inputs) && plane < c.planes; plane++)
        dia_each_column_run(&c, plane, call->node->forward ? take_run : add_run, call);
    return DIA_OK;
}

static double flops(const dia_node *node) {
    return (double)dia_tensor_count(dia_node_input(node, COLUMNS));
}

static dia_value *gradient(dia_backward *b, int input) {
    (void)input;
    return dia_output_of(dia_build_node(b, &dia_op_col2im_gradient, NULL, (dia_value *[]){b->dy}, 1, 1), 0);
}

static dia_status infer_gradient(const dia_call *call) {
    return dia_set_output(call, 0, call->inputs[0].dtype, 3, dia_node_input(call->node->forward, COLUMNS)->shape);
}

/* Blocks that lie along just one axis overlap and add, as the frames of an inverse STFT do. */
static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    (void)output;
    dia_col2im_shape c = dia_col2im_shape_of(node);
    rules[0] = dia_same_positions(0);
    for (int axis = 0; axis < c.rank; axis++)
        if (c.blocks[axis] == dia_node_input(node, input)->shape[2] && c.blocks[axis] > 1)
            rules[2 + axis] =
                (dia_axis_rule){2, c.stride[axis], -c.pad[axis], (c.taps[axis] - 1) * c.dilation[axis] + 1, true};
}

const dia_operator dia_op_col2im = {
    "Col2Im",
    3,
    3,
    1,
    "dilations:I pads:I strides:I",
    .shape_inputs = 1 << IMAGE_SHAPE | 1 << BLOCK_SHAPE,
    .infer = infer,
    .reference = reference,
    .flops = flops,
    .gradient = DIA_IF_TRAINING(gradient),
    .axes = axis_rules,
};

const dia_operator dia_op_col2im_gradient = {"Col2ImGradient",      1, 1, 1, .infer = infer_gradient,
                                             .reference = reference};
