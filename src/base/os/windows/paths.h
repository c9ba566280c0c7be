#ifndef DIA_BASE_OS_WINDOWS_PATHS_H
#define DIA_BASE_OS_WINDOWS_PATHS_H

#include "base/os/files.h"

#include <windows.h>

#define DIA_SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

/* Sets errno from GetLastError(), and gives false. */
bool dia_fail_as_windows_did(void);

/* The absolute path in UTF-16, with the prefix \\?\ that lifts the limit of 260 characters. */
bool dia_wide_path(const char *path, wchar_t wide[DIA_PATH_BYTES]);

/* The way back: without that prefix, and with '/' between the parts. */
bool dia_narrow_path(const wchar_t *wide, char path[DIA_PATH_BYTES]);

/* Whether a wide path names a pipe or a device, such as NUL. To open a pipe would take one of its connections. */
bool dia_is_device(const wchar_t *wide);

/* Follows the links in the wide path of what exists. */
bool dia_follow_links(wchar_t wide[DIA_PATH_BYTES]);

#endif
