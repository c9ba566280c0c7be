#include "passes/liveness.h"

#include "base/integers.h"
#include "base/memory.h"

static int64_t size_of(const dia_span *span) {
    return dia_round_up(span->bytes, DIA_ALIGNMENT);
}

static int64_t end_of(const dia_span *span) {
    return dia_min(span->offset + size_of(span), 2 * DIA_MAX_BYTES);
}

static dia_span *summarised(dia_span *span) {
    const dia_span *below = span->below, *above = span->above;
    span->begin = below ? below->begin : span->offset;
    span->end = above ? above->end : end_of(span);
    span->room = dia_max(below ? dia_max(below->room, span->offset - below->end) : 0,
                         above ? dia_max(above->room, above->begin - end_of(span)) : 0);
    span->soonest =
        (int)dia_min(span->last, dia_min(below ? below->soonest : INT32_MAX, above ? above->soonest : INT32_MAX));
    return span;
}

/* All of `low` lies below all of `high`. */
static dia_span *joined(dia_span *low, dia_span *high) {
    if (!low || !high)
        return low ? low : high;
    if (low->priority > high->priority) {
        low->above = joined(low->above, high);
        return summarised(low);
    }
    high->below = joined(low, high->below);
    return summarised(high);
}

static dia_span *without_dead(dia_span *tree, int step) {
    if (!tree || tree->soonest >= step)
        return tree;
    tree->below = without_dead(tree->below, step);
    tree->above = without_dead(tree->above, step);
    return tree->last < step ? joined(tree->below, tree->above) : summarised(tree);
}

static void part(dia_span *tree, int64_t offset, dia_span **low, dia_span **high) {
    if (!tree) {
        *low = *high = NULL;
    } else if (tree->offset < offset) {
        part(tree->above, offset, &tree->above, high);
        *low = summarised(tree);
    } else {
        part(tree->below, offset, low, &tree->below);
        *high = summarised(tree);
    }
}

static int64_t lowest_gap(const dia_span *tree, int64_t size) {
    int64_t start = 0;
    while (tree && tree->begin - start < size) {
        const dia_span *below = tree->below;
        if (below && below->room >= size) {
            tree = below;
        } else if (below && tree->offset - below->end >= size) {
            return below->end;
        } else {
            start = end_of(tree);
            tree = tree->above;
        }
    }
    return start;
}

/* Each span takes the lowest gap that fits, so the same few addresses, still in cache, serve again. */
int64_t dia_lay_out(dia_span *const *spans, int count) {
    dia_span *live = NULL;
    int64_t total = 0;
    uint32_t draw = 1;
    for (int i = 0; i < count; i++) {
        dia_span *span = spans[i], *low, *high;
        live = without_dead(live, span->first);
        span->offset = lowest_gap(live, size_of(span));
        if (!span->bytes)
            continue;
        span->below = span->above = NULL;
        span->priority = draw = draw * 1664525 + 1013904223;
        part(live, span->offset, &low, &high);
        live = joined(joined(low, summarised(span)), high);
        total = dia_max(total, end_of(span));
    }
    return total;
}
