#ifndef CLI_TRAIN_EXAMPLE_SET_H
#define CLI_TRAIN_EXAMPLE_SET_H

#include "formats/media.h"
#include "formats/npy.h"

/* An example that is a slice of a stack, or with a `count` of 0 a whole file among stacks. */
typedef struct slice {
    size_t file;
    int64_t index, count;
} slice;

/* The examples that one folder, .npy file or other file holds for one input or target. */
typedef struct example_set {
    const char *place;
    size_t count;
    npy_file array;            /* If it is one. */
    listing files;             /* By name without the extension, within each class. */
    listing classes;           /* The folders of a folder of classes. */
    int64_t *labels;           /* The class of each file there. */
    size_t suffix_length;      /* Of what ends every name, and does not count in pairing. */
    bool is_one_file;          /* Its name then does not count at all. */
    slice *slices;             /* One for each example, if any file is cut into them. */
    struct open_stack *latest; /* The stack that was last read from. */
    bool has_scans;            /* Some of those stacks are NIfTI files. */
} example_set;

static inline const char *path_of_example(const example_set *self, size_t index) {
    return self->files.paths[self->slices ? self->slices[index].file : index];
}

bool open_example_set(const char *place, example_set *self, dia_error *error);

/* Keeps the files whose names end in `suffix` before the extension if `has_it`, and otherwise the rest. */
bool filter_by_suffix(example_set *self, const char *suffix, bool has_it, dia_error *error);

void example_set_free(example_set *self);

/* Whether both have the same examples: files of the same names, or else as many. */
bool check_paired(const example_set *first, const example_set *second, dia_error *error);

/* The names of its folders of classes, fit to print and to record. */
listing class_names_of(const example_set *self);

/* Numbers the classes as `model` does, by the names of their folders. */
bool adopt_classes(example_set *self, const example_set *model, dia_error *error);

/* A palette picture gives its indices if `is_mask`. Any number of threads may read at once. */
bool read_example(const example_set *self, size_t index, bool is_mask, media *item, dia_error *error);

#endif
