#include "ops/pooling.h"

#include "gl/formulas.h"
#include "gl/lower/lowerings.h"
#include "gl/product.h"
#include "ops/ops.h"

#include <math.h>

const char *dia_gl_pooling_objection(const dia_node *node) {
    dia_window window = dia_pooling_window_of(node);
    return dia_gl_window_objection(&window);
}

/* As dia_pooling_span_of(): the taps inside the input are [first, end), and `count` grows by those that count. */
static void emit_span(dia_gl_shader *shader, const dia_window *w, int axis, int n, bool counts_padding) {
    dia_gl_emit(shader, "int start%d = c%d * %i - %i, step%d = %i, room%d = %i - start%d + step%d - 1;\n", n, n,
                (int)w->stride[axis], (int)w->pad_begin[axis], n, (int)w->dilation[axis], n, (int)w->in[axis], n, n);
    if (w->dilation[axis] == 1)
        dia_gl_emit(shader, "step%d = 1;\n", n);
    dia_gl_emit(shader,
                "int first%d = (max(-start%d, 0) + step%d - 1) / step%d, end%d = min(max(room%d, 0) / step%d, %i);\n",
                n, n, n, n, n, n, n, (int)w->kernel[axis]);
    if (counts_padding)
        dia_gl_emit(shader, "count *= min(max(room%d + %i, 0) / step%d, %i);\n", n, (int)w->pad_end[axis], n,
                    (int)w->kernel[axis]);
    else
        dia_gl_emit(shader, "count *= max(end%d - first%d, 0);\n", n, n);
}

void dia_gl_lower_pooling(dia_gl_lowering *lowering, const dia_node *node) {
    dia_window window = dia_pooling_window_of(node);
    bool averages = node->op->variant == DIA_POOL_AVERAGE;
    dia_gl_view view = dia_gl_node_input(lowering, 0);
    dia_gl_tensor x = dia_gl_laid_out(lowering, &view);
    int rank = x.layout.rank;
    dia_gl_shader shader;
    dia_gl_begin(&shader, lowering, dia_node_output(node, 0), 1);
    dia_gl_emit(&shader, "vec4 a = vec4(%f);\nint count = 1;\n", averages ? 0 : -INFINITY);
    for (int n = 2; n < rank; n++)
        emit_span(&shader, &window, n + DIA_WINDOW_AXES - rank, n,
                  averages && dia_int_attribute(node, "count_include_pad", 0));
    for (int n = 2; n < rank; n++)
        dia_gl_emit(&shader, "for (int k%d = first%d; k%d < end%d; k%d++)\n", n, n, n, n, n);
    dia_gl_emit(&shader, "{\nvec4 b = f%d(0", dia_gl_bind(&shader, &x));
    dia_gl_emit_place(&shader, &x.layout, ~3U);
    for (int n = 2; n < rank; n++)
        dia_gl_emit(&shader, " + (start%d + k%d * step%d) * %i", n, n, n, x.layout.strides[n]);
    dia_gl_emit(&shader, ");\na = %s;\n}\nv0 = %s;\n", dia_gl_formula(&shader, averages ? DIA_FN_ADD : DIA_FN_MAX),
                averages ? "a / float(max(count, 1))" : "a");
    dia_gl_tensor y = dia_gl_end(&shader, "pooling");
    view = dia_gl_view_of(&y);
    dia_gl_set_output(lowering, 0, &view);
}
