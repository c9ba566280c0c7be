#include "cpu/conv/integers.h"

#include "cpu/lowering_state.h"
#include "ops/integer_products.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

static dia_value *zero_point(const dia_node *node, int factor) {
    return DIA_X_ZERO + factor < node->input_count ? node->inputs[DIA_X_ZERO + factor] : NULL;
}

/* A list has a value for each output of all groups, or of one. */
static void give_zero_points(dia_lowering *lowering, const dia_node *node, dia_conv_problem *p, bool is_swapped) {
    p->x_zero = dia_lower_input(lowering, zero_point(node, is_swapped));
    p->x_zero.tensor.rank = 0;
    p->weight_zero = dia_lower_dense_input(lowering, zero_point(node, !is_swapped), NULL);
    int64_t count = dia_tensor_count(&p->weight_zero.tensor);
    p->weight_zero.tensor = (dia_tensor){
        NULL, p->weight.tensor.dtype, 2, {p->groups, p->outputs}, {count > p->outputs ? p->outputs : 0, count > 1}};
}

typedef struct byte_run {
    int64_t count, middle;
} byte_run;

static dia_status scan_weights(const dia_cpu_task *task) {
    enum { BLOCK = 64 };
    const byte_run *run = task->params;
    const uint8_t *bytes = task->data[0], lowest = (uint8_t)(run->middle - DIA_SEVEN_BIT_WEIGHT);
    uint8_t is_outside = 0;
    int64_t i = 0;
    for (; i + BLOCK <= run->count && !is_outside; i += BLOCK)
        for (int k = 0; k < BLOCK; k++)
            is_outside |= (uint8_t)(bytes[i + k] - lowest) > 2 * DIA_SEVEN_BIT_WEIGHT;
    for (; i < run->count && !is_outside; i++)
        is_outside = (uint8_t)(bytes[i] - lowest) > 2 * DIA_SEVEN_BIT_WEIGHT;
    *(float *)task->data[1] = is_outside ? 0 : 1;
    return DIA_OK;
}

/* The answer is kept with the packed weights, so that a new plan does not read them again. */
static bool has_seven_bits(dia_lowering *lowering, const dia_value *value) {
    dia_cpu_view weight = dia_lower_input(lowering, value);
    int order[DIA_MAX_RANK];
    dia_memory_order(&weight.tensor, order);
    if (!dia_view_constant(&weight) || !dia_is_dense(&weight.tensor, order))
        return false;
    byte_run run = {dia_tensor_count(&weight.tensor), weight.tensor.dtype == DIA_U8 ? 128 : 0};
    dia_cpu_view answer =
        dia_lower_derived(lowering, &(dia_step_request){"scan", scan_weights, &run, sizeof run, &weight, 1, 0, 1}, 1);
    const float *fits = dia_view_constant(&answer);
    return fits && *fits != 0;
}

static dia_cpu_view x_as_floats(dia_lowering *lowering, const dia_conv_problem *p, const int *order) {
    dia_tensor like = p->x.tensor;
    like.dtype = DIA_F32;
    dia_cpu_view floats = dia_lower_temporary(lowering, &like, order);
    const void *zero = dia_view_constant(&p->x_zero);
    dia_chain chain = {
        2,
        3,
        {{DIA_FN_DEQUANTISE, 0, 0, 1}, {DIA_FN_DEQUANTISE, 1, 1, 1}, {DIA_FN_SUB, DIA_LINK_SLOT(0), DIA_LINK_SLOT(1)}}};
    if (zero || !p->x_zero.buffer) {
        chain.operand_count = chain.link_count = 1;
        chain.links[0].beta = zero ? dia_get_real(&(dia_tensor){(void *)zero, p->x.tensor.dtype}, 0) : 0;
    }
    dia_lower_chain(lowering, &floats, &chain, (dia_cpu_view[]){p->x, p->x_zero});
    if (lowering->graph->status == DIA_OK)
        lowering->steps[lowering->step_count - 1]->derives = true;
    return floats;
}

typedef struct weight_step {
    int64_t shape[DIA_CONV_RANK], strides[DIA_CONV_RANK], zero_strides[2], dtype;
} weight_step;

