#include "base/memory.h"

#include "base/integers.h"
#include "base/os/system.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* From this size on, asking the system what is free costs little beside touching the pages. */
enum { CHECKED_BYTES = 32 << 20 };
enum { FIRST_SLAB = 32 << 20 };

typedef struct block_header {
    void *start;
    void (*release)(void *user, void *block);
    void *user;
    atomic_size_t owners;
    size_t bytes;
    dia_attachment *attachment;
} block_header;

static block_header *header_of(const void *block) {
    return (block_header *)block - 1;
}

static void *allocate(size_t bytes) {
    /* Linux would grant more than there is, and kill the process that touches it. */
    if (bytes >= CHECKED_BYTES && bytes > (uint64_t)dia_available_memory())
        return NULL;
    return dia_allocate_pages(bytes);
}

void *dia_alloc(const dia_allocator *allocator, size_t bytes) {
    if (bytes > (size_t)DIA_MAX_BYTES)
        return NULL;
    bool is_custom = allocator && allocator->allocate;
    size_t total = bytes + sizeof(block_header) + DIA_ALIGNMENT;
    char *start = is_custom ? allocator->allocate(allocator->user, total) : allocate(total);
    if (!start)
        return NULL;
    char *block = start + sizeof(block_header);
    block += -(uintptr_t)block % DIA_ALIGNMENT;
    block_header *header = header_of(block);
    header->start = start;
    header->release = is_custom ? allocator->release : NULL;
    header->user = is_custom ? allocator->user : NULL;
    header->bytes = bytes;
    header->attachment = NULL;
    atomic_init(&header->owners, 1);
    return block;
}

void *dia_alloc_zeroed(const dia_allocator *allocator, size_t bytes) {
    void *block = dia_alloc(allocator, bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

static void release_slab(void *slab, void *start) {
    (void)start;
    dia_free(slab);
}

void *dia_slab_alloc(dia_slabs *slabs, const dia_allocator *allocator, size_t bytes) {
    if (!DIA_HAS_LARGE_PAGES || (allocator && allocator->allocate) || bytes > (size_t)DIA_MAX_BYTES)
        return dia_alloc(allocator, bytes);
    size_t total = (size_t)dia_round_up((int64_t)bytes, DIA_ALIGNMENT) + DIA_ALIGNMENT;
    slabs->given += total;
    /* The last large page is half empty on average, which a few small blocks do not repay. */
    if (slabs->given < 2 * (size_t)DIA_LARGE_PAGE)
        return dia_alloc(allocator, bytes);
    if (total > slabs->size - slabs->used) {
        /* Pages that are never touched cost nothing. */
        size_t size = slabs->given > FIRST_SLAB ? slabs->given : FIRST_SLAB;
        void *slab = dia_alloc(NULL, size);
        if (!slab)
            return dia_alloc(allocator, bytes);
        dia_free(slabs->newest);
        *slabs = (dia_slabs){slab, size, 0, slabs->given};
    }
    char *block = slabs->newest + slabs->used + DIA_ALIGNMENT;
    slabs->used += total;
    block_header *header = header_of(block);
    header->start = block;
    header->release = release_slab;
    header->user = dia_retain(slabs->newest);
    header->bytes = bytes;
    header->attachment = NULL;
    atomic_init(&header->owners, 1);
    return block;
}

void *dia_retain(void *block) {
    if (block)
        atomic_fetch_add(&header_of(block)->owners, 1);
    return block;
}

bool dia_is_shared(const void *block) {
    return atomic_load(&header_of(block)->owners) > 1;
}

size_t dia_block_bytes(const void *block) {
    return block ? header_of(block)->bytes : 0;
}

dia_attachment **dia_attachment_of(const void *block) {
    return &header_of(block)->attachment;
}

void dia_free(void *block) {
    if (!block)
        return;
    block_header *header = header_of(block);
    if (atomic_fetch_sub(&header->owners, 1) > 1)
        return;
    if (header->attachment)
        header->attachment->free(header->attachment);
    if (header->release)
        header->release(header->user, header->start);
    else
        free(header->start);
}
