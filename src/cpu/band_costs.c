/* What the pass that chooses bands needs to know of this back end. Convolutions cost what their methods say. */

#include "base/os/system.h"
#include "cpu/conv/rolling.h"
#include "cpu/lower/conv.h"
#include "cpu/lower/lowerings.h"
#include "cpu/lowering_state.h"
#include "passes/bands/bands.h"

#include <math.h>

static const double CYCLES_PER_FLOAT = 0.15, CYCLES_PER_STEP = 1500, CYCLES_PER_BARRIER = 4000;
static const double CYCLES_PER_SHARED_BYTE = 2.5; /* between cores that share no cache, where the waits add up */
enum { WINOGRAD_ROWS = 4, WINOGRAD_GROWTH = 4 };

/* A chain that has no room for the bias runs as a step of its own. */
static bool takes_whole_chain(const dia_node *node) {
    const dia_chain *chain = node->fusion ? &node->fusion->chain : NULL;
    return !chain || (chain->operand_count < DIA_MAX_OPERANDS && chain->link_count < DIA_MAX_LINKS);
}

static void add_convolution(dia_lowering *lowering, const dia_band_member *member, dia_node_cost *cost) {
    const dia_node *node = member->node;
    const dia_tensor *weight = dia_node_input(node, 1);
    dia_cpu_view x = {*dia_node_input(node, 0)};
    dia_make_dense(&x.tensor, dia_channels_last(x.tensor.rank));
    dia_conv_problem problem = dia_conv_problem_of(lowering, node, &x);
    const dia_conv_method *method = dia_choose_conv_method(lowering, &problem);
    const dia_conv_method *rolling =
        x.tensor.rank == 4 && takes_whole_chain(node) ? dia_rolling_method(lowering, &problem) : NULL;
    double cycles = method ? method->cost(lowering, &problem) : dia_node_flops(node);
    if (rolling) {
        dia_lowering exact = *lowering;
        exact.target.is_fast = false;
        cost->rolling_cycles = cost->cycles + rolling->cost(&exact, &problem);
    }
    cost->cycles += cycles;
    cost->weight_bytes = (double)dia_tensor_bytes(weight);
    if (method == &dia_conv_winograd) {
        int64_t spacing = dia_max((member->rule.reach - 1) / dia_max(weight->shape[DIA_ROW_AXIS] - 1, 1), 1);
        cost->tile_rows = WINOGRAD_ROWS * (member->rule.is_transposed ? member->rule.stride : spacing);
        cost->weight_bytes *= WINOGRAD_GROWTH;
    }
}

static dia_node_cost cost_of(void *lowering, const dia_band_member *member) {
    const dia_node *node = member->node;
    double each = node->fusion ? dia_chain_cycles(&node->fusion->chain) / 4 : 0;
    each += dia_is_convolution(node) ? 0 : CYCLES_PER_FLOAT;
    dia_node_cost cost = {each * (double)dia_tensor_count(dia_node_output(node, 0)), INFINITY, .tile_rows = 1};
    if (dia_is_convolution(node))
        add_convolution(lowering, member, &cost);
    return cost;
}

/* A cycle of the model is the time of two multiply-adds of vectors, in which wider ones also move more. */
dia_cpu_cache dia_cpu_own_cache(const dia_kernels *kernels) {
    return (dia_cpu_cache){dia_cache_size(), kernels->lanes > 8 ? 0.2 : 0.4};
}

void dia_cpu_band(dia_graph *graph, const dia_cpu_target *target, dia_cpu_cache cache) {
    dia_lowering l = {graph, *target, dia_arena_make(&graph->arena.allocator), .nominal_threads = 1};
    l.places = dia_graph_check(graph, DIA_NEW(&l.drafts, dia_value_place, graph->value_count));
    if (l.places)
        dia_band(graph, &(dia_band_costs){cost_of, &l, (double)cache.bytes, cache.byte_cycles, CYCLES_PER_STEP,
                                          CYCLES_PER_BARRIER, CYCLES_PER_SHARED_BYTE});
    dia_arena_clear(&l.drafts);
}
