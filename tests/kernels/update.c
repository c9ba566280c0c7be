/* The operators of an update. */

#include "ops/update.h"
#include "operators.h"

#include <math.h>

static void add_descent(dia_graph *g, int states, int64_t count, float factor) {
    const dia_descent rules[] = {{0}, {0.5F, 0.01F, 0.9F, 0.1F, 0.99F, 0.01F, 0.999F, 0.1F, 1.5F, 1e-3F, 0.25F}};
    dia_value *inputs[DIA_DESCENT_INPUTS] = {0};
    for (int k = 0; k < states; k++)
        inputs[k] = random_input(g, DIA_F32, SHAPE(count));
    if (states > DIA_DESCENT_SECOND)
        inputs[DIA_DESCENT_SECOND] = NODE(g, abs, NULL, inputs[DIA_DESCENT_SECOND]);
    inputs[DIA_DESCENT_GRADIENT] = random_input(g, DIA_F32, SHAPE(count));
    inputs[DIA_DESCENT_RULES] =
        float_list(g, (const float *)rules, DIA_COUNT_OF(rules) * (int)(sizeof *rules / sizeof(float)));
    inputs[DIA_DESCENT_FACTOR] = FLOATS(g, factor);
    static const dia_attribute ROW[] = {DIA_INT("row", 1), {0}};
    const dia_node *node = dia_graph_add(
        g, &(dia_node){&dia_op_descent, "descent", ROW, DIA_DESCENT_INPUTS, DIA_DESCENT_STATES, inputs, inputs});
    for (int k = 0; node && k < states; k++)
        dia_graph_output(g, node->outputs[k]);
}

OPERATOR_CHECK(descent) {
    for (int states = 1; states <= DIA_DESCENT_STATES; states++)
        for (int is_finite = 0; is_finite < 2; is_finite++) {
            dia_graph *g = begin_graph("%d states, with %s gradients", states, is_finite ? "finite" : "spoilt");
            add_descent(g, states, states == DIA_DESCENT_STATES ? 9001 : 37, is_finite ? 0.5F : NAN);
            CHECK_GRAPH(g, .tolerance = is_finite ? 1e-6 : 0, .kernel = "descent");
        }
}
