#ifndef CLI_FORMATS_NPY_H
#define CLI_FORMATS_NPY_H

#include "formats/core/raw.h"

/* A .npy file that is read one row of its first axis at a time. Zeroed, it is closed. */
typedef struct npy_file {
    FILE *stream;
    dia_tensor whole; /* Without data. */
    raw_array elements;
    media loaded; /* An array in Fortran's order has no row in one piece, so it is read whole. */
} npy_file;

/* The messages of these two do not repeat the path. Any number of threads may read at once. */
bool open_npy(const char *path, npy_file *file, dia_error *error);
bool read_npy_row(const npy_file *file, int64_t index, media *item, dia_error *error);

void close_npy(npy_file *file);

#endif
