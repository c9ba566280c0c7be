#ifndef DIA_CPU_LOWER_REMAP_H
#define DIA_CPU_LOWER_REMAP_H

#include "cpu/lower/line_nest.h"

/* The input position that each output position holds along one axis. Zeroed, the axis is unchanged. */
typedef struct dia_axis_map {
    bool is_changed;
    int64_t begin, count, source; /* a stretch of `count` from `begin`, which holds those from `source` on */
    const int32_t *others;        /* the sources before and after it, with -1 for the fill */
} dia_axis_map;

/* A copy in which each axis has its own map: Pad, Gather, and Resize to the nearest neighbour. */
typedef struct dia_remap {
    const char *kernel;
    dia_cpu_view to, from;
    dia_cpu_view fill;    /* one element; if absent, zero */
    dia_cpu_view sources; /* `others` for a map that has none, when only the run can tell them */
    dia_axis_map maps[DIA_MAX_RANK];
    bool is_in_place; /* `from` is the part of `to` that all the stretches cover */
} dia_remap;

void dia_lower_remap(dia_lowering *lowering, const dia_remap *remap);

#endif
