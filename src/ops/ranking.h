#ifndef DIA_OPS_RANKING_H
#define DIA_OPS_RANKING_H

#include "tensor/element.h"
#include "tensor/view.h"

#include <math.h>
#include <string.h>

/* Above zero if element `a` comes before element `b`, and zero for a tie. `sign` is 1 to put the
 * largest first and -1 for the smallest. NaN comes first either way, so that it passes through. */
static inline int dia_rank_elements(const dia_tensor *tensor, int64_t a, int64_t b, int sign) {
    if (dia_is_float(tensor->dtype)) {
        double x = dia_get_real(tensor, a), y = dia_get_real(tensor, b);
        return isunordered(x, y) ? !isnan(y) - !isnan(x) : sign * ((x > y) - (x < y));
    }
    int64_t flip = tensor->dtype == DIA_U64 ? INT64_MIN : 0;
    int64_t x = dia_get_int(tensor, a) ^ flip, y = dia_get_int(tensor, b) ^ flip;
    return sign * ((x > y) - (x < y));
}

static inline void dia_take_element(const dia_tensor *to, int64_t place, const dia_tensor *from, int64_t source) {
    memcpy(dia_address(to, place), dia_address(from, source), dia_dtype_size(to->dtype));
}

/* The nearest value that the tensor's type can hold. */
static inline void dia_set_saturated(const dia_tensor *tensor, int64_t offset, double value) {
    if (!dia_is_float(tensor->dtype)) {
        bool is_signed = tensor->dtype != DIA_BOOL && !dia_is_unsigned(tensor->dtype);
        int bits = tensor->dtype == DIA_BOOL ? 1 : 8 * (int)dia_dtype_size(tensor->dtype) - is_signed;
        value = fmin(fmax(nearbyint(value), is_signed ? -ldexp(1, bits) : 0), ldexp(1, bits) - 1);
    }
    dia_set_real(tensor, offset, value);
}

#endif
