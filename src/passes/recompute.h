#ifndef DIA_PASSES_RECOMPUTE_H
#define DIA_PASSES_RECOMPUTE_H

/* What choosing and rewriting share. The unit is a buffer: a value, its views, and the parts that a Concat holds in
 * place. A buffer is named by the id of the value that fills it. One that is dropped dies in the forward pass, and each
 * of its values is computed once more, just before the backward pass first reads it. */

#include "passes/passes.h"

typedef struct dia_recomputation {
    dia_graph *graph;
    int forward_count, value_count;
    int *buffers;     /* by value */
    int64_t *bytes;   /* by buffer; 0 for one that is not in the plan's workspace */
    bool *is_dropped; /* by buffer */

    /* The nodes in the order in which they run, as dia_schedule_recomputation() last found it. */
    struct dia_scheduled_node {
        dia_node *node;
        bool is_clone;
    } * schedule;
    int step_count;
    bool *is_remade;    /* by value */
    dia_node **pending; /* a stack */
} dia_recomputation;

static inline bool dia_is_dropped(const dia_recomputation *r, const dia_value *value) {
    return value && r->is_dropped[r->buffers[value->id]];
}

void dia_schedule_recomputation(dia_recomputation *r);

/* Sets `is_dropped`, so that the peak falls by `saving` bytes or as far as it can, for little work. */
void dia_choose_dropped(dia_recomputation *r, dia_arena *scratch, int64_t saving);

#endif
