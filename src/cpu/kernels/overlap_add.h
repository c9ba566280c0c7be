#ifndef DIA_CPU_KERNELS_OVERLAP_ADD_H
#define DIA_CPU_KERNELS_OVERLAP_ADD_H

#include "cpu/kernels/epilogue.h"

/* The taps of one phase of a stride are `tap`, `tap + phases`, and so on. Each reads one gap further than the last. */
typedef struct dia_phase_taps {
    int32_t tap, count, shift;
} dia_phase_taps;

/* Adds up the shares that the taps along a row have in each output:
 *
 *   out[c out_channel + r out_row + q phases + p] = the epilogue, for channel `channel + c`, of the sum over j of
 *       shares[(c tap_count + taps[p].tap + j phases) plane + r pitch + i],   i = first + q + taps[p].shift + j gap
 *
 * for those i that are in [0, width). Shares beside them are read too and ignored, up to a vector past the last q. */
typedef struct dia_overlap_add {
    const float *shares;
    float *out;
    int64_t channels, rows, length; /* of the outputs */
    int64_t out_channel, out_row, plane, pitch;
    int32_t phases, tap_count, gap, first, width;
    const dia_phase_taps *taps;
    const dia_epilogue *epilogue; /* without a residual */
    int64_t channel;
} dia_overlap_add;

typedef void dia_overlap_add_kernel(const dia_overlap_add *job);

#endif
