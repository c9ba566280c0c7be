#include "ops/matmul.h"
#include "cpu/lower/conv.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/product.h"

bool dia_gpu_lower_matmul(dia_lowering *lowering, const dia_node *node) {
    const dia_value *output = node->outputs[0];
    dia_cpu_view factors[2];
    for (int i = 0; i < 2; i++) {
        factors[i] = dia_lower_input(lowering, node->inputs[i]);
        factors[i].tensor = dia_as_matrices(node, &factors[i].tensor, i);
    }
    dia_tensor stack;
    dia_product_shape(factors[0].tensor, factors[1].tensor, &stack);
    int rows = stack.rank - 2, columns = stack.rank - 1;
    for (int i = 0; i < 2; i++) {
        dia_tensor like = stack, *factor = &factors[i].tensor;
        like.shape[columns - i] = factor->shape[factor->rank - 1 - i];
        *factor = dia_broadcast(factor, &like);
    }
    dia_conv_problem fused = {0};
    dia_gather_matmul_chain(lowering, node, &fused);
    fused.operands[0] = dia_lower_output(lowering, output, NULL);
    for (int i = 0; i < fused.chain.operand_count; i++) {
        fused.operands[i].tensor = dia_broadcast(&fused.operands[i].tensor, &output->tensor);
        dia_reshape(&fused.operands[i].tensor, stack.rank, stack.shape);
    }
    dia_gpu_product p = {factors[0], factors[1], &fused.chain, fused.operands};
    const int64_t *a = p.a.tensor.strides, *b = p.b.tensor.strides;
    /* Matrices that meet the same right factor are more rows of one product. */
    for (int axis = 0; axis <= rows; axis++) {
        bool is_batch = axis < rows && b[axis];
        int64_t *steps = dia_product_add_axis(&p, is_batch ? DIA_BATCH : DIA_ROWS, stack.shape[axis], axis);
        steps[DIA_A_ADDRESS] = a[axis];
        steps[DIA_B_ADDRESS] = is_batch ? b[axis] : 0;
    }
    dia_product_add_axis(&p, DIA_COLUMNS, stack.shape[columns], columns)[DIA_B_ADDRESS] = b[columns];
    int64_t *term = dia_product_add_axis(&p, DIA_SUMMED, p.a.tensor.shape[columns], -1);
    term[DIA_A_ADDRESS] = a[columns];
    term[DIA_B_ADDRESS] = b[rows];
    dia_gpu_lower_product(lowering, &p);
    return true;
}
