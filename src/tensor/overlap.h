#ifndef DIA_TENSOR_OVERLAP_H
#define DIA_TENSOR_OVERLAP_H

#include <diabolo/tensor.h>

/* From the lowest byte of a valid view to past its highest, or zeros if it is empty. */
typedef struct dia_byte_range {
    uintptr_t start, end;
} dia_byte_range;

dia_byte_range dia_bytes_spanned(const dia_tensor *tensor);

static inline bool dia_ranges_intersect(dia_byte_range a, dia_byte_range b) {
    return a.start < b.end && b.start < a.end;
}

/* For valid tensors. False is certain. True is too, but for strides that no slicing, reversing or
 * transposing of a dense array gives. */

/* Whether two views share a byte. Those that only interleave, as two ranges of channels do, share none. */
bool dia_may_overlap(const dia_tensor *a, const dia_tensor *b);

/* Whether two elements of one view share their place. */
bool dia_may_overlap_itself(const dia_tensor *tensor);

/* Whether two views of one shape have each element in the same bytes. */
bool dia_is_same_view(const dia_tensor *a, const dia_tensor *b);

#endif
