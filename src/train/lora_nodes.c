/* Adapters in a training plan. */

#include "graph/traits.h"
#include "ops/gradients/backward.h"
#include "train/lora.h"

static dia_value *transposed(dia_backward *b, dia_value *matrix, bool is_transposed) {
    return is_transposed ? DIA_BUILD(b, transpose, NULL, matrix) : matrix;
}

static dia_value *add_sum(dia_specialiser *copier, const dia_adapter *adapter) {
    dia_value *const *variables = copier->source->variables;
    const dia_value *original = variables[adapter->weight];
    dia_value *base = dia_copy_of(copier, original), *left = dia_copy_of(copier, variables[adapter->left]),
              *right = dia_copy_of(copier, variables[adapter->right]);
    if (copier->graph->status != DIA_OK)
        return NULL;
    const dia_tensor *start = adapter->starts_left ? &left->tensor : &right->tensor;
    if (start->data && dia_is_zero_factor(start))
        return NULL;
    dia_backward b = {copier->graph, variables[adapter->left]->name};
    if (dia_is_half(base->tensor.dtype) && (base = dia_cast_to(&b, base, DIA_F32)))
        dia_fold(b.graph, base->producer, copier->weight_cache, &original, sizeof(const dia_value *));
    if (!base)
        return NULL;
    left = dia_cast_to(&b, left, base->tensor.dtype);
    right = dia_cast_to(&b, right, base->tensor.dtype);
    dia_value *change = DIA_BUILD(&b, matmul, NULL, left, right);
    change = DIA_BUILD(&b, reshape, NULL, change, dia_graph_ints(b.graph, base->tensor.shape, base->tensor.rank));
    return copier->copies[original->id] = DIA_BUILD(&b, add, NULL, base, change);
}

dia_value **dia_add_adapters(const dia_trainer *trainer, dia_specialiser *copier) {
    const dia_shadow *shadow = trainer->model->shadow;
    dia_graph *graph = copier->graph;
    dia_value **sums =
        shadow ? dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, shadow->adapter_count)) : NULL;
    for (int i = 0; sums && i < shadow->adapter_count; i++)
        sums[i] = add_sum(copier, &shadow->adapters[i]);
    return sums;
}

/* An input of a product that is base + left right. */
typedef struct operand {
    dia_value *base, *left, *right;
    bool is_transposed;
} operand;

static bool swaps_axes(const dia_node *node) {
    const dia_attribute *order = dia_find_attribute(node->attributes, "perm");
    return !order || order->integers[0] == 1 || order->integers[0] == -1;
}

static bool find_operand(const dia_shadow *shadow, dia_value *const *sums, const dia_value *value, operand *found) {
    *found = (operand){0};
    for (const dia_node *node; (node = value->producer) && node->op != &dia_op_add; value = node->inputs[0]) {
        bool turns = node->op == &dia_op_transpose && value->tensor.rank == 2;
        if (!turns && !(dia_has_trait(node, DIA_COPIES) && node->inputs[0]->tensor.dtype == value->tensor.dtype))
            return false;
        found->is_transposed ^= turns && swaps_axes(node);
    }
    for (int i = 0; value->producer && i < shadow->adapter_count; i++)
        if (sums[i] == value) {
            const dia_node *change = value->producer->inputs[1]->producer->inputs[0]->producer;
            *found = (operand){value->producer->inputs[0], change->inputs[0], change->inputs[1], found->is_transposed};
            return true;
        }
    return false;
}

static dia_value *multiply(dia_backward *b, const dia_node *node, int input, const operand *w) {
    static const char *const FLAGS[] = {"transA", "transB"};
    bool turns = w->is_transposed != (dia_int_attribute(node, FLAGS[input], 0) != 0);
    dia_value *x = transposed(b, node->inputs[!input], dia_int_attribute(node, FLAGS[!input], 0));
    dia_value *first = transposed(b, turns ? w->right : w->left, turns);
    dia_value *second = transposed(b, turns ? w->left : w->right, turns);
    dia_value *narrow = input ? DIA_BUILD(b, matmul, NULL, x, first) : DIA_BUILD(b, matmul, NULL, second, x);
    narrow = dia_scaled(b, narrow, dia_real_attribute(node, "alpha", 1));
    return input ? DIA_BUILD(b, matmul, NULL, narrow, second) : DIA_BUILD(b, matmul, NULL, first, narrow);
}

/* The right factor is the kernel of a layer like the node, and the left one mixes the channels of each position. */
static dia_value *convolve(dia_backward *b, const dia_node *node, const operand *w) {
    bool is_transposed = node->op == &dia_op_conv_transpose;
    dia_tensor kernel = w->base->tensor;
    int64_t point[DIA_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    point[is_transposed] = kernel.shape[0];
    point[!is_transposed] = kernel.shape[0] = w->right->tensor.shape[0];
    dia_value *mixer = dia_reshaped(b, transposed(b, w->left, is_transposed), kernel.rank, point);
    dia_value *taps = dia_reshaped(b, w->right, kernel.rank, kernel.shape);
    dia_value *x = is_transposed ? DIA_BUILD(b, conv, NULL, node->inputs[0], mixer) : node->inputs[0];
    dia_value *y = DIA_EMIT(b->graph, node->op, b->name, node->attributes, x, taps);
    return is_transposed ? y : DIA_BUILD(b, conv, NULL, y, mixer);
}

/* With groups, the narrow value would be wider than the layer's own, and the weight is small anyway. */
static bool can_factor(const dia_node *node, int input, const operand *w) {
    if (!dia_is_convolution(node))
        return w->base->tensor.rank == 2;
    return input == 1 && dia_int_attribute(node, "group", 1) == 1 &&
           w->left->tensor.shape[0] == w->base->tensor.shape[0];
}

/* The node comes last, so that the sum and all that follows it fuse into its store. */
static void factor(dia_graph *graph, dia_node *node, int input, const operand *w) {
    dia_backward b = {graph, dia_graph_check(graph, dia_arena_format(&graph->arena, "%s/lora", node->name))};
    dia_value *change = dia_is_convolution(node) ? convolve(&b, node, w) : multiply(&b, node, input, w);
    node->inputs[input] = transposed(&b, w->base, w->is_transposed);
    const dia_node *kept = dia_graph_add(graph, node);
    if (kept)
        node->outputs[0]->replacement = DIA_BUILD(&b, add, NULL, kept->outputs[0], change);
}

void dia_factor_products(const dia_trainer *trainer, dia_graph *graph, dia_value *const *sums) {
    int count = 0;
    dia_node **nodes = sums ? dia_graph_detach(graph, &count) : NULL;
    for (int n = 0; n < count && graph->status == DIA_OK; n++) {
        dia_node *node = nodes[n];
        int input = dia_is_product(node) && node->outputs[0] && node->outputs[0]->producer == node ? 1 : -1;
        operand w;
        while (input >= 0 &&
               !(find_operand(trainer->model->shadow, sums, node->inputs[input], &w) && can_factor(node, input, &w)))
            input--;
        if (input >= 0)
            factor(graph, node, input, &w);
        else
            dia_graph_keep(graph, node);
    }
}
