#include "base/store.h"

#include "base/lock.h"
#include "base/memory.h"

#include <stdatomic.h>

struct dia_store {
    atomic_int owners;
    dia_mutex lock;
    dia_arena arena;
    dia_map blocks;
    dia_slabs slabs;
    atomic_size_t bytes;
};

dia_store *dia_store_new(const dia_allocator *allocator) {
    dia_store *store = dia_alloc_zeroed(allocator, sizeof *store);
    if (store) {
        atomic_init(&store->owners, 1);
        dia_mutex_init(&store->lock);
        store->arena = dia_arena_make(allocator);
    }
    return store;
}

dia_store *dia_store_retain(dia_store *store) {
    atomic_fetch_add(&store->owners, 1);
    return store;
}

void dia_store_free(dia_store *store) {
    if (!store || atomic_fetch_sub(&store->owners, 1) > 1)
        return;
    dia_mutex_destroy(&store->lock);
    dia_arena_clear(&store->arena);
    dia_free(store->slabs.newest);
    dia_free(store);
}

void *dia_store_alloc(dia_store *store, size_t bytes) {
    dia_lock(&store->lock);
    void *block = dia_slab_alloc(&store->slabs, &store->arena.allocator, bytes);
    dia_unlock(&store->lock);
    return block;
}

void *dia_store_find(dia_store *store, const void *key, size_t key_size) {
    dia_lock(&store->lock);
    void *block = dia_map_get(&store->blocks, key, key_size);
    dia_unlock(&store->lock);
    return block;
}

void *dia_store_keep(dia_store *store, const void *key, size_t key_size, void *block) {
    dia_lock(&store->lock);
    void *kept = key ? dia_map_get(&store->blocks, key, key_size) : NULL;
    if (kept) {
        dia_free(block);
    } else if (dia_arena_adopt(&store->arena, block) &&
               (!key || dia_map_put(&store->blocks, &store->arena, key, key_size, block))) {
        kept = block;
        atomic_fetch_add(&store->bytes, key ? dia_block_bytes(block) : 0);
    }
    dia_unlock(&store->lock);
    return kept;
}

size_t dia_store_bytes(dia_store *store) {
    return atomic_load(&store->bytes);
}
