#ifndef DIA_PASSES_SPECIALISE_H
#define DIA_PASSES_SPECIALISE_H

/* The parts of dia_specialise(), for a caller that changes nodes and values on their way. */

#include "passes/passes.h"

typedef struct dia_specialiser {
    dia_graph *graph;
    const dia_graph *source;
    dia_weight_cache *weight_cache;
    dia_value **copies; /* by the source's ids; the caller may put in others */

    /* These start as NULL. */
    void *const *variables; /* their data, for a caller that does not hold the model's lock */
    dia_value **decisions;  /* by id: constants that stand for values only where those decide a shape */
} dia_specialiser;

dia_specialiser dia_specialiser_make(dia_graph *graph, const dia_graph *source, dia_weight_cache *weight_cache);

/* Makes the graph's inputs of those of `body`. One with data is taken as a constant. */
void dia_specialise_inputs(dia_specialiser *specialiser, const dia_body *body, const dia_tensor *inputs);

/* A value that has no copy yet is a constant, and is borrowed. */
dia_value *dia_copy_of(dia_specialiser *specialiser, const dia_value *value);

/* A result that a plan has chosen may be another in the next plan, so nothing lasting is derived from it. */
void dia_set_chosen_copy(dia_specialiser *specialiser, const dia_value *original, dia_value *result);

/* The node with the copies of its inputs, to be changed and added. False after a failure. */
bool dia_pattern_of(dia_specialiser *specialiser, const dia_node *original, dia_node *pattern);

/* Adds or replaces an attribute, whose name and contents outlive the graph. */
void dia_pattern_set(dia_graph *graph, dia_node *pattern, dia_attribute attribute);

/* Adds the pattern, folds it if it can, and makes its outputs the copies of the original's. An If gives way to its
 * taken branch, and a defined operator to its definition: for those the result is NULL, as after a failure. */
dia_node *dia_add_copy(dia_specialiser *specialiser, const dia_node *original, const dia_node *pattern);

/* The two together. */
dia_node *dia_specialise_node(dia_specialiser *specialiser, const dia_node *original);

/* For a caller that adds the nodes of an inlined If itself: which those are, and then the copies of its outputs. */
const dia_body *dia_taken_branch(dia_specialiser *specialiser, const dia_node *original, const dia_node *pattern);
void dia_leave_branch(dia_specialiser *specialiser, const dia_node *original, const dia_body *body);

/* A graph made for one batch size is run at another by specialising it for both, side by side. Where
 * the shapes differ is the batch axis. `twin` is the node as added at the size that it was made for. */

/* Rewrites constants in the pattern that spell out the old size. */
void dia_fit_to_batch(dia_graph *graph, const dia_node *twin, dia_node *pattern, int64_t old_size, int64_t new_size);

/* Fails the graph if the node has lost the batch axis, and so mixes or drops samples. */
void dia_check_batch_kept(dia_graph *graph, const dia_node *twin, const dia_node *node, int64_t old_size);

#endif
