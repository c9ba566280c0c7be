/* Trilu, the cumulative operators, and Col2Im with its gradient. */

#include "cpu/axis_lines.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/walk.h"
#include "ops/col2im.h"
#include "ops/trilu.h"
#include "tensor/element.h"

bool dia_gpu_lower_trilu(dia_lowering *lowering, const dia_node *node) {
    static const int64_t MAIN = 0;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]),
                 y = dia_lower_output_like(lowering, node->outputs[0], &x);
    int rows = x.tensor.rank - 2;
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &y, 3U << rows, dia_moves_as_words(x.tensor.dtype));
    dia_cpu_view diagonal = dia_node_input(node, 1)
                                ? dia_lower_input(lowering, node->inputs[1])
                                : dia_lower_constant(lowering, &(dia_tensor){(void *)&MAIN, DIA_I64});
    dia_shader_read(s, "diagonal", &diagonal, DIA_AS_WORDS);
    dia_shader_add(s, "let own = long_of(%s - %s); var v = %s(); if (!long_less(%s)) { v = %s; }\n",
                   w.positions[rows + 1], w.positions[rows], w.has_words ? "vec2u" : "vec4f",
                   dia_triangles_of(node).is_upper ? "own, diagonal(0)" : "diagonal(0), own",
                   dia_gpu_walk_operand(&w, "x", &x));
    dia_gpu_walk_end(&w, "v", "triangle", 1);
    return true;
}

/* After each pass an element holds RADIX times as many of those up to it. */
bool dia_gpu_lower_cumulative(dia_lowering *lowering, const dia_node *node) {
    enum { RADIX = 8 };
    const dia_tensor *given = dia_node_input(node, 1), *shape = dia_node_input(node, 0);
    int64_t index = given->data ? dia_get_int(given, 0) : shape->rank;
    bool has_words = !dia_is_float(shape->dtype), adds = node->op->variant == DIA_FN_ADD;
    if (index < -shape->rank || index >= shape->rank ||
        (shape->dtype != DIA_F32 && (!has_words || shape->dtype == DIA_BOOL)))
        return false;
    int axis = (int)(index + shape->rank) % shape->rank, order[DIA_MAX_RANK];
    int64_t length = shape->shape[axis], skipped = dia_int_attribute(node, "exclusive", 0) != 0;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    dia_memory_order(&x.tensor, order);
    dia_cpu_view result = dia_lower_output(lowering, node->outputs[0], order);
    if (dia_int_attribute(node, "reverse", 0)) {
        dia_view_narrow(&x, axis, length - 1, length, -1);
        dia_view_narrow(&result, axis, length - 1, length, -1);
    }
    for (int64_t gap = 1; gap < dia_max(length, 2); gap *= RADIX, skipped = 0) {
        dia_cpu_view y = gap * RADIX < length ? dia_lower_temporary(lowering, shape, order) : result;
        dia_gpu_walk w;
        dia_shader *s = dia_gpu_walk_begin(&w, lowering, &y, 1U << axis, has_words);
        dia_gpu_walk_read(&w, "x", &x);
        dia_shader_add(s,
                       "var v = %s(%d); var p = %s - %s;\n"
                       "for (var t = 0; t < %d && p >= 0; t++) { let term = x(%s + p * %s); v = %s; p -= %s; }\n",
                       has_words ? "long_of" : "vec4f", !adds, w.positions[axis], dia_shader_int(s, skipped), RADIX,
                       dia_gpu_walk_offset(&w, x.tensor.strides, 1U << axis), dia_shader_int(s, x.tensor.strides[axis]),
                       has_words ? (adds ? "long_sum(v, term)" : "long_product(v, term)")
                                 : (adds ? "v + term" : "v * term"),
                       dia_shader_int(s, gap));
        dia_gpu_walk_end(&w, "v", "scan", RADIX);
        x = y;
    }
    return true;
}

/* A pixel sums the taps whose blocks reach it, and an element of the gradient reads its one pixel. */
bool dia_gpu_lower_col2im(dia_lowering *lowering, const dia_node *node) {
    dia_col2im_shape c = dia_col2im_shape_of(node);
    if (c.rank > 3)
        return false;
    dia_tensor image = {NULL, DIA_F32, 1 + c.rank, {c.planes}}, columns = {NULL, DIA_F32, 1 + 2 * c.rank, {c.planes}};
    int64_t taps = 1;
    for (int i = 0; i < c.rank; i++) {
        image.shape[1 + i] = c.image[i];
        columns.shape[1 + i] = c.taps[i];
        columns.shape[1 + c.rank + i] = c.blocks[i];
        taps *= dia_min(c.taps[i], (c.blocks[i] - 1) * c.stride[i] / c.dilation[i] + 1);
        if (taps > DIA_GPU_MOST_TURNS / 2 ||
            (c.taps[i] * c.dilation[i] | c.blocks[i] * c.stride[i] | c.pad[i] | c.image[i]) > INT32_MAX / 4)
            return false;
    }
    dia_make_dense(&image, NULL);
    dia_make_dense(&columns, NULL);
    dia_cpu_view x = dia_lower_dense_input(lowering, node->inputs[0], NULL);
    dia_cpu_view y = dia_lower_dense_output(lowering, node->outputs[0], NULL);
    x.tensor = node->forward ? image : columns;
    y.tensor = node->forward ? columns : image;
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &y, ~0U, false);
    dia_gpu_walk_read(&w, "x", &x);
    dia_shader_add(s, "var v = vec4f(); let at = %s;\n", dia_gpu_walk_offset(&w, x.tensor.strides, ~1U));
    for (int i = 0; i < c.rank; i++) {
        const char *stride = dia_shader_int(s, x.tensor.strides[1 + i]);
        dia_shader_add(s, "{ let own = %s; let stride = %s; let gap = %s; let pad = %s;\n", w.positions[1 + i],
                       dia_shader_int(s, c.stride[i]), dia_shader_int(s, c.dilation[i]), dia_shader_int(s, c.pad[i]));
        if (node->forward)
            dia_shader_add(s,
                           "let p = %s * stride + own * gap - pad; if (u32(p) < u32(%s)) { { let at = at + p * %s;\n",
                           w.positions[1 + c.rank + i], dia_shader_int(s, c.image[i]), stride);
        else
            dia_shader_add(s,
                           "let p = own + pad; let last = min(quotient(p, gap), %s);\n"
                           "for (var t = quotient(max(p - %s * stride + gap - 1, 0), gap); t <= last; t++) {\n"
                           "let block = quotient(p - t * gap, stride);\n"
                           "if (block * stride + t * gap == p) { let at = at + t * %s + block * %s;\n",
                           dia_shader_int(s, c.taps[i] - 1), dia_shader_int(s, c.blocks[i] - 1), stride,
                           dia_shader_int(s, columns.strides[1 + c.rank + i]));
    }
    dia_shader_add(s, "v += x(at); %.*s\n", 3 * c.rank, "}}}}}}}}}");
    dia_gpu_walk_end(&w, "v", "columns", node->forward ? 1 : (double)taps);
    return true;
}
