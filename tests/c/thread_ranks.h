/* Ranks that are threads of one process, so that the sanitizers see all that ranks do. */
#ifndef DIA_TESTS_THREAD_RANKS_H
#define DIA_TESTS_THREAD_RANKS_H

#include "testing.h"

#include <math.h>
#include <pthread.h>

enum { MOST_RANKS = 4 };

typedef struct pending_sum {
    const float *own;
    float *sums, *snapshot;
    size_t count;
} pending_sum;

typedef struct member {
    struct team *team;
    int index;
    dia_ranks *ranks;
    const void *offer;
    size_t offered_bytes;
    pending_sum pending[DIA_MAX_SUMS];
    int pending_count;
    int overlapped; /* reductions made while a sum was under way */
} member;

typedef void rank_work(dia_ranks *ranks, void *context);

typedef struct team {
    int count;
    pthread_barrier_t barrier;
    member members[MOST_RANKS];
    rank_work *work;
    void *context;
} team;

/* cmocka's assertions work only on the main thread. */
#define require(condition) abort_unless(condition, #condition, __LINE__)
static inline void abort_unless(bool holds, const char *condition, int line) {
    if (!holds) {
        print_error("line %d: %s does not hold\n", line, condition);
        abort();
    }
}

/* Shows a block to the others, which must have come with one of its size. */
static inline void offer(member *self, const void *block, size_t bytes) {
    self->offer = block;
    self->offered_bytes = bytes;
    pthread_barrier_wait(&self->team->barrier);
    require(self->team->members[0].offered_bytes == bytes);
}

static inline dia_status reduce_threads(void *user, double *values, size_t count, dia_combination how,
                                        dia_error *error) {
    (void)error;
    member *self = user, *all = self->team->members;
    self->overlapped += self->pending_count > 0;
    offer(self, values, count * sizeof *values);
    double *result = malloc(count * sizeof *result);
    require(result != NULL);
    memcpy(result, all[self->team->count - 1].offer, count * sizeof *result);
    for (int rank = self->team->count - 2; rank >= 0; rank--) {
        const double *lower = all[rank].offer;
        if (how == DIA_COMBINE_MOMENTS)
            dia_merge_moments(lower, result, count / 3);
        for (size_t i = 0; how != DIA_COMBINE_MOMENTS && i < count; i++)
            result[i] = how == DIA_COMBINE_SUM ? lower[i] + result[i] : fmin(lower[i], result[i]);
    }
    pthread_barrier_wait(&self->team->barrier);
    memcpy(values, result, count * sizeof *result);
    free(result);
    return DIA_OK;
}

static inline dia_status broadcast_threads(void *user, void *data, size_t bytes, int root, dia_error *error) {
    (void)error;
    member *self = user;
    offer(self, data, bytes);
    if (self->index != root)
        memcpy(data, self->team->members[root].offer, bytes);
    pthread_barrier_wait(&self->team->barrier);
    return DIA_OK;
}

/* A real transport may touch both buffers at any time until the sum is finished. */
static inline dia_status start_thread_sum(void *user, const float *own, float *sums, size_t count, dia_error *error) {
    (void)error;
    member *self = user;
    float *snapshot = malloc(count * sizeof *own);
    require(snapshot && self->pending_count < DIA_MAX_SUMS);
    memset(sums, 0xFF, count * sizeof *sums);
    self->pending[self->pending_count++] = (pending_sum){own, sums, memcpy(snapshot, own, count * sizeof *own), count};
    return DIA_OK;
}

static inline dia_status advance_thread_sums(void *user, bool waits, dia_error *error) {
    (void)error;
    member *self = user;
    for (const pending_sum *sum = self->pending; waits && sum < self->pending + self->pending_count; sum++) {
        size_t bytes = sum->count * sizeof(float);
        require(!memcmp((const void *)sum->own, (const void *)sum->snapshot, bytes));
        offer(self, sum->own, bytes);
        memset(sum->sums, 0, bytes);
        for (int rank = 0; rank < self->team->count; rank++)
            for (size_t i = 0; i < sum->count; i++)
                sum->sums[i] += ((const float *)self->team->members[rank].offer)[i];
        pthread_barrier_wait(&self->team->barrier);
        free(sum->snapshot);
    }
    self->pending_count = waits ? 0 : self->pending_count;
    return DIA_OK;
}

static inline void *run_member(void *user) {
    member *self = user;
    self->team->work(self->ranks, self->team->context);
    require(self->pending_count == 0);
    return NULL;
}

/* Runs `work` on `count` ranks at once. Returns how many of rank 0's reductions overlapped a sum. */
static inline int run_ranks(int count, rank_work *work, void *context) {
    team all = {count, .work = work, .context = context};
    pthread_t threads[MOST_RANKS];
    assert_int_equal(pthread_barrier_init(&all.barrier, NULL, (unsigned)count), 0);
    for (int i = 0; i < count; i++) {
        member *self = &all.members[i];
        dia_transport transport = {
            sizeof transport, i, count, self, reduce_threads, broadcast_threads, start_thread_sum, advance_thread_sums};
        *self = (member){&all, i, dia_ranks_new(&transport, NULL)};
        assert_non_null(self->ranks);
    }
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_member, &all.members[i]), 0);
    for (int i = 0; i < count; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        dia_ranks_free(all.members[i].ranks);
    }
    pthread_barrier_destroy(&all.barrier);
    return all.members[0].overlapped;
}

#endif
