#include "base/os/posix/available.h"

#include "base/integers.h"
#include "base/os/posix/cgroups.h"

#include <diabolo/pool.h>

#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static int64_t cpus_of_cgroup(const char *folder) {
    int64_t quota = dia_read_figure(folder, "cpu.max", "", 0);
    bool is_version_2 = quota > 0;
    if (!is_version_2)
        quota = dia_read_figure(folder, "cpu.cfs_quota_us", "", 0);
    int64_t period =
        quota > 0 ? dia_read_figure(folder, is_version_2 ? "cpu.max" : "cpu.cfs_period_us", "", is_version_2) : 0;
    return period > 0 ? dia_ceil_div(quota, period) : INT64_MAX;
}

int64_t dia_quota_cpus(const char *root) {
    return dia_least_of_cgroups(root, "cpu", cpus_of_cgroup);
}

int dia_available_threads(void) {
    int64_t cpus = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed))
        cpus = CPU_COUNT(&allowed);
    cpus = dia_min(cpus, dia_quota_cpus(""));
#endif
    return (int)dia_clamp(cpus, 1, 1024);
}

static int64_t memory_of_cgroup(const char *folder) {
    /* Past memory.high a process is not killed, but all but stopped. */
    static const char *const LIMITS[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    /* What cannot be dropped, in version 2 and in version 1. */
    static const char *const HELD[2][2] = {{"anon ", "shmem "}, {"total_rss ", "total_shmem "}};
    int64_t left = INT64_MAX;
    for (int i = 0; i < DIA_COUNT_OF(LIMITS); i++) {
        int64_t bytes = dia_read_figure(folder, LIMITS[i], "", 0);
        if (bytes < 0 || bytes > INT64_MAX / 2) /* Version 1 has no word for no limit. */
            continue;
        for (int part = 0; part < 2; part++)
            bytes -= dia_max(dia_read_figure(folder, "memory.stat", HELD[i == 2][part], 0), 0);
        left = dia_clamp(bytes, 0, left);
    }
    return left;
}

/* A figure that /proc gives in kB, or `otherwise`. */
static int64_t read_bytes(const char *root, const char *name, const char *key, int64_t otherwise) {
    int64_t figure = dia_read_figure(root, name, key, 0);
    return figure < 0 ? otherwise : dia_saturating_mul(figure, 1024);
}

int64_t dia_memory_left(const char *root) {
    int64_t machine = dia_saturating_add(read_bytes(root, "proc/meminfo", "MemAvailable:", INT64_MAX),
                                         read_bytes(root, "proc/meminfo", "SwapFree:", 0));
    return dia_min(machine, dia_least_of_cgroups(root, "memory", memory_of_cgroup));
}

#ifdef __linux__
/* What `limit` leaves beside the process's own figure of that name. */
static int64_t left_of(uint64_t limit, const char *key) {
    return limit >= INT64_MAX ? INT64_MAX : dia_max((int64_t)limit - read_bytes("", "proc/self/status", key, 0), 0);
}

int64_t dia_available_memory(void) {
    const char *stated = getenv("DIABOLO_MEMORY_MIB");
    int64_t mebibytes = stated ? strtoll(stated, NULL, 10) : 0;
    int64_t left =
        mebibytes > 0 ? left_of((uint64_t)dia_saturating_mul(mebibytes, 1 << 20), "RssAnon:") : dia_memory_left("");
    struct rlimit limit;
    if (!getrlimit(RLIMIT_AS, &limit))
        left = dia_min(left, left_of(limit.rlim_cur, "VmSize:"));
    if (!getrlimit(RLIMIT_DATA, &limit))
        left = dia_min(left, left_of(limit.rlim_cur, "VmData:"));
    return left;
}
#else
int64_t dia_available_memory(void) {
    return INT64_MAX;
}
#endif
