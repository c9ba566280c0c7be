#ifndef DIA_BASE_WHOLE_FILE_H
#define DIA_BASE_WHOLE_FILE_H

#include "base/error.h"

/* Writes through a dia_draft, so `path` never holds part of the bytes, and clears its folder of stale drafts. */
dia_status dia_write_whole_file(const char *path, const void *bytes, size_t size, dia_error *error);

typedef struct dia_file_part {
    const void *bytes;
    size_t size;
} dia_file_part;

/* The same for bytes that lie apart. */
dia_status dia_write_file_parts(const char *path, const dia_file_part *parts, size_t count, dia_error *error);

/* The error that errno describes, which it leaves as it is. */
dia_status dia_fail_writing(const char *path, dia_error *error);

/* How much of a path comes before the file's own name. */
int dia_folder_length(const char *path);

/* Whether what follows DIA_DRAFT_PREFIX in a name is numbers, and then `suffix`. */
bool dia_is_draft_number(const char *tail, const char *suffix);

#endif
