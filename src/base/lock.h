#ifndef DIA_BASE_LOCK_H
#define DIA_BASE_LOCK_H

/* Mutexes that fork() waits for, so that the child finds each one free, and what it guards whole.
 * No callback of the caller's but the allocator runs while one is held. */

#include <pthread.h>

void dia_lock(pthread_mutex_t *mutex);
void dia_unlock(pthread_mutex_t *mutex);

/* Between these two, which nest, fork() in another thread waits too. */
void dia_hold_forks(void);
void dia_allow_forks(void);

#endif
