#ifndef DIA_PASSES_BANDS_ROWS_H
#define DIA_PASSES_BANDS_ROWS_H

/* Nodes that are local along the first spatial axis: a few rows of the output need a few of the input. */

#include "base/integers.h"
#include "graph/axes.h"
#include "graph/traits.h"

enum { DIA_ROW_AXIS = 2 };

typedef struct dia_rows {
    int64_t begin, count;
} dia_rows;

/* False if the node is not local, or cannot be cut. The rule is that of the rows, for input 0. */
bool dia_find_row_rule(const dia_node *node, dia_axis_rule *rule);

/* The input rows that the rows `out` need. There may be none. */
dia_rows dia_rows_needed(const dia_axis_rule *rule, int64_t input_rows, dia_rows out);

/* The padding with which the rows `in` give just the rows `out`. */
void dia_row_padding(const dia_axis_rule *rule, dia_rows in, dia_rows out, int64_t *before, int64_t *after);

/* How a local node's read, as dia_node_read() counts them, follows its output. */
typedef enum dia_row_reading { DIA_READS_ALL, DIA_READS_BY_RULE, DIA_READS_SAME_ROWS } dia_row_reading;
dia_row_reading dia_row_reading_of(const dia_node *node, int read);

/* Adds a copy of `node` that gives the rows `out` of one sample. Its reads are `reads`, and those that
 * follow the rule have the rows `in`. */
dia_value *dia_add_rows(dia_graph *graph, const dia_node *node, const dia_axis_rule *rule, dia_value *const *reads,
                        dia_rows in, dia_rows out);

/* Some rows of a value. */
dia_value *dia_crop_rows(dia_graph *graph, dia_value *value, dia_rows kept);

#endif
