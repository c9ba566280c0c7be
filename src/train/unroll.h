#ifndef DIA_TRAIN_UNROLL_H
#define DIA_TRAIN_UNROLL_H

/* A training step is one plan, so what the interpreter does in a run is done here while planning. A loop's body is
 * added once for each turn, and a sequence is a list of values. Failures stick to the graph. */

#include "passes/specialise.h"

/* Whether the plan must know the values of this input of an interpreted node. */
bool dia_guides_unrolling(const dia_node *node, int input);

/* Passes a tensor or NULL through. A sequence or an absent optional is a failure. */
dia_value *dia_expect_tensor(dia_graph *graph, dia_value *value);

/* sequences.c: sets the copy of the output of an operator on sequences or optionals. */
void dia_unroll_container(dia_specialiser *copier, const dia_node *original, int64_t max_nodes);

/* The one integer or bool at such an input, or `absent` if it is omitted. */
int64_t dia_guiding_integer(dia_specialiser *copier, const dia_node *original, int input, int64_t absent);

/* The values joined along `axis`, which with `stacks` is a new one. */
dia_value *dia_join_values(dia_graph *graph, const char *name, dia_value *const *values, int count, int64_t axis,
                           bool stacks);

/* Fails the graph, and blames the node. */
void dia_refuse_unrolling(dia_graph *graph, const dia_node *node, dia_status status, const char *format, ...)
    DIA_PRINTF(4);

/* The caller sets the first three fields, and adds the body's nodes each time that dia_next_turn() is true. When it is
 * false, the Loop's outputs have their copies. */
typedef struct dia_unrolled_loop {
    dia_specialiser *copier;
    const dia_node *node;
    int64_t max_nodes;
    int turns;
    dia_value ***rows; /* by output, and then by turn */
} dia_unrolled_loop;

bool dia_next_turn(dia_unrolled_loop *loop);

/* Folds a light node of a body if the turn has made its inputs constants, as it has those that count and index. */
void dia_fold_in_turn(dia_graph *graph, dia_node *node);

#endif
