/* A matrix product is a convolution with one tap. One factor is its weight, and a stack of those its groups. */

#include "ops/matmul.h"
#include "cpu/conv/integers.h"
#include "cpu/lower/conv.h"
#include "cpu/lower/lowerings.h"
#include "graph/traits.h"
#include "ops/integer_products.h"
#include "tensor/element.h"

typedef struct mapping {
    dia_tensor product; /* the stack of results, with vectors as matrices */
    int64_t stack;
    bool is_swapped; /* the left factor is the weight, so the product is transposed */
    bool has_groups;
} mapping;

/* A stack of matrices as [stack, rows, columns], copied first if its strides do not allow that. */
static dia_cpu_view flatten(dia_lowering *lowering, dia_cpu_view view, const mapping *m) {
    dia_tensor like = m->product;
    like.dtype = view.tensor.dtype;
    int64_t shape[] = {m->stack, view.tensor.shape[view.tensor.rank - 2], view.tensor.shape[view.tensor.rank - 1]};
    like.shape[like.rank - 2] = shape[1];
    like.shape[like.rank - 1] = shape[2];
    view.tensor = dia_broadcast(&view.tensor, &like);
    if (!dia_reshape(&view.tensor, 3, shape)) {
        dia_cpu_view spread = view;
        view = dia_lower_temporary(lowering, &like, NULL);
        dia_lower_copy(lowering, &view, &spread);
        dia_reshape(&view.tensor, 3, shape);
    }
    if (m->is_swapped)
        view.tensor = dia_permuted(&view.tensor, (int[]){0, 2, 1});
    return view;
}

/* Rows are pixels and columns are channels. */
static dia_cpu_view as_picture(dia_lowering *lowering, dia_cpu_view view, const mapping *m) {
    view = flatten(lowering, view, m);
    const int64_t *shape = view.tensor.shape;
    dia_reshape(&view.tensor, DIA_CONV_RANK, (int64_t[]){1, 1, 1, shape[0], shape[1], shape[2]});
    view.tensor = dia_permuted(&view.tensor, m->has_groups ? (int[]){0, 3, 5, 1, 2, 4} : (int[]){0, 1, 5, 2, 3, 4});
    return view;
}

static dia_cpu_view as_weight(dia_lowering *lowering, dia_cpu_view view, const mapping *m) {
    view = flatten(lowering, view, m);
    dia_view_narrow(&view, 0, 0, m->has_groups ? m->stack : 1, 1);
    const int64_t *shape = view.tensor.shape;
    dia_reshape(&view.tensor, DIA_CONV_RANK, (int64_t[]){shape[0], shape[1], shape[2], 1, 1, 1});
    view.tensor = dia_permuted(&view.tensor, (int[]){0, 2, 1, 3, 4, 5});
    return view;
}

/* A view of the node's output, or of an operand that broadcasts to it, with the product's shape. */
static dia_cpu_view as_result(dia_lowering *lowering, dia_cpu_view view, const dia_tensor *output, const mapping *m) {
    view.tensor = dia_broadcast(&view.tensor, output);
    dia_reshape(&view.tensor, m->product.rank, m->product.shape);
    return as_picture(lowering, view, m);
}

/* Appends a link that multiplies `slot` by a number, unless that is 1, and returns the result's slot. */
static uint8_t scale_slot(dia_lowering *lowering, dia_conv_problem *problem, uint8_t slot, double factor) {
    float *number = factor == 1 ? NULL : dia_lower_alloc(lowering, 1, sizeof *number);
    if (!number)
        return slot;
    *number = (float)factor;
    dia_chain *chain = &problem->chain;
    problem->operands[chain->operand_count] = dia_lower_constant(lowering, &(dia_tensor){number, DIA_F32});
    chain->links[chain->link_count] = (dia_link){DIA_FN_MUL, slot, (uint8_t)chain->operand_count++};
    return (uint8_t)DIA_LINK_SLOT(chain->link_count++);
}

