#ifndef DIA_BASE_STORE_H
#define DIA_BASE_STORE_H

#include "base/map.h"

/* What is derived from one version of a model's variables, such as folded and packed weights, and
 * those variables themselves. Plans share it, which is why a new input size costs nothing per weight.
 * One thread at a time may add to it; owners come and go from any. */
typedef struct dia_store dia_store;

dia_store *dia_store_new(const dia_allocator *allocator);
dia_store *dia_store_retain(dia_store *store);
void dia_store_free(dia_store *store);

/* The block kept under `key`, or NULL. */
void *dia_store_find(const dia_store *store, const void *key, size_t key_size);

/* Takes over one ownership of a block from dia_alloc(), also when it fails. `key` may be NULL. */
bool dia_store_keep(dia_store *store, const void *key, size_t key_size, void *block);

#endif
