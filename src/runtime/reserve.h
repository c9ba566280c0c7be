#ifndef DIA_RUNTIME_RESERVE_H
#define DIA_RUNTIME_RESERVE_H

#include "base/memory.h"
#include "tensor/shape.h"

/* Memory that only grows, and loses its contents when it does. */
typedef struct dia_reserve {
    void *data;
    size_t bytes;
} dia_reserve;

/* Saturates, because a few tensors together can pass a size_t of 32 bits. */
static inline size_t dia_add_bytes(size_t a, size_t b) {
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static inline dia_status dia_grow(const dia_allocator *allocator, dia_reserve *memory, size_t bytes, dia_error *error) {
    if (memory->data && bytes <= memory->bytes)
        return DIA_OK;
    dia_free(memory->data);
    /* malloc's pages cost nothing until touched, so room to spare lets a larger size keep the warm ones. */
    size_t roomy = allocator && allocator->allocate ? bytes : dia_add_bytes(bytes, bytes / 2);
    *memory = (dia_reserve){dia_alloc(allocator, roomy), roomy};
    if (!memory->data && roomy > bytes)
        *memory = (dia_reserve){dia_alloc(allocator, bytes), bytes};
    return memory->data ? DIA_OK : dia_fail(error, DIA_ERROR_MEMORY, "out of memory: the run needs %zu bytes", bytes);
}

/* The room that a dense tensor takes among others. */
static inline size_t dia_slot_bytes(const dia_tensor *tensor) {
    return (size_t)dia_round_up((int64_t)dia_tensor_bytes(tensor), DIA_ALIGNMENT);
}

#endif
