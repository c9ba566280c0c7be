#ifndef DIA_BACKENDS_TABLE_H
#define DIA_BACKENDS_TABLE_H

/* The back ends of this build. */

#include "backend/backend.h"

/* Fails with the names that there are. */
dia_status dia_find_backend(const char *name, const dia_backend **backend, dia_error *error);

/* The one that models have unless they ask for another. */
const dia_backend *dia_default_backend(void);

/* As dia_convert() between views of one type, at the speed of a device that is its own host. */
void dia_copy_on_host(const dia_device *host, const dia_tensor *to, const dia_tensor *from);

#endif
