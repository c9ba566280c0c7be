#ifndef DIA_CPU_KERNELS_PREFETCH_H
#define DIA_CPU_KERNELS_PREFETCH_H

#include <stdint.h>

enum { DIA_LINE_BYTES = 64, DIA_REGION_LEVELS = 3, DIA_MAX_REGIONS = 3 };

/* Asks for the line that lies `bytes` from `address`, which may be outside any object. */
static inline void dia_prefetch_near(const void *address, int64_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)address + (uintptr_t)bytes)); // NOLINT(performance-no-int-to-ptr)
}

/* Runs of `lines` cache lines, at the sums of index times step in bytes. The last level is the innermost. */
typedef struct dia_prefetch_region {
    uintptr_t start;
    int64_t lines, counts[DIA_REGION_LEVELS], steps[DIA_REGION_LEVELS];
} dia_prefetch_region;

/* Memory that a task will want after its products: its outputs and its next inputs. The product kernel asks
 * for a few lines before each tile, so that memory works while it does. Zeroed, it is empty. */
typedef struct dia_prefetch {
    uintptr_t next;
    int64_t left; /* lines of the current run */
    int64_t per_tile;
    int current, count;
    int64_t index[DIA_REGION_LEVELS]; /* of the next run */
    dia_prefetch_region regions[DIA_MAX_REGIONS];
} dia_prefetch;

static inline void dia_start_next_run(dia_prefetch *p) {
    const dia_prefetch_region *region = &p->regions[p->current];
    p->next = region->start;
    p->left = region->lines;
    int level = DIA_REGION_LEVELS - 1;
    for (int i = 0; i <= level; i++)
        p->next += (uintptr_t)(p->index[i] * region->steps[i]);
    for (; level >= 0 && ++p->index[level] == region->counts[level]; level--)
        p->index[level] = 0;
    p->current += level < 0;
}

static inline void dia_prefetch_some(dia_prefetch *p) {
    for (int64_t wanted = p->per_tile; wanted > 0 && (p->left || p->current < p->count);) {
        if (!p->left)
            dia_start_next_run(p);
        int64_t lines = wanted < p->left ? wanted : p->left;
        for (int64_t i = 0; i < lines; i++) // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced
            __builtin_prefetch((const void *)(p->next + (uintptr_t)i * DIA_LINE_BYTES), 0, 2);
        p->next += (uintptr_t)lines * DIA_LINE_BYTES;
        p->left -= lines;
        wanted -= lines;
    }
}

#endif
