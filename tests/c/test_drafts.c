/* Drafts that cannot do without a name, as on NFS or without /proc. */
#include "testing.h"

#include <diabolo/file.h>

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Takes libc's place, and hides /proc. */
int access(const char *name, int type) {
    return strncmp(name, "/proc/", strlen("/proc/")) ? faccessat(AT_FDCWD, name, type, 0) : -1;
}

static int count_files(const char *folder) {
    DIR *entries = opendir(folder);
    int count = -2;
    while (entries && readdir(entries))
        count++;
    if (entries)
        closedir(entries);
    return count;
}

static void only_a_killed_writers_draft_is_removed(void **state) {
    (void)state;
    char folder[] = "/tmp/diabolo-test-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/file", folder);
    dia_error error;
    pid_t child = fork();
    if (child == 0) {
        dia_draft_new(path, &error);
        raise(SIGKILL);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    dia_draft *kept = dia_draft_new(path, &error), *discarded = dia_draft_new(path, &error);
    assert_int_equal(count_files(folder), 3);
    dia_remove_stale_drafts(dia_draft_folder(kept));
    assert_int_equal(count_files(folder), 2);
    dia_draft_free(discarded);
    assert_int_equal(write(dia_draft_descriptor(kept), "whole", 5), 5);
    assert_ok(dia_draft_commit(kept, &error));
    dia_draft_free(kept);

    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    assert_int_equal(facts.st_size, 5);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_killed_writers_draft_is_removed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
