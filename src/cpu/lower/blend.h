#ifndef DIA_CPU_LOWER_BLEND_H
#define DIA_CPU_LOWER_BLEND_H

#include "cpu/lower/line_nest.h"

/* A weighted sum over neighbouring positions, with its own taps on each axis. */
typedef struct dia_blend {
    const char *kernel;
    dia_cpu_view to, from;
    float fill;                  /* for a position without taps */
    dia_taps taps[DIA_MAX_RANK]; /* zeroed for an unchanged axis; the product of their `most` fits an int */
} dia_blend;

void dia_lower_blend(dia_lowering *lowering, const dia_blend *blend);

#endif
