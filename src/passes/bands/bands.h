#ifndef DIA_PASSES_BANDS_BANDS_H
#define DIA_PASSES_BANDS_BANDS_H

/* A run of nodes can be computed a band of rows at a time, so that the values between them stay in a
 * core's cache. Rows that two bands need are computed by both, which leaves the bands independent.
 * Where the back end can keep those rows from one band to the next, the run rolls instead. */

#include "passes/bands/rows.h"

enum { DIA_MAX_BAND_NODES = 32, DIA_MAX_BAND_READS = 16, DIA_MAX_BAND_INPUTS = 32, DIA_MAX_BAND_KINDS = 8 };

/* The one node that stands for a run. */
typedef struct dia_bands {
    dia_node node;
    int64_t count, rows; /* bands in a sample, and rows of the output in each but the last */
    /* Bands differ near the edges. Each kind has a graph for one sample, with the node's inputs and
     * output, that lives in the arena of the node's graph. */
    dia_graph *graphs[DIA_MAX_BAND_KINDS];
    int kind_count;
    uint8_t *kinds;
    int64_t *first_rows; /* [band][input] */
    dia_node **layers;   /* of a run that rolls, which has no graphs. Each but the last is read only by the next */
    int layer_count;
    const char *ops; /* such as "Conv+Relu+Conv" */
    double flops;
} dia_bands;

extern const dia_operator dia_op_bands;

static inline const dia_bands *dia_bands_of(const dia_node *node) {
    return node->op == &dia_op_bands ? (const dia_bands *)node : NULL;
}

/* A local node, among others in the graph's order. */
typedef struct dia_band_member {
    dia_node *node;
    dia_axis_rule rule;
    int64_t input_rows; /* to which the rule applies */
    int read_count;
    struct {
        dia_row_reading reading;
        int back; /* how many places earlier its producer is, or 0 unless that may be in the same run */
    } reads[DIA_MAX_BAND_READS];
} dia_band_member;

/* The rows of a member's output that its readers need, and the rows of its input that those need. */
typedef struct dia_band_need {
    dia_rows out, in;
} dia_band_need;

/* Completes `needs[at]`, whose `out` is known, and widens the needs of the members before it. */
void dia_pass_need_back(const dia_band_member *members, dia_band_need *needs, int at);

/* The node for `count` members, of which only the last has readers elsewhere. NULL if they cannot be cut
 * into bands of so many rows. */
dia_node *dia_make_bands(dia_graph *graph, const dia_band_member *members, int count, int64_t rows, bool rolls);

/* The work of a whole node, with its values in cache. */
typedef struct dia_node_cost {
    double cycles, rolling_cycles; /* the second is infinite if it cannot roll */
    double weight_bytes;
    int64_t tile_rows; /* that are computed together */
} dia_node_cost;

/* The back end's cost model. */
typedef struct dia_band_costs {
    dia_node_cost (*of_node)(void *context, const dia_band_member *member);
    void *context;
    double cache_bytes;           /* of one core */
    double byte;                  /* cycles to move one between that cache and the next */
    double step_in_band, barrier; /* cycles to start a node on one thread, and on all */
    double shared_byte;           /* cycles for one that another core has written, and will write again */
} dia_band_costs;

/* Makes one node of each run that is best computed in bands. */
void dia_band(dia_graph *graph, const dia_band_costs *costs);

#endif
