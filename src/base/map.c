#include "base/map.h"

#include <string.h>

typedef struct dia_map_entry {
    const void *key;
    size_t key_size;
    uint64_t hash;
    void *value;
} entry;

/* Multiplicative, a word at a time, with the high half folded in because only low bits choose the slot. */
static uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    return hash ^ hash >> 32;
}

static uint64_t hash_of(const unsigned char *key, size_t size) {
    uint64_t hash = size, word;
    for (; size >= sizeof word; size -= sizeof word, key += sizeof word) {
        memcpy(&word, key, sizeof word);
        hash = mixed(hash, word);
    }
    for (word = 0; size; size--)
        word = word << 8 | *key++;
    return mixed(mixed(hash, word), 0);
}

/* The entry that holds the key, or the empty one where it belongs. */
static entry *find(const dia_map *map, const void *key, size_t key_size, uint64_t hash) {
    for (size_t i = (size_t)hash;; i++) {
        entry *slot = &map->entries[i & (map->capacity - 1)];
        if (!slot->key || (slot->hash == hash && slot->key_size == key_size && !memcmp(slot->key, key, key_size)))
            return slot;
    }
}

void *dia_map_get(const dia_map *map, const void *key, size_t key_size) {
    return map->count ? find(map, key, key_size, hash_of(key, key_size))->value : NULL;
}

static bool enlarge(dia_map *map, dia_arena *arena) {
    dia_map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 32};
    larger.entries = DIA_NEW(arena, entry, larger.capacity);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const entry *old = &map->entries[i];
        if (old->key)
            *find(&larger, old->key, old->key_size, old->hash) = *old;
    }
    *map = larger;
    return true;
}

bool dia_map_put(dia_map *map, dia_arena *arena, const void *key, size_t key_size, void *value) {
    if (2 * map->count >= map->capacity && !enlarge(map, arena))
        return false;
    uint64_t hash = hash_of(key, key_size);
    entry *slot = find(map, key, key_size, hash);
    if (!slot->key) {
        const void *copy = dia_arena_copy(arena, key, key_size, 1);
        if (!copy)
            return false;
        *slot = (entry){copy, key_size, hash, NULL};
        map->count++;
    }
    slot->value = value;
    return true;
}
