#include "runtime/roles/operands.h"

#include "graph/node.h"
#include "ops/ops.h"
#include "runtime/roles.h"
#include "runtime/roles/downstream.h"
#include "runtime/roles/formulas.h"
#include "runtime/roles/transforms.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

enum { MAX_DEPTH = 8, LEAST_GRID = 16 };

typedef struct analysis {
    const dia_model *model;
    uint8_t *kinds, *upstreams, *downstreams; /* by id */
    dia_tensor_list bases, preparations[2];   /* the first Fourier bases, and the first shifts and scales of raw data */
} analysis;

static void remember(dia_tensor_list *list, const dia_tensor *tensor) {
    if (tensor && list->count < DIA_MAX_REMEMBERED)
        list->items[list->count++] = tensor;
}

static bool find_site(const analysis *j, const dia_node *node, dia_site *s) {
    *s = (dia_site){node, .index = -1, .downstream = node->outputs[0] ? j->downstreams[node->outputs[0]->id] : 0};
    for (int i = dia_value_inputs(node) - 1; i >= 0; i--)
        if (node->inputs[i] && j->model->carries_data[node->inputs[i]->id]) {
            s->data = node->inputs[i];
            s->upstream |= j->upstreams[s->data->id];
        } else if (node->inputs[i]) {
            s->index = i;
        }
    const dia_value *variable = s->index < 0 ? NULL : dia_variable_behind(node->inputs[s->index]);
    s->stored = variable ? &variable->tensor : NULL;
    return node->origin && node->outputs[0] && s->data && s->index >= 0;
}

/* The list that a constant is, or was computed from, as 1 / std is. NULL if no variable is found. */
static const dia_tensor *ingredient_of(const dia_value *value) {
    for (int depth = 0; depth < MAX_DEPTH && value->producer && dia_node_input(value->producer, 0); depth++) {
        const dia_node *node = value->producer;
        const dia_tensor *first = &node->inputs[0]->tensor;
        value = node->inputs[node->op->link && dia_node_input(node, 1) && first->data && dia_tensor_count(first) == 1];
    }
    return value->variable < 0 ? NULL : &value->tensor;
}

static bool scales(const dia_node *node) {
    return dia_has_trait(node, DIA_SCALES);
}

static const dia_node *maker_of(const dia_value *value) {
    return dia_source_of(value)->producer;
}

/* Whether data was divided by its own spread just before, which makes a factor the scale of a normalisation. */
static bool follows_normalising(const analysis *j, const dia_site *s) {
    const dia_node *node = maker_of(s->data);
    if (!scales(node) || !j->model->carries_data[node->inputs[0]->id] || !j->model->carries_data[node->inputs[1]->id])
        return false;
    bool divides = node->op == &dia_op_div;
    for (int i = 0; i < 2; i++) {
        const dia_node *factor = maker_of(node->inputs[i]);
        divides |=
            factor && (factor->op == &dia_op_reciprocal || factor->op == &dia_op_div || factor->op == &dia_op_pow);
    }
    return divides;
}

/* Layers */

/* Exporters spell GroupNorm as an InstanceNormalization of reshaped data, with a scale of 1 and a bias of 0. */
static bool stands_for_group_norm(const dia_site *s) {
    const dia_node *maker = s->data->producer;
    return s->node->op == &dia_op_instance_normalization && maker && maker->op == &dia_op_reshape && s->stored &&
           maker->inputs[1]->tensor.data && dia_tensor_count(&maker->inputs[1]->tensor) == 3 &&
           !dia_get_int(&maker->inputs[1]->tensor, 0) && dia_is_uniform(s->stored) && dia_get_real(s->stored, 0) == 1 &&
           dia_lacks_bias(s->node);
}

/* Whether the operand is all `number`, and has a name that PyTorch's exporters give only to what is no parameter. The
 * newer one also numbers the parameters that it has reshaped, but a normalisation reads its own as they are. */
static bool is_placeholder(const dia_site *s, double number) {
    if (!s->stored || !dia_is_uniform(s->stored) || dia_get_real(s->stored, 0) != number)
        return false;
    const char *name = dia_variable_behind(s->node->inputs[s->index])->name;
    return strstr(name, "/Constant_") || (dia_is_normalisation(s->node) && !strncmp(name, "val_", strlen("val_")));
}

/* ONNX asks for a scale and a bias also where the layer had none. */
static bool lacks_parameters(const dia_site *s) {
    return dia_is_normalisation(s->node) && s->index == 1 && is_placeholder(s, 1) && dia_lacks_bias(s->node);
}

