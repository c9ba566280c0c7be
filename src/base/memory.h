#ifndef DIA_BASE_MEMORY_H
#define DIA_BASE_MEMORY_H

#include <diabolo/base.h>

#define DIA_ALIGNMENT 64

/* A block aligned to DIA_ALIGNMENT, or NULL. A NULL or zeroed allocator means malloc. */
void *dia_alloc(const dia_allocator *allocator, size_t bytes);
void *dia_alloc_zeroed(const dia_allocator *allocator, size_t bytes);

/* Blocks that will be freed together, such as packed weights, lie side by side in slabs, so that small ones too are in
 * large pages. A slab lasts as long as any of its blocks. Start from zeros, and end with dia_free() of `newest`. */
typedef struct dia_slabs {
    char *newest;
    size_t size, used, given;
} dia_slabs;

/* As dia_alloc(), which it is where there are no large pages. */
void *dia_slab_alloc(dia_slabs *slabs, const dia_allocator *allocator, size_t bytes);

/* A block counts its owners, from any thread. It starts with one, and dia_free() drops one. */
void *dia_retain(void *block);
bool dia_is_shared(const void *block);
void dia_free(void *block);

/* The size that it was asked for with, or 0 for NULL. */
size_t dia_block_bytes(const void *block);

/* Something that goes with a block, and is freed with it. */
typedef struct dia_attachment {
    void (*free)(struct dia_attachment *attachment);
} dia_attachment;

/* It starts as NULL. */
dia_attachment **dia_attachment_of(const void *block);

#endif
