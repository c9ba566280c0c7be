#ifndef DIA_BASE_MEMORY_H
#define DIA_BASE_MEMORY_H

#include <diabolo/base.h>

#define DIA_ALIGNMENT 64

/* A block aligned to DIA_ALIGNMENT, or NULL. A NULL or zeroed allocator means malloc. */
void *dia_alloc(const dia_allocator *allocator, size_t bytes);
void *dia_alloc_zeroed(const dia_allocator *allocator, size_t bytes);

/* A block counts its owners, from any thread. It starts with one, and dia_free() drops one. */
void *dia_retain(void *block);
bool dia_is_shared(const void *block);
void dia_free(void *block);

#endif
