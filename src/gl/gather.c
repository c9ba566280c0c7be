#include "gl/gather.h"

#include "gl/shader.h"

const char dia_gl_gather_kernel[] = "gather";

/* Whether each texel of the view is one of its source: the channels are aligned, and no other axis crosses them. */
static bool moves_whole_texels(const dia_tensor *view, int64_t offset, const dia_tensor *source) {
    int64_t plane = source->strides[1], first = offset / plane % source->shape[1], low = offset % plane, high = low;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t reach = (view->shape[axis] - 1) * view->strides[axis];
        if (axis != 1 && view->strides[axis] % source->strides[0])
            *(reach < 0 ? &low : &high) += reach;
    }
    return (view->strides[1] == plane || view->shape[1] == 1) && first % 4 == 0 &&
           first + view->shape[1] <= source->shape[1] && low >= 0 && high < plane;
}

/* Appends the offset of this fragment's element in channel c of a tensor with these strides. */
static void emit_offset(dia_gl_shader *shader, const dia_tensor *tensor) {
    dia_gl_emit(shader, "c * %i", tensor->shape[1] > 1 ? (int)tensor->strides[1] : 0);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (axis != 1 && tensor->shape[axis] > 1)
            dia_gl_emit(shader, " + c%d * %i", axis, (int)tensor->strides[axis]);
}

/* From `at`, an element's number in the view, to its offset. */
static void emit_unravelling(dia_gl_shader *shader, const dia_tensor *view) {
    dia_gl_emit(shader, "int left = at, next; at = 0;\n");
    for (int axis = view->rank - 1; axis >= 0; axis--)
        if (view->shape[axis] > 1)
            dia_gl_emit(shader, "next = left / %i; at += (left - next * %i) * %i; left = next;\n",
                        (int)view->shape[axis], (int)view->shape[axis], (int)view->strides[axis]);
}

/* From `at`, an element's number in the source, to the texel that holds it and its `channel`. */
static void emit_fetch(dia_gl_shader *shader, const dia_gl_tensor *source, const dia_tensor *whole) {
    const dia_gl_layout *layout = &source->layout;
    int plane = (int)whole->strides[1], width = layout->shape[layout->rank - 1];
    dia_gl_emit(shader, "int channel = at / %i; at -= channel * %i;\n", plane, plane);
    if (layout->strides[1] != plane)
        dia_gl_emit(shader, "at += at / %i * %i;\n", width, layout->strides[layout->rank - 2] - width);
    if (layout->shape[0] > 1)
        dia_gl_emit(shader, "int n = channel / %i; channel -= n * %i; at += n * %i;\n", layout->shape[1],
                    layout->shape[1], layout->strides[0]);
    dia_gl_emit(shader, "vec4 texel = f%d(at + (channel >> 2) * %i);\n", dia_gl_bind(shader, source),
                layout->strides[1]);
}

dia_gl_tensor dia_gl_gather(dia_gl_lowering *lowering, const dia_gl_view *view, const dia_tensor *like) {
    dia_tensor from = dia_gl_with_rank(&view->tensor, 2), to = dia_gl_with_rank(like, 2),
               whole = dia_gl_view_of(&view->source).tensor;
    dia_make_dense(&to, NULL);
    bool keeps_shape = dia_same_shape(&from, &to),
         is_whole = keeps_shape && moves_whole_texels(&from, view->offset, &whole);
    dia_gl_shader shader;
    dia_gl_begin(&shader, lowering, &to, 1);
    dia_gl_emit(&shader, "for (int k = 0; k < %d; k++) {\nint c = min(c1 * 4 + k, %i), at = ",
                is_whole ? 1 : (int)dia_min(to.shape[1], 4), (int)to.shape[1] - 1);
    emit_offset(&shader, keeps_shape ? &from : &to);
    dia_gl_emit(&shader, ";\n");
    if (!keeps_shape)
        emit_unravelling(&shader, &from);
    dia_gl_emit(&shader, "at += %i;\n", (int)view->offset);
    emit_fetch(&shader, &view->source, &whole);
    dia_gl_emit(&shader, "%s;\n}\n", is_whole ? "v0 = texel" : "v0[k] = texel[channel & 3]");
    return dia_gl_end(&shader, dia_gl_gather_kernel);
}
