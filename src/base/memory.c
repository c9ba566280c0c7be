#include "base/memory.h"

#include "base/integers.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* From this size on, asking the system what is free costs little beside touching the pages. */
enum { CHECKED_BYTES = 32 << 20 };

typedef struct block_header {
    void *start;
    void (*release)(void *user, void *block);
    void *user;
    atomic_size_t owners;
} block_header;

static block_header *header_of(const void *block) {
    return (block_header *)block - 1;
}

/* Large pages make a first touch several times cheaper, and spare the TLB where pixels lie far apart. */
static void *allocate(size_t bytes) {
    /* Linux would grant more than there is, and kill the process that touches it. */
    if (bytes >= CHECKED_BYTES && bytes > (uint64_t)dia_available_memory())
        return NULL;
    char *start = malloc(bytes);
#ifdef MADV_HUGEPAGE
    const size_t page = 2 << 20, gap = -(uintptr_t)start % page;
    if (start && bytes >= gap + page)
        madvise(start + gap, (bytes - gap) / page * page, MADV_HUGEPAGE);
#endif
    return start;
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
    atomic_init(&header->owners, 1);
    return block;
}

void *dia_alloc_zeroed(const dia_allocator *allocator, size_t bytes) {
    void *block = dia_alloc(allocator, bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

void *dia_retain(void *block) {
    if (block)
        atomic_fetch_add(&header_of(block)->owners, 1);
    return block;
}

bool dia_is_shared(const void *block) {
    return atomic_load(&header_of(block)->owners) > 1;
}

void dia_free(void *block) {
    if (!block)
        return;
    block_header *header = header_of(block);
    if (atomic_fetch_sub(&header->owners, 1) > 1)
        return;
    if (header->release)
        header->release(header->user, header->start);
    else
        free(header->start);
}
