/** @file
 * Version, errors, memory and callbacks.
 */
#ifndef DIABOLO_BASE_H
#define DIABOLO_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DIA_VERSION "0.1.0"

#if defined(__GNUC__)
#define DIA_VISIBLE __attribute__((visibility("default")))
#else
#define DIA_VISIBLE
#endif

#ifdef __cplusplus
#define DIA_API extern "C" DIA_VISIBLE
#else
#define DIA_API DIA_VISIBLE
#endif

/** The outcome of a call. The numbers are stable; later releases may add more. */
typedef enum dia_status {
    DIA_OK = 0,
    DIA_ERROR_ARGUMENT = 1,    /**< A wrong argument, name, attribute or value. */
    DIA_ERROR_SHAPE = 2,       /**< A wrong rank or size. */
    DIA_ERROR_TYPE = 3,        /**< A wrong element type. */
    DIA_ERROR_IO = 4,          /**< A file could not be read or written. */
    DIA_ERROR_FORMAT = 5,      /**< A file is damaged, or is something else. */
    DIA_ERROR_UNSUPPORTED = 6, /**< Valid, but beyond this build: an operator, type or back end. */
    DIA_ERROR_MEMORY = 7,      /**< An allocation failed. */
    DIA_ERROR_LIMIT = 8,       /**< A size overflows or passes a limit. */
    DIA_ERROR_CANCELLED = 9,   /**< A progress callback asked to stop. */
    DIA_ERROR_NUMERIC = 10,    /**< A NaN arose where it would spoil stored state. */
    DIA_ERROR_DEVICE = 11      /**< The GPU failed or its context was lost. The next run rebuilds what it held. */
} dia_status;

/** Why a call failed. It is written only on failure, and its size never changes. */
typedef struct dia_error {
    dia_status code;
    char message[1020]; /**< One line without control characters, NUL-terminated. */
} dia_error;

/** A replacement for malloc and free. Both functions may be called from several threads. */
typedef struct dia_allocator {
    void *(*allocate)(void *user, size_t bytes); /**< Returns NULL on failure. */
    void (*release)(void *user, void *block);
    void *user;
} dia_allocator;

/** Receives one line about something that is suspect but does not stop the work. */
typedef void dia_warning_callback(void *user, const char *message);

/** Hears that `done` of `total` parts are finished. Returning false cancels the work. */
typedef bool dia_progress_callback(void *user, size_t done, size_t total);

/** The version of the library in use, which may be later than DIA_VERSION. */
DIA_API const char *dia_version(void);

/** The bytes that this process may still take, or INT64_MAX if that is not known.
 *
 * It is the least that the machine, the process's cgroup, each cgroup above that and its resource limits have left.
 * The environment variable `DIABOLO_MEMORY_MIB` states what the process may hold in all, in the place of what the
 * machine and the cgroups say.
 */
DIA_API int64_t dia_available_memory(void);

/** The instruction set that the CPU kernels use: "portable", "avx2", "avx512" or "neon".
 *
 * It is the widest that the processor has, capped by the environment variable `DIABOLO_ISA`.
 * Returns NULL if that variable holds no name of dia_kernel_set().
 */
DIA_API const char *dia_instruction_set(dia_error *error);

/** The same, or where narrow products use its dot products "avx_vnni", "avx512_vnni", "neon_dot" or "neon_i8mm". */
DIA_API const char *dia_kernel_set(dia_error *error);

#endif
