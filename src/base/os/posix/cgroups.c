#include "base/os/posix/cgroups.h"

#include "base/integers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

int64_t dia_read_figure(const char *folder, const char *name, const char *key, int skip) {
    FILE *file = open_in(folder, name);
    if (!file)
        return -1;
    char line[128], *end = NULL;
    while (!end && fgets(line, sizeof line, file))
        end = strncmp(line, key, strlen(key)) ? NULL : line + strlen(key);
    fclose(file);
    int64_t figure = -1;
    for (int i = 0; end && i <= skip; i++) {
        const char *start = end;
        figure = strtoll(start, &end, 10);
        if (end == start)
            return -1;
    }
    return figure;
}

static bool is_listed(const char *word, char *list) {
    while (list)
        if (!strcmp(strsep(&list, ","), word))
            return true;
    return false;
}

/* Lines are "ID:CONTROLLERS:PATH". Version 2 has the empty list of controllers. `path` has PATH_MAX bytes. */
static bool find_own_cgroup(const char *root, const char *controller, char *path) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return false;
    char line[PATH_MAX];
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        is_found = rest && is_listed(controller, controllers);
        if (is_found)
            snprintf(path, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    fclose(file);
    return is_found;
}

/* mountinfo writes spaces and backslashes in octal, and systemd's names hold the latter. */
static void unescape(char *text) {
    for (char *at = text; (at = strchr(at, '\\')) && strspn(at + 1, "01234567") >= 3; at++) {
        *at = (char)((at[1] - '0') * 64 + (at[2] - '0') * 8 + at[3] - '0');
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
}

/* A line is "ID PARENT DEVICE TOP PLACE ... - TYPE SOURCE OPTIONS": the cgroup TOP is mounted at PLACE. */
static bool parse_mount(char *line, const char *controller, char **top, char **place) {
    char *rest = strstr(line, *controller ? " - cgroup " : " - cgroup2 ");
    if (!rest)
        return false;
    rest = strrchr(rest, ' ') + 1;
    if (*controller && !is_listed(controller, strsep(&rest, "\n")))
        return false;
    for (int field = 0; field < 4; field++)
        *top = strsep(&line, " ");
    *place = strsep(&line, " ");
    if (!*place)
        return false;
    unescape(*top);
    unescape(*place);
    return true;
}

/* A container may see only part of the hierarchy. If its cgroup is not named within that, the part's top stands in. */
static const char *path_below(const char *top, const char *path) {
    size_t length = strcmp(top, "/") ? strlen(top) : 0;
    bool is_below = !strncmp(path, top, length) && path[length] == '/' && strncmp(path, "/..", 3) != 0;
    return is_below && path[length + 1] ? path + length : "";
}

static int64_t least_of_hierarchy(const char *root, const char *controller, int64_t (*measure)(const char *folder)) {
    char own[PATH_MAX], folder[PATH_MAX], *line = NULL, *top, *place;
    FILE *mounts = find_own_cgroup(root, controller, own) ? open_in(root, "proc/self/mountinfo") : NULL;
    int64_t least = INT64_MAX;
    if (!mounts)
        return least;
    for (size_t room = 0; getline(&line, &room, mounts) > 0;) {
        if (!parse_mount(line, controller, &top, &place) ||
            snprintf(folder, sizeof folder, "%s%s%s", root, place, path_below(top, own)) >= (int)sizeof folder)
            continue;
        char *below = folder + strlen(root) + strlen(place);
        for (char *end = strchr(below, '\0'); end; end = strrchr(below, '/')) {
            *end = '\0';
            least = dia_min(least, measure(folder));
        }
    }
    free(line);
    fclose(mounts);
    return least;
}

int64_t dia_least_of_cgroups(const char *root, const char *controller, int64_t (*measure)(const char *folder)) {
    return dia_min(least_of_hierarchy(root, "", measure), least_of_hierarchy(root, controller, measure));
}
