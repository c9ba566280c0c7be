#include "base/os/system.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/os/threads.h"
#include "base/os/windows/paths.h"

#include <diabolo/pool.h>

#include <locale.h>
#include <psapi.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

double dia_seconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

int64_t dia_process_id(void) {
    return GetCurrentProcessId();
}

/* The mask is that of one group of processors, and empty if the process spans several. */
int dia_available_threads(void) {
    DWORD_PTR allowed = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    int64_t cpus = allowed ? (DWORD)__builtin_popcountll(allowed) : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
    return (int)dia_clamp(cpus, 1, 1024);
}

int64_t dia_available_memory(void) {
    const char *stated = getenv("DIABOLO_MEMORY_MIB");
    int64_t mebibytes = stated ? strtoll(stated, NULL, 10) : 0;
    PROCESS_MEMORY_COUNTERS own = {sizeof own};
    MEMORYSTATUSEX machine = {sizeof machine};
    if (mebibytes > 0 && GetProcessMemoryInfo(GetCurrentProcess(), &own, sizeof own))
        return dia_max(dia_saturating_mul(mebibytes, 1 << 20) - (int64_t)own.PagefileUsage, 0);
    return GlobalMemoryStatusEx(&machine) ? (int64_t)machine.ullAvailPageFile : INT64_MAX;
}

static int64_t cache_bytes = 1 << 20;

static void find_cache(void) {
    DWORD size = 0;
    GetLogicalProcessorInformation(NULL, &size);
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION *parts = malloc(size);
    size_t count = parts && GetLogicalProcessorInformation(parts, &size) ? size / sizeof *parts : 0;
    while (count--)
        if (parts[count].Relationship == RelationCache && parts[count].Cache.Level == 2)
            cache_bytes = dia_clamp(parts[count].Cache.Size, 256 << 10, 2 << 20);
    free(parts);
}

int64_t dia_cache_size(void) {
    static dia_once once = DIA_ONCE_INITIALIZER;
    dia_call_once(&once, find_cache);
    return cache_bytes;
}

/* Large pages need a privilege that programs do not have. */
void *dia_allocate_pages(size_t bytes) {
    return malloc(bytes);
}

void dia_discard_pages(void *start, size_t bytes) {
    VirtualAlloc(start, bytes, MEM_RESET, PAGE_READWRITE);
}

static bool path_beside_library(const wchar_t *name, wchar_t path[DIA_PATH_BYTES]) {
    HMODULE own;
    DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    DWORD length =
        GetModuleHandleExW(flags, (void *)&cache_bytes, &own) ? GetModuleFileNameW(own, path, DIA_PATH_BYTES) : 0;
    wchar_t *slash = length && length + wcslen(name) < DIA_PATH_BYTES ? wcsrchr(path, '\\') : NULL;
    return slash && wcscpy(slash + 1, name);
}

/* The working folder is never searched: it may hold anyone's files. */
void *dia_load_library(const char *file, dia_error *error) {
    wchar_t name[MAX_PATH], path[DIA_PATH_BYTES];
    bool is_bare = !strpbrk(file, DIA_SEPARATORS) && MultiByteToWideChar(CP_UTF8, 0, file, -1, name, MAX_PATH);
    HMODULE library = NULL;
    if (is_bare ? path_beside_library(name, path) : dia_wide_path(file, path))
        library = LoadLibraryExW(path, NULL, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    if (!library && is_bare)
        library = LoadLibraryExW(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    DWORD cause = GetLastError();
    if (!library && cause == ERROR_MOD_NOT_FOUND)
        dia_error_set(error, DIA_ERROR_UNSUPPORTED, "%s, or a DLL that it needs, was not found", file);
    else if (!library)
        dia_error_set(error, DIA_ERROR_UNSUPPORTED, "%s cannot be loaded: Windows error %lu", file, cause);
    return library;
}

void *dia_find_symbol(void *library, const char *name) {
    return (void *)GetProcAddress(library, name);
}

typedef struct locale_state {
    int mode;
    wchar_t name[];
} locale_state;

void *dia_enter_c_locale(void) {
    const wchar_t *name = _wsetlocale(LC_NUMERIC, NULL);
    locale_state *before = name ? malloc(sizeof *before + (wcslen(name) + 1) * sizeof *name) : NULL;
    if (before) {
        wcscpy(before->name, name);
        before->mode = _configthreadlocale(_ENABLE_PER_THREAD_LOCALE);
        _wsetlocale(LC_NUMERIC, L"C");
    }
    return before;
}

void dia_leave_c_locale(void *before) {
    locale_state *state = before;
    _wsetlocale(LC_NUMERIC, state->name);
    _configthreadlocale(state->mode);
    free(state);
}
