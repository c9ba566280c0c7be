#ifndef DIA_BASE_CACHE_SIZE_H
#define DIA_BASE_CACHE_SIZE_H

#include "base/integers.h"

#include <unistd.h>

/* Bytes of second-level cache that a core has to itself. A larger one is shared, and not every system tells. */
static inline int64_t dia_cache_size(void) {
#ifdef _SC_LEVEL2_CACHE_SIZE
    int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (bytes > 0)
        return dia_clamp(bytes, 256 << 10, 2 << 20);
#endif
    return 1 << 20;
}

#endif
