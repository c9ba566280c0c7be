#ifndef DIA_PASSES_PASSES_H
#define DIA_PASSES_PASSES_H

/* Each pass maps a graph to a graph. A failure sticks to the graph. `weight_cache` may be NULL, and then
 * nothing is kept from one plan to the next. */

#include "base/weight_cache.h"
#include "graph/node.h"

/* For a model's own graph, once its variables have their roles: keeps one of each set of equal nodes with equal inputs.
 */
void dia_merge_equal_nodes(dia_graph *graph);

/* Builds in `graph`, which is empty, a copy of `source` for inputs of these types and shapes, with
 * all that is constant folded. An input that has data is taken as a constant. The copy borrows the
 * source's names, attributes and constants. */
void dia_specialise(dia_graph *graph, const dia_graph *source, const dia_tensor *inputs,
                    dia_weight_cache *weight_cache);

/* The same for some of the source's nodes. The last two fields may be NULL. */
typedef struct dia_part {
    const dia_body *body;
    const dia_tensor *inputs;
    dia_weight_cache *weight_cache;
    void *const *variables; /* their data, in place of what the source holds */
    const bool *needed;     /* by id: other nodes and outputs are left out */
} dia_part;

void dia_specialise_part(dia_graph *graph, const dia_graph *source, const dia_part *part);

/* Turns the outputs of a node that needs no run-time data into constants. With a key, the results of
 * lasting inputs are kept in `weight_cache`. */
void dia_fold(dia_graph *graph, dia_node *node, dia_weight_cache *weight_cache, const void *key, size_t key_size);

/* Does the arithmetic on float16 and bfloat16 in float32, and rounds where a value leaves the graph. */
void dia_widen(dia_graph *graph, dia_weight_cache *weight_cache);

/* For inference on the CPU: makes integer products of those between quantisers, and keeps the
 * values between them narrow. */
void dia_use_integers(dia_graph *graph, dia_weight_cache *weight_cache);

/* Drops nodes that do nothing, and replaces patterns by the one operator that they spell. */
void dia_simplify(dia_graph *graph);

/* Where only a few rows of a matrix product are ever selected, computes only those. It is a part of dia_simplify(). */
void dia_narrow_to_selections(dia_graph *graph);

/* Makes a ConvTranspose of each Conv, with a constant weight, whose input is a Resize that repeats pixels. */
void dia_merge_enlarging(dia_graph *graph, dia_weight_cache *weight_cache);

/* Where a Conv feeds a DepthToSpace: moves activations before the shuffle, and orders the channels for its store. */
void dia_prepare_shuffles(dia_graph *graph, dia_weight_cache *weight_cache);

/* Appends nodes that give the gradient of sum(values[i] seeds[i]) with respect to each of `wrt`, in its
 * type and shape, or NULL where none flows. A seed may broadcast to its value. It comes before dia_fuse().
 * The caller makes outputs of the gradients or builds on them, and then calls dia_graph_tidy(). */
void dia_differentiate(dia_graph *graph, dia_value *const *values, dia_value *const *seeds, int count,
                       dia_value *const *wrt, dia_value **gradients, int wrt_count);

/* For inference on the CPU, lets a Concat extend an earlier one whose parts it repeats. */
void dia_nest_concats(dia_graph *graph);

/* Gathers elementwise nodes into chains, after the node that feeds them where it takes one. */
void dia_fuse(dia_graph *graph);

/* For a training graph, whose forward pass ends with its first `early_outputs` outputs: lowers the peak of its memory
 * by about `saving` bytes, or as far as it can, by computing values again in the backward pass. It comes after
 * dia_fuse(), so that each clone does the arithmetic of its original. */
void dia_recompute(dia_graph *graph, int early_outputs, int64_t saving);

/* A node that is nothing but its fusion's chain. Its input is operand 0. */
extern const dia_operator dia_op_elementwise;

/* The passes between specialising and a tuned back end. */
void dia_optimise(dia_graph *graph, dia_weight_cache *weight_cache);

#endif
