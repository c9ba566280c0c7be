#ifndef DIA_OPS_HEAP_H
#define DIA_OPS_HEAP_H

/* Ranking of floats as integer keys, in a heap with the largest key at its root. */

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Larger for what comes first, as dia_rank_elements() says with this `sign`, and in a tie for the lower index. */
static inline uint64_t dia_rank_key(float value, int sign, uint32_t index) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t size = bits & INT32_MAX, is_behind = (bits >> 31) ^ (sign < 0);
    uint32_t rank = isnan(value) ? UINT32_MAX : 0x80000000 + (size ^ -is_behind) + is_behind;
    return (uint64_t)rank << 32 | ~index;
}

static inline uint32_t dia_index_of_key(uint64_t key) {
    return ~(uint32_t)key;
}

/* Puts `key` at `place`, or as far below it as it belongs. */
static inline void dia_heap_sink(uint64_t *keys, int64_t count, int64_t place, uint64_t key) {
    for (int64_t child = 2 * place + 1; child < count; place = child, child = 2 * place + 1) {
        child += keys[child + (child + 1 < count)] > keys[child];
        if (key > keys[child])
            break;
        keys[place] = keys[child];
    }
    keys[place] = key;
}

static inline void dia_heap_make(uint64_t *keys, int64_t count) {
    for (int64_t i = count / 2 - 1; i >= 0; i--)
        dia_heap_sink(keys, count, i, keys[i]);
}

/* Takes the root of a heap, which then has one key less than `count`. */
static inline uint64_t dia_heap_pop(uint64_t *keys, int64_t count) {
    uint64_t root = keys[0];
    dia_heap_sink(keys, count - 1, 0, keys[count - 1]);
    return root;
}

#endif
