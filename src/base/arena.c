#include "base/arena.h"

#include "base/integers.h"
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { CHUNK_BYTES = 32 << 10, LARGE_BYTES = CHUNK_BYTES / 4, ITEM_ALIGNMENT = 16, FIRST_CAPACITY = 8 };

/* Each record lies in its own block or an older one, so freeing from the newest is safe. */
typedef struct dia_arena_block {
    struct dia_arena_block *older;
    void *block;
} block_record;

dia_arena dia_arena_make(const dia_allocator *allocator) {
    return (dia_arena){.allocator = allocator ? *allocator : (dia_allocator){0}};
}

void dia_arena_clear(dia_arena *arena) {
    for (block_record *record = arena->blocks, *older; record; record = older) {
        older = record->older;
        dia_free(record->block);
    }
    *arena = (dia_arena){.allocator = arena->allocator};
}

/* `alignment` is a power of two. */
static inline void *take_small(dia_arena *arena, size_t bytes, size_t alignment) {
    size_t gap = -(uintptr_t)arena->next & (alignment - 1);
    if (!arena->next || gap + bytes > arena->left) {
        block_record *record = dia_alloc(&arena->allocator, CHUNK_BYTES);
        if (!record)
            return NULL;
        *record = (block_record){arena->blocks, record};
        arena->blocks = record;
        arena->next = (char *)record + DIA_ALIGNMENT;
        arena->left = CHUNK_BYTES - DIA_ALIGNMENT;
        gap = 0;
    }
    char *start = arena->next + gap;
    arena->next = start + bytes;
    arena->left -= gap + bytes;
    return start;
}

bool dia_arena_adopt(dia_arena *arena, void *block) {
    block_record *record = block ? take_small(arena, sizeof *record, ITEM_ALIGNMENT) : NULL;
    if (!record) {
        dia_free(block);
        return false;
    }
    *record = (block_record){arena->blocks, block};
    arena->blocks = record;
    return true;
}

static void *take(dia_arena *arena, size_t bytes, size_t alignment) {
    if (bytes < LARGE_BYTES)
        return take_small(arena, bytes, alignment);
    void *block = dia_alloc(&arena->allocator, bytes);
    return dia_arena_adopt(arena, block) ? block : NULL;
}

void *dia_arena_take(dia_arena *arena, size_t bytes) {
    return take(arena, bytes, ITEM_ALIGNMENT);
}

void *dia_arena_buffer(dia_arena *arena, size_t bytes) {
    return take(arena, bytes, DIA_ALIGNMENT);
}

void *dia_arena_alloc(dia_arena *arena, size_t count, size_t item_size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, item_size, &bytes))
        return NULL;
    void *items = take(arena, bytes, ITEM_ALIGNMENT);
    return items ? memset(items, 0, bytes) : NULL;
}

void *dia_arena_copy(dia_arena *arena, const void *items, size_t count, size_t item_size) {
    size_t bytes;
    void *copy = __builtin_mul_overflow(count, item_size, &bytes) ? NULL : take(arena, bytes, ITEM_ALIGNMENT);
    return copy && bytes ? memcpy(copy, items, bytes) : copy;
}

char *dia_arena_format(dia_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : take(arena, (size_t)length + 1, 1);
    if (!text)
        return NULL;
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

/* The capacity is implied: the least power of two that holds `count` items. */
bool dia_arena_grow(dia_arena *arena, void *items, size_t count, size_t item_size) {
    bool is_full = count == 0 || (count >= FIRST_CAPACITY && (count & (count - 1)) == 0);
    if (!is_full)
        return true;
    void *old_items;
    void *grown = dia_arena_alloc(arena, count ? 2 * count : FIRST_CAPACITY, item_size);
    if (!grown)
        return false;
    memcpy(&old_items, items, sizeof old_items);
    if (count)
        memcpy(grown, old_items, count * item_size);
    memcpy(items, &grown, sizeof grown);
    return true;
}
