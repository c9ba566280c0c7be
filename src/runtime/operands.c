#include "runtime/operands.h"

#include "graph/node.h"
#include "ops/ops.h"
#include "runtime/formulas.h"
#include "runtime/roles.h"
#include "runtime/surroundings.h"
#include "tensor/element.h"

#include <math.h>

enum { MAX_REMEMBERED = 16, LEAST_GRID = 16 };

/* What lies behind a value. It is raw if it is not PROCESSED: an input, or what a fixed transform gives. */
enum {
    PROCESSED = 1,
    AFTER_LAYER = 2,
    RESTORED = 4,   /* the input's preparation is being undone */
    FEATURE_MAP = 8 /* channels, and two or more spatial axes */
};

typedef struct tensor_list {
    const dia_tensor *items[MAX_REMEMBERED];
    int count;
} tensor_list;

typedef struct judge {
    const dia_model *model;
    uint8_t *kinds, *histories, *outlooks; /* by id */
    tensor_list bases, preparations[2];    /* the first Fourier bases, and the first shifts and scales of raw data */
} judge;

/* A node that combines data with something stored. */
typedef struct site {
    const dia_node *node;
    const dia_value *data;
    const dia_tensor *stored; /* the variable behind the first constant operand, or NULL if that is computed */
    int index;                /* of that operand */
    unsigned history, outlook;
} site;

static void remember(tensor_list *list, const dia_tensor *tensor) {
    if (tensor && list->count < MAX_REMEMBERED)
        list->items[list->count++] = tensor;
}

static bool find_site(const judge *j, const dia_node *node, site *s) {
    *s = (site){node, .index = -1, .outlook = node->outputs[0] ? j->outlooks[node->outputs[0]->id] : 0};
    for (int i = dia_value_inputs(node) - 1; i >= 0; i--)
        if (node->inputs[i] && j->model->carries_data[node->inputs[i]->id]) {
            s->data = node->inputs[i];
            s->history |= j->histories[s->data->id];
        } else if (node->inputs[i]) {
            s->index = i;
        }
    const dia_value *variable = s->index < 0 ? NULL : dia_variable_behind(node->inputs[s->index]);
    s->stored = variable ? &variable->tensor : NULL;
    return node->origin && node->outputs[0] && s->data && s->index >= 0;
}

static const dia_node *maker_of(const dia_value *value) {
    return dia_source_of(value)->producer;
}

/* Whether data was divided by its own spread just before, which makes a factor the scale of a normalisation. */
static bool follows_normalising(const judge *j, const site *s) {
    const dia_node *node = maker_of(s->data);
    if (!node || (node->op != &dia_op_div && node->op != &dia_op_mul) || !j->model->carries_data[node->inputs[0]->id] ||
        !j->model->carries_data[node->inputs[1]->id])
        return false;
    bool divides = node->op == &dia_op_div;
    for (int i = 0; i < 2; i++) {
        const dia_node *factor = maker_of(node->inputs[i]);
        divides |=
            factor && (factor->op == &dia_op_reciprocal || factor->op == &dia_op_div || factor->op == &dia_op_pow);
    }
    return divides;
}

/* Transforms */

static bool inverts_a_basis(const judge *j, const site *s) {
    for (int i = 0; (s->node->op == &dia_op_conv_transpose || !(s->outlook & DIA_FEEDS_LAYER)) && i < j->bases.count;
         i++) {
        const dia_tensor *basis = j->bases.items[i];
        if (basis->rank == s->stored->rank && dia_tensor_count(basis) == dia_tensor_count(s->stored))
            return true;
    }
    return false;
}

/* Cuts sound into frames, adds frames up, or takes the difference of neighbouring samples. */
static bool only_frames(const dia_tensor *kernel) {
    return kernel->rank == 3 && kernel->shape[1] == 1 &&
           (dia_is_selection(kernel) ||
            (dia_tensor_count(kernel) == 2 && dia_get_real(kernel, 0) < 0 && dia_get_real(kernel, 1) == 1));
}

/* The identity alone is no conversion: a fresh layer may start as that. */
static bool converts_colours(const site *s) {
    const dia_tensor *matrix = s->stored;
    if (s->node->op == &dia_op_conv && dia_int_attribute(s->node, "group", 1) > 1)
        return !(s->history & PROCESSED) && dia_tensor_count(matrix) == 3;
    bool is_identity = dia_is_selection(matrix) && dia_get_real(matrix, 0) == 1 && dia_lacks_bias(s->node);
    return (matrix->rank == 2 || dia_tensor_count(matrix) == matrix->shape[0] * matrix->shape[1]) &&
           dia_is_colour_matrix(matrix) && !is_identity;
}

