#ifndef DIA_PASSES_INTEGERS_INTEGERS_H
#define DIA_PASSES_INTEGERS_INTEGERS_H

/* What becomes of QuantizeLinear and DequantizeLinear. */

#include "ops/ops.h"
#include "passes/passes.h"

/* weights.c. A DequantizeLinear of 8-bit weights is held: it is not folded while a product may yet read its input. */
bool dia_is_held(const dia_node *node);

/* Folds the held nodes that a node about to be added cannot do without. */
void dia_release_inputs(dia_graph *graph, dia_weight_cache *weight_cache, const dia_node *pattern);
void dia_release_all(dia_graph *graph, dia_weight_cache *weight_cache);

/* The value, folded if it can be. */
dia_value *dia_folded(dia_graph *graph, dia_value *value);

/* moves.c: lets nodes that only move or select elements do so to the integers. */
void dia_move_integers(dia_graph *graph);

/* Gives each elementwise reader of a DequantizeLinear its own, so that what lies in memory is the integers. */
void dia_dequantise_at_readers(dia_graph *graph);

/* products.c: makes integer products of those whose factors are dequantised bytes. */
void dia_multiply_integers(dia_graph *graph);

/* spell.c: spells with elementwise nodes the quantisers that are more than a link. */
void dia_spell_quantisers(dia_graph *graph);

/* For a pass between dia_graph_detach() and dia_graph_tidy(). The counts of uses are never too low. */
static inline void dia_replace(dia_value *old, dia_value *replacement) {
    if ((old->replacement = replacement))
        replacement->uses += old->uses;
}

static inline bool dia_is_dequantised(const dia_value *value) {
    return value && value->producer && value->producer->op == &dia_op_dequantize_linear;
}

#endif
