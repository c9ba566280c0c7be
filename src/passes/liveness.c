#include "passes/liveness.h"

#include "base/integers.h"
#include "base/memory.h"

static int64_t end_of(const dia_span *span) {
    return dia_min(span->offset + dia_round_up(span->bytes, DIA_ALIGNMENT), 2 * DIA_MAX_BYTES);
}

/* Each span takes the lowest gap that fits, so the same few addresses, still in cache, serve again. */
int64_t dia_lay_out(dia_span *const *spans, int count) {
    dia_span *lowest = NULL;
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        dia_span *span = spans[i], **link = &lowest;
        span->offset = 0;
        while (*link) {
            dia_span *other = *link;
            if (other->last < span->first) {
                *link = other->above;
            } else if (end_of(span) > other->offset) {
                span->offset = end_of(other);
                link = &other->above;
            } else {
                break;
            }
        }
        span->above = *link;
        *link = span;
        total = dia_max(total, end_of(span));
    }
    return total;
}
