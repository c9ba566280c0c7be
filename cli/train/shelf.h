#ifndef CLI_TRAIN_SHELF_H
#define CLI_TRAIN_SHELF_H

#include "formats/media.h"
#include "formats/npy.h"

/* An example that is a slice of a stack, or with a `count` of 0 a whole file among stacks. */
typedef struct slice {
    size_t file;
    int64_t index, count;
} slice;

/* The examples that one folder, .npy file or other file holds for one input or target. */
typedef struct shelf {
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
} shelf;

static inline const char *path_of_example(const shelf *self, size_t index) {
    return self->files.paths[self->slices ? self->slices[index].file : index];
}

bool open_shelf(const char *place, shelf *self, dia_error *error);

/* Keeps the files whose names end in `suffix` before the extension if `has_it`, and otherwise the rest. */
bool sift_shelf(shelf *self, const char *suffix, bool has_it, dia_error *error);

void shelf_free(shelf *self);

/* Whether both have the same examples: files of the same names, or else as many. */
bool check_paired(const shelf *first, const shelf *second, dia_error *error);

/* The names of its folders of classes, fit to print and to record. */
listing class_names_of(const shelf *self);

/* Numbers the classes as `model` does, by the names of their folders. */
bool adopt_classes(shelf *self, const shelf *model, dia_error *error);

/* A palette picture gives its indices if `is_mask`. Any number of threads may read at once. */
bool read_example(const shelf *self, size_t index, bool is_mask, media *item, dia_error *error);

#endif
