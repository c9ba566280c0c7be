#include "train/fake_quantise.h"

#include "ops/elementwise.h"
#include "ops/gradients/backward.h"
#include "ops/quantize_linear.h"
#include "runtime/roles.h"
#include "train/plan.h"

enum { X = DIA_QUANTISER_X, SCALE = DIA_QUANTISER_SCALE, ZERO = DIA_QUANTISER_ZERO, MAX_TAIL = 16 };

/* The stored integers that a node dequantises, or NULL. */
static const dia_value *stored_levels(const dia_model *model, const dia_node *node) {
    const dia_value *x = node->op == &dia_op_dequantize_linear ? node->inputs[X] : NULL;
    return x && !x->producer && !model->carries_data[x->id] && !dia_is_float(x->tensor.dtype) ? x : NULL;
}

dia_status dia_find_dequantisers(dia_trainer *trainer, dia_error *error) {
    const dia_model *model = trainer->model;
    for (int n = 0; n < model->node_count; n++) {
        if (model->nodes[n]->op == &dia_op_dynamic_quantize_linear)
            return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                            "the model is quantised dynamically, and only fixed scales can be trained through: train "
                            "the float model, and then quantise that");
        const dia_value *x = stored_levels(model, model->nodes[n]);
        if (x && x->variable >= 0)
            trainer->variables[x->variable].dequantiser = model->nodes[n];
    }
    return DIA_OK;
}

void dia_warn_of_levels(const dia_model *model) {
    int count = 0;
    for (int n = 0; n < model->node_count; n++) {
        const dia_value *x = stored_levels(model, model->nodes[n]);
        count += x && x->variable < 0 && x->tensor.rank >= 2;
    }
    dia_error line;
    dia_error_set(
        &line, DIA_OK,
        "%d of the quantised weights cannot learn, for having under 8 bits, scales by blocks or several readers",
        count);
    if (count && model->options.on_warning)
        model->options.on_warning(model->options.warning_user, line.message);
}

/* Neighbouring elements with one scale. */
typedef struct run {
    int64_t first, end;
    float scale;
    double zero;
} run;

static bool next_run(const dia_node *node, const dia_quantiser *q, run *r) {
    const dia_tensor *x = dia_node_input(node, X), *zero = dia_node_input(node, ZERO);
    if (r->end == dia_tensor_count(x))
        return false;
    int64_t length = dia_shape_product(x, q->axis + 1, x->rank);
    int64_t place = q->axis < 0 ? 0 : r->end / length % x->shape[q->axis];
    *r = (run){r->end, r->end + length, (float)dia_get_real(dia_node_input(node, SCALE), place),
               zero ? dia_get_real(zero, place) : 0};
    return true;
}

void dia_widen_variable(const dia_trainer *trainer, int variable, float *master, const void *stored) {
    const dia_node *node = trainer->variables[variable].dequantiser;
    dia_tensor from = *dia_stored(trainer, variable), to = dia_floats_like(trainer, variable, master);
    from.data = (void *)stored;
    dia_convert(&to, &from);
    dia_quantiser q = node ? dia_quantiser_of(node) : (dia_quantiser){0};
    for (run r = {0}; node && next_run(node, &q, &r);)
        for (int64_t i = r.first; i < r.end; i++)
            master[i] = (master[i] - (float)r.zero) * r.scale;
}

void dia_narrow_variable(const dia_trainer *trainer, int variable, void *stored, float *master) {
    static const double ROUNDER = 0x1.8p52;
    const dia_node *node = trainer->variables[variable].dequantiser;
    dia_tensor to = *dia_stored(trainer, variable), from = dia_floats_like(trainer, variable, master);
    to.data = stored;
    if (!node)
        dia_convert(&to, &from);
    dia_quantiser q = node ? dia_quantiser_of(node) : (dia_quantiser){0};
    for (run r = {0}; node && next_run(node, &q, &r);)
        for (int64_t i = r.first; i < r.end; i++) {
            double level = (double)(master[i] / r.scale) + ROUNDER - ROUNDER + r.zero;
            if (!(level >= q.low && level <= q.high)) {
                level = level > q.high ? q.high : q.low;
                master[i] = (float)(level - r.zero) * r.scale;
            }
            if (dia_is_byte(to.dtype))
                ((uint8_t *)stored)[i] = (uint8_t)(int)level;
            else
                dia_set_int(&to, i, (int64_t)level);
        }
}

static const dia_operator ROUND_THROUGH = {
    "Round",
    1,
    1,
    1,
    "",
    .variant = DIA_FN_ROUND,
    .infer = dia_infer_floats,
    .reference = dia_run_link,
    .link = dia_link_variant,
    .gradient = dia_same_gradient,
    .axes = dia_broadcast_axes,
};

static dia_value *folded(dia_backward *b, dia_value *value) {
    if (value && value->producer)
        dia_fold(b->graph, value->producer, NULL, NULL, 0);
    return value;
}

/* A scale or a zero point as floats that broadcast to the node's input, and that do not learn. NULL if omitted. */
static dia_value *parameter(dia_backward *b, const dia_node *node, int input) {
    if (!dia_node_input(node, input))
        return NULL;
    dia_value *value = folded(b, dia_cast_to(b, node->inputs[input], DIA_F32));
    int64_t shape[DIA_MAX_RANK] = {dia_tensor_count(dia_node_input(node, input)), 1, 1, 1, 1, 1, 1, 1};
    int axis = dia_quantiser_of(node).axis;
    value = folded(b, dia_reshaped(b, value, axis < 0 ? 0 : dia_node_input(node, X)->rank - axis, shape));
    return value && !value->tensor.data ? DIA_BUILD(b, detach, NULL, value) : value;
}

