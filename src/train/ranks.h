#ifndef DIA_TRAIN_RANKS_H
#define DIA_TRAIN_RANKS_H

/* Collectives beyond the public ones. A rank that has failed still takes its part in each, until the next
 * agreement tells the others. */

#include "base/error.h"
#include "base/parts.h"

#include <diabolo/ranks.h>

/* `ranks` if there are several, and otherwise NULL. */
static inline dia_ranks *dia_if_several(dia_ranks *ranks) {
    return DIA_TAKES_RANKS && dia_ranks_count(ranks) > 1 ? ranks : NULL;
}

/* As dia_ranks_agree(), but the failure with the least `progress` comes first, since it may have caused the others. */
dia_status dia_agree_on_first(dia_ranks *ranks, dia_status status, int progress, dia_error *error);

/* Fails on all ranks unless they have the same digest of `what`, such as "its model is". */
dia_status dia_check_same(dia_ranks *ranks, const char *what, uint64_t digest, dia_error *error);

dia_status dia_start_sum(dia_ranks *ranks, const float *own, float *sums, size_t count, dia_error *error);
dia_status dia_advance_sums(dia_ranks *ranks, bool waits, dia_error *error);

#endif
