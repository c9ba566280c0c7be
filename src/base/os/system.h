#ifndef DIA_BASE_OS_SYSTEM_H
#define DIA_BASE_OS_SYSTEM_H

/* Clocks, memory, shared libraries and the locale. */

#include <diabolo/base.h>

/* On a clock that never goes back. */
double dia_seconds(void);

/* It changes in the child of a fork(). */
int64_t dia_process_id(void);

/* Bytes of second-level cache that a core has to itself. A larger one is shared, and not every system tells. */
int64_t dia_cache_size(void);

/* Whether pages take memory only once they are touched, and can be large. */
#if defined(__linux__) && !defined(__wasm__)
#define DIA_HAS_LARGE_PAGES 1
#else
#define DIA_HAS_LARGE_PAGES 0
#endif
enum { DIA_LARGE_PAGE = 2 << 20 };

/* As malloc(), and in large pages where they exist and the block fills one. */
void *dia_allocate_pages(size_t bytes);

/* Whole pages of a block whose content is no longer needed may be given back. */
void dia_discard_pages(void *start, size_t bytes);

#if defined(_WIN32)
#define DIA_LIBRARY_PREFIX ""
#define DIA_LIBRARY_SUFFIX ".dll"
#elif defined(__APPLE__)
#define DIA_LIBRARY_PREFIX "lib"
#define DIA_LIBRARY_SUFFIX ".dylib"
#else
#define DIA_LIBRARY_PREFIX "lib"
#define DIA_LIBRARY_SUFFIX ".so"
#endif

/* Loads a shared library for good, or gives NULL and the system's reason. On Windows, one without a folder in its name
 * is looked for beside this library, beside the program and in the system's folder. */
void *dia_load_library(const char *file, dia_error *error);
void *dia_find_symbol(void *library, const char *name);

/* Between these two the thread reads and prints numbers with a decimal point, whatever the application's locale. The
 * first gives NULL if memory ran out. */
void *dia_enter_c_locale(void);
void dia_leave_c_locale(void *before);

#endif
