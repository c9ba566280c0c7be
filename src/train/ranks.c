#include "train/ranks.h"

#include "base/integers.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/os/system.h"

#include <math.h>
#include <string.h>

struct dia_ranks {
    dia_transport transport;
    dia_traffic traffic;
};

void dia_transport_init(dia_transport *transport, size_t size) {
    dia_options_init(transport, size, &(dia_transport){.count = 1}, sizeof *transport);
}

static dia_status read_transport(dia_transport *own, const dia_transport *given, dia_error *error) {
    dia_transport_init(own, sizeof *own);
    DIA_TRY(dia_options_read(own, sizeof *own, given, "dia_transport", error));
    if (own->index < 0 || own->index >= own->count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no rank %d among %d", own->index, own->count);
    if (!own->reduce || !own->broadcast || !own->start_sum || !own->advance_sums)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "a transport needs reduce, broadcast, start_sum and advance_sums");
    return DIA_OK;
}

dia_ranks *dia_ranks_new(const dia_transport *transport, dia_error *error) {
    dia_ranks *ranks = dia_alloc_zeroed(NULL, sizeof *ranks);
    if ((ranks ? read_transport(&ranks->transport, transport, error) : dia_fail_memory(error)) == DIA_OK)
        return ranks;
    dia_free(ranks);
    return NULL;
}

void dia_ranks_free(dia_ranks *ranks) {
    if (ranks && ranks->transport.release)
        ranks->transport.release(ranks->transport.user);
    dia_free(ranks);
}

int dia_ranks_index(const dia_ranks *ranks) {
    return DIA_TAKES_RANKS && ranks ? ranks->transport.index : 0;
}

int dia_ranks_count(const dia_ranks *ranks) {
    return DIA_TAKES_RANKS && ranks ? ranks->transport.count : 1;
}

int64_t dia_ranks_share(const dia_ranks *ranks, int64_t total, int64_t *first) {
    int64_t index = dia_ranks_index(ranks), each = total / dia_ranks_count(ranks), odd = total % dia_ranks_count(ranks);
    if (first)
        *first = index * each + dia_min(index, odd);
    return each + (index < odd);
}

const dia_traffic *dia_ranks_traffic(const dia_ranks *ranks) {
    static const dia_traffic NONE = {0};
    return ranks ? &ranks->traffic : &NONE;
}

void dia_merge_moments(const double *lower, double *higher, size_t triples) {
    enum { COUNT, MEAN, SQUARES, WIDTH };
    for (; triples; triples--, lower += WIDTH, higher += WIDTH) {
        if (higher[COUNT] == 0) {
            memcpy(higher, lower, WIDTH * sizeof *higher);
        } else if (lower[COUNT] != 0) {
            double share = lower[COUNT] / (lower[COUNT] + higher[COUNT]), distance = lower[MEAN] - higher[MEAN];
            higher[MEAN] += share * distance;
            higher[SQUARES] += lower[SQUARES] + (share * distance) * (higher[COUNT] * distance);
            higher[COUNT] += lower[COUNT];
        }
    }
}

/* A call of the transport, which always has somewhere to put its error. */
typedef struct call {
    double start;
    dia_error cause;
} call;

static void *begin(dia_ranks *ranks, call *c) {
    dia_error_set(&c->cause, DIA_ERROR_IO, "no reason is given");
    c->start = dia_seconds();
    return ranks->transport.user;
}

static void *begin_wait(dia_ranks *ranks, call *c, size_t bytes) {
    ranks->traffic.waits++;
    ranks->traffic.wait_bytes += (int64_t)bytes;
    return begin(ranks, c);
}

static dia_status end(dia_ranks *ranks, const call *c, dia_status status, dia_error *error) {
    ranks->traffic.seconds += dia_seconds() - c->start;
    return status == DIA_OK ? DIA_OK : dia_fail(error, status, "the ranks have lost touch: %s", c->cause.message);
}

dia_status dia_ranks_reduce(dia_ranks *ranks, double *values, size_t count, dia_combination how, dia_error *error) {
    if (how < DIA_COMBINE_SUM || how > DIA_COMBINE_MOMENTS || (count && !values) ||
        (how == DIA_COMBINE_MOMENTS && count % 3))
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "expected a dia_combination and values, which for moments are triples");
    if (!dia_if_several(ranks) || !count)
        return DIA_OK;
    call c;
    void *user = begin_wait(ranks, &c, count * sizeof *values);
    return end(ranks, &c, ranks->transport.reduce(user, values, count, how, &c.cause), error);
}

dia_status dia_ranks_broadcast(dia_ranks *ranks, void *data, size_t bytes, int root, dia_error *error) {
    if (root < 0 || root >= dia_ranks_count(ranks) || (bytes && !data))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected data, and a root from 0 to %d",
                        dia_ranks_count(ranks) - 1);
    if (!dia_if_several(ranks) || !bytes)
        return DIA_OK;
    call c;
    void *user = begin_wait(ranks, &c, bytes);
    return end(ranks, &c, ranks->transport.broadcast(user, data, bytes, root, &c.cause), error);
}

dia_status dia_start_sum(dia_ranks *ranks, const float *own, float *sums, size_t count, dia_error *error) {
    ranks->traffic.sums++;
    ranks->traffic.sum_bytes += (int64_t)(count * sizeof *own);
    call c;
    void *user = begin(ranks, &c);
    return end(ranks, &c, ranks->transport.start_sum(user, own, sums, count, &c.cause), error);
}

dia_status dia_advance_sums(dia_ranks *ranks, bool waits, dia_error *error) {
    call c;
    void *user = begin(ranks, &c);
    return end(ranks, &c, ranks->transport.advance_sums(user, waits, &c.cause), error);
}

dia_status dia_agree_on_first(dia_ranks *ranks, dia_status status, int progress, dia_error *error) {
    if (!dia_if_several(ranks))
        return status;
    enum { FIRST_FAILURE, MINUS_LAST_PROGRESS };
    int count = dia_ranks_count(ranks), index = dia_ranks_index(ranks);
    double least[] = {status == DIA_OK ? INFINITY : (double)progress * count + index,
                      status == DIA_OK ? -INFINITY : -(double)progress};
    dia_status told = dia_ranks_reduce(ranks, least, 2, DIA_COMBINE_MINIMUM, status == DIA_OK ? error : NULL);
    if (told != DIA_OK || isinf(least[FIRST_FAILURE]))
        return status == DIA_OK ? told : status;
    int root = (int)fmod(least[FIRST_FAILURE], count);
    dia_error first = {0};
    if (root == index)
        dia_error_set(&first, status, "%s", error ? error->message : "it has failed");
    DIA_TRY(dia_ranks_broadcast(ranks, &first, sizeof first, root, error));
    if (-least[MINUS_LAST_PROGRESS] * count > least[FIRST_FAILURE]) /* some rank got further */
        dia_error_prefix(&first, "rank %d", root);
    return dia_fail(error, first.code, "%s", first.message);
}

dia_status dia_ranks_agree(dia_ranks *ranks, dia_status status, dia_error *error) {
    return dia_agree_on_first(ranks, status, 0, error);
}

dia_status dia_check_same(dia_ranks *ranks, const char *what, uint64_t digest, dia_error *error) {
    uint64_t wanted = digest;
    dia_status status = dia_ranks_broadcast(ranks, &wanted, sizeof wanted, 0, error);
    if (status == DIA_OK && wanted != digest)
        status = dia_fail(error, DIA_ERROR_ARGUMENT, "%s not the same as on rank 0", what);
    return dia_ranks_agree(ranks, status, error);
}
