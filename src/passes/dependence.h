#ifndef DIA_PASSES_DEPENDENCE_H
#define DIA_PASSES_DEPENDENCE_H

/* What each value of a model's graph follows from, and which values decide a shape or a branch. */

#include "graph/node.h"

/* A setting, and each stored tensor that work on settings reads, has at most this many elements. */
enum { DIA_MOST_SETTING_ELEMENTS = 64 };

/* From the dependence of the inputs, sets that of all other values, and which Ifs are inlined. */
void dia_trace_dependence(const dia_graph *graph);

/* Sets `marks[id]` to `mark` for each value whose elements a plan of these nodes must know. Data is such a value only
 * where it decides a shape directly: it is computed by a run, and never while planning. */
void dia_mark_deciding(dia_node *const *nodes, int count, int *marks, int mark);

/* Whether `needed` marks any of the node's outputs, by id. */
bool dia_is_needed(const dia_node *node, const bool *needed);

#endif
