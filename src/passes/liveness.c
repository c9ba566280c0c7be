#include "passes/liveness.h"

#include "base/integers.h"
#include "base/memory.h"

#include <stdlib.h>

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
static int64_t fill_gaps(dia_span *const *spans, int count, int64_t size_limit) {
    dia_span *live = NULL;
    int64_t total = 0;
    uint32_t draw = 1;
    for (int i = 0; i < count; i++) {
        dia_span *span = spans[i], *low, *high;
        if (span->bytes >= size_limit)
            continue;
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

enum { MOST_SLOTS = 64, LEAST_CENTRED = 16 << 10, MOST_WASTE = 1 << 20 };

typedef struct slot {
    int64_t size, start;
    int last;
} slot;

/* The smallest free slot that is large enough, or else the largest. `count` if none is free. */
static int choose_slot(const slot *slots, int count, const dia_span *span) {
    int best = count;
    for (int i = 0; i < count; i++) {
        int64_t size = slots[i].size, rival = best < count ? slots[best].size : 0;
        if (slots[i].last < span->first && (rival < span->bytes ? size > rival : size >= span->bytes && size < rival))
            best = i;
    }
    return best;
}

/* Large spans take turns in the middle of slots, which lie after the small ones. Threads split most values from the
 * first row to the last, so each half of a slot stays with the same cores. To write where a distant core has read
 * takes many times as long. */
static int64_t centre(dia_span *const *spans, int count) {
    slot slots[MOST_SLOTS] = {0};
    int used = 0;
    for (int i = 0; i < count; i++) {
        if (spans[i]->bytes < LEAST_CENTRED)
            continue;
        int chosen = choose_slot(slots, used, spans[i]);
        if (chosen == MOST_SLOTS)
            return INT64_MAX;
        used += chosen == used;
        slots[chosen] = (slot){dia_max(slots[chosen].size, size_of(spans[i])), .last = spans[i]->last};
        spans[i]->offset = chosen;
    }
    int64_t total = fill_gaps(spans, count, LEAST_CENTRED);
    for (int i = 0; i < used; total += slots[i++].size)
        slots[i].start = total;
    for (int i = 0; i < count; i++)
        if (spans[i]->bytes >= LEAST_CENTRED) {
            const slot *own = &slots[spans[i]->offset];
            spans[i]->offset = own->start + (own->size - size_of(spans[i])) / (2 * DIA_ALIGNMENT) * DIA_ALIGNMENT;
        }
    return total;
}

int64_t dia_lay_out(dia_span *const *spans, int count, bool is_shared) {
    int64_t packed = fill_gaps(spans, count, INT64_MAX);
    if (!is_shared)
        return packed;
    int64_t centred = centre(spans, count);
    return centred <= packed + MOST_WASTE ? centred : fill_gaps(spans, count, INT64_MAX);
}

/* Placing takes time in the square of their number. */
enum { MOST_PACKED = 1 << 14 };

static int by_size(const void *a, const void *b) {
    const dia_span *first = *(dia_span *const *)a, *second = *(dia_span *const *)b;
    if (first->bytes != second->bytes)
        return first->bytes < second->bytes ? 1 : -1;
    return first->last != second->last ? second->last - first->last : (int)first->priority - (int)second->priority;
}

/* The largest go first, each to the lowest gap among those that it lives beside. `above` links them by offset. */
int64_t dia_lay_out_tightly(dia_span **spans, int count) {
    if (!count || count > MOST_PACKED)
        return fill_gaps(spans, count, INT64_MAX);
    for (int i = 0; i < count; i++)
        spans[i]->priority = (uint32_t)i;
    qsort(spans, (size_t)count, sizeof(dia_span *), by_size);
    dia_span *lowest = NULL;
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        dia_span *span = spans[i], **link = &lowest;
        span->offset = 0;
        for (const dia_span *other = lowest; other && other->offset < end_of(span); other = other->above)
            if (other->first <= span->last && span->first <= other->last)
                span->offset = dia_max(span->offset, end_of(other));
        while (*link && (*link)->offset < span->offset)
            link = &(*link)->above;
        span->above = *link;
        *link = span;
        total = dia_max(total, end_of(span));
    }
    return total;
}

/* A small span that lived long in a large slot would waste it. */
enum { MOST_OVERSIZE = 4 };

int dia_assign_slots(dia_span *const *spans, int count, dia_slot_size *slots) {
    int used = 0;
    for (int i = 0; i < count; i++) {
        dia_span *span = spans[i];
        int best = used;
        for (int k = 0; k < used; k++) {
            int64_t size = slots[k].bytes, rival = best < used ? slots[best].bytes : 0;
            if (slots[k].last < span->first && size / MOST_OVERSIZE <= span->bytes &&
                (rival < span->bytes ? size > rival : size >= span->bytes && size < rival))
                best = k;
        }
        slots[best] = (dia_slot_size){dia_max(best < used ? slots[best].bytes : 0, span->bytes), span->last};
        used += best == used;
        span->offset = best;
    }
    return used;
}
