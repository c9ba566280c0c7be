#include "cpu/conv/post_ops.h"

#include "cpu/conv/moments.h"
#include "cpu/sweep.h"

#include <math.h>
#include <string.h>

static uint8_t place_of(int operand) {
    return (uint8_t)(DIA_X_ZERO_DATA + operand);
}

static bool varies_along(const dia_tensor *tensor, int axis) {
    return tensor->shape[axis] > 1 && tensor->strides[axis];
}

static bool varies_by_pixel(const dia_tensor *tensor) {
    return varies_along(tensor, DIA_SAMPLE) || varies_along(tensor, DIA_DEPTH) || varies_along(tensor, DIA_HEIGHT) ||
           varies_along(tensor, DIA_WIDTH);
}

/* Sets the number, for a constant scalar, or the place, for a list with one value for each channel. */
static bool read_coefficient(const dia_conv_problem *problem, int operand, float *number, uint8_t *place) {
    const dia_cpu_view *view = &problem->operands[operand];
    const float *constant = dia_view_constant(view);
    if (varies_by_pixel(&view->tensor))
        return false;
    if (constant && !varies_along(&view->tensor, DIA_GROUP) && !varies_along(&view->tensor, DIA_CHANNEL))
        *number = *constant;
    else if (dia_has_channels_last(&view->tensor))
        *place = place_of(operand);
    else
        return false;
    return true;
}

/* Whether the `finish` kernel can write y itself. */
static bool stores_late(const dia_post_ops *post_ops) {
    return post_ops->is_late && post_ops->has_channels_last && dia_dtype_size(post_ops->y_type) != 2;
}

static bool peel_unary(const dia_link *link, dia_stage *stage) {
    *stage = (dia_stage){link->function == DIA_FN_CLIP ? DIA_STAGE_CLIP : DIA_STAGE_SLOPE, (float)link->alpha,
                         (float)link->beta};
    if (link->function == DIA_FN_HARD_SWISH)
        stage->kind = DIA_STAGE_HARD_SWISH;
    return link->function == DIA_FN_CLIP || link->function == DIA_FN_LEAKY_RELU || link->function == DIA_FN_HARD_SWISH;
}

static bool take_residual(dia_post_ops *post_ops, const dia_conv_problem *problem, int operand) {
    const dia_tensor *tensor = &problem->operands[operand].tensor;
    if (post_ops->residual || !dia_has_channels_last(tensor) || dia_dtype_size(tensor->dtype) == 2)
        return false;
    post_ops->residual = place_of(operand);
    post_ops->residual_type = tensor->dtype;
    memcpy(post_ops->residual_strides, tensor->strides, sizeof post_ops->residual_strides);
    return true;
}

/* Adds the link, which works on slot `current`, to the epilogue if it can run there. */
static bool peel(dia_post_ops *post_ops, const dia_conv_problem *problem, const dia_link *link, int current,
                 bool allows_residual) {
    int at = post_ops->epilogue.count, other = link->a == current ? link->b : link->a;
    dia_stage stage = {DIA_STAGE_AFFINE, 1, -0.0F, link->function == DIA_FN_SUB ? -1 : 1};
    uint8_t factor = 0, term = 0;
    dia_function function = link->function;
    bool commutes = function == DIA_FN_ADD || function == DIA_FN_MUL;
    if (at == DIA_MAX_STAGES || (link->a != current && !(commutes && link->b == current)))
        return false;
    if (dia_is_binary(function) && (other == 0 || other >= DIA_MAX_OPERANDS))
        return false;
    if (!dia_is_binary(function)) {
        if (!peel_unary(link, &stage))
            return false;
    } else if (function == DIA_FN_MUL || function == DIA_FN_PRELU) {
        stage.kind = function == DIA_FN_MUL ? DIA_STAGE_AFFINE : DIA_STAGE_SLOPE;
        if (!read_coefficient(problem, other, &stage.alpha, &factor))
            return false;
    } else if ((function == DIA_FN_ADD || function == DIA_FN_SUB) &&
               read_coefficient(problem, other, &stage.beta, &term)) {
        stage.beta *= term ? 1 : stage.sign;
        const dia_stage *before = at ? &post_ops->epilogue.stages[at - 1] : NULL;
        if (before && before->kind == DIA_STAGE_AFFINE && !post_ops->terms[at - 1] && before->beta == 0) {
            at--; /* one multiply-add does both */
            stage.alpha = before->alpha;
            factor = post_ops->factors[at];
        }
    } else if (function == DIA_FN_ADD && allows_residual && take_residual(post_ops, problem, other)) {
        stage.kind = DIA_STAGE_RESIDUAL;
    } else {
        return false;
    }
    post_ops->epilogue.stages[at] = stage;
    post_ops->factors[at] = factor;
    post_ops->terms[at] = term;
    post_ops->epilogue.count = at + 1;
    return true;
}

