#ifndef DIA_BASE_LOCK_H
#define DIA_BASE_LOCK_H

/* Mutexes that fork() waits for, so that the child finds each one free, and what it guards whole.
 * No callback of the caller's but the allocator runs while one is held. */

#include "base/os/threads.h"

static inline void dia_lock(dia_mutex *mutex) {
    dia_hold_forks();
    dia_mutex_lock(mutex);
}

static inline void dia_unlock(dia_mutex *mutex) {
    dia_mutex_unlock(mutex);
    dia_allow_forks();
}

#endif
