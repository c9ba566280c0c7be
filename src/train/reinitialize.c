#include "base/memory.h"
#include "base/random.h"
#include "ops/batch_norm.h"
#include "ops/ops.h"
#include "ops/recurrent.h"
#include "tensor/element.h"
#include "tensor/shape.h"
#include "train/fake_quantise.h"
#include "train/weights.h"

#include <diabolo/train.h>
#include <math.h>

dia_status dia_specialise_weights(const dia_model *model, dia_specialiser *weights, dia_error *error) {
    const dia_graph *source = model->graph;
    *weights = (dia_specialiser){0};
    DIA_TRY(dia_check_supported(model, error));
    dia_graph *graph = dia_graph_new(model->options.allocator, error);
    if (!graph)
        return DIA_ERROR_MEMORY;
    *weights = dia_specialiser_make(graph, source, NULL);
    for (int n = 0; n < source->node_count && graph->status == DIA_OK; n++) {
        const dia_node *node = source->nodes[n];
        bool is_ready = true;
        for (int i = 0; i < node->input_count; i++)
            is_ready &= !node->inputs[i] || node->inputs[i]->tensor.data || weights->copies[node->inputs[i]->id];
        if (is_ready)
            dia_specialise_node(weights, node);
    }
    return dia_graph_status(graph, error);
}

/* As transformers draw their embeddings. */
static const double TABLE_DEVIATION = 0.02;

/* Values are uniform within `centre` +- `bound`. */
typedef struct draw {
    double centre, bound;
    bool is_decided;
    void *block;
} draw;

/* The terms that add up to one output of the node, on average. */
static double fan_in(const dia_node *node, int input, const dia_tensor *weight) {
    return weight->rank < 2 ? (double)dia_tensor_count(weight) : node->op->weight_form(node, input, weight).fan_in;
}

/* He's bound keeps the scale of the signal through rectifiers, also in a file whose BatchNorms were folded away. */
static draw he_draw(double fan) {
    return (draw){0, sqrt(6 / fmax(fan, 1)), true};
}

static draw choose_draw(const dia_node *node, int input, const dia_tensor *weight) {
    if (dia_is_product(node) && input < 2)
        return he_draw(fan_in(node, input, weight));
    bool is_scale = dia_has_trait(node, DIA_SCALES) || (dia_is_normalisation(node) && input == 1);
    return (draw){node->op == &dia_op_prelu ? 0.25 : is_scale, 0, true};
}

/* Exporters cut a recurrent layer's weights into gates, and join those in ONNX's order. `visits` bounds the work. */
static void draw_parts(const dia_value *value, double bound, draw *draws, int *visits) {
    if (!value || --*visits < 0)
        return;
    if (value->variable >= 0)
        draws[value->variable] = (draw){0, bound, true};
    const dia_node *maker = value->producer;
    for (int i = 0; dia_only_moves(maker) && i < (dia_has_trait(maker, DIA_JOINS) ? maker->input_count : 1); i++)
        draw_parts(maker->inputs[i], bound, draws, visits);
}

/* As PyTorch draws them. */
static void choose_recurrent_draws(const dia_model *model, const dia_specialiser *weights, const dia_node *node,
                                   draw *draws) {
    const dia_value *copy = weights->copies[node->inputs[DIA_RNN_R]->id];
    const dia_tensor *r = copy ? &copy->tensor : &node->inputs[DIA_RNN_R]->tensor;
    double hidden = (double)dia_int_attribute(node, "hidden_size", r->rank == 3 ? r->shape[2] : 1);
    for (int i = 0; i < node->input_count; i++)
        if (dia_is_weight(model, node, i))
            draw_parts(node->inputs[i], 1 / sqrt(fmax(hidden, 1)), draws, &(int){200});
}