static bool is_read_after(const dia_chain *chain, int link, int slot) {
    for (int i = link + 1; i < chain->link_count; i++)
        if (chain->links[i].a == slot || chain->links[i].b == slot)
            return true;
    return false;
}

static bool joins(const dia_link *link, dia_function function, int a, int b) {
    return link->function == function && ((link->a == a && link->b == b) || (link->a == b && link->b == a));
}

/* The same for the links of quantisation, from number `first` on. Returns how many it took. */
static int peel_quantised(dia_post_ops *post_ops, const dia_conv_problem *problem, int first, int current) {
    const dia_chain *chain = &problem->chain;
    const dia_link *link = &chain->links[first];
    dia_stage *stage = &post_ops->epilogue.stages[post_ops->epilogue.count];
    float scale = (float)link->alpha, zero = (float)link->beta;
    int own = DIA_LINK_SLOT(first), taken = 1;
    bool is_last = first + 1 == chain->link_count;
    if (post_ops->epilogue.count == DIA_MAX_STAGES)
        return 0;
    if (link->a == current && is_read_after(chain, first, current))
        return 0;
    if (link->function == DIA_FN_QUANTISE && link->a == current && isnormal(1 / scale)) {
        /* A chain that stores the result must round it itself. */
        if (is_last && !stores_late(post_ops))
            return 0;
        *stage = (dia_stage){DIA_STAGE_ROUND, 1 / scale, zero};
    } else if (link->function == DIA_FN_DEQUANTISE && link->a == current && post_ops->epilogue.count >= 2 &&
               stage[-1].kind == DIA_STAGE_CLIP && stage[-2].kind == DIA_STAGE_ROUND) {
        stage[-2].beta -= zero;
        stage[-1].alpha -= zero;
        stage[-1].beta -= zero;
        *stage = (dia_stage){DIA_STAGE_AFFINE, scale, -0.0F, 1};
    } else if (link->function == DIA_FN_DEQUANTISE && link->a && link->a < DIA_MAX_OPERANDS && !is_last &&
               problem->operands[link->a].tensor.dtype != DIA_F32 && joins(&link[1], DIA_FN_ADD, current, own) &&
               !is_read_after(chain, first + 1, own) && !is_read_after(chain, first + 1, current) &&
               take_residual(post_ops, problem, link->a)) {
        *stage = (dia_stage){DIA_STAGE_RESIDUAL, scale, zero};
        taken = 2;
    } else {
        return 0;
    }
    post_ops->epilogue.count++;
    return taken;
}

/* The links from `first` on, as a chain of their own with only the operands that they read. */
static void gather_rest(dia_post_chain *rest, const dia_conv_problem *problem, int first, int current) {
    uint8_t slots[DIA_LINK_SLOT(DIA_MAX_LINKS)] = {0};
    rest->chain.operand_count = 1;
    for (int operand = 1; operand < problem->chain.operand_count; operand++) {
        if (!is_read_after(&problem->chain, first - 1, operand))
            continue;
        int own = slots[operand] = (uint8_t)rest->chain.operand_count++;
        rest->places[own] = place_of(operand);
        rest->dtypes[own] = problem->operands[operand].tensor.dtype;
        memcpy(rest->strides[own], problem->operands[operand].tensor.strides, sizeof rest->strides[own]);
    }
    slots[current] = 0;
    for (int i = first; i < problem->chain.link_count; i++) {
        dia_link link = problem->chain.links[i];
        link.a = slots[link.a];
        link.b = slots[link.b];
        slots[DIA_LINK_SLOT(i)] = (uint8_t)DIA_LINK_SLOT(rest->chain.link_count);
        rest->chain.links[rest->chain.link_count++] = link;
    }
}

