#include "operators.h"

#include <inttypes.h>

typedef struct shape {
    int rank;
    int64_t sizes[DIA_MAX_RANK];
} shape;

/* Thin, thick, long enough to be cut in pieces, and large enough for threads. */
static const shape SHAPES[] = {{2, {3000, 2}},       {3, {2, 5, 70}},   {4, {2, 20, 6, 7}},  {4, {1, 3, 100, 90}},
                               {4, {1, 70, 33, 35}}, {4, {3, 6, 1, 1}}, {5, {2, 4, 3, 5, 9}}};

/* Not centred on zero, since sums that cancel have no relative accuracy. */
static dia_value *input_of(dia_graph *g, const shape *s) {
    return NODE(g, add, NULL, random_input(g, DIA_F32, s->rank, s->sizes), FLOATS(g, 0.25F));
}

static void add_node(dia_graph *g, const dia_operator *op, const dia_attribute *attributes, dia_value **inputs,
                     int input_count, int output_count) {
    dia_node *node = dia_graph_add(g, &(dia_node){op, op->name, attributes, input_count, output_count, inputs});
    for (int i = 0; node && i < output_count; i++)
        dia_graph_output(g, node->outputs[i]);
}

OPERATOR_CHECK(reductions) {
    static const dia_operator *const OPS[] = {&dia_op_reduce_sum,       &dia_op_reduce_mean, &dia_op_reduce_max,
                                              &dia_op_reduce_min,       &dia_op_reduce_l1,   &dia_op_reduce_l2,
                                              &dia_op_reduce_sum_square};
    for (int i = 0, turn = 0; i < DIA_COUNT_OF(SHAPES); i++)
        for (int mask = 1; mask < 1 << SHAPES[i].rank; mask++, turn++) {
            const dia_operator *op = OPS[turn % DIA_COUNT_OF(OPS)];
            dia_graph *g = begin_graph("%s of shape %d, axis bits %d", op->name, i, mask);
            int64_t axes[DIA_MAX_RANK];
            int count = 0;
            for (int axis = 0; axis < SHAPES[i].rank; axis++)
                if (mask >> axis & 1)
                    axes[count++] = axis;
            dia_value *x = input_of(g, &SHAPES[i]);
            dia_graph_output(g, DIA_EMIT(g, op, "reduce", DIA_ATTRIBUTES(DIA_INT("keepdims", turn % 2)), x,
                                         dia_graph_ints(g, axes, count)));
            CHECK_GRAPH(g, .tolerance = 2e-6);
        }
    dia_graph *g = begin_graph("global pooling, and a product");
    dia_value *x = input_of(g, &SHAPES[2]);
    dia_graph_output(g, NODE(g, concat, DIA_ATTRIBUTES(DIA_INT("axis", 1)), NODE(g, global_average_pool, NULL, x),
                             NODE(g, global_max_pool, NULL, x)));
    dia_graph_output(g, NODE(g, reduce_prod, NULL, x, INTS(g, 0, 2)));
    CHECK_GRAPH(g, .tolerance = 1e-6);
}

OPERATOR_CHECK(lines) {
    for (int i = 0; i < DIA_COUNT_OF(SHAPES); i++)
        for (int axis = 0; axis < SHAPES[i].rank; axis++) {
            dia_graph *g = begin_graph("shape %d, axis %d", i, axis);
            dia_value *x = random_input(g, DIA_F32, SHAPES[i].rank, SHAPES[i].sizes);
            const dia_attribute *along =
                DIA_ATTRIBUTES(DIA_INT("axis", axis), DIA_INT("keepdims", i % 2),
                               DIA_INT("select_last_index", axis % 2), DIA_INT("p", 1 + i % 2));
            dia_graph_output(g,
                             DIA_EMIT(g, (i + axis) % 3 ? &dia_op_softmax : &dia_op_log_softmax, "softmax", along, x));
            dia_graph_output(g, DIA_EMIT(g, (i + axis) % 2 ? &dia_op_arg_max : &dia_op_arg_min, "index", along, x));
            dia_graph_output(g, NODE(g, lp_normalization, along, NODE(g, relu, NULL, x)));
            CHECK_GRAPH(g, .tolerance = 3e-6);
        }
}

