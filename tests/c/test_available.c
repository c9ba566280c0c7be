/* CPU quotas and free memory, read from mock /proc and /sys trees. */
#include "testing.h"

#include "base/os/posix/available.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#define MIB (INT64_C(1) << 20)
#define VERSION_2 "30 20 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static char root[64];

static int make_root(void **state) {
    (void)state;
    snprintf(root, sizeof root, "/tmp/diabolo-test-XXXXXX");
    return !mkdtemp(root);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH);
}

static void put(const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void nothing_limits_without_the_files(void **state) {
    (void)state;
    assert_int_equal(dia_quota_cpus(root), INT64_MAX);
    assert_int_equal(dia_memory_left(root), INT64_MAX);
}

static void version_2_takes_the_least_of_all_ancestors(void **state) {
    (void)state;
    put("proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n" VERSION_2);
    put("proc/self/cgroup", "0::/jobs/job:7/step\n");
    put("sys/fs/cgroup/other/cpu.max", "1000 100000\n");
    put("sys/fs/cgroup/jobs/job:7/step/cpu.max", "max 100000\n");
    assert_int_equal(dia_quota_cpus(root), INT64_MAX);
    put("sys/fs/cgroup/cpu.max", "800000 100000\n");
    assert_int_equal(dia_quota_cpus(root), 8);
    put("sys/fs/cgroup/jobs/job:7/step/cpu.max", "200000 50000\n");
    assert_int_equal(dia_quota_cpus(root), 4);
    put("sys/fs/cgroup/jobs/cpu.max", "150000 100000\n");
    assert_int_equal(dia_quota_cpus(root), 2);

    put("proc/meminfo", "MemTotal: 8388608 kB\nMemAvailable:    1048576 kB\nSwapFree: 1024 kB\n");
    put("sys/fs/cgroup/jobs/job:7/step/memory.max", "max\n");
    assert_int_equal(dia_memory_left(root), 1025 * MIB);
    put("sys/fs/cgroup/jobs/job:7/step/memory.high", "536870912\n");
    assert_int_equal(dia_memory_left(root), 512 * MIB);
    put("sys/fs/cgroup/jobs/memory.max", "536870912\n");
    put("sys/fs/cgroup/jobs/memory.stat", "anon_thp 9\nanon 10485760\nfile 400000000\nshmem 2097152\n");
    assert_int_equal(dia_memory_left(root), 500 * MIB);
    put("sys/fs/cgroup/jobs/memory.max", "1048576\n");
    assert_int_equal(dia_memory_left(root), 0);
}

static void version_1_finds_each_controller(void **state) {
    (void)state;
    put("proc/self/mountinfo", VERSION_2 "31 20 0:27 / /cg/set rw - cgroup cgroup rw,cpuset\n"
                                         "32 20 0:28 / /cg/cpu\\040time rw - cgroup cgroup rw,cpuacct,cpu\n"
                                         "33 20 0:29 / /cg/memory rw - cgroup cgroup rw,memory\n");
    put("proc/self/cgroup", "5:cpuset:/wrong\n4:memory:/m/n\n3:cpuacct,cpu:/a/b\n0::/\n");
    put("cg/cpu time/a/b/cpu.cfs_quota_us", "-1\n");
    put("cg/cpu time/a/b/cpu.cfs_period_us", "100000\n");
    put("cg/cpu time/a/cpu.cfs_quota_us", "300000\n");
    put("cg/cpu time/a/cpu.cfs_period_us", "100000\n");
    assert_int_equal(dia_quota_cpus(root), 3);
    put("cg/memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(dia_memory_left(root), INT64_MAX);
    put("cg/memory/m/n/memory.limit_in_bytes", "104857600\n");
    put("cg/memory/m/n/memory.stat", "rss 5\ntotal_rss 1048576\ntotal_rss_huge 7\n");
    assert_int_equal(dia_memory_left(root), 99 * MIB);
}

static void a_container_sees_part_of_the_hierarchy(void **state) {
    (void)state;
    put("proc/self/mountinfo", "30 20 0:26 /pod\\134x2d1 /sys/fs/cgroup ro - cgroup2 cgroup rw\n");
    put("sys/fs/cgroup/cpu.max", "600000 100000\n");
    put("sys/fs/cgroup/inner/cpu.max", "50000 100000\n");
    put("proc/self/cgroup", "0::/pod\\x2d1\n");
    assert_int_equal(dia_quota_cpus(root), 6);
    put("proc/self/cgroup", "0::/pod\\x2d1/inner\n");
    assert_int_equal(dia_quota_cpus(root), 1);
}

#define IN_A_TREE(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_A_TREE(nothing_limits_without_the_files),
        IN_A_TREE(version_2_takes_the_least_of_all_ancestors),
        IN_A_TREE(version_1_finds_each_controller),
        IN_A_TREE(a_container_sees_part_of_the_hierarchy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
