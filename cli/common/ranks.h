#ifndef CLI_COMMON_RANKS_H
#define CLI_COMMON_RANKS_H

/* What the commands know of the other processes under diabolo-mpi. Under diabolo there are none.
 *
 * No rank may leave while another waits for it, so all that can fail on one alone is followed by ranks_agree(). */

#include <diabolo/ranks.h>

typedef struct launch_facts {
    dia_ranks *ranks;
    int threads;           /* This rank's share of its host's CPUs, or 0 for all that are available. */
    const char *idle_hint; /* A warning of CPUs that no rank may use, or NULL. */
} launch_facts;

extern launch_facts launch;

/* Whether this is the rank that prints, and writes models and checkpoints. */
static inline bool is_root(void) {
    return dia_ranks_index(launch.ranks) == 0;
}

/* Whether `ok` holds on all ranks. Otherwise all have the error of one that failed. */
static inline bool ranks_agree(bool ok, dia_error *error) {
    return dia_ranks_agree(launch.ranks, ok ? DIA_OK : DIA_ERROR_ARGUMENT, error) == DIA_OK && ok;
}

/* Gives all ranks the root's bytes. */
static inline bool broadcast_from_root(void *data, size_t size, dia_error *error) {
    return dia_ranks_broadcast(launch.ranks, data, size, 0, error) == DIA_OK;
}

/* The other ranks' messages are dropped, as they repeat the root's. Those between these two calls are their own
 * news, which the root prints at the second. */
void start_relay(void);
bool finish_relay(dia_error *error);

#endif
