/* A draft has a name from the start, but is marked for deletion until it is whole, so Windows removes it if the process
 * is killed. Functions that give false leave the cause in errno. */

#include "base/memory.h"
#include "base/os/windows/paths.h"
#include "base/whole_file.h"

#include <errno.h>
#include <io.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

/* A virus scanner or an indexer may hold the old file for a moment. */
enum { REPLACE_ATTEMPTS = 20, PAUSE_MILLISECONDS = 50 };

/* FileRenameInfoEx and its flags, which MinGW's headers lack. They replace a file that readers still have open. */
enum { RENAME_WITH_FLAGS = 22, REPLACE_AS_POSIX = 1 | 2 };

struct dia_draft {
    int descriptor;
    HANDLE handle;
    char target[DIA_PATH_BYTES], folder[DIA_PATH_BYTES];
    struct {
        DWORD flags;
        HANDLE root;
        DWORD bytes;
        wchar_t path[DIA_PATH_BYTES];
    } renaming; /* a FILE_RENAME_INFO */
};

static bool mark_for_deletion(HANDLE file, bool is_marked) {
    FILE_DISPOSITION_INFO mark = {is_marked};
    return SetFileInformationByHandle(file, FileDispositionInfo, &mark, sizeof mark) || dia_fail_as_windows_did();
}

static bool path_in(const char *folder, const char *name, wchar_t wide[DIA_PATH_BYTES]) {
    char path[DIA_PATH_BYTES];
    errno = ENAMETOOLONG;
    return snprintf(path, sizeof path, "%s/%s", folder, name) < DIA_PATH_BYTES && dia_wide_path(path, wide);
}

/* The access rules of a file that exists, to be freed, or NULL. */
static SECURITY_DESCRIPTOR *access_rules_of(const wchar_t *path) {
    DWORD size = 0;
    GetFileSecurityW(path, DACL_SECURITY_INFORMATION, NULL, 0, &size);
    SECURITY_DESCRIPTOR *rules = size ? malloc(size) : NULL;
    if (rules && GetFileSecurityW(path, DACL_SECURITY_INFORMATION, rules, size, &size))
        return rules;
    free(rules);
    return NULL;
}

/* Others may not delete it, which is how dia_remove_stale_drafts() tells that it is in use. */
static bool create(dia_draft *draft) {
    static atomic_uint made;
    char name[80];
    wchar_t wide[DIA_PATH_BYTES];
    snprintf(name, sizeof name, DIA_DRAFT_PREFIX "%lu-%llu-%u" DIA_DRAFT_SUFFIX, GetCurrentProcessId(),
             GetTickCount64(), atomic_fetch_add(&made, 1));
    if (!path_in(draft->folder, name, wide))
        return false;
    SECURITY_ATTRIBUTES rules = {sizeof rules, access_rules_of(draft->renaming.path)};
    draft->handle = CreateFileW(wide, GENERIC_READ | GENERIC_WRITE | DELETE, FILE_SHARE_READ, &rules, CREATE_NEW,
                                FILE_ATTRIBUTE_NORMAL, NULL);
    bool exists = draft->handle != INVALID_HANDLE_VALUE || dia_fail_as_windows_did();
    free(rules.lpSecurityDescriptor);
    if (exists && mark_for_deletion(draft->handle, true) &&
        (draft->descriptor = _open_osfhandle((intptr_t)draft->handle, 0)) >= 0)
        return true;
    if (exists) {
        CloseHandle(draft->handle);
        DeleteFileW(wide);
    }
    return false;
}

static bool find_target(dia_draft *draft, const char *path) {
    wchar_t *wide = draft->renaming.path;
    if (!dia_wide_path(path, wide))
        return false;
    errno = ESPIPE;
    if (dia_is_device(wide) || (!dia_follow_links(wide) && errno != ENOENT))
        return false;
    DWORD attributes = GetFileAttributesW(wide);
    errno = EISDIR;
    if ((attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY) ||
        !dia_narrow_path(wide, draft->target))
        return false;
    draft->renaming.bytes = (DWORD)(wcslen(wide) * sizeof *wide);
    snprintf(draft->folder, DIA_PATH_BYTES, "%.*s.", dia_folder_length(draft->target), draft->target);
    return true;
}

dia_draft *dia_draft_start(const char *path) {
    dia_draft *draft = dia_alloc_zeroed(NULL, sizeof *draft);
    errno = ENOMEM;
    if (draft && find_target(draft, path) && create(draft))
        return draft;
    int cause = errno;
    dia_free(draft);
    errno = cause;
    return NULL;
}

int dia_draft_descriptor(const dia_draft *draft) {
    return draft->descriptor;
}

const char *dia_draft_folder(const dia_draft *draft) {
    return draft->folder;
}

/* Only NTFS knows the flags. */
static bool rename_once(dia_draft *draft) {
    draft->renaming.flags = REPLACE_AS_POSIX;
    if (SetFileInformationByHandle(draft->handle, (FILE_INFO_BY_HANDLE_CLASS)RENAME_WITH_FLAGS, &draft->renaming,
                                   sizeof draft->renaming))
        return true;
    draft->renaming.flags = TRUE;
    return SetFileInformationByHandle(draft->handle, FileRenameInfo, &draft->renaming, sizeof draft->renaming) ||
           dia_fail_as_windows_did();
}

static bool put_in_place(dia_draft *draft) {
    if (!FlushFileBuffers(draft->handle))
        return dia_fail_as_windows_did();
    for (int attempt = 1; mark_for_deletion(draft->handle, false); attempt++) {
        if (rename_once(draft))
            return true;
        int cause = errno;
        mark_for_deletion(draft->handle, true);
        errno = cause;
        if (attempt == REPLACE_ATTEMPTS || (cause != EACCES && cause != EBUSY))
            break;
        Sleep(PAUSE_MILLISECONDS);
    }
    return false;
}

dia_status dia_draft_commit(dia_draft *draft, dia_error *error) {
    return put_in_place(draft) ? DIA_OK : dia_fail_writing(draft->target, error);
}

void dia_draft_free(dia_draft *draft) {
    if (draft)
        _close(draft->descriptor);
    dia_free(draft);
}

/* Only a loss of power leaves any. */
void dia_remove_stale_drafts(const char *folder) {
    wchar_t wide[DIA_PATH_BYTES];
    WIN32_FIND_DATAW entry;
    if (!folder || !path_in(folder, DIA_DRAFT_PREFIX "*" DIA_DRAFT_SUFFIX, wide))
        return;
    HANDLE entries = FindFirstFileW(wide, &entry);
    if (entries == INVALID_HANDLE_VALUE)
        return;
    do {
        char name[DIA_PATH_BYTES];
        if (dia_narrow_path(entry.cFileName, name) && strlen(name) > strlen(DIA_DRAFT_PREFIX) &&
            dia_is_draft_number(name + strlen(DIA_DRAFT_PREFIX), DIA_DRAFT_SUFFIX) && path_in(folder, name, wide))
            DeleteFileW(wide);
    } while (FindNextFileW(entries, &entry));
    FindClose(entries);
}
