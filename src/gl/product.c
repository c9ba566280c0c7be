/* A fragment makes four channels of up to eight neighbouring pixels. They share each 4x4 block of weights, and the taps
 * along a row share their inputs: a 3x3 kernel reads 22 texels for 384 multiply-adds. */

#include "gl/product.h"

#include "gl/work.h"

enum { LAST = DIA_WINDOW_AXES - 1, MOST_UNROLLED = 48, MOST_TAPS = DIA_GL_MOST_TURNS / 8, LARGEST_STEP = 1 << 24 };

/* How a fragment covers the last axis. */
typedef struct row {
    int lanes, taps;  /* `taps` are spelt out; if that is 1, a loop may still go over the kernel */
    bool is_unrolled; /* there is no such loop */
    int offsets[MOST_UNROLLED], input_count;
    int8_t inputs[MOST_UNROLLED]; /* by tap and lane: which offset it reads, or -1 */
} row;

const char *dia_gl_window_objection(const dia_window *window) {
    int64_t taps = 1;
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        taps = dia_saturating_mul(taps, window->kernel[axis]);
        if (window->stride[axis] > LARGEST_STEP ||
            dia_saturating_mul(window->dilation[axis], window->kernel[axis]) > LARGEST_STEP ||
            dia_abs(window->pad_begin[axis]) > LARGEST_STEP || dia_abs(window->pad_end[axis]) > LARGEST_STEP)
            return "its steps or pads are too large for a shader's integers";
    }
    return taps > MOST_TAPS ? "its window has too many taps for a shader's loop" : NULL;
}

/* Only the lanes of a transposed window that start on a whole stride have taps that are known in advance. */
static bool can_unroll(const dia_window *w, int lanes) {
    return w->kernel[LAST] * lanes <= MOST_UNROLLED && (!w->is_transposed || lanes % w->stride[LAST] == 0);
}

/* The cost counts the texels read for a block of weights, and half as much for each lane's arithmetic. */
static int choose_lanes(const dia_window *w, int most) {
    int best = 1;
    double least = 0;
    for (int lanes = 1; lanes <= most; lanes *= 2) {
        bool unrolls = can_unroll(w, lanes);
        double cost = (double)dia_ceil_div(w->out[LAST], lanes) * (4 + (unrolls ? 1.0 : 1.5) * lanes);
        if (lanes == 1 || (cost < least && (unrolls || !w->is_transposed || w->stride[LAST] == 1))) {
            best = lanes;
            least = cost;
        }
    }
    return best;
}

static row plan_row(const dia_window *w, int most_lanes) {
    row r = {choose_lanes(w, most_lanes)};
    r.is_unrolled = can_unroll(w, r.lanes);
    r.taps = r.is_unrolled ? (int)w->kernel[LAST] : 1;
    int stride = (int)w->stride[LAST], dilation = (int)w->dilation[LAST],
        pad = r.is_unrolled ? (int)w->pad_begin[LAST] : 0;
    for (int tap = 0; tap < r.taps; tap++)
        for (int lane = 0; lane < r.lanes; lane++) {
            int reach = lane + pad - tap * dilation,
                offset = w->is_transposed ? reach / stride : lane * stride + tap * dilation, input = 0;
            while (input < r.input_count && r.offsets[input] != offset)
                input++;
            if (w->is_transposed && reach % stride)
                input = -1;
            else if (input == r.input_count)
                r.offsets[r.input_count++] = offset;
            r.inputs[tap * r.lanes + lane] = (int8_t)input;
        }
    return r;
}

