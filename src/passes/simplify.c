#include "base/integers.h"
#include "graph/budget.h"
#include "passes/passes.h"
#include "passes/rules/rules.h"

/* Where two rules fit a node, the first is taken. */
static const dia_rule *const RULES[] = {
    &dia_rule_identity,     &dia_rule_idle_dropout, &dia_rule_zero_pad,           &dia_rule_pixel_shuffle,
    &dia_rule_hard_sigmoid, &dia_rule_hard_swish,   &dia_rule_gated_hard_sigmoid, &dia_rule_gelu,
    &dia_rule_gelu_tanh,    &dia_rule_layer_norm,   &dia_rule_layer_norm_scale,   &dia_rule_idle_scatter,
};
_Static_assert(DIA_COUNT_OF(RULES) <= DIA_MAX_RULES, "each rule needs a bit of the index");

static const dia_rule *const TUNED_RULES[] = {
    &dia_rule_attention,   &dia_rule_axis_layer_norm, &dia_rule_rms_norm,         &dia_rule_group_norm,
    &dia_rule_norm_affine, &dia_rule_plain_transpose, &dia_rule_function_of_view,
};

void dia_simplify(dia_graph *graph) {
    dia_rewrite(graph, NULL, RULES, DIA_COUNT_OF(RULES));
    if (!graph->is_tuned || graph->status != DIA_OK)
        return;
    if (dia_has_oversized_output(graph)) { /* which only attention may have, and no other rule should see */
        dia_rewrite(graph, NULL, (const dia_rule *[]){&dia_rule_attention}, 1);
        dia_budget_sizes(graph);
    }
    dia_rewrite(graph, NULL, TUNED_RULES, DIA_COUNT_OF(TUNED_RULES));
    dia_narrow_to_selections(graph);
}

/* It comes after the rest, so that it meets a convolution that has taken in its Pad. */
void dia_merge_enlarging(dia_graph *graph, dia_weight_cache *weight_cache) {
    dia_rewrite(graph, weight_cache, (const dia_rule *[]){&dia_rule_enlarging}, 1);
}
