/* What the examples of training share: they stop at the first error. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <diabolo/diabolo.h>

#include <stdio.h>
#include <stdlib.h>

static dia_error error;

static inline void *need(const void *object) {
    if (object)
        return (void *)object;
    fprintf(stderr, "%s\n", error.message);
    exit(EXIT_FAILURE);
}

static inline void check(dia_status status) {
    need(status == DIA_OK ? &error : NULL);
}

/* The count in argument `index`, or `absent`. */
static inline int count_argument(int argc, char **argv, int index, int absent) {
    char *end = "";
    long count = index < argc ? strtol(argv[index], &end, 10) : absent;
    snprintf(error.message, sizeof error.message, "argument %d is not a count from 1 to 1000000", index);
    need(!*end && count >= 1 && count <= 1000000 ? &error : NULL);
    return (int)count;
}

#endif
