/** @file
 * Writing a file whole or not at all, as the library does with models and checkpoints.
 */
#ifndef DIABOLO_FILE_H
#define DIABOLO_FILE_H

#include <diabolo/base.h>

/** A file that takes its place only when it is whole.
 *
 * Until then it has no name, so a process that is killed leaves nothing behind. Where the file system cannot do
 * that, it has a hidden name. A file that is replaced keeps its permissions, and a link stays a link.
 */
typedef struct dia_draft dia_draft;

/** Starts a draft of the file at `path`. On failure, `errno` also holds the cause. */
DIA_API dia_draft *dia_draft_new(const char *path, dia_error *error);

/** The descriptor to write to. It stays the draft's own. */
DIA_API int dia_draft_descriptor(const dia_draft *draft);

/** The folder in which the file will lie, once links are followed. */
DIA_API const char *dia_draft_folder(const dia_draft *draft);

/** Flushes the draft to disk and puts it in place. On failure, `errno` also holds the cause. */
DIA_API dia_status dia_draft_commit(dia_draft *draft, dia_error *error);

/** Frees a draft, and discards it unless it was committed. */
DIA_API void dia_draft_free(dia_draft *draft);

/** Removes the hidden drafts that killed processes left in a folder, and none that is still being written.
 *
 * It reads the whole folder, so call it once for a folder, and not for each file.
 */
DIA_API void dia_remove_stale_drafts(const char *folder);

#endif
