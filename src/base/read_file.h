#ifndef DIA_BASE_READ_FILE_H
#define DIA_BASE_READ_FILE_H

/* The messages call the file "it": the caller puts its name before them. */

#include "base/error.h"
#include "base/os/files.h"

/* The error that errno describes. */
dia_status dia_fail_reading(dia_error *error);

/* On success the caller closes the file. */
dia_status dia_open_regular(const char *path, dia_open_file *file, dia_error *error);

/* A NULL `to` is an allocation that failed. */
dia_status dia_read_range(dia_open_file file, uint64_t offset, size_t size, char *to, dia_error *error);

/* Reads a file of at most `limit` bytes into a block from dia_alloc(). A refusal calls that `limit_name`. */
dia_status dia_read_whole_file(const char *path, const dia_allocator *allocator, uint64_t limit, const char *limit_name,
                               void **bytes, size_t *size, dia_error *error);

#endif
