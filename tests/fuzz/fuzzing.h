/* What the libFuzzer targets share. Each takes its corpus folder as the last argument. */
#ifndef DIA_TESTS_FUZZING_H
#define DIA_TESTS_FUZZING_H

#include <diabolo/diabolo.h>

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "not so: %s\n", #condition), abort()))

/* Passes `is_done` through. A failure must have come with a code and one line of text. */
static inline bool is_done_or_explained(bool is_done, const dia_error *error) {
    REQUIRE(is_done || (error->code != DIA_OK && error->message[0]));
    for (const char *letter = error->message; !is_done && *letter; letter++)
        REQUIRE((unsigned char)*letter >= ' ');
    return is_done;
}

/* These two expect a dia_error called `error`. */
#define SUCCEEDS(call) (error = (dia_error){0}, is_done_or_explained((call) == DIA_OK, &error))
#define MAKES(call) (error = (dia_error){0}, is_done_or_explained((call) != NULL, &error))

/* The path of a file in memory that holds these bytes until the next call. */
static inline const char *as_file(const uint8_t *data, size_t size) {
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) {
        descriptor = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    REQUIRE(ftruncate(descriptor, (off_t)size) == 0 && pwrite(descriptor, data, size, 0) == (ssize_t)size);
    return path;
}

/* Where a target leaves a valid input to start from. If it is to replay a file, that is the folder for scratch. */
static inline const char *seed_path(int argc, char **argv, int number) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/.", argv[argc - 1]);
    snprintf(path, sizeof path, "%s/seed-%d", access(path, W_OK) == 0 ? argv[argc - 1] : P_tmpdir, number);
    return path;
}

/* x [N, 1, H, W] -> ConvTranspose -> BatchNorm -> Linear -> y [N, 2, H + 1, 2], for W = 2. */
static inline dia_module *small_network(void) {
    dia_builder *builder = dia_builder_new("Net", 0);
    dia_symbol x = dia_builder_input(builder, "x");
    x = dia_apply(builder, "up", dia_conv_transpose2d_config(1, 2, 2, 1, 0), x);
    x = dia_apply(builder, "norm", dia_batch_norm_config(2), x);
    dia_builder_output(builder, "y", dia_apply(builder, "mix", dia_linear_config(3, 2), x));
    dia_module *network = dia_builder_finish(builder, NULL);
    REQUIRE(network);
    return network;
}

#endif