/* Layers and transforms are told apart first, since all else depends on where the layers are. */
static unsigned judge_layer(analysis *j, const dia_site *s) {
    const dia_node *node = s->node;
    unsigned upstream = s->upstream & ~(unsigned)DIA_FEATURE_MAP;
    if (dia_is_convolution(node) && !(s->stored && s->stored->rank == 3))
        upstream |= DIA_FEATURE_MAP;
    else if (dia_is_normalisation(node))
        upstream = s->upstream;
    if (dia_contracts(node) && dia_is_transform(s, &j->bases)) {
        j->kinds[node->outputs[0]->id] = DIA_OPERANDS_FIXED;
        if (s->downstream & DIA_FEEDS_MAGNITUDE)
            remember(&j->bases, s->stored);
        if (!(s->upstream & DIA_AFTER_LAYER) && dia_node_input(node, 2))
            remember(&j->preparations[0], ingredient_of(node->inputs[2]));
        return upstream & ~(unsigned)DIA_PROCESSED;
    }
    if (stands_for_group_norm(s) || lacks_parameters(s))
        j->kinds[node->outputs[0]->id] = DIA_OPERANDS_FIXED;
    return upstream | DIA_PROCESSED | DIA_AFTER_LAYER;
}

static bool looks_up(const dia_site *s) {
    return s->node->op == &dia_op_gather && s->index == 0 && s->stored && s->stored->rank > 1;
}

static void judge_layers(analysis *j, const dia_node *node) {
    dia_site s;
    bool is_site = find_site(j, node, &s);
    unsigned upstream = node->op->link ? s.upstream : s.upstream & ~(unsigned)DIA_FEATURE_MAP;
    if (is_site && dia_is_layer(j->model, node))
        upstream = judge_layer(j, &s);
    else if (is_site &&
             (looks_up(&s) || (scales(node) && dia_is_weight(j->model, node, s.index) && follows_normalising(j, &s))))
        upstream |= DIA_PROCESSED;
    for (int i = 0; i < node->output_count; i++) {
        for (int k = 0; k < node->body_count; k++)
            upstream |= j->upstreams[dia_body_result(node, k, i)->id];
        if (node->outputs[i])
            j->upstreams[node->outputs[i]->id] = (uint8_t)upstream;
    }
}

/* Scales and shifts */

/* Between layers, values that agree may do so by chance. */
static bool mirrors(const dia_site *s, const dia_tensor *preparation) {
    if (s->downstream & DIA_FEEDS_LAYER)
        return s->stored == preparation && !dia_is_uniform(preparation);
    if (!dia_is_uniform(s->stored) || !dia_is_uniform(preparation))
        return dia_is_proportional(s->stored, preparation);
    double a = fabs(dia_get_real(s->stored, 0)), b = fabs(dia_get_real(preparation, 0));
    return a != 0 && (a == b || fabs(a * b - 1) < 1e-6) &&
           (a != 1 || dia_tensor_count(s->stored) == dia_tensor_count(preparation));
}

static bool undoes_preparation(const analysis *j, const dia_site *s) {
    if (!(s->downstream & DIA_FEEDS_LAYER) && j->upstreams[s->data->id] & DIA_RESTORED)
        return true;
    const dia_tensor_list *preparations = &j->preparations[scales(s->node)];
    for (int i = 0; s->stored && i < preparations->count; i++)
        if (mirrors(s, preparations->items[i]))
            return true;
    return false;
}

/* The last step of y * std + mean, in a model whose caller normalises the input. */
static bool ends_with_colours(const analysis *j, const dia_site *s) {
    dia_site scale;
    return s->node->op == &dia_op_add && !(s->downstream & DIA_FEEDS_LAYER) && s->stored &&
           dia_is_colour_statistic(s->stored) && s->data->producer && s->data->producer->op == &dia_op_mul &&
           find_site(j, s->data->producer, &scale) && scale.stored && dia_is_colour_statistic(scale.stored);
}

/* A mask, or the coordinates and strides with which the last layer's results are decoded. */
static bool is_geometry(const dia_site *s) {
    const dia_node *maker = s->data->producer;
    if (!s->stored || (s->node->op == &dia_op_add && dia_looks_like_mask(s->stored)))
        return s->stored != NULL;
    bool is_bias = s->node->op == &dia_op_add && dia_is_product(maker) && !dia_node_input(maker, 2);
    return !is_bias && !(s->downstream & DIA_FEEDS_LAYER) &&
           (s->downstream & DIA_FEEDS_GRID || (dia_tensor_count(s->stored) >= LEAST_GRID && dia_is_grid(s->stored)));
}