OPERATOR_CHECK(normalizations) {
    for (int i = 0; i < DIA_COUNT_OF(SHAPES); i++) {
        const shape *s = &SHAPES[i];
        dia_graph *g = begin_graph("shape %d", i);
        dia_value *x = input_of(g, s), *scale = random_constant(g, DIA_F32, 1, s->sizes + 1),
                  *bias = random_constant(g, DIA_F32, 1, s->sizes + 1);
        const dia_attribute *settings =
            DIA_ATTRIBUTES(DIA_REAL("epsilon", 0.01), DIA_INT("num_groups", 2 - s->sizes[1] % 2),
                           DIA_INT("axis", i % s->rank), DIA_INT("size", 2 + i), DIA_REAL("alpha", 2));
        dia_graph_output(g, NODE(g, relu, NULL, NODE(g, instance_normalization, settings, x, scale, bias)));
        dia_graph_output(g, NODE(g, add, NULL, NODE(g, instance_normalization, settings, x, bias, scale), x));
        dia_graph_output(g, NODE(g, sigmoid, NULL, NODE(g, group_normalization, settings, x, scale, bias)));
        dia_graph_output(g, NODE(g, lrn, settings, x));
        dia_value *gain = random_constant(g, DIA_F32, s->rank - i % s->rank, s->sizes + i % s->rank);
        add_node(g, &dia_op_layer_normalization, dia_copy_attributes(&g->arena, settings),
                 (dia_value *[]){x, gain, gain}, 2 + i % 2, i % 3 ? 1 : 3);
        CHECK_GRAPH(g, .tolerance = 3e-6);
    }
    dia_graph *g = begin_graph("a mean far above the deviation");
    dia_value *x = NODE(g, add, NULL, input_of(g, &SHAPES[3]), FLOATS(g, 1000));
    dia_graph_output(g, NODE(g, instance_normalization, NULL, x, FLOATS(g, 1, 1, 1), FLOATS(g, 0, 0, 0)));
    CHECK_GRAPH(g, .tolerance = 1e-4);
}

OPERATOR_CHECK(pooling) {
    for (int i = 0; i < 72; i++) {
        shape s = SHAPES[1 + i / 2 % (DIA_COUNT_OF(SHAPES) - 1)];
        int rank = s.rank - 2;
        int64_t kernel[3], strides[3], dilations[3], pads[6];
        s.sizes[1] = i % 7 ? dia_min(s.sizes[1], 20) : 1;
        for (int axis = 0; axis < rank; axis++) {
            kernel[axis] = random_int(1, 3);
            strides[axis] = random_int(1, 3);
            dilations[axis] = random_int(1, 2);
            pads[axis] = random_int(0, 2);
            pads[rank + axis] =
                dia_max(random_int(0, 2), (kernel[axis] - 1) * dilations[axis] + 1 - s.sizes[axis + 2] - pads[axis]);
        }
        dia_graph *g = begin_graph("case %d, kernel %s", i, dia_list_text(kernel, rank).text);
        const dia_attribute *window =
            DIA_ATTRIBUTES(DIA_INTS("kernel_shape", kernel, rank), DIA_INTS("strides", strides, rank),
                           DIA_INTS("dilations", dilations, rank), DIA_INTS("pads", pads, 2 * rank),
                           DIA_INT("ceil_mode", i / 12 % 2), DIA_INT("count_include_pad", i / 24 % 2));
        dia_graph_output(g, DIA_EMIT(g, i % 2 ? &dia_op_max_pool : &dia_op_average_pool, "pool", window,
                                     random_input(g, DIA_F32, s.rank, s.sizes)));
        CHECK_GRAPH(g, .tolerance = i % 2 ? 0 : 1e-6);
    }
}

