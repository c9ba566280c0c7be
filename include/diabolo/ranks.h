/** @file
 * Ranks: processes, or threads, that train one model together. diabolo/mpi.h makes them from an MPI
 * communicator, and dia_ranks_new() from any other transport.
 *
 * - A *collective* call is made by every rank, in the same order.
 * - One thread at a time uses a dia_ranks, and the trainers and data sets that have it.
 * - NULL stands for the caller alone, here and everywhere.
 */
#ifndef DIABOLO_RANKS_H
#define DIABOLO_RANKS_H

#include <diabolo/base.h>

/** One rank's connection to all the others. */
typedef struct dia_ranks dia_ranks;

typedef enum dia_combination {
    DIA_COMBINE_SUM = 1,
    DIA_COMBINE_MINIMUM = 2,
    DIA_COMBINE_MOMENTS = 3 /**< The values are triples, which dia_merge_moments() combines. */
} dia_combination;

/** What a dia_ranks has done since it was made. Bytes are those of this rank's operands. */
typedef struct dia_traffic {
    int64_t waits, wait_bytes; /**< Reductions and broadcasts, for each of which work stops. */
    int64_t sums, sum_bytes;   /**< Buckets of gradients, which are summed while work goes on. */
    double seconds;            /**< Spent in all of them, which includes waiting for slower ranks. */
} dia_traffic;

/** This rank's number, from 0, and how many there are. */
DIA_API int dia_ranks_index(const dia_ranks *ranks);
DIA_API int dia_ranks_count(const dia_ranks *ranks);

/** How many of `total` items are this rank's, and the first of them. Lower ranks take the odd ones. */
DIA_API int64_t dia_ranks_share(const dia_ranks *ranks, int64_t total, int64_t *first);

/** Collective: gives DIA_OK if `status` is that on every rank. Otherwise all get the status and the `error`
 * of the lowest rank that failed, with its number before the message unless they all did. */
DIA_API dia_status dia_ranks_agree(dia_ranks *ranks, dia_status status, dia_error *error);

/** Collective: replaces `count` values by their reduction over all ranks. */
DIA_API dia_status dia_ranks_reduce(dia_ranks *ranks, double *values, size_t count, dia_combination how,
                                    dia_error *error);

/** Collective: copies the bytes of rank `root` to the others. */
DIA_API dia_status dia_ranks_broadcast(dia_ranks *ranks, void *data, size_t bytes, int root, dia_error *error);

/** It is valid as long as `ranks`, and goes on counting. */
DIA_API const dia_traffic *dia_ranks_traffic(const dia_ranks *ranks);

/** Collective if its transport is. It comes after the trainers and data sets that have it. */
DIA_API void dia_ranks_free(dia_ranks *ranks);

/** @name Other transports
 * @{ */

/** No more sums than this are under way at once. */
#define DIA_MAX_SUMS 64

/** The collective operations. Fill it with dia_transport_init() first, and give all but `release`.
 *
 * Every rank must get the same bits. The sums have one order on all ranks, and the reductions and broadcasts
 * another, but the two may interleave differently. Once a function has failed, none may wait any more.
 */
typedef struct dia_transport {
    size_t size;
    int index, count; /**< Default: 0 of 1. */
    void *user;
    dia_status (*reduce)(void *user, double *values, size_t count, dia_combination how, dia_error *error);
    dia_status (*broadcast)(void *user, void *data, size_t bytes, int root, dia_error *error);
    /** Starts to write the sums of all ranks' `own` values, and does not wait for another rank. */
    dia_status (*start_sum)(void *user, const float *own, float *sums, size_t count, dia_error *error);
    /** Lets the sums that have started make progress, and finishes them all if `waits`. */
    dia_status (*advance_sums)(void *user, bool waits, dia_error *error);
    void (*release)(void *user); /**< Called by dia_ranks_free(). */
} dia_transport;

/** Sets the defaults. `size` is `sizeof *transport`. */
DIA_API void dia_transport_init(dia_transport *transport, size_t size);

/** Copies `transport`. It is not released if this fails. */
DIA_API dia_ranks *dia_ranks_new(const dia_transport *transport, dia_error *error);

/** Merges `triples` times (count, mean, centred sum of squares) of lower ranks into those of higher ones. */
DIA_API void dia_merge_moments(const double *lower, double *higher, size_t triples);

/** @} */

#endif
