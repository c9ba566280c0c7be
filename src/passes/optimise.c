#include "passes/passes.h"

void dia_optimise(dia_graph *graph, dia_store *store) {
    dia_widen(graph, store);
    dia_simplify(graph);
    dia_use_integers(graph, store);
    dia_nest_concats(graph);
    dia_merge_enlarging(graph, store);
    dia_prepare_shuffles(graph, store);
    dia_fuse(graph);
}
