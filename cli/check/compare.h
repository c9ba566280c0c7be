#ifndef CLI_CHECK_COMPARE_H
#define CLI_CHECK_COMPARE_H

#include <diabolo/tensor.h>

/* A float passes if |found - expected| <= absolute + relative * |expected|. */
typedef struct tolerance {
    double relative, absolute;
} tolerance;

/* Compares the type, shape and elements of two dense tensors. Integers must be equal, and NaN equals NaN. */
bool compare_tensors(const dia_tensor *found, const dia_tensor *expected, tolerance allowed, dia_error *error);

#endif
