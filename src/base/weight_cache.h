#ifndef DIA_BASE_WEIGHT_CACHE_H
#define DIA_BASE_WEIGHT_CACHE_H

#include "base/map.h"

/* What is derived from one version of a model's variables, such as folded and packed weights, and
 * those variables themselves. Plans share it, which is why a new input size costs nothing per weight.
 * Any number of threads may use it at once. */
typedef struct dia_weight_cache dia_weight_cache;

dia_weight_cache *dia_weight_cache_new(const dia_allocator *allocator);
dia_weight_cache *dia_weight_cache_retain(dia_weight_cache *weight_cache);
void dia_weight_cache_free(dia_weight_cache *weight_cache);

/* As dia_alloc(), for a block that the cache is to keep. */
void *dia_weight_cache_alloc(dia_weight_cache *weight_cache, size_t bytes);

/* The block kept under `key`, or NULL. */
void *dia_weight_cache_find(dia_weight_cache *weight_cache, const void *key, size_t key_size);

/* Takes over one ownership of a block from dia_alloc(). Gives the block to use, which is another thread's if that was
 * first with the key, or NULL when memory runs out. `key` may be NULL. */
void *dia_weight_cache_keep(dia_weight_cache *weight_cache, const void *key, size_t key_size, void *block);

/* Of the blocks that are kept under a key. */
size_t dia_weight_cache_bytes(dia_weight_cache *weight_cache);

#endif
