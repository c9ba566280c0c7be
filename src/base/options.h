#ifndef DIA_BASE_OPTIONS_H
#define DIA_BASE_OPTIONS_H

#include "base/error.h"

/* Public structs that lead with their size, which the caller's build may know shorter or longer. */

/* The body of an `_init` function: fills the caller's `size` bytes from `defaults`. */
void dia_options_init(void *options, size_t size, const void *defaults, size_t own_size);

/* Lays the caller's struct, which may be NULL, over `own`, which holds the defaults. */
dia_status dia_options_read(void *own, size_t own_size, const void *given, const char *type_name, dia_error *error);

/* Gives the caller, in `size` bytes, as much of `own` as its build knows. */
dia_status dia_options_write(void *to, size_t size, const void *own, size_t own_size, dia_error *error);

/* Checks an allocator from a caller, which may be NULL. */
dia_status dia_check_allocator(const dia_allocator *allocator, dia_error *error);

#endif