/* GELU, or x times its sigmoid. Returns the links taken. */
static int peel_gate(dia_post_ops *post_ops, const dia_chain *chain, int first, int current) {
    const dia_link *link = &chain->links[first];
    bool is_silu = link->function == DIA_FN_SIGMOID && first + 1 < chain->link_count &&
                   joins(&link[1], DIA_FN_MUL, current, DIA_LINK_SLOT(first)) &&
                   !is_read_after(chain, first + 1, DIA_LINK_SLOT(first));
    if (post_ops->epilogue.count == DIA_MAX_STAGES || link->a != current ||
        !(is_silu || link->function == DIA_FN_GELU) || is_read_after(chain, first + is_silu, current))
        return 0;
    post_ops->epilogue.stages[post_ops->epilogue.count++] = (dia_stage){is_silu ? DIA_STAGE_SILU : DIA_STAGE_GELU};
    return 1 + is_silu;
}

static bool plan(dia_lowering *lowering, dia_post_ops *post_ops, const dia_conv_problem *problem, bool allows_residual,
                 bool is_late) {
    const dia_chain *chain = &problem->chain;
    *post_ops = (dia_post_ops){.y = place_of(chain->operand_count),
                               .is_late = is_late,
                               .has_channels_last = dia_writes_channels_last(problem) &&
                                                    (problem->outputs > 1 || dia_has_channels_last(&problem->y.tensor)),
                               .y_type = problem->y.tensor.dtype,
                               .outputs = problem->outputs,
                               .moments = problem->moments,
                               .shuffle = problem->shuffle};
    post_ops->scratch = post_ops->moments ? dia_moments_scratch(post_ops->moments) : 0;
    memcpy(post_ops->y_strides, problem->y.tensor.strides, sizeof post_ops->y_strides);
    /* A kernel that takes a residual has its sums with channels last. */
    bool has_gates =
        allows_residual && problem->groups * problem->outputs >= 2L * dia_lowering_kernels(lowering)->lanes;
    bool is_early = !is_late;
    int peeled = 0, current = 0;
    while (peeled < chain->link_count) {
        int taken = !is_read_after(chain, peeled, current) &&
                    peel(post_ops, problem, &chain->links[peeled], current, allows_residual && (is_early || is_late));
        is_early &= taken;
        post_ops->early = is_early ? post_ops->epilogue.count : post_ops->early;
        if (!taken && is_late)
            taken = peel_quantised(post_ops, problem, peeled, current);
        if (!taken && has_gates)
            taken = peel_gate(post_ops, chain, peeled, current);
        if (!taken)
            break;
        peeled += taken;
        current = DIA_LINK_SLOT(peeled - 1);
    }
    if (peeled == chain->link_count && post_ops->early == post_ops->epilogue.count)
        return true;
    post_ops->rest = dia_lower_alloc(lowering, 1, sizeof *post_ops->rest);
    if (!post_ops->rest)
        return false;
    gather_rest(post_ops->rest, problem, peeled, current);
    post_ops->scratch = dia_max(post_ops->scratch, dia_chain_scratch(&post_ops->rest->chain));
    return true;
}

bool dia_plan_post_ops(dia_lowering *lowering, dia_post_ops *post_ops, const dia_conv_problem *problem,
                       bool allows_residual) {
    return plan(lowering, post_ops, problem, allows_residual, false);
}

bool dia_plan_late_post_ops(dia_lowering *lowering, dia_post_ops *post_ops, const dia_conv_problem *problem) {
    return plan(lowering, post_ops, problem, true, true);
}

void dia_lower_conv_step(dia_lowering *lowering, const dia_conv_problem *problem, const dia_cpu_view *weights,
                         bool reads_stored_weight, dia_step_request request) {
    dia_cpu_view views[DIA_MAX_OPERANDS + 5] = {problem->x, *weights, [DIA_X_ZERO_DATA] = problem->x_zero};
    if (reads_stored_weight)
        views[DIA_STORED_WEIGHT_DATA] = problem->weight;
    for (int operand = 1; operand < problem->chain.operand_count; operand++)
        views[place_of(operand)] = problem->operands[operand];
    request.reads = place_of(problem->chain.operand_count);
    request.writes = 1;
    request.views = views;
    views[request.reads] = problem->y;
    if (problem->moments)
        views[place_of(problem->chain.operand_count) + 1] = dia_add_moments(lowering, problem->moments, &request);
    dia_lower_step(lowering, &request);
}
