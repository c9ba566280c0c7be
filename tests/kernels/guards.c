#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Pages that can be read and written, between two that cannot. */
#ifdef _WIN32
#include <windows.h>

static size_t page_size(void) {
    return 4096;
}

static unsigned char *map_guarded(size_t size) {
    unsigned char *map = VirtualAlloc(NULL, size + 2 * page_size(), MEM_RESERVE, PAGE_NOACCESS);
    return map ? VirtualAlloc(map + page_size(), size, MEM_COMMIT, PAGE_READWRITE) : NULL;
}

static void unmap_guarded(unsigned char *low, size_t size) {
    (void)size;
    VirtualFree(low - page_size(), 0, MEM_RELEASE);
}
#else
#include <sys/mman.h>
#include <unistd.h>

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static unsigned char *map_guarded(size_t size) {
    unsigned char *map = mmap(NULL, size + 2 * page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return map == MAP_FAILED || mprotect(map + page_size(), size, PROT_READ | PROT_WRITE) ? NULL : map + page_size();
}

static void unmap_guarded(unsigned char *low, size_t size) {
    munmap(low - page_size(), size + 2 * page_size());
}
#endif

enum { GUARD_BYTE = 0xFF, GUARD_SIZE = 256 };

/* The bytes [low, high) can be read, and have an unreadable page on each side. */
typedef struct block {
    struct block *next;
    unsigned char *low, *high, *data;
    size_t bytes;
} block;

static block *blocks;
static bool starts_at_page;

void guard_start(bool is_start) {
    starts_at_page = is_start;
}

void *guarded_bytes(size_t bytes) {
    size_t page = page_size(), size = (bytes + GUARD_SIZE + page - 1) / page * page;
    unsigned char *low = map_guarded(size);
    block *added = malloc(sizeof *added);
    if (!added || !low) {
        perror("cannot make a guarded buffer");
        exit(EXIT_FAILURE);
    }
    memset(low, GUARD_BYTE, size);
    *added = (block){blocks, low, low + size, starts_at_page ? low : low + size - bytes, bytes};
    blocks = added;
    return added->data;
}

float *guarded_floats(int64_t count) {
    float *data = guarded_bytes((size_t)count * sizeof *data);
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)random_real(-1, 1);
    return data;
}

static void expect_untouched(const block *owner, const unsigned char *from, const unsigned char *to) {
    if (from < to && *from == GUARD_BYTE && !memcmp(from, from + 1, (size_t)(to - from) - 1))
        return;
    while (from < to && *from == GUARD_BYTE)
        from++;
    expect(from == to, "byte %td of a buffer of %zu bytes was written", from - owner->data, owner->bytes);
}

const void *guard_mark(void) {
    return blocks;
}

void release_guarded(const void *mark) {
    while (blocks != mark) {
        block *last = blocks;
        blocks = last->next;
        expect_untouched(last, last->low, last->data);
        expect_untouched(last, last->data + last->bytes, last->high);
        unmap_guarded(last->low, (size_t)(last->high - last->low));
        free(last);
    }
}