static dia_value *rounded(dia_backward *b, dia_value *value) {
    return DIA_EMIT(b->graph, &ROUND_THROUGH, b->name, NULL, value);
}

/* Values that saturate get no gradient, which is all there is of a Relu that the range has absorbed. */
static dia_value *quantised(dia_backward *b, const dia_node *node) {
    dia_quantiser q = dia_quantiser_of(node);
    dia_value *x = dia_over(b, dia_cast_to(b, node->inputs[X], DIA_F32), parameter(b, node, SCALE));
    dia_value *zero = parameter(b, node, ZERO);
    if (b->graph->status != DIA_OK)
        return NULL;
    if (zero && (q.axis >= 0 || !zero->tensor.data))
        return DIA_BUILD(b, clip, NULL, dia_plus(b, rounded(b, x), zero), dia_number(b, x, q.low),
                         dia_number(b, x, q.high));
    double shift = zero ? dia_get_real(&zero->tensor, 0) : 0;
    x = DIA_BUILD(b, clip, NULL, x, dia_number(b, x, q.low - shift), dia_number(b, x, q.high - shift));
    return dia_shifted(b, rounded(b, x), shift);
}

static dia_value *dequantised(dia_backward *b, const dia_node *node, dia_value *levels, bool is_master) {
    dia_value *scale = parameter(b, node, SCALE), *zero = is_master ? NULL : parameter(b, node, ZERO);
    if (is_master)
        levels = rounded(b, dia_over(b, levels, scale));
    else if (zero && zero->tensor.data && !zero->tensor.rank)
        levels = dia_shifted(b, levels, -dia_get_real(&zero->tensor, 0));
    else if (zero)
        levels = dia_minus(b, levels, zero);
    return dia_times(b, levels, scale);
}

/* Whether the node rounds probabilities on their way to an output. A loss reads the logits behind those. */
static bool rounds_probabilities(const dia_graph *source, const dia_node *dequantiser) {
    const dia_node *maker = dequantiser->inputs[X]->producer;
    if (!maker || maker->op != &dia_op_quantize_linear || !dia_final_squash(maker->inputs[X]))
        return false;
    for (int i = 0; i < source->output_count; i++) {
        const dia_node *node = source->outputs[i]->producer;
        for (int k = 0; k < MAX_TAIL && node != dequantiser && dia_keeps_probabilities(node); k++)
            node = node->inputs[0]->producer;
        if (node == dequantiser)
            return true;
    }
    return false;
}

/* The same node on floats, where it only moves or picks from integers that have such a form. */
static void move_levels(dia_backward *b, dia_value **levels, const dia_node *original, const dia_node *copy) {
    const dia_tensor *result = dia_node_output(copy, 0);
    bool has_levels = false;
    for (int i = 0; i < original->input_count; i++)
        has_levels |= original->inputs[i] && levels[original->inputs[i]->id];
    if (!has_levels || !result || !dia_is_narrow(result->dtype) ||
        !(dia_has_trait(copy, DIA_ONLY_MOVES) || copy->op == &dia_op_max_pool))
        return;
    dia_node twin = *copy;
    twin.inputs = dia_graph_check(b->graph, DIA_NEW(&b->graph->arena, dia_value *, copy->input_count));
    for (int i = 0; twin.inputs && i < copy->input_count; i++) {
        dia_value *own = i < original->input_count && original->inputs[i] ? levels[original->inputs[i]->id] : NULL;
        dia_value *input = copy->inputs[i];
        bool is_moved = input && input->tensor.dtype == result->dtype;
        twin.inputs[i] = own ? own : is_moved ? folded(b, dia_cast_to(b, input, DIA_F32)) : input;
    }
    const dia_node *added = dia_graph_add(b->graph, &twin);
    for (int i = 0; added && i < added->output_count; i++)
        if (added->outputs[i] && added->outputs[i]->tensor.dtype == DIA_F32)
            levels[original->outputs[i]->id] = added->outputs[i];
}

void dia_follow_levels(dia_specialiser *copier, dia_value **levels, const dia_node *original, const dia_node *copy) {
    dia_backward b = {copier->graph, copy->name};
    if (!copy->outputs[0] || copy->outputs[0]->tensor.data)
        return;
    if (!dia_is_quantiser(copy)) {
        move_levels(&b, levels, original, copy);
        return;
    }
    const dia_value *x = original->inputs[X];
    int result = original->outputs[0]->id;
    if (dia_quantiser_of(copy).block)
        return;
    if (copy->op == &dia_op_quantize_linear)
        levels[result] = quantised(&b, copy);
    else if (rounds_probabilities(copier->source, original))
        copier->copies[result] = dia_copy_of(copier, x->producer->inputs[X]);
    else if (levels[x->id])
        copier->copies[result] = dequantised(&b, copy, levels[x->id], x->variable >= 0);
}

dia_status dia_check_unquantised(const dia_model *model, dia_error *error) {
    for (int n = 0; n < model->node_count; n++)
        if (dia_is_quantiser(model->nodes[n]))
            return dia_fail(
                error, DIA_ERROR_UNSUPPORTED,
                "the model is quantised, and its scales would not suit fresh weights: train the float model, "
                "and then quantise that");
    return DIA_OK;
}
