/* A loss on probabilities is unstable where they saturate, so it reads the logits behind them. */

#include "ops/lines.h"
#include "ops/softmax.h"
#include "runtime/roles.h"
#include "train/loss/terms.h"

enum { MAX_TAIL = 16 };

/* Stands in for a probability of zero where no logits can be had. */
static const double TINY = 1e-12;

/* The nodes between a value and the output, the last first. */
typedef struct tail {
    const dia_node *nodes[MAX_TAIL];
    int count;
} tail;

/* Integers that are converted to floats were no logits. */
static bool rearranges(const dia_node *node) {
    return dia_has_trait(node, DIA_REARRANGES) &&
           (dia_has_trait(node, DIA_ONLY_MOVES) || dia_is_float(node->inputs[0]->tensor.dtype));
}

static bool is_softmax(const dia_node *node) {
    return dia_has_trait(node, DIA_IS_SOFTMAX);
}

/* Where an axis of the node's input is in its output, or DIA_UNKNOWN_CLASS_AXIS. */
static int moved_axis(const dia_node *node, int axis) {
    const dia_tensor *from = dia_node_input(node, 0), *to = dia_node_output(node, 0);
    if (axis <= 0)
        return axis;
    if (dia_has_trait(node, DIA_TRANSPOSES)) {
        dia_axis_rule rules[DIA_MAX_RANK];
        dia_find_axis_rules(node, 0, 0, rules);
        for (int i = 0; i < to->rank; i++)
            if (rules[i].axis == axis)
                return i;
    }
    if (!rearranges(node))
        return to && to->rank == from->rank ? axis : DIA_UNKNOWN_CLASS_AXIS;
    for (int i = 1; i < to->rank; i++)
        if (to->shape[i] == from->shape[axis] &&
            dia_shape_product(to, i, to->rank) == dia_shape_product(from, axis, from->rank))
            return i;
    return from->shape[axis] == 1 ? DIA_SINGLE_CLASS : DIA_UNKNOWN_CLASS_AXIS;
}

/* The channels of the last convolution, product or softmax, as the output has them. */
static int find_class_axis(const dia_value *output) {
    tail t = {0};
    const dia_node *node = output->producer;
    for (; node && !is_softmax(node) && !dia_is_product(node); node = node->inputs[0]->producer) {
        if (t.count == MAX_TAIL || !dia_node_input(node, 0))
            return DIA_UNKNOWN_CLASS_AXIS;
        t.nodes[t.count++] = node;
    }
    if (!node)
        return DIA_UNKNOWN_CLASS_AXIS;
    int last = (int)dia_max(node->outputs[0]->tensor.rank - 1, 0);
    int axis = is_softmax(node) ? dia_axis_attribute(node, -1) : dia_is_convolution(node) ? 1 : last;
    while (t.count)
        axis = moved_axis(t.nodes[--t.count], axis);
    return axis;
}

static dia_value *replay(dia_graph *graph, tail *t, dia_value *value) {
    while (t->count) {
        const dia_node *node = t->nodes[--t->count];
        dia_value *inputs[] = {value, dia_node_input(node, 1) ? node->inputs[1] : NULL};
        value = dia_graph_emit(graph, node->op, node->name, node->attributes, inputs, node->input_count);
    }
    return value;
}

static dia_value *logarithm(dia_graph *graph, dia_value *value) {
    dia_value *tiny = dia_graph_scalar(graph, DIA_F32, TINY);
    dia_value *positive = DIA_EMIT(graph, &dia_op_max, DIA_LOSS_NAME, NULL, value, tiny);
    return DIA_EMIT(graph, &dia_op_log, DIA_LOSS_NAME, NULL, positive);
}

/* Logits worked out from probabilities that have been resized or cut since they were made. */
static dia_value *recover_logits(dia_graph *graph, dia_value *output, const dia_node *squash, dia_head *head) {
    bool has_classes =
        is_softmax(squash) && head->class_axis > 0 &&
        output->tensor.shape[head->class_axis] == dia_node_input(squash, 0)->shape[dia_axis_attribute(squash, -1)];
    head->squash = has_classes ? DIA_SQUASH_SOFTMAX : DIA_SQUASH_SIGMOID;
    dia_value *p = is_softmax(squash) && dia_takes_log(squash)
                       ? DIA_EMIT(graph, &dia_op_exp, DIA_LOSS_NAME, NULL, output)
                       : output;
    dia_value *for_class = logarithm(graph, p);
    if (has_classes)
        return for_class;
    dia_value *one = dia_graph_scalar(graph, DIA_F32, 1);
    dia_value *against = logarithm(graph, DIA_EMIT(graph, &dia_op_sub, DIA_LOSS_NAME, NULL, one, p));
    return DIA_EMIT(graph, &dia_op_sub, DIA_LOSS_NAME, NULL, for_class, against);
}

bool dia_keeps_probabilities(const dia_node *node) {
    return dia_has_trait(node, DIA_REARRANGES | DIA_BLENDS) || dia_is_quantiser(node);
}

/* In the file's graph a value has no type yet, so any Cast passes. */
const dia_node *dia_final_squash(const dia_value *output) {
    const dia_node *node = output->producer;
    for (int i = 0; i < MAX_TAIL && dia_keeps_probabilities(node); i++)
        node = node->inputs[0]->producer;
    return dia_has_trait(node, DIA_SQUASHES) ? node : NULL;
}

static dia_value *find_logits(dia_graph *graph, dia_value *output, dia_head *head) {
    *head = (dia_head){DIA_SQUASH_NONE, find_class_axis(output)};
    tail t = {0};
    bool is_intact = true;
    const dia_node *node = output->producer;
    for (; t.count < MAX_TAIL && (rearranges(node) || dia_has_trait(node, DIA_BLENDS));
         node = node->inputs[0]->producer) {
        is_intact &= rearranges(node);
        t.nodes[t.count++] = node;
    }
    bool is_sigmoid = node && node->op == &dia_op_sigmoid;
    if (is_intact && (is_sigmoid || (is_softmax(node) && head->class_axis > 0))) {
        head->squash = is_sigmoid ? DIA_SQUASH_SIGMOID : DIA_SQUASH_SOFTMAX;
        return replay(graph, &t, node->inputs[0]);
    }
    return dia_has_trait(node, DIA_SQUASHES) ? recover_logits(graph, output, node, head) : output;
}

/* Samples that are joined each have their own logits. */
dia_value *dia_find_logits(dia_graph *graph, dia_value *output, dia_head *head) {
    const dia_node *join = output->producer;
    if (!dia_has_trait(join, DIA_JOINS) || dia_axis_attribute(join, 0) != 0)
        return find_logits(graph, output, head);
    dia_value **parts = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, join->input_count));
    for (int i = 0; parts && i < join->input_count; i++) {
        dia_head own;
        parts[i] = find_logits(graph, join->inputs[i], i ? &own : head);
        if (!head->squash || (i && (own.squash != head->squash || own.class_axis != head->class_axis)))
            return find_logits(graph, output, head);
    }
    return dia_graph_emit(graph, join->op, join->name, join->attributes, parts, join->input_count);
}
