#ifndef DIA_PASSES_STAGES_H
#define DIA_PASSES_STAGES_H

/* Cuts a model's graph wherever computed data decides a shape or a branch. Each node runs as early as it can, so a
 * graph without such a cut is one stage. Work on constants alone belongs to each stage that needs it. */

#include "graph/node.h"

/* Nodes whose shapes all follow from the shapes of their inputs, and from the values of those that decide. */
typedef struct dia_graph_stage {
    dia_body body;
    bool *decides; /* by input */
    int number;    /* among all of the model's */
} dia_graph_stage;

/* A stage, or else a node for the interpreter, with a routine for each of its bodies. */
typedef struct dia_instruction {
    const dia_graph_stage *stage;
    const dia_node *node;
    struct dia_routine *routines;
} dia_instruction;

typedef struct dia_routine {
    dia_instruction *instructions;
    int count;
} dia_routine;

typedef struct dia_schedule {
    dia_routine main;
    int stage_count, slot_count;
    int most_ports; /* the inputs and outputs of any one stage */
    int *slots;     /* by id, for the values that pass between instructions; otherwise -1 */
} dia_schedule;

/* After dia_trace_dependence(). The schedule lies in the graph's arena, and a failure sticks to the graph. */
void dia_cut_stages(dia_graph *graph, int64_t max_nodes, dia_schedule *schedule);

#endif
