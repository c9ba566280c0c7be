#include "gl/layout.h"

#include <string.h>

/* A gigabyte, which also keeps the number of every element within a shader's int. */
enum { MOST_TEXELS = 1 << 26, WIDEST_ROW = 256 };

int dia_gl_row_width(const dia_gl_limits *limits) {
    return (int)dia_min(limits->side, WIDEST_ROW);
}

int64_t dia_gl_capacity(const dia_gl_limits *limits) {
    int64_t layers = limits->layers - limits->layers % DIA_GL_MAX_LANES;
    return dia_min(layers * dia_gl_row_width(limits) * limits->side, MOST_TEXELS);
}

dia_tensor dia_gl_with_rank(const dia_tensor *tensor, int rank) {
    dia_tensor view = {.data = tensor->data, .dtype = tensor->dtype, .rank = (int)dia_max(rank, tensor->rank)};
    for (int axis = 0, own = tensor->rank - view.rank; axis < view.rank; axis++, own++) {
        view.shape[axis] = own < 0 ? 1 : tensor->shape[own];
        view.strides[axis] = own < 0 ? 0 : tensor->strides[own];
    }
    return view;
}

static int64_t texels_along(const dia_tensor *tensor, int axis, int pitch) {
    int64_t size = tensor->shape[axis];
    return axis == 1 ? dia_ceil_div(size, 4) : axis == tensor->rank - 1 ? dia_round_up(size, pitch) : size;
}

int64_t dia_gl_texel_count(const dia_tensor *tensor, int pitch) {
    dia_tensor view = dia_gl_with_rank(tensor, 2);
    int64_t count = 1;
    for (int axis = 0; axis < view.rank; axis++)
        count = dia_saturating_mul(count, texels_along(&view, axis, pitch));
    return count;
}

dia_gl_layout dia_gl_layout_of(const dia_tensor *tensor, int pitch) {
    dia_tensor view = dia_gl_with_rank(tensor, 2);
    dia_gl_layout layout = {.rank = view.rank, .texels = 1};
    for (int axis = view.rank - 1; axis >= 0; axis--) {
        layout.shape[axis] = (int)view.shape[axis];
        layout.strides[axis] = layout.texels;
        layout.texels *= (int)texels_along(&view, axis, pitch);
    }
    return layout;
}

/* Pages are as short as the layers allow, since the last is partly empty. */
dia_gl_extent dia_gl_extent_of(const dia_gl_limits *limits, int texels, int lanes) {
    int width = dia_gl_row_width(limits), rows = (int)dia_ceil_div(texels / lanes, width);
    dia_gl_extent extent = {lanes, 1, (int)dia_min(texels / lanes, width), rows};
    if (rows <= limits->side)
        return extent;
    for (extent.rows = limits->side > 8 * width ? limits->side / 8 : width;
         dia_ceil_div(rows, extent.rows) * lanes > limits->layers;)
        extent.rows *= 2;
    extent.pages = (int)dia_ceil_div(rows, extent.rows);
    return extent;
}

void dia_gl_pack(float *texels, const dia_gl_extent *extent, const dia_tensor *tensor) {
    dia_gl_layout layout = dia_gl_layout_of(tensor, 1);
    memset(texels, 0, dia_gl_extent_bytes(extent));
    for (int component = 0; component < dia_min(layout.shape[1], 4); component++) {
        dia_tensor from = dia_gl_with_rank(tensor, 2);
        dia_narrow(&from, 1, component, dia_ceil_div(layout.shape[1] - component, 4), 4);
        dia_tensor to = dia_tensor_dense(DIA_F32, from.rank, from.shape, texels + component);
        for (int axis = 0; axis < to.rank; axis++)
            to.strides[axis] = 4 * (int64_t)layout.strides[axis];
        dia_convert(&to, &from);
    }
}
