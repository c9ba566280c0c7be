#include "os/os.h"

#include "common/files.h"
#include "common/message.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)
#define VANISHING (FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE)

enum { PATH_UNITS = 4096, WITHOUT_WILDCARDS = 1 };

/* The C runtime fills __wargv, which MinGW asks for only in a program with wmain(). */
int _configure_wide_argv(int mode);

typedef struct wide_path {
    wchar_t text[PATH_UNITS];
} wide_path;

/* Sets errno from GetLastError(). */
static bool failed(void) {
    switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: errno = ENOENT; break;
    case ERROR_ACCESS_DENIED: errno = EACCES; break;
    case ERROR_SHARING_VIOLATION: errno = EBUSY; break;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: errno = EEXIST; break;
    case ERROR_DIRECTORY: errno = ENOTDIR; break;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: errno = ENOSPC; break;
    case ERROR_WRITE_PROTECT: errno = EROFS; break;
    case ERROR_INVALID_NAME: errno = EINVAL; break;
    case ERROR_FILENAME_EXCED_RANGE: errno = ENAMETOOLONG; break;
    default: errno = EIO;
    }
    return false;
}

static char *narrow(const wchar_t *text) {
    int size = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *result = checked(calloc((size_t)size + 1, 1));
    WideCharToMultiByte(CP_UTF8, 0, text, -1, result, size, NULL, NULL);
    return result;
}

static bool is_device(const wchar_t *path) {
    return wcsncmp(path, L"\\\\.\\", 4) == 0;
}

/* Absolute, with the prefix \\?\ that lifts the limit of 260 characters. It is empty, and so nowhere, if it fails. */
static wide_path widen(const char *path) {
    wide_path given, full;
    DWORD room = PATH_UNITS - 16, length = 0;
    if (MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given.text, PATH_UNITS))
        length = GetFullPathNameW(given.text, room, full.text, NULL);
    if (!length || length >= room)
        return (wide_path){0};
    if (is_device(full.text) || wcsncmp(full.text, L"\\\\?\\", 4) == 0)
        return full;
    bool is_remote = full.text[0] == '\\';
    wcscat(wcscpy(given.text, is_remote ? L"\\\\?\\UNC" : L"\\\\?\\"), full.text + is_remote);
    return given;
}

static HANDLE handle_of(int descriptor) {
    return (HANDLE)_get_osfhandle(descriptor);
}

static int open_descriptor(const wchar_t *path, DWORD access, DWORD sharing, DWORD creation, DWORD flags) {
    HANDLE file = CreateFileW(path, access, sharing, NULL, creation, flags, NULL);
    int descriptor = file != INVALID_HANDLE_VALUE || failed() ? _open_osfhandle((intptr_t)file, 0) : -1;
    if (descriptor < 0 && file != INVALID_HANDLE_VALUE)
        CloseHandle(file);
    return descriptor;
}

static UINT usual_code_page;

static void restore_console(void) {
    fflush(stdout);
    SetConsoleOutputCP(usual_code_page);
}

static bool catches;
static atomic_int interrupts;

/* Windows calls it on a new thread, and ends the program unless it gives TRUE. */
static BOOL WINAPI on_console_event(DWORD event) {
    if (catches && (event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT) && ++interrupts < 3)
        return TRUE;
    SetConsoleOutputCP(usual_code_page);
    return FALSE;
}

const char **start_program(int *count, const char **arguments) {
    FILE *const streams[] = {stdin, stdout, stderr};
    DWORD mode;
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        if (fileno(streams[i]) >= 0)
            _setmode(fileno(streams[i]), _O_BINARY);
    if (GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode))
        SetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    usual_code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    atexit(restore_console);
    SetConsoleCtrlHandler(on_console_event, TRUE);
    _setmaxstdio(8192);

    if (_configure_wide_argv(WITHOUT_WILDCARDS) != 0)
        checked(NULL);
    *count = __argc;
    arguments = checked(calloc((size_t)*count + 1, sizeof *arguments));
    for (int i = 0; i < *count; i++)
        arguments[i] = narrow(__wargv[i]);
    return arguments;
}

static uint64_t join(DWORD high, DWORD low) {
    return (uint64_t)high << 32 | low;
}