void dia_gather_matmul_chain(dia_lowering *lowering, const dia_node *node, dia_conv_problem *problem) {
    dia_chain *chain = &problem->chain;
    chain->operand_count = 1;
    double beta = dia_real_attribute(node, "beta", 1);
    uint8_t sum = scale_slot(lowering, problem, 0, dia_product_factor(node));
    if (dia_node_input(node, 2) && dia_takes_weight(node, 2) && beta != 0) {
        problem->operands[chain->operand_count] = dia_lower_input(lowering, node->inputs[2]);
        uint8_t added = scale_slot(lowering, problem, (uint8_t)chain->operand_count++, beta);
        chain->links[chain->link_count++] = (dia_link){DIA_FN_ADD, sum, added};
    }
    dia_lower_append_fusion(lowering, chain, problem->operands);
}

/* The weight is packed, so it had best be a constant, or else one matrix for many rows, or the smaller factor. Only it
 * can have many zero points. */
static bool should_swap(const dia_node *node, const dia_cpu_view *factors) {
    if (dia_node_input(node, DIA_WEIGHT_ZERO) && dia_tensor_count(dia_node_input(node, DIA_WEIGHT_ZERO)) > 1)
        return false;
    bool is_constant[] = {dia_view_constant(&factors[0]), dia_view_constant(&factors[1])};
    if (is_constant[0] != is_constant[1])
        return is_constant[0];
    const dia_tensor *left = &factors[0].tensor, *right = &factors[1].tensor;
    if (!is_constant[0] && dia_shape_product(right, 0, right->rank - 2) == 1 &&
        dia_shape_product(left, 0, left->rank - 1) > 1)
        return false;
    return 2 * dia_tensor_count(&factors[0].tensor) < dia_tensor_count(&factors[1].tensor);
}

bool dia_lower_matmul(dia_lowering *lowering, const dia_node *node) {
    const dia_value *output = node->outputs[0];
    bool is_integer = dia_is_byte(dia_node_input(node, 0)->dtype);
    if (!is_integer && output->tensor.dtype != DIA_F32)
        return false;
    dia_cpu_view factors[2];
    for (int i = 0; i < 2; i++) {
        factors[i] = dia_lower_input(lowering, node->inputs[i]);
        factors[i].tensor = dia_as_matrices(node, &factors[i].tensor, i);
    }
    mapping m = {.is_swapped = should_swap(node, factors)};
    dia_product_shape(factors[0].tensor, factors[1].tensor, &m.product);
    m.stack = dia_shape_product(&m.product, 0, m.product.rank - 2);
    const dia_cpu_view *weight = &factors[!m.is_swapped];
    m.has_groups = dia_shape_product(&weight->tensor, 0, weight->tensor.rank - 2) > 1;
    dia_conv_problem problem = {.x = as_picture(lowering, factors[m.is_swapped], &m),
                                .weight = as_weight(lowering, *weight, &m)};
    problem.y = as_result(lowering, dia_lower_dense_output(lowering, output, NULL), &output->tensor, &m);
    const int64_t *shape = problem.y.tensor.shape;
    problem.grid = dia_pointwise_grid(shape);
    problem.groups = shape[DIA_GROUP];
    problem.inputs = problem.x.tensor.shape[DIA_CHANNEL];
    problem.outputs = shape[DIA_CHANNEL];
    dia_gather_matmul_chain(lowering, node, &problem);
    for (int i = 1; i < problem.chain.operand_count; i++)
        problem.operands[i] = as_result(lowering, problem.operands[i], &output->tensor, &m);
    const dia_conv_method *method = is_integer ? dia_choose_integer_method(lowering, node, &problem, m.is_swapped)
                                               : dia_choose_conv_method(lowering, &problem);
    if (!is_integer)
        method->lower(lowering, &problem);
    else if (method)
        dia_lower_integer_problem(lowering, &problem, method);
    return true;
}