static dia_status subtract_zero_points(const dia_cpu_task *task) {
    const weight_step *step = task->params;
    const uint8_t *weights = task->data[0], *zeros = task->data[1];
    float *to = task->data[2];
    int64_t index[DIA_MAX_RANK] = {0};
    int sign = step->dtype == DIA_I8 ? 128 : 0;
    do {
        int zero = zeros ? zeros[dia_offset_of(index, step->zero_strides, 2)] : 0;
        *to++ = (float)((weights[dia_offset_of(index, step->strides, DIA_CONV_RANK)] ^ sign) - (zero ^ sign));
    } while (dia_next_index(index, step->shape, DIA_CONV_RANK));
    return DIA_OK;
}

static dia_cpu_view weight_as_floats(dia_lowering *lowering, const dia_conv_problem *p) {
    weight_step step = {.dtype = p->weight.tensor.dtype};
    memcpy(step.shape, p->weight.tensor.shape, sizeof step.shape);
    memcpy(step.strides, p->weight.tensor.strides, sizeof step.strides);
    memcpy(step.zero_strides, p->weight_zero.tensor.strides, sizeof step.zero_strides);
    dia_cpu_view floats =
        dia_lower_derived(lowering,
                          &(dia_step_request){"weights as floats", subtract_zero_points, &step, sizeof step,
                                              (dia_cpu_view[]){p->weight, p->weight_zero}, 2, 0, 1},
                          dia_tensor_count(&p->weight.tensor));
    floats.tensor = dia_tensor_dense(DIA_F32, DIA_CONV_RANK, step.shape, NULL);
    return floats;
}

/* Winograd's transforms in floats would round. */
static const dia_conv_method *direct_method(dia_lowering *lowering, const dia_conv_problem *floats) {
    bool avoided = lowering->target.avoids_winograd;
    lowering->target.avoids_winograd = true;
    const dia_conv_method *method = dia_choose_conv_method(lowering, floats);
    lowering->target.avoids_winograd = avoided;
    return method;
}

const dia_conv_method *dia_choose_integer_method(dia_lowering *lowering, const dia_node *node,
                                                 dia_conv_problem *problem, bool is_swapped) {
    give_zero_points(lowering, node, problem, is_swapped);
    problem->has_seven_bits = has_seven_bits(lowering, node->inputs[!is_swapped]);
    int order[DIA_MAX_RANK];
    dia_memory_order(&problem->x.tensor, order);
    dia_conv_problem floats = *problem;
    floats.x.tensor.dtype = floats.weight.tensor.dtype = DIA_F32;
    floats.x_zero = floats.weight_zero = (dia_cpu_view){0};
    dia_make_dense(&floats.x.tensor, order);
    const dia_conv_method *method = dia_choose_conv_method(lowering, problem),
                          *other = direct_method(lowering, &floats);
    double converting = dia_copying_cycles(dia_lowering_kernels(lowering)) * (double)dia_tensor_count(&floats.x.tensor);
    bool may_convert = other && dia_view_constant(&problem->weight) &&
                       dia_largest_sum(node, node->inputs[0], zero_point(node, 0), node->inputs[1],
                                       zero_point(node, 1)) <= DIA_LARGEST_EXACT_FLOAT;
    if (method && !(may_convert && converting + other->cost(lowering, &floats) < method->cost(lowering, problem)))
        return method;
    if (!other) {
        dia_graph *graph = lowering->graph;
        graph->status = dia_fail(&graph->error, DIA_ERROR_LIMIT, "the product is too large");
        dia_node_blame(node, &graph->error);
        return NULL;
    }
    floats.x = x_as_floats(lowering, problem, order);
    floats.weight = weight_as_floats(lowering, problem);
    *problem = floats;
    return other;
}

void dia_lower_integer_problem(dia_lowering *lowering, const dia_conv_problem *problem, const dia_conv_method *method) {
    if (!dia_has_typed_chain(problem) || dia_is_integer_problem(problem) || method == &dia_conv_by_channels) {
        method->lower(lowering, problem);
        return;
    }
    int order[DIA_MAX_RANK];
    dia_conv_problem sums = *problem;
    dia_memory_order(&problem->y.tensor, order);
    sums.y.tensor.dtype = DIA_F32;
    sums.operands[0] = sums.y = dia_lower_temporary(lowering, &sums.y.tensor, order);
    sums.chain = (dia_chain){1};
    method->lower(lowering, &sums);
    dia_lower_chain(lowering, &problem->y, &problem->chain, sums.operands);
}
