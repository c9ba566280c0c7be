#ifndef DIA_PASSES_LIVENESS_H
#define DIA_PASSES_LIVENESS_H

#include <stdbool.h>
#include <stdint.h>

/* Memory that is needed from one step to another, both included. */
typedef struct dia_span {
    int64_t bytes;
    int first, last;
    int64_t offset;

    /* While laying out, the live spans form a treap in the order of their offsets. The rest describes a subtree. */
    struct dia_span *below, *above;
    uint32_t priority;
    int soonest;              /* of the `last` steps */
    int64_t begin, end, room; /* its extent, and the widest gap inside that */
} dia_span;

/* Gives offsets to spans sorted by `first`, and returns the bytes that they need in all. `is_shared` says that
 * several threads work on each. */
int64_t dia_lay_out(dia_span *const *spans, int count, bool is_shared);

/* The same with fewer gaps, and no care for caches. It reorders `spans`. */
int64_t dia_lay_out_tightly(dia_span **spans, int count);

typedef struct dia_slot_size {
    int64_t bytes;
    int last;
} dia_slot_size;

/* For memory that comes in separate buffers: gives each span the number of one as its offset. Fills `slots`, which has
 * room for `count`, and returns how many there are. */
int dia_assign_slots(dia_span *const *spans, int count, dia_slot_size *slots);

#endif