static void choose_draws(const dia_model *model, dia_specialiser *weights, const dia_node *node, draw *draws) {
    if (dia_has_trait(node, DIA_IS_RECURRENT))
        choose_recurrent_draws(model, weights, node, draws);
    for (int i = 0; i < node->input_count; i++) {
        const dia_value *variable = dia_is_weight(model, node, i) ? dia_variable_behind(node->inputs[i]) : NULL;
        const dia_value *used = variable ? weights->copies[node->inputs[i]->id] : NULL;
        if (variable && !draws[variable->variable].is_decided)
            draws[variable->variable] = choose_draw(node, i, used ? &used->tensor : &variable->tensor);
    }
    for (int i = DIA_BN_MEAN; node->op == &dia_op_batch_normalization && i <= DIA_BN_VAR; i++)
        if (dia_statistic_behind(node->inputs[i]) >= 0)
            draws[dia_statistic_behind(node->inputs[i])] = (draw){i == DIA_BN_VAR, 0, true};
}

/* Of a weight that the graph computes: a matrix is its direction, and a vector its scale. */
static draw ingredient_draw(const dia_tensor *tensor) {
    int64_t fan = dia_shape_product(tensor, 1, tensor->rank), longest = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        longest = dia_max(longest, tensor->shape[axis]);
    return longest == dia_tensor_count(tensor) ? (draw){1} : he_draw((double)fan);
}

static dia_status fill(const dia_model *model, int variable, draw *d, dia_random_key key, bool is_last_layer,
                       dia_error *error) {
    dia_tensor fresh = model->graph->variables[variable]->tensor;
    unsigned uses = model->uses[model->graph->variables[variable]->id];
    bool is_table = uses & (DIA_AS_TABLE | DIA_AS_TABLE_PART | DIA_AS_EMBEDDING) && !(uses & DIA_AS_INGREDIENT);
    if (!d->is_decided)
        *d = is_table ? (draw){0, TABLE_DEVIATION * sqrt(3)} : ingredient_draw(&fresh);
    if (!(fresh.data = d->block = dia_alloc(model->options.allocator, dia_tensor_bytes(&fresh))))
        return dia_fail_memory(error);
    /* New classes start out nearly alike, within 1 / sqrt(fan_in). */
    double bound = is_last_layer ? d->bound / sqrt(6) : d->bound;
    for (int64_t i = 0, count = dia_tensor_count(&fresh); i < count; i++)
        dia_set_real(&fresh, i, d->centre + bound * (2 * dia_random_uniform(key, (uint64_t)i) - 1));
    return DIA_OK;
}

dia_status dia_draw_variables(dia_model *model, const bool *chosen, uint64_t seed, dia_error *error) {
    const dia_graph *graph = model->graph;
    dia_specialiser weights;
    dia_status status = dia_specialise_weights(model, &weights, error);
    draw *draws = status == DIA_OK ? DIA_NEW(&weights.graph->arena, draw, graph->variable_count) : NULL;
    if (status == DIA_OK && !draws)
        status = dia_fail_memory(error);
    for (int n = 0; draws && n < model->node_count; n++)
        choose_draws(model, &weights, model->nodes[n], draws);
    for (int i = 0; status == DIA_OK && i < graph->variable_count; i++)
        if (chosen ? chosen[graph->variables[i]->id] : model->variables[i].role != DIA_ROLE_FIXED)
            status =
                fill(model, i, &draws[i], dia_random_branch(dia_random_seed(seed), (uint64_t)i), chosen != NULL, error);
    for (int i = 0; draws && i < graph->variable_count; i++) {
        void **block = &graph->variables[i]->tensor.data;
        bool is_replaced = status == DIA_OK && draws[i].block;
        dia_free(is_replaced ? *block : draws[i].block);
        if (is_replaced)
            *block = draws[i].block;
    }
    dia_graph_free(weights.graph);
    dia_model_next_version(model);
    return status;
}

dia_status dia_model_reinitialize(dia_model *model, uint64_t seed, dia_error *error) {
    DIA_TRY(dia_check_unquantised(model, error));
    DIA_TRY(dia_ask_keeper(model, NULL, error));
    dia_model_lock(model);
    dia_status status = dia_draw_variables(model, NULL, seed, error);
    dia_model_unlock(model);
    return status;
}
