#ifndef CLI_FORMATS_CORE_RAW_H
#define CLI_FORMATS_CORE_RAW_H

#include "formats/media.h"

/* An array that lies in a file as it would in memory. Any number of threads may read it at once. */
typedef struct raw_array {
    int descriptor;
    uint64_t offset;   /* Of its first element. */
    dia_tensor layout; /* Without data. Its strides are those of a dense tensor with the axes in some order. */
    bool is_swapped;   /* It has the other byte order, and can only be read. */
} raw_array;

/* Boxes of any type and strides. */
bool read_raw_box(const raw_array *array, const int64_t *start, const dia_tensor *to, dia_error *error);
bool write_raw_box(const raw_array *array, const int64_t *start, const dia_tensor *from, dia_error *error);

/* Gives a layout the strides with which its first axis varies fastest. */
void use_fortran_order(dia_tensor *layout);

/* All of the bytes, or an error. */
bool read_at(int descriptor, uint64_t offset, void *data, size_t size, dia_error *error);
bool write_at(int descriptor, uint64_t offset, const void *data, size_t size, dia_error *error);

/* Reverses the bytes of each element. */
void swap_bytes(void *data, size_t size, size_t element_size);

#endif
