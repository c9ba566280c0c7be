#include "base/integers.h"

#include <diabolo/pool.h>

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __linux__
/* Reads the numbers that a small file starts with. What is missing, or is "max", reads as 0. */
static void read_numbers(const char *path, int64_t *numbers, int count) {
    char line[64] = "";
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    char *cursor = line;
    for (int i = 0; i < count; i++)
        numbers[i] = strtoll(cursor, &cursor, 10);
}

/* The container's CPU quota, rounded up, from cgroup version 2 or else version 1. */
static int64_t quota_cpus(void) {
    int64_t time[2]; /* allowed per period, and the period */
    read_numbers("/sys/fs/cgroup/cpu.max", time, 2);
    if (time[0] <= 0) {
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &time[0], 1);
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &time[1], 1);
    }
    return time[0] > 0 && time[1] > 0 ? dia_ceil_div(time[0], time[1]) : INT64_MAX;
}
#endif

int dia_available_threads(void) {
    int64_t cpus = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed))
        cpus = CPU_COUNT(&allowed);
    cpus = dia_min(cpus, quota_cpus());
#endif
    return (int)dia_clamp(cpus, 1, 1024);
}
