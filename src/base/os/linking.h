#ifndef DIA_BASE_OS_LINKING_H
#define DIA_BASE_OS_LINKING_H

/* What only some systems' loaders offer. Each gives NULL elsewhere. */

/* The file that holds this code, as it was named when it was loaded. */
const char *dia_own_file(void);

/* The slot through which a library from dia_load_library() calls a function that it imports. It may be written. */
void **dia_import_slot(void *library, const char *name);

#endif
