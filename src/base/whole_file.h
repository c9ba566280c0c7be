#ifndef DIA_BASE_WHOLE_FILE_H
#define DIA_BASE_WHOLE_FILE_H

#include "base/error.h"

/* Writes through a dia_draft, so `path` never holds part of the bytes, and clears its folder of stale drafts. */
dia_status dia_write_whole_file(const char *path, const void *bytes, size_t size, dia_error *error);

#endif
