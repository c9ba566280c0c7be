#include "base/os/windows/paths.h"

#include <errno.h>
#include <string.h>
#include <wchar.h>

#define LOCAL L"\\\\?\\"
#define REMOTE LOCAL L"UNC\\"
#define LENGTH(prefix) (sizeof(prefix) / sizeof(wchar_t) - 1)
#define STARTS_WITH(wide, prefix) (!wcsncmp(wide, prefix, LENGTH(prefix)))

bool dia_fail_as_windows_did(void) {
    switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: errno = ENOENT; break;
    case ERROR_ACCESS_DENIED:
    case ERROR_PRIVILEGE_NOT_HELD: errno = EACCES; break;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION: errno = EBUSY; break;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: errno = EEXIST; break;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: errno = ENOSPC; break;
    case ERROR_WRITE_PROTECT: errno = EROFS; break;
    case ERROR_INVALID_NAME: errno = EINVAL; break;
    case ERROR_NO_UNICODE_TRANSLATION: errno = EILSEQ; break;
    case ERROR_INSUFFICIENT_BUFFER:
    case ERROR_FILENAME_EXCED_RANGE: errno = ENAMETOOLONG; break;
    default: errno = EIO;
    }
    return false;
}

bool dia_is_device(const wchar_t *wide) {
    return STARTS_WITH(wide, L"\\\\.\\");
}

bool dia_wide_path(const char *path, wchar_t wide[DIA_PATH_BYTES]) {
    wchar_t given[DIA_PATH_BYTES];
    DWORD room = DIA_PATH_BYTES - LENGTH(REMOTE), length;
    errno = ENOENT;
    if (!*path)
        return false;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given, DIA_PATH_BYTES) ||
        !(length = GetFullPathNameW(given, room, wide, NULL)))
        return dia_fail_as_windows_did();
    errno = ENAMETOOLONG;
    if (length >= room)
        return false;
    if (dia_is_device(wide) || STARTS_WITH(wide, LOCAL))
        return true;
    size_t dropped = wide[0] == '\\' ? 2 : 0, added = dropped ? LENGTH(REMOTE) : LENGTH(LOCAL);
    wmemmove(wide + added, wide + dropped, length + 1 - dropped);
    wmemcpy(wide, REMOTE, added);
    return true;
}

bool dia_narrow_path(const wchar_t *wide, char path[DIA_PATH_BYTES]) {
    bool is_remote = STARTS_WITH(wide, REMOTE);
    wide += is_remote ? LENGTH(REMOTE) - 2 : STARTS_WITH(wide, LOCAL) ? LENGTH(LOCAL) : 0;
    if (!WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, -1, path, DIA_PATH_BYTES, NULL, NULL))
        return dia_fail_as_windows_did();
    if (is_remote)
        path[0] = '/';
    while ((path = strchr(path, '\\')))
        *path = '/';
    return true;
}

bool dia_follow_links(wchar_t wide[DIA_PATH_BYTES]) {
    wchar_t final[DIA_PATH_BYTES];
    HANDLE file = CreateFileW(wide, 0, DIA_SHARE_ALL, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return dia_fail_as_windows_did();
    DWORD length = GetFinalPathNameByHandleW(file, final, DIA_PATH_BYTES, 0);
    CloseHandle(file);
    /* Some drives in memory cannot tell, and have no links. */
    if (length && length < DIA_PATH_BYTES)
        wcscpy(wide, final);
    errno = ENAMETOOLONG;
    return length < DIA_PATH_BYTES;
}

bool dia_real_path(const char *path, char resolved[DIA_PATH_BYTES]) {
    wchar_t wide[DIA_PATH_BYTES];
    return dia_wide_path(path, wide) && (dia_is_device(wide) || dia_follow_links(wide)) &&
           dia_narrow_path(wide, resolved);
}

const char *dia_path_variable(const char *name, char room[DIA_PATH_BYTES]) {
    wchar_t wide_name[64], value[DIA_PATH_BYTES];
    MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, ARRAYSIZE(wide_name));
    DWORD length = GetEnvironmentVariableW(wide_name, value, DIA_PATH_BYTES);
    return length && length < DIA_PATH_BYTES && dia_narrow_path(value, room) ? room : NULL;
}