/* Sets `x` and `w` to where the fragment's inputs and weights start, and `filters` to the number of its bias. */
static void emit_starts(dia_gl_shader *shader, const dia_gl_product *p) {
    const dia_gl_layout *x = &p->x.layout, *weight = &p->weight.layout;
    int outputs = (int)dia_ceil_div(weight->shape[1], 4), inputs = (int)dia_ceil_div(weight->shape[3], 4);
    if (weight->shape[0] == 1)
        dia_gl_emit(shader, "int filters = c1, x = c0 * %i + c1 * %i;\n", p->shares_x ? 0 : x->strides[0],
                    p->is_depthwise ? x->strides[1] : 0);
    else
        dia_gl_emit(shader, "int group = c0 * %i + c1, filters = group %% %i, x = group / %i * %i;\n",
                    (int)dia_ceil_div(p->result.shape[1], 4), weight->shape[0] * outputs, outputs,
                    p->shares_x ? 0 : inputs * x->strides[1]);
    dia_gl_emit(shader, "int w = filters * %i, tap_step = %i;\n", weight->strides[1], weight->strides[2]);
}

/* Opens a loop over the taps k of one axis, in which `at` is the input position of the first lane. */
static void open_taps(dia_gl_shader *shader, const dia_window *w, int axis, int own_axis) {
    int stride = (int)w->stride[axis], dilation = (int)w->dilation[axis], pad = (int)w->pad_begin[axis],
        kernel = (int)w->kernel[axis];
    if (!w->is_transposed)
        dia_gl_emit(shader, "for (int k = 0; k < %i; k++) {\nint at = c%d * %i - %i + k * %i;\n", kernel, own_axis,
                    stride, pad, dilation);
    else if (dilation == 1 || stride == 1)
        dia_gl_emit(shader,
                    "for (int reach = c%d + %i, k = max(reach, 0) %% %d; k < %i; k += %d) {\nint at = reach - k * "
                    "%i;\nat = at < 0 ? at : at / %d;\n",
                    own_axis, pad, stride, kernel, stride, dilation, stride);
    else
        dia_gl_emit(shader,
                    "for (int k = 0; k < %i; k++) {\nint at = c%d + %i - k * %i;\nif (at < 0 || at %% %d != 0) "
                    "continue;\nat /= %d;\n",
                    kernel, own_axis, pad, dilation, stride, stride);
}

static bool reads_outside(const dia_window *w) {
    return w->is_transposed || w->pad_begin[LAST] > 0 || w->pad_end[LAST] > 0;
}

/* From `at`: the column of each input, clamped, and whether it was inside. */
static void emit_columns(dia_gl_shader *shader, const dia_window *w, const row *r) {
    dia_gl_emit(shader, "int width = %i;\n", (int)w->in[LAST]);
    for (int n = 0; n < r->input_count; n++)
        dia_gl_emit(shader, "int p%d = clamp(at + %d, 0, width - 1); bvec4 inside%d = bvec4(p%d == at + %d);\n", n,
                    r->offsets[n], n, n, r->offsets[n]);
}

/* One texel of channels, of which `channels` are real, from `xs` with the weights at `ws`. */
static void emit_products(dia_gl_shader *shader, const dia_gl_product *p, const row *r, int channels) {
    static const char *const COMPONENTS[] = {".x", ".y", ".z", ".w"};
    int x = dia_gl_bind(shader, &p->x), weight = dia_gl_bind(shader, &p->weight), fetched = 0;
    for (int tap = 0; tap < r->taps; tap++) {
        for (int c = 0; c < channels; c++)
            dia_gl_emit(shader, "w%d = f%d(ws + %d * tap_step + %d);\n", c, weight, tap, c);
        for (int lane = 0; lane < r->lanes; lane++) {
            int n = r->inputs[tap * r->lanes + lane];
            if (n < 0)
                continue;
            if (n == fetched) {
                dia_gl_emit(shader, "vec4 a%d = f%d(xs + p%d);\n", fetched++, x, n);
                if (reads_outside(&p->window))
                    dia_gl_emit(shader, "a%d = mix(vec4(0), a%d, inside%d);\n", n, n, n);
            }
            dia_gl_emit(shader, "v%d = v%d", lane, lane);
            for (int c = 0; c < channels; c++)
                dia_gl_emit(shader, " + w%d * a%d%s", c, n, p->is_depthwise ? "" : COMPONENTS[c]);
            dia_gl_emit(shader, ";\n");
        }
    }
}