/* A table has a vector for each position, so it spans the channels. On raw pictures it is their mean, and zeros
 * that all heads of an attention share are an empty mask. */
static bool may_add_table(const dia_site *s) {
    const dia_tensor *table = s->stored;
    if (s->node->op != &dia_op_add || !(s->downstream & DIA_FEEDS_LAYER))
        return false;
    return !table || !((s->upstream & DIA_FEATURE_MAP && table->rank < 3) ||
                       (!(s->upstream & DIA_PROCESSED) && table->rank > 3) ||
                       (s->downstream & DIA_FEEDS_SOFTMAX && dia_long_axes(table) < 3 && dia_is_all_zeros(table)));
}

static dia_operand_kind judge_scale_or_shift(analysis *j, const dia_site *s) {
    bool is_weight = dia_is_weight(j->model, s->node, s->index);
    if (is_weight && is_placeholder(s, scales(s->node)))
        return DIA_OPERANDS_FIXED;
    if (s->node->op == &dia_op_mul && s->stored && dia_tensor_count(s->stored) > 1 && follows_normalising(j, s))
        return is_weight ? DIA_OPERANDS_USUAL : DIA_OPERANDS_TABLE;
    if (ends_with_colours(j, s)) {
        j->kinds[s->data->id] = DIA_OPERANDS_FIXED;
        return DIA_OPERANDS_FIXED;
    }
    if (!is_weight && may_add_table(s) && !(s->stored && dia_tensor_count(s->stored) == 1))
        return DIA_OPERANDS_TABLE;
    if (!(s->upstream & DIA_PROCESSED) && (s->upstream & DIA_AFTER_LAYER || s->downstream & DIA_FEEDS_LAYER)) {
        remember(&j->preparations[scales(s->node)],
                 s->upstream & DIA_AFTER_LAYER ? NULL : ingredient_of(s->node->inputs[s->index]));
        return DIA_OPERANDS_FIXED;
    }
    if (!undoes_preparation(j, s))
        return is_geometry(s) ? DIA_OPERANDS_FIXED : DIA_OPERANDS_USUAL;
    if (s->stored && dia_tensor_count(s->stored) > 1)
        j->upstreams[s->node->outputs[0]->id] |= DIA_RESTORED;
    return DIA_OPERANDS_FIXED;
}

/* One repeated value is padding, unless it is zero and fills whole rows of a sequence of vectors. */
static bool joins_tokens(const dia_site *s) {
    const dia_value *source = dia_source_of(s->node->inputs[s->index]);
    const dia_tensor *token = &source->tensor;
    if (!dia_has_trait(s->node, DIA_JOINS) || !(s->downstream & DIA_FEEDS_LAYER) || source->variable < 0)
        return false;
    int64_t axis = dia_int_attribute(s->node, "axis", 0);
    if (!dia_is_uniform(token))
        return true;
    return dia_is_all_zeros(token) && (token->rank == 3 || dia_long_axes(token) == 1) && token->rank <= 3 &&
           token->shape[token->rank - 1] > 1 && (axis == 0 || axis == 1 || axis == -2) && s->upstream & DIA_PROCESSED;
}

static dia_operand_kind judge_others(analysis *j, const dia_site *s) {
    if (dia_has_trait(s->node, DIA_SCALES | DIA_SHIFTS))
        return judge_scale_or_shift(j, s);
    if (looks_up(s) && (!(s->upstream & DIA_AFTER_LAYER) || s->downstream & DIA_FEEDS_LAYER))
        return DIA_OPERANDS_EMBEDDING;
    return joins_tokens(s) ? DIA_OPERANDS_TABLE : dia_operand_kind_of(j->kinds, s->node);
}

uint8_t *dia_classify_operands(const dia_model *model, dia_arena *arena) {
    const dia_graph *graph = model->graph;
    size_t count = (size_t)graph->value_count;
    uint8_t *tables = DIA_NEW(arena, uint8_t, 4 * count);
    if (!tables)
        return NULL;
    analysis j = {model, tables, tables + count, tables + 2 * count};
    dia_trace_downstream(model, NULL, j.downstreams);
    for (int n = 0; n < model->node_count; n++)
        judge_layers(&j, model->nodes[n]);
    j.downstreams += count;
    dia_trace_downstream(model, j.kinds, j.downstreams);
    dia_site s;
    for (int n = 0; n < model->node_count; n++)
        if (find_site(&j, model->nodes[n], &s))
            j.kinds[model->nodes[n]->outputs[0]->id] = (uint8_t)judge_others(&j, &s);
    return j.kinds;
}
