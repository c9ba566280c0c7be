#include "base/os/system.h"

#include "base/error.h"
#include "base/integers.h"

#include <dlfcn.h>
#include <locale.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

double dia_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int64_t dia_process_id(void) {
    return getpid();
}

int64_t dia_cache_size(void) {
#ifdef _SC_LEVEL2_CACHE_SIZE
    int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (bytes > 0)
        return dia_clamp(bytes, 256 << 10, 2 << 20);
#endif
    return 1 << 20;
}

/* Large pages make a first touch several times cheaper, and spare the TLB where pixels lie far apart. */
void *dia_allocate_pages(size_t bytes) {
#if DIA_HAS_LARGE_PAGES
    if (bytes >= DIA_LARGE_PAGE) {
        void *start;
        if (posix_memalign(&start, DIA_LARGE_PAGE, bytes))
            return NULL;
        madvise(start, bytes / DIA_LARGE_PAGE * DIA_LARGE_PAGE, MADV_HUGEPAGE);
        return start;
    }
#endif
    return malloc(bytes);
}

void dia_discard_pages(void *start, size_t bytes) {
#ifdef __linux__
    madvise(start, bytes, MADV_DONTNEED);
#else
    (void)start, (void)bytes;
#endif
}

void *dia_load_library(const char *file, dia_error *error) {
    void *library = dlopen(file, RTLD_NOW);
    if (!library)
        dia_error_set(error, DIA_ERROR_UNSUPPORTED, "%s", dlerror());
    return library;
}

void *dia_find_symbol(void *library, const char *name) {
    return dlsym(library, name);
}

void *dia_enter_c_locale(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : NULL;
}

void dia_leave_c_locale(void *before) {
    freelocale(uselocale(before));
}
