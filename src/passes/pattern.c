#include "passes/pattern.h"

#include "graph/traits.h"
#include "tensor/element.h"
#include "tensor/shape.h"

#include <math.h>

double dia_scalar_of(const dia_value *value) {
    return value && value->tensor.data && dia_tensor_count(&value->tensor) == 1 ? dia_get_real(&value->tensor, 0) : NAN;
}

bool dia_is_near(double a, double b) {
    return fabs(a - b) <= 1e-7 * fabs(b);
}

bool dia_maps_floats(const dia_match *match) {
    const dia_tensor *x = &match->values[0]->tensor;
    return x->dtype == DIA_F32 && dia_same_shape(x, dia_node_output(match->root, 0));
}

/* What is left to match. A choice holds only if all that follows it does, so each call goes on to the end. */
typedef struct goal {
    const dia_pattern *pattern;
    dia_value *value;
    const struct goal *next;
} goal;

static bool solve(dia_match *match, const dia_rule *rule, const goal *g);

static bool bind(dia_match *match, const dia_rule *rule, const goal *g) {
    dia_value **slot = &match->values[g->pattern->slot], *before = *slot;
    if (before && before != g->value)
        return false;
    *slot = g->value;
    if (solve(match, rule, g->pattern->parts[0] ? &(goal){g->pattern->parts[0], g->value, g->next} : g->next))
        return true;
    *slot = before;
    return false;
}

static bool solve_inputs(dia_match *match, const dia_rule *rule, const goal *g, bool is_swapped) {
    const dia_node *node = g->value->producer;
    goal inputs[DIA_PATTERN_PARTS];
    const goal *next = g->next;
    for (int i = DIA_PATTERN_PARTS - 1; i >= 0; i--) {
        int input = is_swapped ? 1 - i : i;
        if (!g->pattern->parts[i])
            continue;
        if (!dia_node_input(node, input))
            return false;
        inputs[i] = (goal){g->pattern->parts[i], node->inputs[input], next};
        next = &inputs[i];
    }
    return solve(match, rule, next);
}

static bool is_made_as(const dia_value *value, const dia_pattern *pattern) {
    const dia_node *node = value->producer;
    return node && (node->op == pattern->op || dia_has_trait(node, pattern->flags)) && node->outputs[0] == value;
}

static bool is_number(double found, double number) {
    return number == floor(number) ? found == number : dia_is_near(found, number);
}

static bool solve(dia_match *match, const dia_rule *rule, const goal *g) {
    if (!g)
        return rule->condition(match);
    const dia_pattern *p = g->pattern;
    switch (p->kind) {
    case DIA_PATTERN_ANY: return bind(match, rule, g);
    case DIA_PATTERN_SCALAR: return isfinite(dia_scalar_of(g->value)) && bind(match, rule, g);
    case DIA_PATTERN_NUMBER: return is_number(dia_scalar_of(g->value), p->number) && solve(match, rule, g->next);
    case DIA_PATTERN_NODE:
        return is_made_as(g->value, p) &&
               (solve_inputs(match, rule, g, false) ||
                (dia_has_trait(g->value->producer, DIA_COMMUTES) && solve_inputs(match, rule, g, true)));
    default:
        for (int i = 0; i < DIA_PATTERN_PARTS && p->parts[i]; i++)
            if (solve(match, rule, &(goal){p->parts[i], g->value, g->next}))
                return true;
        return false;
    }
}

/* Bit i stands for rule i. Operators that share a bucket cost only a comparison that fails. */
enum { BUCKETS = 61 };
typedef struct rule_index {
    uint32_t by_operator[BUCKETS], by_trait;
    unsigned traits;
} rule_index;

static size_t bucket_of(const dia_operator *op) {
    return (uintptr_t)op % BUCKETS;
}

static void index_roots(rule_index *index, const dia_pattern *pattern, uint32_t bit) {
    if (pattern->op) {
        index->by_operator[bucket_of(pattern->op)] |= bit;
    } else if (pattern->flags) {
        index->by_trait |= bit;
        index->traits |= pattern->flags;
    } else {
        for (int i = 0; i < DIA_PATTERN_PARTS && pattern->parts[i]; i++)
            index_roots(index, pattern->parts[i], bit);
    }
}

static void rewrite_node(dia_match *match, const dia_rule *const *rules, uint32_t candidates) {
    dia_value *output = match->root->outputs[0];
    for (; output && candidates; candidates &= candidates - 1) {
        const dia_rule *rule = rules[__builtin_ctz(candidates)];
        if (!solve(match, rule, &(goal){rule->pattern, output}))
            continue;
        if ((output->replacement = rule->replacement(match)))
            output->replacement->uses += output->uses; /* never too few, for conditions that ask for a sole reader */
        return;
    }
}

void dia_rewrite(dia_graph *graph, dia_weight_cache *weight_cache, const dia_rule *const *rules, int count) {
    rule_index index = {0};
    for (int i = 0; i < count; i++)
        index_roots(&index, rules[i]->pattern, UINT32_C(1) << i);
    int node_count;
    dia_node **nodes = dia_graph_detach(graph, &node_count);
    for (int n = 0; n < node_count && graph->status == DIA_OK; n++) {
        dia_node *node = nodes[n];
        dia_node_resolve(node);
        dia_graph_keep(graph, node);
        uint32_t candidates =
            index.by_operator[bucket_of(node->op)] | (dia_has_trait(node, index.traits) ? index.by_trait : 0);
        if (candidates)
            rewrite_node(&(dia_match){graph, weight_cache, node}, rules, candidates);
    }
    dia_graph_tidy(graph);
}
