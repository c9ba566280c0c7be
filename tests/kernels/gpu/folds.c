/* Shapes and values that matter to the shaders of reductions, normalisations and attention. Each case runs often enough
 * to meet both layouts and both kinds of adapter. */

#include "gpu/table.h"
#include "ops/batch_norm.h"
#include "ops/tiled_attention.h"

#include <math.h>

enum { TURNS = 3 };

static dia_value *values_around(dia_graph *g, double centre, double spread, int rank, const int64_t *shape) {
    dia_value *x = random_input(g, DIA_F32, rank, shape);
    for (int64_t i = 0; i < dia_tensor_count(&x->tensor); i++)
        dia_set_real(elements_of(g, x), i, centre + random_real(-spread, spread));
    return x;
}

/* The floats here are 1/16 apart, so a mean that is rounded to one of them is off by a twentieth of the deviation. */
GPU_CHECK(statistics_of_a_large_mean) {
    for (int i = 0; i < TURNS; i++) {
        dia_graph *g = begin_graph("turn %d", i);
        dia_value *inputs[DIA_BN_INPUTS] = {values_around(g, i == 1 ? -1048576 : 1e6, 1, SHAPE(2, 4, 50, 201))};
        for (int k = DIA_BN_GAMMA; k < DIA_BN_INPUTS; k++)
            inputs[k] = FLOATS(g, 1, 0.5F, 2, 1);
        const dia_attribute *training = dia_copy_attributes(&g->arena, DIA_ATTRIBUTES(DIA_INT("training_mode", 1)));
        dia_node *norm =
            dia_graph_add(g, &(dia_node){&dia_op_batch_normalization, "norm", training, DIA_BN_INPUTS, 3, inputs});
        dia_graph_output(g, norm->outputs[DIA_BN_Y]);
        dia_graph_output(g, norm->outputs[DIA_BN_RUNNING_VAR]);
        dia_graph_output(g, NODE(g, instance_normalization, NULL, inputs[0], inputs[1], inputs[2]));
        CHECK_GRAPH(g, .tolerance = 1e-6);
    }
}

/* Rows in which values tie, are infinite or are NaN, early and late. */
GPU_CHECK(folds_of_special_values) {
    static const float SPECIAL[] = {NAN, INFINITY, -INFINITY, 7};
    for (int i = 0; i < TURNS; i++) {
        dia_graph *g = begin_graph("turn %d", i);
        int64_t length = i == 1 ? 37 : 1100;
        dia_value *x = random_input(g, DIA_F32, SHAPE(6, length));
        for (int row = 0; row < DIA_COUNT_OF(SPECIAL); row++)
            for (int64_t k = row; k < length; k += length / 2)
                dia_set_real(elements_of(g, x), row * length + k, SPECIAL[row]);
        for (int64_t k = 0; k < length; k++)
            dia_set_real(elements_of(g, x), 4 * length + k, -INFINITY);
        const dia_attribute *along = DIA_ATTRIBUTES(DIA_INT("axis", 1), DIA_INT("select_last_index", i % 2));
        dia_graph_output(g, NODE(g, arg_max, along, x));
        dia_graph_output(g, NODE(g, arg_min, along, x));
        dia_graph_output(g, NODE(g, reduce_min, NULL, x, INTS(g, 1)));
        dia_graph_output(g, DIA_EMIT(g, i % 2 ? &dia_op_softmax : &dia_op_log_softmax, "softmax", along, x));
        CHECK_GRAPH(g, .tolerance = 2e-6);
    }
}

/* Heads too wide for a thread's registers, keys in several parts, and queries that see nothing or a NaN. */
GPU_CHECK(attention_in_slices_and_parts) {
    for (int i = 0; i < 2 * TURNS; i++) {
        bool is_wide = i < TURNS;
        dia_graph *g = begin_graph("turn %d", i);
        int64_t keys = is_wide ? 6 : 150, size = is_wide ? 260 : 8;
        dia_attention_form form = dia_plain_attention(0.2);
        dia_value *inputs[DIA_ATTENTION_INPUTS] = {random_input(g, DIA_F32, SHAPE(1, 5, size)),
                                                   random_input(g, DIA_F32, SHAPE(1, size, keys)),
                                                   random_input(g, DIA_F32, SHAPE(1, keys, is_wide ? 132 : 4))};
        if (!is_wide) {
            form.guard = (dia_attention_guard)(i - TURNS);
            form.edits[form.edit_count++] = DIA_FN_ADD;
            inputs[DIA_ATTENTION_TERMS] = random_input(g, DIA_F32, SHAPE(1, 5, keys));
            const dia_tensor *mask = elements_of(g, inputs[DIA_ATTENTION_TERMS]);
            for (int64_t k = 0; k < keys + 100; k++)
                dia_set_real(mask, k, -INFINITY);
            dia_set_real(mask, 2 * keys + 70, NAN);
            dia_set_real(mask, 3 * keys + 3, INFINITY);
        }
        dia_graph_output(g, dia_emit_tiled_attention(g, "attention", &form, inputs));
        CHECK_GRAPH(g, .tolerance = 2e-6);
    }
}
