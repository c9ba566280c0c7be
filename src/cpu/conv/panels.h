#ifndef DIA_CPU_CONV_PANELS_H
#define DIA_CPU_CONV_PANELS_H

#include "cpu/conv/problem.h"

/* Packs a weight as [group][panel][tap][input][`width` outputs], with zeros past the last output. */
dia_cpu_view dia_pack_panels(dia_lowering *lowering, const dia_cpu_view *weight, int64_t width);

typedef struct dia_panels {
    int64_t shape[DIA_CONV_RANK], strides[DIA_CONV_RANK]; /* of the weight */
    int64_t width;
} dia_panels;

dia_panels dia_panels_of(const dia_tensor *weight, int64_t width);

/* Copies `count` inputs of a panel, numbered over all groups, to [tap][input][output], `tap_step` apart. */
void dia_gather_panel(const dia_kernels *kernels, const dia_panels *panels, const float *weight, int64_t panel,
                      int64_t input, int64_t count, float *to, int64_t tap_step);

#endif
