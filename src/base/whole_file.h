#ifndef DIA_BASE_WHOLE_FILE_H
#define DIA_BASE_WHOLE_FILE_H

#include "base/error.h"

/* Writes beside `path`, flushes to disk and renames, so `path` never holds part of the bytes.
 * A file that is replaced keeps its permissions, and a link to one stays a link. */
dia_status dia_write_whole_file(const char *path, const void *bytes, size_t size, dia_error *error);

#endif