static file_facts facts_of_handle(HANDLE file) {
    BY_HANDLE_FILE_INFORMATION found;
    if (GetFileType(file) != FILE_TYPE_DISK || !GetFileInformationByHandle(file, &found))
        return (file_facts){file == INVALID_HANDLE_VALUE ? NO_FILE : SPECIAL_FILE};
    return (file_facts){found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? FOLDER : REGULAR_FILE,
                        join(found.nFileSizeHigh, found.nFileSizeLow), found.dwVolumeSerialNumber,
                        join(found.nFileIndexHigh, found.nFileIndexLow),
                        join(found.ftLastWriteTime.dwHighDateTime, found.ftLastWriteTime.dwLowDateTime)};
}

/* To open a pipe would take one of its connections. */
file_facts facts_of(const char *path) {
    wide_path wide = widen(path);
    if (is_device(wide.text))
        return (file_facts){SPECIAL_FILE};
    HANDLE file = CreateFileW(wide.text, 0, SHARE_ALL, NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (file == INVALID_HANDLE_VALUE && !failed())
        return (file_facts){0};
    file_facts facts = facts_of_handle(file);
    CloseHandle(file);
    return facts;
}

file_facts facts_of_descriptor(int descriptor) {
    return facts_of_handle(handle_of(descriptor));
}

int compare_file_names(const char *first, const char *second, size_t length) {
    wide_path a, b;
    int a_units = MultiByteToWideChar(CP_UTF8, 0, first, (int)length, a.text, PATH_UNITS);
    int b_units = MultiByteToWideChar(CP_UTF8, 0, second, (int)length, b.text, PATH_UNITS);
    return CompareStringOrdinal(a.text, a_units, b.text, b_units, TRUE) - CSTR_EQUAL;
}

int descriptor_named(const char *path) {
    (void)path;
    return -1;
}

/* isatty() is true of NUL too. */
bool is_terminal(FILE *stream) {
    return GetConsoleMode(handle_of(fileno(stream)), &(DWORD){0});
}

bool may_write(const char *path) {
    wide_path wide = widen(path);
    DWORD attributes = is_device(wide.text) ? 0 : GetFileAttributesW(wide.text);
    errno = EACCES;
    return attributes == INVALID_FILE_ATTRIBUTES ? failed() : !(attributes & FILE_ATTRIBUTE_READONLY);
}

/* Unlike fopen(), this lets the file be replaced while it is read. */
FILE *open_to_read(const char *path) {
    int descriptor = open_descriptor(widen(path).text, GENERIC_READ, SHARE_ALL, OPEN_EXISTING, 0);
    if (descriptor < 0 && errno == EACCES)
        errno = is_folder(path) ? EISDIR : EACCES;
    return descriptor < 0 ? NULL : fdopen(descriptor, "rb");
}

FILE *open_device(const char *path) {
    int descriptor = open_descriptor(widen(path).text, GENERIC_WRITE, SHARE_ALL, OPEN_EXISTING, 0);
    return descriptor < 0 ? NULL : fdopen(descriptor, "wb");
}

int open_temporary(void) {
    static atomic_uint made;
    wchar_t path[2 * MAX_PATH];
    DWORD length = GetTempPathW(MAX_PATH + 1, path);
    errno = ENAMETOOLONG;
    if (!length || length > MAX_PATH)
        return -1;
    swprintf(path + length, MAX_PATH, L"diabolo-%lu-%llu-%u", GetCurrentProcessId(), GetTickCount64(), made++);
    return open_descriptor(path, GENERIC_READ | GENERIC_WRITE, 0, CREATE_NEW, VANISHING);
}

/* Windows moves the file's position even so, on which a stream may depend. */
static int64_t move_part(int descriptor, void *data, size_t size, uint64_t offset, bool writes) {
    HANDLE file = handle_of(descriptor);
    OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    LARGE_INTEGER position;
    DWORD most = size < 1 << 30 ? (DWORD)size : 1 << 30, count = 0;
    errno = ESPIPE;
    if (GetFileType(file) != FILE_TYPE_DISK || !SetFilePointerEx(file, (LARGE_INTEGER){0}, &position, FILE_CURRENT))
        return -1;
    bool ok = (writes ? WriteFile(file, data, most, &count, &place) : ReadFile(file, data, most, &count, &place)) ||
              GetLastError() == ERROR_HANDLE_EOF || failed();
    SetFilePointerEx(file, position, NULL, FILE_BEGIN);
    return ok ? (int64_t)count : -1;
}

int64_t read_part(int descriptor, void *data, size_t size, uint64_t offset) {
    return move_part(descriptor, data, size, offset, false);
}

int64_t write_part(int descriptor, const void *data, size_t size, uint64_t offset) {
    return move_part(descriptor, (void *)data, size, offset, true);
}

bool resize_file(int descriptor, uint64_t size) {
    FILE_END_OF_FILE_INFO end = {{.QuadPart = (LONGLONG)size}};
    return SetFileInformationByHandle(handle_of(descriptor), FileEndOfFileInfo, &end, sizeof end) || failed();
}

bool create_folder(const char *path) {
    return CreateDirectoryW(widen(path).text, NULL) || failed();
}

void remove_empty_folder(const char *path) {
    RemoveDirectoryW(widen(path).text);
}

bool read_folder(const char *path, void (*add)(void *user, const char *name), void *user) {
    char *pattern = join_path(path, "*");
    wide_path wide = widen(pattern);
    free(pattern);
    WIN32_FIND_DATAW entry;
    HANDLE entries = FindFirstFileW(wide.text, &entry);
    if (entries == INVALID_HANDLE_VALUE)
        return GetLastError() == ERROR_FILE_NOT_FOUND || failed(); /* The top of an empty drive lacks even "." */
    do {
        char *name = narrow(entry.cFileName);
        if (!(entry.dwFileAttributes & FILE_ATTRIBUTE_HIDDEN))
            add(user, name);
        free(name);
    } while (FindNextFileW(entries, &entry));
    bool ok = GetLastError() == ERROR_NO_MORE_FILES || failed();
    FindClose(entries);
    return ok;
}

/* To have the file open is to have the lock. */
int lock_file(const char *path) {
    return open_descriptor(widen(path).text, GENERIC_READ | GENERIC_WRITE, 0, OPEN_ALWAYS, VANISHING);
}

void unlock_file(int descriptor, const char *path) {
    (void)path;
    _close(descriptor);
}

int lock_name(const char *path) {
    const char *name = file_name(path);
    char *beside = format_text("%.*s.%s.lock", (int)(name - path), path, name);
    int descriptor = lock_file(beside);
    free(beside);
    return descriptor;
}

/* Windows has no streams in memory, but keeps a temporary file there while it can. */
FILE *open_memory(memory_stream *self) {
    dia_error error;
    if (!(self->stream = open_scratch(&error)))
        exit(report(&error));
    return self->stream;
}

char *close_memory(memory_stream *self) {
    bytes content = {0};
    dia_error error;
    if (!((!ferror(self->stream) && fseek(self->stream, 0, SEEK_SET) == 0) || fail_scratch(&error)) ||
        !read_stream(self->stream, &content, &error))
        exit(report(&error));
    fclose(self->stream);
    content.data[self->size = content.size] = 0;
    return self->text = (char *)content.data;
}

/* Windows has no such signals. */
void survive_quota(void) {
}

void survive_closed_pipe(void) {
}

/* The C runtime calls a pipe without a reader an invalid argument. */
const char *write_failure(void) {
    bool is_broken = errno == EINVAL && (_doserrno == ERROR_NO_DATA || _doserrno == ERROR_PIPE_NOT_CONNECTED);
    return strerror(is_broken ? EPIPE : errno);
}

/* They always do. */
void return_large_blocks(void) {
}

void catch_interrupts(void) {
    catches = true;
}

int interrupt_count(void) {
    return interrupts;
}

void cancel_read(pthread_t thread) {
    CancelSynchronousIo(pthread_gethandle(thread));
}

/* Windows knows the types of the first plane. The others hold mostly ideographs and emoji. */
int character_width(uint32_t code) {
    WORD type = 0;
    if (code < ' ' || (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029)
        return -1;
    if (code > 0xFFFF)
        return 2;
    GetStringTypeW(CT_CTYPE3, &(wchar_t){(wchar_t)code}, 1, &type);
    if (type & C3_NONSPACING)
        return 0;
    return !(type & C3_HALFWIDTH) && type & (C3_FULLWIDTH | C3_IDEOGRAPH | C3_HIRAGANA | C3_KATAKANA) ? 2 : 1;
}
