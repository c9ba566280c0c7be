#ifndef DIA_BASE_MAP_H
#define DIA_BASE_MAP_H

#include "base/arena.h"

/* A hash table from byte strings to pointers, in an arena. Zeroed, it is empty. */
typedef struct dia_map {
    struct dia_map_entry *entries;
    size_t count, capacity;
} dia_map;

/* The value under `key`, or NULL. */
void *dia_map_get(const dia_map *map, const void *key, size_t key_size);

/* Adds or replaces a value, and copies the key. False when memory runs out. */
bool dia_map_put(dia_map *map, dia_arena *arena, const void *key, size_t key_size, void *value);

#endif
