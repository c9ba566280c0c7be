#include "gl/reduction.h"

#include "gl/formulas.h"

#include <math.h>

/* Texels that a fragment folds in one draw, or up to twice that to finish an axis. Short runs keep many fragments
 * busy, and sums accurate. */
enum { RUN = 64 };

typedef struct stage {
    dia_tensor result;
    int runs[DIA_MAX_RANK]; /* 0 on an axis that is left alone; on axis 1, in texels */
    bool is_last;
} stage;

static int texels_along(const dia_gl_layout *layout, int axis) {
    return axis == 1 ? (int)dia_ceil_div(layout->shape[1], 4) : layout->shape[axis];
}

/* Channels fold four apart until one texel is left, and then within it. */
static stage plan_stage(const dia_gl_tensor *x, unsigned axes) {
    stage s = {dia_gl_view_of(x).tensor, .is_last = true};
    for (int axis = x->layout.rank - 1, budget = RUN; axis >= 0; axis--) {
        if (!(axes >> axis & 1) || x->layout.shape[axis] == 1)
            continue;
        int size = texels_along(&x->layout, axis), run = size <= 2 * budget ? size : budget;
        s.is_last &= run == size;
        if (run < 2 && run != size)
            continue;
        budget /= run;
        s.runs[axis] = run;
        s.result.shape[axis] = dia_ceil_div(size, run) * (axis == 1 && run != size ? 4 : 1);
    }
    return s;
}

static void emit_stage(dia_gl_shader *shader, const dia_gl_tensor *x, const stage *s, dia_function fold,
                       dia_gl_work *before) {
    const dia_gl_layout *layout = &x->layout;
    const char *formula = dia_gl_formula(shader, fold);
    double neutral = fold == DIA_FN_ADD ? 0 : fold == DIA_FN_MUL ? 1 : fold == DIA_FN_MIN ? INFINITY : -INFINITY;
    unsigned folded = 0;
    if (before)
        dia_gl_open_work(shader, before);
    dia_gl_emit(shader, "vec4 neutral = vec4(%f), a = neutral, b;\n", neutral);
    for (int axis = 0; axis < layout->rank; axis++)
        if (s->runs[axis]) {
            folded |= 1U << axis;
            dia_gl_emit(shader, "for (int k%d = c%d * %i, end = min(k%d + %i, %i); k%d < end; k%d++)\n", axis, axis,
                        s->runs[axis], axis, s->runs[axis], texels_along(layout, axis), axis, axis);
        }
    dia_gl_emit(shader, "{\nv0 = f%d(0", dia_gl_bind(shader, x));
    dia_gl_emit_place(shader, layout, folded);
    for (int axis = 0; axis < layout->rank; axis++)
        if (s->runs[axis])
            dia_gl_emit(shader, " + k%d * %i", axis, layout->strides[axis]);
    dia_gl_emit(shader, ");\n");
    if (before)
        dia_gl_apply_work(shader, before, 0);
    if (s->runs[1])
        dia_gl_emit(shader, "v0 = mix(neutral, v0, lessThan(k1 * 4 + ivec4(0, 1, 2, 3), ivec4(%i)));\n",
                    layout->shape[1]);
    dia_gl_emit(shader, "b = v0; a = %s;\n}\n", formula);
    if (s->runs[1] && s->result.shape[1] == 1)
        dia_gl_emit(shader, "b = a.zwxy; a = %s; b = a.yxwz; a = %s;\n", formula, formula);
    dia_gl_emit(shader, "v0 = a;\n%s", before ? "}\n" : "");
}

dia_gl_view dia_gl_reduce(dia_gl_lowering *lowering, const dia_gl_tensor *x, unsigned axes, dia_function fold,
                          dia_gl_work *before, dia_gl_work *after) {
    dia_gl_tensor partial = *x;
    for (bool is_done = false; !is_done; before = NULL) {
        stage s = plan_stage(&partial, axes);
        dia_gl_shader shader;
        dia_gl_begin(&shader, lowering, &s.result, 1);
        emit_stage(&shader, &partial, &s, fold, before);
        is_done = s.is_last;
        if (is_done && after)
            dia_gl_emit_work(&shader, after);
        partial = dia_gl_end(&shader, "reduce");
    }
    return dia_gl_view_of(&partial);
}
