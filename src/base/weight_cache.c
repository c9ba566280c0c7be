#include "base/weight_cache.h"

#include "base/lock.h"
#include "base/memory.h"

#include <stdatomic.h>

struct dia_weight_cache {
    atomic_int owners;
    dia_mutex lock;
    dia_arena arena;
    dia_map blocks;
    dia_slabs slabs;
    atomic_size_t bytes;
};

dia_weight_cache *dia_weight_cache_new(const dia_allocator *allocator) {
    dia_weight_cache *weight_cache = dia_alloc_zeroed(allocator, sizeof *weight_cache);
    if (weight_cache) {
        atomic_init(&weight_cache->owners, 1);
        dia_mutex_init(&weight_cache->lock);
        weight_cache->arena = dia_arena_make(allocator);
    }
    return weight_cache;
}

dia_weight_cache *dia_weight_cache_retain(dia_weight_cache *weight_cache) {
    atomic_fetch_add(&weight_cache->owners, 1);
    return weight_cache;
}

void dia_weight_cache_free(dia_weight_cache *weight_cache) {
    if (!weight_cache || atomic_fetch_sub(&weight_cache->owners, 1) > 1)
        return;
    dia_mutex_destroy(&weight_cache->lock);
    dia_arena_clear(&weight_cache->arena);
    dia_free(weight_cache->slabs.newest);
    dia_free(weight_cache);
}

void *dia_weight_cache_alloc(dia_weight_cache *weight_cache, size_t bytes) {
    dia_lock(&weight_cache->lock);
    void *block = dia_slab_alloc(&weight_cache->slabs, &weight_cache->arena.allocator, bytes);
    dia_unlock(&weight_cache->lock);
    return block;
}

void *dia_weight_cache_find(dia_weight_cache *weight_cache, const void *key, size_t key_size) {
    dia_lock(&weight_cache->lock);
    void *block = dia_map_get(&weight_cache->blocks, key, key_size);
    dia_unlock(&weight_cache->lock);
    return block;
}

void *dia_weight_cache_keep(dia_weight_cache *weight_cache, const void *key, size_t key_size, void *block) {
    dia_lock(&weight_cache->lock);
    void *kept = key ? dia_map_get(&weight_cache->blocks, key, key_size) : NULL;
    if (kept) {
        dia_free(block);
    } else if (dia_arena_adopt(&weight_cache->arena, block) &&
               (!key || dia_map_put(&weight_cache->blocks, &weight_cache->arena, key, key_size, block))) {
        kept = block;
        atomic_fetch_add(&weight_cache->bytes, key ? dia_block_bytes(block) : 0);
    }
    dia_unlock(&weight_cache->lock);
    return kept;
}

size_t dia_weight_cache_bytes(dia_weight_cache *weight_cache) {
    return atomic_load(&weight_cache->bytes);
}
