#ifndef CLI_CHECK_STORED_VALUE_H
#define CLI_CHECK_STORED_VALUE_H

#include "common/files.h"

#include <diabolo/model.h>

/* An input or output of one of ONNX's test cases: a tensor, the tensors of a sequence, or an absent optional. */
typedef struct stored_value {
    dia_tensor **tensors;
    size_t count;
    bool is_absent;
} stored_value;

/* A .pb file does not say which message it is, so the port does. `value` starts zeroed, and is freed in any case. */
bool read_stored_value(bytes content, const dia_tensor_info *port, stored_value *value, dia_error *error);

void stored_value_free(stored_value *value);

#endif
