#ifndef DIA_BASE_ERROR_H
#define DIA_BASE_ERROR_H

#include <diabolo/base.h>

#define DIA_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Returns from the calling function if `call` does not give DIA_OK. */
#define DIA_TRY(call)                                                                                                  \
    do {                                                                                                               \
        dia_status tried_ = (call);                                                                                    \
        if (tried_ != DIA_OK)                                                                                          \
            return tried_;                                                                                             \
    } while (0)

/* Fills `error`, which may be NULL. Control characters become '?', as names from files may hold any. */
void dia_error_set(dia_error *error, dia_status code, const char *format, ...) DIA_PRINTF(3);

/* Puts context, such as a node's name, before the message. */
void dia_error_prefix(dia_error *error, const char *format, ...) DIA_PRINTF(2);

/* Sets the error and is its code. A macro, so that analysers see that the code is not DIA_OK. */
#define dia_fail(error, code, ...) (dia_error_set(error, code, __VA_ARGS__), (code))
#define dia_fail_memory(error) dia_fail(error, DIA_ERROR_MEMORY, "out of memory")

#endif
