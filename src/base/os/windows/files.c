#include "base/os/windows/paths.h"

#include <io.h>

static DWORD one_call(size_t size) {
    return size < 1 << 30 ? (DWORD)size : 1 << 30;
}

bool dia_file_open(const char *path, dia_open_file *file) {
    wchar_t wide[DIA_PATH_BYTES];
    *file = (dia_open_file){-1, DIA_FILE_SPECIAL};
    if (!dia_wide_path(path, wide))
        return false;
    if (dia_is_device(wide))
        return true;
    HANDLE handle =
        CreateFileW(wide, GENERIC_READ, DIA_SHARE_ALL, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (handle == INVALID_HANDLE_VALUE)
        return dia_fail_as_windows_did();
    BY_HANDLE_FILE_INFORMATION facts;
    if (GetFileType(handle) == FILE_TYPE_DISK && GetFileInformationByHandle(handle, &facts)) {
        file->kind = facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? DIA_FILE_FOLDER : DIA_FILE_REGULAR;
        file->size = (uint64_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow;
    }
    if (file->kind == DIA_FILE_REGULAR)
        file->descriptor = _open_osfhandle((intptr_t)handle, 0);
    if (file->descriptor < 0)
        CloseHandle(handle);
    return file->descriptor >= 0 || file->kind != DIA_FILE_REGULAR;
}

void dia_file_close(dia_open_file file) {
    if (file.descriptor >= 0)
        _close(file.descriptor);
}

int64_t dia_file_read(dia_open_file file, uint64_t offset, void *to, size_t size) {
    OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD count = 0;
    bool ok = ReadFile((HANDLE)_get_osfhandle(file.descriptor), to, one_call(size), &count, &place) ||
              GetLastError() == ERROR_HANDLE_EOF || dia_fail_as_windows_did();
    return ok ? (int64_t)count : -1;
}

int64_t dia_file_write(int descriptor, const void *from, size_t size) {
    return _write(descriptor, from, one_call(size));
}
