#ifndef DIA_SOUND_SUBNETWORK_H
#define DIA_SOUND_SUBNETWORK_H

#include "runtime/planner.h"

/* The part of a model's graph that lies between some of its values. */
typedef struct dia_subnetwork {
    bool has_inputs;  /* It begins with the model's. */
    dia_value **cuts; /* Values of float32 that become further inputs. */
    int cut_count;
    dia_value **outputs;
    int output_count;
} dia_subnetwork;

/* Marks, by id, the values that its nodes must compute. A node that makes one of them is needed. */
void dia_mark_subnetwork(const dia_graph *graph, const dia_subnetwork *subnetwork, bool *needed);

/* Makes a model of it, which borrows from the planner and its model. DIA_ERROR_UNSUPPORTED if it needs a subgraph,
 * random numbers, or an input that it lacks. */
dia_status dia_model_of_subnetwork(const dia_planner *planner, const dia_subnetwork *subnetwork, dia_model **made,
                                   dia_error *error);

#endif
