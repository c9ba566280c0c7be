#ifndef DIA_BASE_ARENA_H
#define DIA_BASE_ARENA_H

#include "base/error.h"

/* Many allocations with one lifetime. Each function gives NULL or false when memory runs out. */
typedef struct dia_arena {
    dia_allocator allocator;
    struct dia_arena_block *blocks;
    char *next;
    size_t left;
} dia_arena;

dia_arena dia_arena_make(const dia_allocator *allocator);
void dia_arena_clear(dia_arena *arena);

/* `count` zeroed items. Not NULL for a count of zero. */
void *dia_arena_alloc(dia_arena *arena, size_t count, size_t item_size);
#define DIA_NEW(arena, type, count) ((type *)dia_arena_alloc(arena, (size_t)(count), sizeof(type)))

/* Bytes that are not zeroed. */
void *dia_arena_take(dia_arena *arena, size_t bytes);

/* Bytes for a tensor's elements: aligned to DIA_ALIGNMENT, and not zeroed. */
void *dia_arena_buffer(dia_arena *arena, size_t bytes);

void *dia_arena_copy(dia_arena *arena, const void *items, size_t count, size_t item_size);
char *dia_arena_format(dia_arena *arena, const char *format, ...) DIA_PRINTF(2);

/* Takes over one ownership of a block from dia_alloc(), also when it fails. */
bool dia_arena_adopt(dia_arena *arena, void *block);

/* Makes room for item number `count` in the array `*items`, which only this function has grown. */
bool dia_arena_grow(dia_arena *arena, void *items, size_t count, size_t item_size);
#define DIA_APPEND(arena, items, count, item)                                                                          \
    (dia_arena_grow(arena, &(items), (size_t)(count), sizeof(__typeof__(*(items)))) &&                                 \
     ((items)[(count)++] = (item), true))

#endif
