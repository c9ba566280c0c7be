#include "tensor/overlap.h"

#include "tensor/view.h"

enum { SEARCH_LIMIT = 1 << 20 };

/* Multiples of `step` bytes, from 0 to `most` steps. */
typedef struct term {
    int64_t step, most;
} term;

/* A byte is in a view if its distance from the lowest one is a sum of terms. They are kept in falling order. */
typedef struct terms {
    int count;
    term list[2 * DIA_MAX_RANK + 1];
} terms;

static void add_term(terms *all, term added) {
    int place = 0;
    while (place < all->count && all->list[place].step > added.step)
        place++;
    if (place < all->count && all->list[place].step == added.step) {
        all->list[place].most += added.most;
        return;
    }
    for (int i = all->count++; i > place; i--)
        all->list[i] = all->list[i - 1];
    all->list[place] = added;
}

dia_byte_range dia_bytes_spanned(const dia_tensor *tensor) {
    int64_t size = (int64_t)dia_dtype_size(tensor->dtype), below = 0, above = size;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!tensor->shape[axis])
            return (dia_byte_range){0};
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis] * size;
        below += dia_min(reach, 0);
        above += dia_max(reach, 0);
    }
    return (dia_byte_range){(uintptr_t)tensor->data + (uintptr_t)below, (uintptr_t)tensor->data + (uintptr_t)above};
}

static void add_view(terms *all, const dia_tensor *tensor) {
    int64_t size = (int64_t)dia_dtype_size(tensor->dtype);
    add_term(all, (term){1, size - 1});
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis])
            add_term(all, (term){dia_abs(tensor->strides[axis]) * size, tensor->shape[axis] - 1});
}

/* Whether the terms from `first` on, whose sums reach `reach`, make `target`, or the search gave up. */
static bool can_make(const terms *all, int first, int64_t target, int64_t reach,
                     int *budget) { /* NOLINT(misc-no-recursion) */
    if (first == all->count || --*budget < 0)
        return true;
    term t = all->list[first];
    int64_t rest = reach - t.step * t.most;
    for (int64_t n = dia_max(dia_ceil_div(target - rest, t.step), 0); n <= dia_min(target / t.step, t.most); n++)
        if (can_make(all, first + 1, target - n * t.step, rest, budget))
            return true;
    return false;
}

/* a's lowest byte + (a sum of its terms) = b's highest - (a sum of its terms) for a byte that both have. */
bool dia_may_overlap(const dia_tensor *a, const dia_tensor *b) {
    dia_byte_range first = dia_bytes_spanned(a), second = dia_bytes_spanned(b);
    if (!dia_ranges_intersect(first, second))
        return false;
    terms all = {0};
    add_view(&all, a);
    add_view(&all, b);
    int budget = SEARCH_LIMIT;
    return can_make(&all, 0, (int64_t)(second.end - 1 - first.start),
                    (int64_t)(first.end - 1 - first.start) + (int64_t)(second.end - 1 - second.start), &budget);
}

bool dia_may_overlap_itself(const dia_tensor *tensor) {
    if (!dia_tensor_count(tensor))
        return false;
    int order[DIA_MAX_RANK];
    dia_memory_order(tensor, order);
    int64_t reach = 0;
    for (int i = tensor->rank - 1; i >= 0 && tensor->shape[order[i]] > 1; i--) {
        int64_t step = dia_abs(tensor->strides[order[i]]);
        if (step <= reach)
            return true;
        reach += step * (tensor->shape[order[i]] - 1);
    }
    return false;
}

bool dia_is_same_view(const dia_tensor *a, const dia_tensor *b) {
    bool is_same = a->data == b->data && dia_dtype_size(a->dtype) == dia_dtype_size(b->dtype);
    for (int axis = 0; axis < a->rank; axis++)
        is_same &= a->shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    return is_same;
}
