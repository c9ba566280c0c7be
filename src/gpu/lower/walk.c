#include "gpu/lower/walk.h"

enum { THREADS = 128, WORK_PER_TERM = 16 };

/* Software adapters divide integers a lane at a time. The second estimate is within one. */
static const char QUOTIENT[] =
    "fn quotient(n: i32, d: i32) -> i32 { let inverse = 1. / f32(d); var q = i32(f32(n) * inverse);\n"
    "q += i32(floor(f32(n - q * d) * inverse)); let r = n - q * d; return q + i32(r >= d) + (r >> 31); }\n";

static bool has_vectors(dia_cpu_view view, int axis) {
    if (dia_dtype_size(view.tensor.dtype) == 1)
        view.tensor.dtype = DIA_F32;
    return axis >= 0 && dia_shader_has_vectors(&view, axis);
}

static int64_t thread_count(const dia_gpu_walk *w) {
    return dia_tensor_count(&w->shape) / (w->axis < 0 ? 1 : 4);
}

/* Positions are named from the fastest on, so that layouts share their text. */
static void add_positions(dia_gpu_walk *w) {
    dia_shader *s = w->shader;
    const dia_tensor *y = &w->shape;
    dia_shader_define(s, QUOTIENT);
    dia_shader_add(s, "var rest = group * %d + thread; if (rest >= %s) { return; } rest *= %d;\n", THREADS,
                   dia_shader_int(s, thread_count(w)), w->axis < 0 ? 1 : 4);
    for (int i = y->rank - 1, slot = 0; i >= 0; i--, slot++) {
        int axis = w->order[i];
        const char *p = w->positions[axis] = y->shape[axis] > 1 ? dia_shader_format(s, "p%d", slot) : "0";
        if (y->shape[axis] > 1)
            dia_shader_add(s, "var %s = rest;\n", p);
        if (!i || y->shape[w->order[i - 1]] == 1)
            continue;
        const char *size = dia_shader_int(s, y->shape[axis]);
        dia_shader_add(s, "rest = quotient(rest, %s); %s -= rest * %s;\n", size, p, size);
    }
}

dia_shader *dia_gpu_walk_begin(dia_gpu_walk *w, dia_lowering *lowering, const dia_cpu_view *y, unsigned singles,
                               bool has_words) {
    *w = (dia_gpu_walk){dia_shader_begin(lowering), y->tensor, .axis = -1, .has_words = has_words};
    dia_memory_order(&y->tensor, w->order);
    int last = y->tensor.rank ? w->order[y->tensor.rank - 1] : -1;
    if (!has_words && has_vectors(*y, last) && !(singles >> last & 1))
        w->axis = last;
    add_positions(w);
    dia_shader_write(w->shader, "y", y, has_words ? DIA_AS_WORDS : w->axis < 0 ? DIA_AS_FLOATS : DIA_AS_VECTORS);
    dia_shader_add(w->shader, "var here = %s;\n", dia_gpu_walk_offset(w, y->tensor.strides, 0));
    return w->shader;
}

void dia_gpu_walk_read(const dia_gpu_walk *w, const char *name, const dia_cpu_view *view) {
    dia_shader *s = w->shader;
    if (w->has_words || has_vectors(*view, w->axis)) {
        dia_shader_read(s, name, view, w->has_words ? DIA_AS_WORDS : DIA_AS_VECTORS);
        return;
    }
    const char *one = dia_shader_format(s, "one_%s", name);
    int64_t stride = w->axis < 0 ? 0 : view->tensor.strides[w->axis];
    const char *gap = stride ? dia_shader_int(s, stride) : NULL;
    dia_shader_read(s, one, view, DIA_AS_FLOATS);
    dia_shader_declare(s, "fn %s(i: i32) -> vec4f { return vec4f(%s(i)", name, one);
    for (int k = 1; gap && k < 4; k++)
        dia_shader_declare(s, ", %s(i + %d * %s)", one, k, gap);
    dia_shader_declare(s, "); }\n");
}

const char *dia_gpu_walk_offset(const dia_gpu_walk *w, const int64_t *strides, unsigned skipped) {
    const char *sum = "0";
    for (const int *axis = w->order; axis < w->order + w->shape.rank; axis++)
        if (w->shape.shape[*axis] > 1 && strides[*axis] && !(skipped >> *axis & 1))
            sum = dia_shader_format(w->shader, "%s + %s * %s", sum, w->positions[*axis],
                                    dia_shader_int(w->shader, strides[*axis]));
    return sum;
}

const char *dia_gpu_walk_operand(const dia_gpu_walk *w, const char *name, const dia_cpu_view *view) {
    dia_cpu_view spread = *view;
    spread.tensor = dia_broadcast(&view->tensor, &w->shape);
    dia_gpu_walk_read(w, name, &spread);
    return dia_shader_format(w->shader, "%s(%s)", name, dia_gpu_walk_offset(w, spread.tensor.strides, 0));
}

const char *dia_gpu_walk_chain(const dia_gpu_walk *w, const dia_chain *chain, const char *first,
                               const dia_cpu_view *operands) {
    dia_shader *s = w->shader;
    for (int i = 1; i < chain->operand_count; i++)
        first = dia_shader_format(s, "%s, %s", first,
                                  dia_gpu_walk_operand(w, dia_shader_format(s, "operand%d", i), &operands[i]));
    dia_shader_chain(s, "chain", chain);
    return dia_shader_format(s, "chain(%s)", first);
}

void dia_gpu_walk_end(const dia_gpu_walk *w, const char *value, const char *kernel, double terms) {
    dia_shader_add(w->shader, "set_y(here, (%s)%s);", value, w->has_words || w->axis >= 0 ? "" : ".x");
    dia_shader_end(w->shader, kernel, dia_ceil_div(thread_count(w), THREADS), THREADS,
                   (double)dia_tensor_count(&w->shape) * WORK_PER_TERM * (1 + terms));
}
