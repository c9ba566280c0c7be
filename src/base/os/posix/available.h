#ifndef DIA_BASE_OS_POSIX_AVAILABLE_H
#define DIA_BASE_OS_POSIX_AVAILABLE_H

/* What Linux allows this process, as the /proc and /sys below `root` tell it. Each is INT64_MAX if nothing does. */

#include <stdint.h>

/* The smallest quota of its cgroups, in CPUs, rounded up. */
int64_t dia_quota_cpus(const char *root);

/* The least that the machine or one of its cgroups has left. Cached files count as free, since they give way. */
int64_t dia_memory_left(const char *root);

#endif
