#include "gpu/lower/lowerings.h"
#include "gpu/program.h"
#include "tensor/walk.h"

enum { THREADS = 128 };

/* Whether a tensor of the walk has vectors along its last axis. */
static bool has_vectors(const dia_walk *walk, int tensor, const dia_cpu_view *view) {
    dia_cpu_view walked = *view;
    walked.tensor.rank = walk->rank;
    for (int axis = 0; axis < walk->rank; axis++) {
        walked.tensor.shape[axis] = walk->shape[axis];
        walked.tensor.strides[axis] = walk->strides[tensor][axis];
    }
    return dia_shader_has_vectors(&walked, walk->rank - 1);
}

/* Declares p0, p1...: the thread's position on each axis that has more than one. */
static void add_position(dia_shader *s, const dia_walk *walk, int width) {
    int slowest = 0;
    while (slowest < walk->rank - 1 && walk->shape[slowest] == 1)
        slowest++;
    dia_shader_add(s, "var rest = item * %d;\n", width);
    for (int axis = walk->rank - 1; axis > slowest; axis--) {
        const char *size = dia_shader_int(s, walk->shape[axis]);
        dia_shader_add(s, "let q%d = rest / %s; let p%d = rest - q%d * %s; rest = q%d;\n", axis, size, axis, axis, size,
                       axis);
    }
    dia_shader_add(s, "let p%d = rest;\n", slowest);
}

static const char *offset_of(dia_shader *s, const dia_walk *walk, int tensor) {
    const char *sum = "0";
    for (int axis = 0; axis < walk->rank; axis++)
        if (walk->shape[axis] > 1 && walk->strides[tensor][axis])
            sum = dia_shader_format(s, "%s + p%d * %s", sum, axis, dia_shader_int(s, walk->strides[tensor][axis]));
    return sum;
}

/* A thread makes one element, or four in a row where the result has vectors. */
static void add_chain(dia_lowering *lowering, const dia_cpu_view *views, const dia_walk *walk, const dia_chain *chain) {
    dia_shader *s = dia_shader_begin(lowering);
    int width = has_vectors(walk, 0, views) ? 4 : 1;
    int64_t count = dia_tensor_count(&views->tensor);
    dia_shader_add(s, "let item = group * %d + thread; if (item >= %s) { return; }\n", THREADS,
                   dia_shader_int(s, count / width));
    add_position(s, walk, width);
    const char *operands = "";
    for (int i = 1; i <= chain->operand_count; i++) {
        bool is_vector = width == 4 && has_vectors(walk, i, &views[i]);
        int64_t step = walk->strides[i][walk->rank - 1];
        dia_shader_read(s, dia_shader_format(s, "x%d", i), &views[i], is_vector ? DIA_AS_VECTORS : DIA_AS_FLOATS);
        dia_shader_add(s, "let at%d = %s;\n", i, offset_of(s, walk, i));
        operands = dia_shader_format(s, "%svec4f(x%d(at%d)", operands, i, i);
        const char *gap = width == 4 && !is_vector && step ? dia_shader_int(s, step) : NULL;
        for (int k = 1; gap && k < 4; k++)
            operands = dia_shader_format(s, "%s, x%d(at%d + %d * %s)", operands, i, i, k, gap);
        operands = dia_shader_format(s, "%s), ", operands);
    }
    dia_shader_chain(s, "chain", chain);
    dia_shader_write(s, "y", views, width == 4 ? DIA_AS_VECTORS : DIA_AS_FLOATS);
    dia_shader_add(s, "set_y(%s, chain(%s)%s);", offset_of(s, walk, 0), operands, width == 4 ? "" : ".x");
    dia_shader_end(s, chain->link_count ? "chain" : "copy", dia_ceil_div(count / width, THREADS), THREADS,
                   (double)count * (8 + 4 * (chain->link_count + chain->operand_count)));
}

bool dia_gpu_lower_chain(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain,
                         const dia_cpu_view *operands) {
    dia_gpu_lowering *gpu = dia_gpu_lowering_of(lowering);
    if (!dia_shader_takes_chain(to, chain, operands) || gpu->refusal)
        return false;
    dia_cpu_view views[1 + DIA_MAX_OPERANDS] = {*to};
    dia_tensor tensors[1 + DIA_MAX_OPERANDS] = {to->tensor};
    for (int i = 1; i <= chain->operand_count; i++) {
        views[i] = operands[i - 1];
        tensors[i] = views[i].tensor = dia_broadcast(&views[i].tensor, &to->tensor);
    }
    dia_walk walk;
    dia_walk_init(&walk, tensors, 1 + chain->operand_count);
    add_chain(lowering, views, &walk, chain);
    bool is_taken = !gpu->refusal;
    gpu->refusal = NULL;
    return is_taken;
}
