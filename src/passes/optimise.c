#include "passes/passes.h"

void dia_optimise(dia_graph *graph, dia_weight_cache *weight_cache) {
    dia_widen(graph, weight_cache);
    dia_simplify(graph);
    dia_use_integers(graph, weight_cache);
    dia_nest_concats(graph);
    dia_merge_enlarging(graph, weight_cache);
    dia_prepare_shuffles(graph, weight_cache);
    dia_fuse(graph);
}
