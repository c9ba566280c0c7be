/* Which weights get adapters. */

#include "train/lora.h"

#include "runtime/roles.h"
#include "runtime/roles/downstream.h"
#include "runtime/roles/formulas.h"
#include "tensor/element.h"
#include "train/rates.h"

#include <inttypes.h>

enum { MAX_RANK = 1 << 16 };

static dia_adapter as_matrix(const dia_value *weight, int row_axes, bool are_rows_outputs) {
    const dia_tensor *tensor = &weight->tensor;
    return (dia_adapter){weight->variable, .starts_left = are_rows_outputs,
                         .rows = dia_shape_product(tensor, 0, row_axes),
                         .columns = dia_shape_product(tensor, row_axes, tensor->rank)};
}

/* A kernel's rows are its first axis, and a matrix's columns its last. */
static dia_adapter view_of(const dia_node *node, int input, const dia_value *weight) {
    bool are_rows_outputs = dia_is_product(node) && !node->op->weight_form(node, input, &weight->tensor).channel_axis;
    for (const dia_value *value = node->inputs[input]; value != weight; value = value->producer->inputs[0])
        are_rows_outputs ^= dia_has_trait(value->producer, DIA_TRANSPOSES);
    return as_matrix(weight, dia_is_convolution(node) ? 1 : weight->tensor.rank - 1, are_rows_outputs);
}

/* By variable, with no rows for one that is not a product's weight. A weight that the graph computes, as by weight
 * normalisation or by cutting a larger one, is adapted in the matrix that it comes from. */
static dia_status find_matrices(const dia_model *model, dia_adapter *views, dia_error *error) {
    const dia_graph *graph = model->graph;
    for (int i = 0; i < graph->variable_count; i++) {
        const dia_value *value = graph->variables[i];
        if (model->uses[value->id] & DIA_AS_INGREDIENT && dia_long_axes(&value->tensor) > 1 &&
            dia_is_float(value->tensor.dtype) && value->tensor.shape[0] > 1)
            views[i] = as_matrix(value, 1, true);
    }
    for (int n = model->node_count - 1; n >= 0; n--) {
        const dia_node *node = model->nodes[n];
        for (int i = 0; dia_contracts(node) && i < 2; i++) {
            const dia_value *weight = dia_is_weight(model, node, i) ? dia_variable_behind(node->inputs[i]) : NULL;
            if (weight && !dia_is_float(weight->tensor.dtype))
                return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                                "\"%.200s\" is quantised, and would round an adapter away: use LoRA on the float "
                                "model, and then quantise that",
                                weight->name);
            if (weight && weight->tensor.rank >= 2)
                views[weight->variable] = view_of(node, i, weight);
        }
    }
    return DIA_OK;
}

/* `is_fresh` says by variable which layers look newly drawn on trained ones, and may be NULL. */
static dia_status attach(dia_trainer *trainer, int64_t rank, uint64_t seed, const bool *is_fresh, dia_error *error) {
    dia_model *model = trainer->model;
    int variables = model->graph->variable_count, count = 0;
    dia_adapter *views = DIA_NEW(&trainer->arena, dia_adapter, variables);
    if (!views || !(trainer->tunings = DIA_NEW(&trainer->arena, uint8_t, 3 * (size_t)variables)))
        return dia_fail_memory(error);
    DIA_TRY(dia_model_fetch(model, error));
    DIA_TRY(find_matrices(model, views, error));
    bool has_matrix = false;
    for (int i = 0; i < variables; i++) {
        bool learns = model->variables[i].role == DIA_ROLE_LEARNED, is_matrix = learns && views[i].rows;
        bool is_whole = dia_is_new_head(model, i) || (learns && is_fresh && is_fresh[i]) ||
                        (is_matrix && dia_min(views[i].rows, views[i].columns) <= rank);
        trainer->tunings[i] = is_whole ? DIA_TUNED_WHOLE : is_matrix ? DIA_TUNED_BY_ADAPTER : DIA_TUNED_ON_REQUEST;
        if (trainer->tunings[i] == DIA_TUNED_BY_ADAPTER)
            views[count++] = views[i];
        has_matrix |= is_matrix;
    }
    if (!has_matrix)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "LoRA needs a convolution or matrix product whose weight learns");
    dia_shadow *shadow = dia_shadow_new(model, views, count, (int)rank, seed, error);
    if (shadow)
        trainer->model = &shadow->model;
    return shadow ? DIA_OK : DIA_ERROR_MEMORY;
}

dia_status dia_attach_adapters(dia_trainer *trainer, int64_t rank, uint64_t seed, dia_error *error) {
    if (rank < 0 || rank > MAX_RANK)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the rank of LoRA is %" PRId64 ", expected 1 to %d", rank, MAX_RANK);
    if (!rank)
        return DIA_OK;
    dia_model *model = trainer->model;
    bool is_trained = dia_looks_trained(model);
    dia_model_lock(model);
    bool *is_fresh = is_trained ? dia_find_fresh_layers(model) : NULL;
    dia_status status = is_trained && !is_fresh ? dia_fail_memory(error) : attach(trainer, rank, seed, is_fresh, error);
    dia_model_unlock(model);
    dia_free(is_fresh);
    return status;
}
