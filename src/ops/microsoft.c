#include "ops/microsoft.h"

#include "ops/definition.h"
#include "ops/lines.h"

void dia_order_of_matrices(int rank, bool rows_first, bool transposed, int64_t *order) {
    for (int axis = 0; axis < rank; axis++) {
        int place = transposed && rank > 1 && axis >= rank - 2 ? 2 * rank - 3 - axis : axis;
        order[place] = rows_first && axis < rank - 1 ? (axis + 1) % (rank - 1) : axis;
    }
}

static dia_status as_matrices(dia_backward *b, const dia_call *call, dia_value **results) {
    int64_t order[DIA_MAX_RANK];
    dia_order_of_matrices(call->inputs[0].rank, dia_int_attribute(call->node, "rows_first", 0),
                          dia_int_attribute(call->node, "transposed", 0), order);
    results[0] = dia_transposed(b, b->x[0], order);
    return DIA_OK;
}

const dia_operator dia_op_as_matrices = {"AsMatrices", 1, 1, 1, "rows_first:i transposed:i", .define = as_matrices};

/* The axes from `axis` on make a row. Each row of the bias serves a run of rows, or else the rows take them in turn. */
static dia_status bias_softmax(dia_backward *b, const dia_call *call, dia_value **results) {
    const dia_tensor *x = &call->inputs[0], *bias = &call->inputs[1];
    int axis = 0;
    DIA_TRY(dia_check_axis_attribute(call, 1, &axis));
    int64_t count = dia_tensor_count(x), terms = dia_tensor_count(bias), width = dia_shape_product(x, axis, x->rank);
    results[0] = b->x[0];
    if (!count)
        return DIA_OK;
    if (!terms || terms % width || count % terms)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "\"%s\" of shape %s has no rows to repeat over \"%s\" of shape %s", dia_input_name(call, 1),
                        dia_shape_of(bias).text, dia_input_name(call, 0), dia_shape_of(x).text);
    int repeated = dia_int_attribute(call->node, "is_inner_broadcast", 0) != 0;
    int64_t shape[] = {terms / width, terms / width, width};
    shape[repeated] = 1;
    dia_value *rows = dia_reshaped(b, b->x[1], 3, shape);
    shape[repeated] = count / terms;
    dia_value *sum = DIA_BUILD(b, add, NULL, dia_reshaped(b, b->x[0], 3, shape), rows);
    results[0] = dia_reshaped_like(b, DIA_BUILD(b, softmax, NULL, sum), b->x[0], 0);
    return DIA_OK;
}

const dia_operator dia_op_bias_softmax = {"BiasSoftmax",         2, 2, 1, "axis:i is_inner_broadcast:i",
                                          .define = bias_softmax};
