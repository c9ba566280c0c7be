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

/* Whether to pack each panel only when a task needs it, in scratch. That spares weights that change with every
 * run, and that are read about once, a trip to memory and back. */
bool dia_packs_late(const dia_cpu_view *weight, int64_t box_count);

/* A whole panel, from packed weights, or if late from the weight itself by way of `scratch`. */
const float *dia_find_panel(const dia_kernels *kernels, const dia_panels *panels, bool is_late, const float *weights,
                            int64_t panel, float *scratch);

static inline int64_t dia_panel_floats(const dia_panels *panels) {
    return dia_volume(panels->shape + DIA_DEPTH) * panels->shape[DIA_WEIGHT_INPUT] * panels->width;
}

#endif