OPERATOR_CHECK(recurrences) {
    static const char *const DIRECTIONS[] = {"forward", "reverse", "bidirectional"};
    for (int i = 0; i < 24; i++) {
        const dia_operator *op = i >= 18 ? &dia_op_rnn : i / 3 % 3 ? &dia_op_gru : &dia_op_lstm;
        bool is_lstm = op == &dia_op_lstm, is_batch_first = i % 2;
        int64_t steps = random_int(1, 15), batch = i % 4 ? random_int(1, 3) : 27, hidden = random_int(1, 20);
        int64_t directions = i % 3 == 2 ? 2 : 1, rows = op->variant * hidden;
        dia_graph *g = begin_graph("case %d, %" PRId64 " units", i, hidden);
        dia_value *inputs[7] = {
            random_input(g, DIA_F32, SHAPE(is_batch_first ? batch : steps, is_batch_first ? steps : batch, 5))};
        inputs[1] = random_constant(g, DIA_F32, SHAPE(directions, rows, 5));
        inputs[2] =
            NODE(g, mul, NULL, (i % 5 ? random_constant : random_input)(g, DIA_F32, SHAPE(directions, rows, hidden)),
                 FLOATS(g, 0.3F));
        inputs[3] = i % 7 ? random_constant(g, DIA_F32, SHAPE(directions, 2 * rows)) : NULL;
        for (int state = 0; i >= 9 && state <= is_lstm; state++)
            inputs[5 + state] = random_input(
                g, DIA_F32, SHAPE(is_batch_first ? batch : directions, is_batch_first ? directions : batch, hidden));
        const dia_attribute *settings =
            DIA_ATTRIBUTES(DIA_TEXT("direction", DIRECTIONS[i % 3]), DIA_INT("layout", is_batch_first),
                           DIA_INT("linear_before_reset", i / 3 % 3 == 1));
        add_node(g, op, settings, inputs, 6 + is_lstm, i % 5 == 1 ? 1 : 2 + is_lstm);
        CHECK_GRAPH(g, .tolerance = 3e-6);
    }
}

OPERATOR_CHECK(recurrences_by_units) {
    for (int i = 0; i < 3; i++) {
        const dia_operator *op = i == 1 ? &dia_op_gru : &dia_op_lstm;
        int64_t directions = i == 2 ? 2 : 1, hidden = 139, rows = op->variant * hidden;
        dia_graph *g = begin_graph("case %d", i);
        dia_value *inputs[] = {
            random_input(g, DIA_F32, SHAPE(3, 4, 5)), random_constant(g, DIA_F32, SHAPE(directions, rows, 5)),
            NODE(g, mul, NULL, random_constant(g, DIA_F32, SHAPE(directions, rows, hidden)), FLOATS(g, 0.1F))};
        add_node(g, op,
                 DIA_ATTRIBUTES(DIA_TEXT("direction", i == 2 ? "bidirectional" : "reverse"),
                                DIA_INT("linear_before_reset", 1)),
                 inputs, 3, i == 1 ? 2 : 3);
        CHECK_GRAPH(g, .tolerance = 3e-6);
    }
}

OPERATOR_CHECK(stft) {
    static const int64_t LENGTHS[] = {1, 16, 21, 100, 101, 128};
    for (int i = 0; i < 2 * DIA_COUNT_OF(LENGTHS); i++) {
        int64_t length = LENGTHS[i / 2];
        dia_graph *g = begin_graph("length %" PRId64 ", %s", length, i % 2 ? "complex" : "real");
        dia_value *signal = random_input(g, DIA_F32, SHAPE(2, 300, 1 + i % 2));
        dia_graph_output(g, NODE(g, stft, DIA_ATTRIBUTES(DIA_INT("onesided", i % 2 == 0)), signal, INTS(g, 1 + i),
                                 i % 3 ? random_constant(g, DIA_F32, SHAPE(length)) : NULL, INTS(g, length)));
        CHECK_GRAPH(g, .tolerance = 1e-6);
    }
}

OPERATOR_CHECK(grid_sample) {
    for (int i = 0; i < 12; i++) {
        dia_graph *g = begin_graph("case %d", i);
        dia_value *x = random_input(g, DIA_F32, SHAPE(2, 1 + i / 4 * (i / 4) * (i / 4) * 2, 9, 6));
        dia_value *grid = NODE(g, mul, NULL, random_input(g, DIA_F32, SHAPE(2, 50, 61, 2)), FLOATS(g, 1.3F));
        dia_graph_output(g, NODE(g, grid_sample,
                                 DIA_ATTRIBUTES(DIA_INT("align_corners", i % 2),
                                                DIA_TEXT("padding_mode", i & 2 ? "border" : "zeros")),
                                 x, grid));
        CHECK_GRAPH(g, .tolerance = 3e-6);
    }
}
