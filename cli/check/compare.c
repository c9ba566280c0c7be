#include "check/compare.h"

#include "common/message.h"
#include "common/shapes.h"
#include "common/tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool is_close(double found, double expected, tolerance allowed) {
    if (!isfinite(found) || !isfinite(expected))
        return found == expected || (isnan(found) && isnan(expected));
    return fabs(found - expected) <= allowed.absolute + allowed.relative * fabs(expected);
}

static bool compare_elements(const dia_tensor *found, const dia_tensor *expected, const double *found_values,
                             const double *expected_values, tolerance allowed, dia_error *error) {
    int64_t count = dia_tensor_count(found), wrong = 0, first = 0;
    size_t size = dia_dtype_size(found->dtype);
    for (int64_t i = 0; i < count; i++) {
        bool is_right = is_float(found->dtype)
                            ? is_close(found_values[i], expected_values[i], allowed)
                            : memcmp((char *)found->data + i * size, (char *)expected->data + i * size, size) == 0;
        if (!is_right && wrong++ == 0)
            first = i;
    }
    return !wrong ||
           fail(error, "%" PRId64 " of %" PRId64 " elements differ; number %" PRId64 " is %.9g, expected %.9g", wrong,
                count, first, found_values[first], expected_values[first]);
}

bool compare_tensors(const dia_tensor *found, const dia_tensor *expected, tolerance allowed, dia_error *error) {
    if (found->dtype != expected->dtype)
        return fail(error, "the type is %s, expected %s", dia_dtype_name(found->dtype),
                    dia_dtype_name(expected->dtype));
    if (found->rank != expected->rank || memcmp(found->shape, expected->shape, found->rank * sizeof(int64_t)) != 0)
        return fail(error, "the shape is %s, expected %s", shape_of(found).text, shape_of(expected).text);
    if (found->dtype == DIA_BF16) /* Two units in its last place, as ONNX's own runner allows. */
        allowed.relative = fmax(allowed.relative, 0x1p-6);
    dia_tensor *found_values = converted(found, DIA_F64, error);
    dia_tensor *expected_values = found_values ? converted(expected, DIA_F64, error) : NULL;
    bool ok =
        expected_values && compare_elements(found, expected, found_values->data, expected_values->data, allowed, error);
    dia_tensor_free(found_values);
    dia_tensor_free(expected_values);
    return ok;
}
