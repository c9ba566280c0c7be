#ifndef DIA_GPU_LOWER_WALK_H
#define DIA_GPU_LOWER_WALK_H

/* A shader in which each thread makes one element of a result, or four in a row, in the order in which they lie.
 *
 *     dia_gpu_walk w;
 *     dia_shader *s = dia_gpu_walk_begin(&w, lowering, &y, 0, false);
 *     dia_gpu_walk_read(&w, "x", &x);
 *     dia_shader_add(s, "let v = 2. * x(%s);", dia_gpu_walk_offset(&w, x.tensor.strides, 0));
 *     dia_gpu_walk_end(&w, "v", "doubling", 1);
 *
 * Values are vec4f, all alike if the thread has one element, or else words. The body may read y(), change `here`, which
 * is where the value is stored, and call quotient(n, d) for n >= 0 and d > 0. Sets of axes have a bit for each. */

#include "gpu/shader.h"

/* lavapipe may end a thread's loops after twice as many. */
enum { DIA_GPU_MOST_TURNS = 1 << 15 };

typedef struct dia_gpu_walk {
    dia_shader *shader;
    dia_tensor shape;
    const char *positions[DIA_MAX_RANK]; /* the thread's, as expressions */
    int order[DIA_MAX_RANK];
    int axis; /* along which it has four elements, or -1 */
    bool has_words;
} dia_gpu_walk;

/* Whether elements of a type are moved as words. */
static inline bool dia_moves_as_words(dia_dtype dtype) {
    return dtype != DIA_F32 && dia_dtype_size(dtype) > 1;
}

/* Along the axes in `singles`, a thread has only one position. */
dia_shader *dia_gpu_walk_begin(dia_gpu_walk *walk, dia_lowering *lowering, const dia_cpu_view *y, unsigned singles,
                               bool has_words);

/* Declares `fn NAME(i: i32)`: the value at an offset in a view that has the result's axes. */
void dia_gpu_walk_read(const dia_gpu_walk *walk, const char *name, const dia_cpu_view *view);

/* The sum of the positions times `strides`, but for the axes in `skipped`. */
const char *dia_gpu_walk_offset(const dia_gpu_walk *walk, const int64_t *strides, unsigned skipped);

/* The value of a view that broadcasts to the result. */
const char *dia_gpu_walk_operand(const dia_gpu_walk *walk, const char *name, const dia_cpu_view *view);

/* The chain of `first` and of the operands after it. */
const char *dia_gpu_walk_chain(const dia_gpu_walk *walk, const dia_chain *chain, const char *first,
                               const dia_cpu_view *operands);

/* `terms` counts the values that each element reads. */
void dia_gpu_walk_end(const dia_gpu_walk *walk, const char *value, const char *kernel, double terms);

#endif