static bool takes_expectation(const site *s) {
    const dia_node *maker = maker_of(s->data);
    return maker && maker->op == &dia_op_softmax && dia_long_axes(s->stored) == 1 && dia_is_grid(s->stored);
}

static bool is_transform(const judge *j, const site *s) {
    bool is_raw = !(s->history & PROCESSED), is_linear = dia_lacks_bias(s->node);
    if (is_raw && is_linear && s->outlook & (DIA_FEEDS_MAGNITUDE | DIA_FEEDS_LOG))
        return true;
    if (!s->stored || s->stored->rank < 2)
        return false;
    if ((is_raw || !(s->outlook & DIA_FEEDS_LAYER)) && converts_colours(s))
        return true;
    return is_linear && ((is_raw ? only_frames(s->stored) : inverts_a_basis(j, s)) || takes_expectation(s) ||
                         (s->outlook & DIA_FEEDS_LOG && dia_is_non_negative(s->stored)) ||
                         dia_is_fourier_basis(s->stored) || dia_is_filterbank(s->stored));
}

/* Exporters spell GroupNorm as an InstanceNormalization of reshaped data, with a scale of 1 and a bias of 0. */
static bool stands_for_group_norm(const site *s) {
    const dia_node *maker = s->data->producer;
    return s->node->op == &dia_op_instance_normalization && maker && maker->op == &dia_op_reshape && s->stored &&
           maker->inputs[1]->tensor.data && dia_tensor_count(&maker->inputs[1]->tensor) == 3 &&
           !dia_get_int(&maker->inputs[1]->tensor, 0) && dia_is_uniform(s->stored) && dia_get_real(s->stored, 0) == 1 &&
           dia_lacks_bias(s->node);
}

/* Layers and transforms are told apart first, since all else depends on where the layers are. */
static unsigned judge_layer(judge *j, const site *s) {
    const dia_node *node = s->node;
    unsigned history = s->history & ~(unsigned)FEATURE_MAP;
    if ((node->op == &dia_op_conv || node->op == &dia_op_conv_transpose) && !(s->stored && s->stored->rank == 3))
        history |= FEATURE_MAP;
    else if (dia_is_normalisation(node))
        history = s->history;
    if (dia_is_product(node) && is_transform(j, s)) {
        j->kinds[node->outputs[0]->id] = DIA_OPERANDS_FIXED;
        if (s->outlook & DIA_FEEDS_MAGNITUDE)
            remember(&j->bases, s->stored);
        return history & ~(unsigned)PROCESSED;
    }
    if (stands_for_group_norm(s))
        j->kinds[node->outputs[0]->id] = DIA_OPERANDS_FIXED;
    return history | PROCESSED | AFTER_LAYER;
}

static bool looks_up(const site *s) {
    return s->node->op == &dia_op_gather && s->index == 0 && s->stored && s->stored->rank > 1;
}

static void judge_layers(judge *j, const dia_node *node) {
    site s;
    bool is_site = find_site(j, node, &s);
    unsigned history = node->op->link ? s.history : s.history & ~(unsigned)FEATURE_MAP;
    if (is_site && dia_is_layer(j->model, node))
        history = judge_layer(j, &s);
    else if (is_site && (looks_up(&s) || (node->op == &dia_op_mul && dia_is_weight(j->model, node, s.index) &&
                                          follows_normalising(j, &s))))
        history |= PROCESSED;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            j->histories[node->outputs[i]->id] = (uint8_t)history;
}

/* Scales and shifts */

static bool scales_or_shifts(const dia_node *node) {
    return node->op == &dia_op_add || node->op == &dia_op_sub || node->op == &dia_op_mul || node->op == &dia_op_div;
}

static bool scales(const dia_node *node) {
    return node->op == &dia_op_mul || node->op == &dia_op_div;
}

/* Between layers, values that agree may do so by chance. */
static bool mirrors(const site *s, const dia_tensor *preparation) {
    if (s->outlook & DIA_FEEDS_LAYER)
        return s->stored == preparation && !dia_is_uniform(preparation);
    if (!dia_is_uniform(s->stored) || !dia_is_uniform(preparation))
        return dia_is_proportional(s->stored, preparation);
    double a = fabs(dia_get_real(s->stored, 0)), b = fabs(dia_get_real(preparation, 0));
    return a != 0 && (a == b || fabs(a * b - 1) < 1e-6) &&
           (a != 1 || dia_tensor_count(s->stored) == dia_tensor_count(preparation));
}

static bool undoes_preparation(const judge *j, const site *s) {
    if (!(s->outlook & DIA_FEEDS_LAYER) && j->histories[s->data->id] & RESTORED)
        return true;
    const tensor_list *preparations = &j->preparations[scales(s->node)];
    for (int i = 0; s->stored && i < preparations->count; i++)
        if (mirrors(s, preparations->items[i]))
            return true;
    return false;
}

