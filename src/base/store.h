#ifndef DIA_BASE_STORE_H
#define DIA_BASE_STORE_H

#include "base/map.h"

/* What is derived from one version of a model's variables, such as folded and packed weights, and
 * those variables themselves. Plans share it, which is why a new input size costs nothing per weight.
 * Any number of threads may use it at once. */
typedef struct dia_store dia_store;

dia_store *dia_store_new(const dia_allocator *allocator);
dia_store *dia_store_retain(dia_store *store);
void dia_store_free(dia_store *store);

/* As dia_alloc(), for a block that the store is to keep. */
void *dia_store_alloc(dia_store *store, size_t bytes);

/* The block kept under `key`, or NULL. */
void *dia_store_find(dia_store *store, const void *key, size_t key_size);

/* Takes over one ownership of a block from dia_alloc(). Gives the block to use, which is another thread's if that was
 * first with the key, or NULL when memory runs out. `key` may be NULL. */
void *dia_store_keep(dia_store *store, const void *key, size_t key_size, void *block);

/* Of the blocks that are kept under a key. */
size_t dia_store_bytes(dia_store *store);

#endif
