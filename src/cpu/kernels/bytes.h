#ifndef DIA_CPU_KERNELS_BYTES_H
#define DIA_CPU_KERNELS_BYTES_H

/* LANES bytes to and from the lanes of a vector: vec_load_bytes extends with zeros, and vec_store_bytes keeps the low
 * byte of each lane. An instruction set's header may bring its own (HAS_BYTES). */

#include "cpu/kernels/vector.h"

#ifndef HAS_BYTES
typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));
typedef uint16_t lane_shorts __attribute__((vector_size(2 * LANES)));

/* Widening and narrowing go by doublings, for which compilers find vector instructions. */
INLINE ivec vec_load_bytes(const void *from) {
    lane_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(__builtin_convertvector(bytes, lane_shorts), ivec);
}

INLINE void vec_store_bytes(void *to, ivec ints) {
    lane_bytes bytes = __builtin_convertvector(__builtin_convertvector(ints, lane_shorts), lane_bytes);
    memcpy(to, &bytes, sizeof bytes);
}
#endif

/* The same for the first `count` lanes, or HAS_BYTE_PARTS. The others load as zero. */
#ifndef HAS_BYTE_PARTS
static __attribute__((noinline, unused)) ivec vec_load_bytes_part(const uint8_t *from, int count) {
    uint8_t bytes[LANES] = {0};
    for (int lane = 0; lane < count; lane++)
        bytes[lane] = from[lane];
    return vec_load_bytes(bytes);
}

static __attribute__((noinline, unused)) void vec_store_bytes_part(uint8_t *to, ivec ints, int count) {
    for (int lane = 0; lane < count; lane++)
        to[lane] = (uint8_t)ints[lane];
}
#endif

/* The larger, and `low` for a NaN. Where vec_max passes on a NaN from either side, the header brings its own. */
#ifndef vec_at_least
#define vec_at_least(v, low) vec_max(v, low)
#endif

/* Four vectors as rows of bytes, `step` apart. They are saturated to [0, 255], and then have the bits flipped that are
 * set in each byte of `flip`. */
#ifndef HAS_SATURATED_ROWS
INLINE void vec_store_saturated(uint8_t *to, int64_t step, const ivec *rows, ivec flip) {
    UNROLLED (int r = 0; r < 4; r++)
        vec_store_bytes(to + r * step, ((rows[r] & (rows[r] > 0)) | (rows[r] > 255)) ^ flip);
}
#endif

#endif
