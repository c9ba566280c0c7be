#ifndef DIA_CPU_KERNELS_PACK_TAPS_H
#define DIA_CPU_KERNELS_PACK_TAPS_H

#include <stdint.h>

enum { DIA_LEAST_PACKED_TAPS = 4 };

/* to[t tap_step + i width + o] = from[o output_step + i input_step + t], where `outputs` is whole vectors.
 * It prefetches, since weights that are packed as they are needed come from memory. */
typedef struct dia_pack_taps {
    float *to;
    const float *from;
    int64_t outputs, inputs, taps;
    int64_t output_step, input_step, tap_step, width;
} dia_pack_taps;

typedef void dia_pack_taps_kernel(const dia_pack_taps *job);

#endif
