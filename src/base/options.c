#include "base/options.h"

#include <string.h>

void dia_options_init(void *options, size_t size, const void *defaults, size_t own_size) {
    if (!options || size < sizeof size)
        return;
    memset(options, 0, size);
    memcpy(options, defaults, size < own_size ? size : own_size);
    memcpy(options, &size, sizeof size);
}

dia_status dia_options_read(void *own, size_t own_size, const void *given, const char *type_name, dia_error *error) {
    if (!given)
        return DIA_OK;
    size_t size;
    memcpy(&size, given, sizeof size);
    if (size < sizeof size || size % sizeof size || size > 4096)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the %s was not filled by its _init function", type_name);
    for (size_t i = own_size; i < size; i++)
        if (((const char *)given)[i])
            return dia_fail(error, DIA_ERROR_UNSUPPORTED, "the %s sets a field that diabolo %s does not know",
                            type_name, DIA_VERSION);
    memcpy(own, given, size < own_size ? size : own_size);
    memcpy(own, &own_size, sizeof own_size);
    return DIA_OK;
}

dia_status dia_options_write(void *to, size_t size, const void *own, size_t own_size, dia_error *error) {
    if (!to || size < sizeof size)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected a struct to fill, and its size");
    dia_options_init(to, size, own, own_size);
    return DIA_OK;
}

dia_status dia_check_allocator(const dia_allocator *allocator, dia_error *error) {
    if (allocator && (!allocator->allocate || !allocator->release))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the allocator needs both of its functions");
    return DIA_OK;
}
