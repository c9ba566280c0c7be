/* An operator whose data decides a size fills the start of a buffer of the largest, and gives the count as one more
 * output. The importer slices the buffer by that count, which is an ordinary cut between stages. */

#include "ops/checks.h"

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    DIA_TRY(dia_set_output(call, 0, DIA_I64, 2, (int64_t[]){x->rank, dia_tensor_count(x)}));
    return dia_set_output(call, 1, DIA_I64, 1, (int64_t[]){1});
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    int64_t *places = call->outputs[0].data, index[DIA_MAX_RANK] = {0}, count = dia_tensor_count(x), found = 0;
    for (int64_t i = 0; i < count; i++, dia_next_index(index, x->shape, x->rank)) {
        if (x->dtype == DIA_BOOL ? !((const uint8_t *)x->data)[i] : dia_get_real(x, i) == 0)
            continue;
        for (int axis = 0; axis < x->rank; axis++)
            places[axis * count + found] = index[axis];
        found++;
    }
    dia_set_int(&call->outputs[1], 0, found);
    return DIA_OK;
}

const dia_operator dia_op_non_zero = {"NonZero", 1, 1, 2, "", .infer = infer, .reference = reference};
