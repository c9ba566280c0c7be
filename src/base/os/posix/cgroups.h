#ifndef DIA_BASE_OS_POSIX_CGROUPS_H
#define DIA_BASE_OS_POSIX_CGROUPS_H

#include <stdint.h>

/* The least that `measure` gives for the folders of this process's cgroup and its ancestors, in version 2 and in
 * version 1's hierarchy of `controller`. `root` is what stands before /proc and /sys. INT64_MAX if there are none. */
int64_t dia_least_of_cgroups(const char *root, const char *controller, int64_t (*measure)(const char *folder));

/* The number after `key` on the first line of a file that starts with it, or -1 if there is none, as for "max".
 * `skip` numbers are passed over first. */
int64_t dia_read_figure(const char *folder, const char *name, const char *key, int skip);

#endif