/* A mask, or the coordinates and strides with which the last layer's results are decoded. */
static bool is_geometry(const site *s) {
    const dia_node *maker = s->data->producer;
    if (!s->stored || dia_is_mask(s->stored))
        return s->stored != NULL;
    bool is_bias = s->node->op == &dia_op_add && dia_is_product(maker) && !dia_node_input(maker, 2);
    return !is_bias && !(s->outlook & DIA_FEEDS_LAYER) &&
           (s->outlook & DIA_FEEDS_GRID || (dia_tensor_count(s->stored) >= LEAST_GRID && dia_is_grid(s->stored)));
}

/* A table has a vector for each position, so it spans the channels. On raw pictures it is their mean, and zeros
 * that all heads of an attention share are an empty mask. */
static bool may_add_table(const site *s) {
    const dia_tensor *table = s->stored;
    if (s->node->op != &dia_op_add || !(s->outlook & DIA_FEEDS_LAYER))
        return false;
    return !table ||
           !((s->history & FEATURE_MAP && table->rank < 3) || (!(s->history & PROCESSED) && table->rank > 3) ||
             (s->outlook & DIA_FEEDS_SOFTMAX && dia_long_axes(table) < 3 && dia_is_all_zeros(table)));
}

static dia_operand_kind judge_scale_or_shift(judge *j, const site *s) {
    bool is_weight = dia_is_weight(j->model, s->node, s->index);
    if (s->node->op == &dia_op_mul && is_weight && follows_normalising(j, s))
        return DIA_OPERANDS_USUAL;
    if (!is_weight && may_add_table(s) && !(s->stored && dia_tensor_count(s->stored) == 1))
        return DIA_OPERANDS_TABLE;
    if (!(s->history & PROCESSED) && (s->history & AFTER_LAYER || s->outlook & DIA_FEEDS_LAYER)) {
        remember(&j->preparations[scales(s->node)], s->history & AFTER_LAYER ? NULL : s->stored);
        return DIA_OPERANDS_FIXED;
    }
    if (!undoes_preparation(j, s))
        return is_geometry(s) ? DIA_OPERANDS_FIXED : DIA_OPERANDS_USUAL;
    if (s->stored && dia_tensor_count(s->stored) > 1)
        j->histories[s->node->outputs[0]->id] |= RESTORED;
    return DIA_OPERANDS_FIXED;
}

/* One repeated value is padding, unless it is zero and fills whole rows of a sequence of vectors. */
static bool joins_tokens(const site *s) {
    const dia_value *source = dia_source_of(s->node->inputs[s->index]);
    const dia_tensor *token = &source->tensor;
    if (s->node->op != &dia_op_concat || !(s->outlook & DIA_FEEDS_LAYER) || source->variable < 0)
        return false;
    int64_t axis = dia_int_attribute(s->node, "axis", 0);
    if (!dia_is_uniform(token))
        return true;
    return dia_is_all_zeros(token) && (token->rank == 3 || dia_long_axes(token) == 1) && token->rank <= 3 &&
           token->shape[token->rank - 1] > 1 && (axis == 0 || axis == 1 || axis == -2) && s->history & PROCESSED;
}

static dia_operand_kind judge_others(judge *j, const site *s) {
    if (scales_or_shifts(s->node))
        return judge_scale_or_shift(j, s);
    if (looks_up(s) && (!(s->history & AFTER_LAYER) || s->outlook & DIA_FEEDS_LAYER))
        return DIA_OPERANDS_EMBEDDING;
    return joins_tokens(s) ? DIA_OPERANDS_TABLE : dia_operand_kind_of(j->kinds, s->node);
}

uint8_t *dia_judge_operands(const dia_model *model, dia_arena *arena) {
    const dia_graph *graph = model->file.graph;
    size_t count = (size_t)graph->value_count;
    uint8_t *tables = DIA_NEW(arena, uint8_t, 4 * count);
    if (!tables)
        return NULL;
    judge j = {model, tables, tables + count, tables + 2 * count};
    dia_look_ahead(model, NULL, j.outlooks);
    for (int n = 0; n < graph->node_count; n++)
        judge_layers(&j, graph->nodes[n]);
    j.outlooks += count;
    dia_look_ahead(model, j.kinds, j.outlooks);
    site s;
    for (int n = 0; n < graph->node_count; n++)
        if (find_site(&j, graph->nodes[n], &s))
            j.kinds[graph->nodes[n]->outputs[0]->id] = (uint8_t)judge_others(&j, &s);
    return j.kinds;
}
