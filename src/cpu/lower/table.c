#include "cpu/lower/lowerings.h"
#include "ops/ops.h"
#include "passes/passes.h"

static const struct {
    const dia_operator *op;
    dia_lower_function *lower;
} LOWERINGS[] = {
    {&dia_op_concat, dia_lower_concat},
    {&dia_op_elementwise, dia_lower_elementwise},
};

dia_lower_function *dia_find_lowering(const dia_operator *op) {
    for (int i = 0; i < DIA_COUNT_OF(LOWERINGS); i++)
        if (LOWERINGS[i].op == op)
            return LOWERINGS[i].lower;
    return op->view ? dia_lower_view : NULL;
}
