/* STFT and DFT by Stockham's passes, one for each factor of the length. Views are [outer, inner, point, part]. */

#include "cpu/fourier.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/walk.h"
#include "ops/dft.h"
#include "ops/stft.h"

enum { POINT = 2, PART, RANK };
enum { LARGEST_RADIX = 8, LARGEST_PRIME = 4096 };

typedef struct transform {
    dia_cpu_view x, y;   /* x is padded with zeros to the length, and y keeps the first points */
    dia_cpu_view window; /* may be absent */
    int64_t length;
    bool is_inverse, keeps_phases;
} transform;

/* The largest factor up to LARGEST_RADIX, or else the smallest. */
static int64_t radix_of(int64_t length) {
    int64_t radix = LARGEST_RADIX;
    while (length % radix)
        radix--;
    for (int64_t factor = LARGEST_RADIX; radix == 1 && factor <= dia_min(length, LARGEST_PRIME); factor++)
        radix = length % factor ? 1 : factor;
    return radix;
}

/* Declares point(). */
static void read_points(dia_shader *s, const dia_cpu_view *x, const dia_cpu_view *window) {
    dia_shader_read(s, "x", x, DIA_AS_FLOATS);
    if (window)
        dia_shader_read(s, "window", window, DIA_AS_FLOATS);
    dia_shader_declare(s,
                       "fn point(line: i32, i: i32) -> vec2f { if (i >= %s) { return vec2f(); }\n"
                       "let at = line + i * %s; return vec2f(x(at), %s)%s; }\n",
                       dia_shader_int(s, x->tensor.shape[POINT]), dia_shader_int(s, x->tensor.strides[POINT]),
                       x->tensor.shape[PART] == 2 ? "x(at + 1)" : "0.", window ? " * window(i)" : "");
}

/* Point j done + k of x is point k of the transform, of length `done`, of every (length / done)th sample from j on. */
static void add_pass(dia_lowering *lowering, const transform *t, const dia_cpu_view *y, const dia_cpu_view *x,
                     const dia_cpu_view *turns, int64_t done, int64_t radix) {
    bool is_last = done * radix == t->length;
    dia_cpu_view reals = *y;
    reals.tensor.rank = PART;
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &reals, ~0U, false);
    read_points(s, x, done == 1 && t->window.buffer ? &t->window : NULL);
    dia_shader_read(s, "turns", turns, DIA_AS_FLOATS);
    dia_shader_add(s,
                   "let line = %s; let o = %s; let count = %s; let done = %s; let radix = %s; let apart = %s;\n"
                   "let j = quotient(o, done * radix); let k = o - j * done * radix;\n"
                   "var i = j * done + k - quotient(k, done) * done; var turn = 0; var v = vec2f(); var size = 0.;\n"
                   "for (var r = 0; r < radix; r++) { let a = point(line, i);\n"
                   "v += a * turns(2 * turn) + vec2f(-a.y, a.x) * (%s * turns(2 * turn + 1));\n"
                   "size += abs(a.x) + abs(a.y); i += apart * done;\n"
                   "turn += k * apart; turn -= select(0, count, turn >= count); }\n"
                   "v *= %s;\n",
                   dia_gpu_walk_offset(&w, x->tensor.strides, 1U << POINT), w.positions[POINT],
                   dia_shader_int(s, t->length), dia_shader_int(s, done), dia_shader_int(s, radix),
                   dia_shader_int(s, t->length / done / radix), dia_shader_real(s, t->is_inverse ? -1 : 1),
                   dia_shader_real(s, is_last && t->is_inverse ? 1 / (double)t->length : 1));
    /* As in cpu/lower/stft.c, an imaginary part of zero becomes slightly positive. */
    if (is_last && t->keeps_phases)
        dia_shader_add(
            s, "%sif (v.y == 0.) { v.x = select(v.x, size * 0x1p-48f, v.x == 0.); v.y = abs(v.x) * 0x1p-48f; }\n",
            t->x.tensor.shape[PART] == 1 ? "if (2 * o == count) { v.y = 0.; }\n" : "");
    if (y->tensor.shape[PART] == 2)
        dia_shader_add(s, "set_y(here + 1, v.y);\n");
    dia_gpu_walk_end(&w, "v", "fast Fourier transform", 2 * (double)radix);
}

static bool lower_transform(dia_lowering *lowering, const transform *t) {
    if (t->length > INT32_MAX / 4)
        return false;
    dia_cpu_view turns = dia_lower_fourier_table(lowering, &(dia_fourier){t->length, t->length}), x = t->x;
    dia_tensor whole = t->y.tensor;
    whole.shape[POINT] = t->length;
    whole.shape[PART] = 2;
    int order[DIA_MAX_RANK] = {0, 1, POINT, PART};
    if (t->y.tensor.strides[1] < t->y.tensor.strides[POINT]) {
        order[1] = POINT;
        order[2] = 1;
    }
    for (int64_t done = 1, radix; done < dia_max(t->length, 2); done *= dia_max(radix, 2)) {
        radix = radix_of(t->length / done);
        if (radix == 1 && t->length > 1)
            return false;
        dia_cpu_view y = done * radix < t->length ? dia_lower_temporary(lowering, &whole, order) : t->y;
        add_pass(lowering, t, &y, &x, &turns, done, radix);
        x = y;
    }
    return true;
}

bool dia_gpu_lower_stft(dia_lowering *lowering, const dia_node *node) {
    dia_stft_shape s = dia_stft_shape_of(node);
    int64_t parts = 1 + s.is_complex;
    transform t = {dia_lower_dense_input(lowering, node->inputs[0], NULL),
                   dia_lower_dense_output(lowering, node->outputs[0], NULL), .length = s.length, .keeps_phases = true};
    if (dia_node_input(node, DIA_STFT_WINDOW))
        t.window = dia_lower_dense_input(lowering, node->inputs[DIA_STFT_WINDOW], NULL);
    t.x.tensor = (dia_tensor){NULL,
                              DIA_F32,
                              RANK,
                              {s.batch, s.frames, s.length, parts},
                              {s.samples * parts, dia_min(s.step, s.samples) * parts, parts, 1}};
    return lower_transform(lowering, &t);
}

/* Of a dense view. */
static void split_at(dia_tensor *t, int axis) {
    int64_t inner = dia_shape_product(t, axis + 1, t->rank - 1);
    *t = (dia_tensor){
        NULL, DIA_F32, RANK, {dia_shape_product(t, 0, axis), inner, t->shape[axis], t->shape[t->rank - 1]}};
    dia_make_dense(t, (int[]){0, POINT, 1, PART});
}

/* The real inverse counts twice each point that also stands for its mirror image. */
bool dia_gpu_lower_dft(dia_lowering *lowering, const dia_node *node) {
    dia_dft_shape s = dia_dft_shape_of(node);
    transform t = {dia_lower_dense_input(lowering, node->inputs[0], NULL),
                   dia_lower_dense_output(lowering, node->outputs[0], NULL), .length = s.length, s.is_inverse};
    split_at(&t.x.tensor, s.axis);
    split_at(&t.y.tensor, s.axis);
    t.x.tensor.shape[POINT] = s.given;
    float *weights = s.is_mirrored ? dia_lower_alloc(lowering, s.given, sizeof *weights) : NULL;
    for (int64_t i = 0; weights && i < s.given; i++)
        weights[i] = i && 2 * i < s.length ? 2 : 1;
    if (weights)
        t.window = dia_lower_constant(lowering, &(dia_tensor){weights, DIA_F32, 1, {s.given}, {1}});
    return lower_transform(lowering, &t);
}
