#ifndef DIA_TILING_TRACE_H
#define DIA_TILING_TRACE_H

/* Follows each spatial axis through the graph of one size, by composing the operators' axis rules. */

#include "runtime/planner.h"
#include "tiling/tiler.h"

typedef enum dia_track_state {
    DIA_TRACK_ABSENT, /* The value does not depend on the tiled inputs along this axis. */
    DIA_TRACK_PLACED,
    DIA_TRACK_LOST /* Any of its elements may depend on any position. */
} dia_track_state;

/* Where a spatial axis lies in a value: position p is where (index on `axis`) / inner % count is p. So it survives
 * being flattened with others, as in a sequence of tokens or a batch of windows. */
typedef struct dia_track {
    dia_track_state state;
    int axis;
    int64_t inner, count;
    int64_t up, down;   /* Positions for each of the input's. */
    int64_t begin, end; /* Those that feel no edge of the input. There may be fewer than none. */
    double origin;      /* As in dia_axis_mapping. */
    double width;       /* In the input, of the path that sees least. */
    bool is_unbounded, wraps;
} dia_track;

typedef struct dia_traced {
    dia_tensor like; /* Of the rank DIA_FREE if data decides its shape. */
    dia_track tracks[DIA_TILE_AXES];
} dia_traced;

typedef struct dia_trace {
    dia_traced *outputs;           /* By request. The caller gives the room. */
    int64_t stride[DIA_TILE_AXES]; /* After a failure, that of the nodes before it. */
    /* Of all that the nodes do along the axis but for its length. Two sizes can join only if theirs are equal. */
    uint64_t digest[DIA_TILE_AXES];
} dia_trace;

/* The most that a stride or a scale can be. */
enum { DIA_MOST_STRIDE = 1 << 20 };

/* trace.c. Any failure but that of memory says that the model does not take this size. */
dia_status dia_trace_size(dia_tiler *self, const int64_t *size, dia_trace *trace);

/* unroll.c. Specialises all that the requests need into one graph, across the cuts between stages: with the branches
 * that are taken, loops unrolled, and sequences as their items. `outputs` gets NULL for one that data decides. */
void dia_unroll(const dia_tiler *self, const dia_planner *planner, const int64_t *size, dia_graph *graph,
                dia_value **inputs, dia_value **outputs);

/* periodic.c. A node reads `value`, which does not depend on the tiled inputs, with its `axis` along a track. Narrows
 * the track to where that repeats every `period` positions, or makes it unbounded. */
void dia_meet_constant(dia_track *track, const dia_value *value, int axis, int64_t period);

/* geometry.c. Sets each output's `laid` mappings for sizes that are congruent to `size`, which the model may take
 * although they do not keep the stride. `*is_taken` says whether it does, with the usual scales. */
dia_status dia_find_courses_at(dia_tiler *self, const int64_t *size, bool *is_taken, dia_error *error);

#endif