/* Adds the products of the input channels [first, end). */
static void emit_sum(dia_gl_shader *shader, const dia_gl_product *p, const row *r, int first, int end) {
    const dia_window *w = &p->window;
    const dia_gl_layout *x = &p->x.layout;
    int loops = 0, last = x->rank - 1;
    if (!w->rank)
        dia_gl_emit(shader, "int at = 0;\n");
    else if (r->is_unrolled && w->is_transposed)
        dia_gl_emit(shader, "int at = c%d / %d;\n", last, (int)w->stride[LAST]);
    else if (r->is_unrolled)
        dia_gl_emit(shader, "int at = c%d * %i - %i;\n", last, (int)w->stride[LAST], (int)w->pad_begin[LAST]);
    if (r->is_unrolled)
        emit_columns(shader, w, r);
    dia_gl_emit(shader, "vec4 w0, w1, w2, w3;\nint x0 = x, tap0 = 0;\n");
    for (int axis = DIA_WINDOW_AXES - w->rank; axis < DIA_WINDOW_AXES - r->is_unrolled; axis++, loops++) {
        int own_axis = axis + x->rank - DIA_WINDOW_AXES;
        open_taps(shader, w, axis, own_axis);
        if (axis == LAST) {
            emit_columns(shader, w, r);
            dia_gl_emit(shader, "int x%d = x%d", loops + 1, loops);
        } else {
            dia_gl_emit(shader, "if (at < 0 || at >= %i) continue;\nint x%d = x%d + at * %i", (int)w->in[axis],
                        loops + 1, loops, x->strides[own_axis]);
        }
        dia_gl_emit(shader, ", tap%d = tap%d * %i + k;\n", loops + 1, loops, (int)w->kernel[axis]);
    }
    dia_gl_emit(shader, "int xs = x%d + %i, ws = w + tap%d * %d * tap_step + %i;\n", loops, first / 4 * x->strides[1],
                loops, r->taps, first);
    if (end - first >= 4) {
        dia_gl_emit(shader, "for (int left = %i; left > 0; left--, xs += %i, ws += 4) {\n", (end - first) / 4,
                    x->strides[1]);
        emit_products(shader, p, r, 4);
        dia_gl_emit(shader, "}\n");
    }
    if (end % 4)
        emit_products(shader, p, r, end % 4);
    while (loops--)
        dia_gl_emit(shader, "}\n");
}

/* A sum that is too long for one shader's loops goes on in the next. */
dia_gl_view dia_gl_multiply(dia_gl_lowering *lowering, const dia_gl_product *p) {
    row r = plan_row(&p->window, lowering->target.limits.lanes);
    int inputs = p->weight.layout.shape[3],
        share = 4 * (DIA_GL_MOST_TURNS / (int)(dia_volume(p->window.kernel) / r.taps) - 4);
    dia_gl_tensor sum = {0};
    for (int first = 0; first < inputs; first += share) {
        dia_gl_shader shader;
        dia_gl_begin(&shader, lowering, &p->result, r.lanes);
        emit_starts(&shader, p);
        if (!first && p->bias.texture)
            dia_gl_emit(&shader, "v0 = f%d(filters);\n", dia_gl_bind(&shader, &p->bias));
        for (int lane = 0; lane < r.lanes; lane++)
            if (first)
                dia_gl_emit(&shader, "v%d = f%d(i + %d);\n", lane, dia_gl_bind(&shader, &sum), lane);
            else if (lane)
                dia_gl_emit(&shader, "v%d = v0;\n", lane);
        dia_gl_emit(&shader, "{\n");
        emit_sum(&shader, p, &r, first, (int)dia_min(first + share, inputs));
        dia_gl_emit(&shader, "}\n");
        if (p->is_last && first + share >= inputs)
            dia_gl_emit_fusion(&shader);
        sum = dia_gl_end(&shader, p->is_depthwise ? "depthwise" : "product");
    }
    return dia_gl_view_of(&sum);
}
