#include "base/os/linking.h"

#include <stddef.h>

/* dia_load_library() looks beside it anyway. */
const char *dia_own_file(void) {
    return NULL;
}

void **dia_import_slot(void *library, const char *name) {
    (void)library, (void)name;
    return NULL;
}
