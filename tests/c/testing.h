/* cmocka, seeded numbers, and an allocator that counts and can fail. */
#ifndef DIA_TESTS_TESTING_H
#define DIA_TESTS_TESTING_H

#include <diabolo/diabolo.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* These two expect a dia_error called `error`. */
#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        if ((call) != DIA_OK)                                                                                          \
            fail_msg("%s", error.message);                                                                             \
    } while (0)

#define assert_refused(call, status, words)                                                                            \
    do {                                                                                                               \
        assert_int_equal(call, status);                                                                                \
        assert_int_equal(error.code, status);                                                                          \
        if (!strstr(error.message, words))                                                                             \
            fail_msg("\"%s\" lacks \"%s\"", error.message, words);                                                     \
    } while (0)

static inline int random_below(uint64_t *seed, int limit) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((*seed >> 33) % (uint64_t)limit);
}

static inline void fill_random(float *values, int64_t count, uint64_t seed, float low, float high) {
    for (int64_t i = 0; i < count; i++)
        values[i] = low + (high - low) * (float)random_below(&seed, 4096) / 4096;
}

typedef struct allocation_counts {
    atomic_long requests, live;
    long failing_request; /* counted from 1, so that 0 fails none */
} allocation_counts;

static inline void *counted_allocate(void *user, size_t bytes) {
    allocation_counts *counts = user;
    if (++counts->requests == counts->failing_request)
        return NULL;
    counts->live++;
    return malloc(bytes);
}

static inline void counted_release(void *user, void *block) {
    ((allocation_counts *)user)->live--;
    free(block);
}

static inline dia_allocator counting_allocator(allocation_counts *counts) {
    return (dia_allocator){counted_allocate, counted_release, counts};
}

#endif
