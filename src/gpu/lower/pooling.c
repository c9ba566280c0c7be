/* MaxPool, its gradient, and AveragePool. Loops count the distance from a window's start. */

#include "ops/pooling.h"
#include "cpu/axis_lines.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/walk.h"

enum { TAPS_IN_PASS = 256, EXACT_FLOATS = 1 << 24 };
static const unsigned SPATIAL = ~3U;

/* A winner is the place of a window's first maximum, counted through all that the window reaches over. */
typedef enum result { AVERAGE, PADDED_AVERAGE, MAXIMUM, WINNER } result;

static int64_t reach_of(const dia_window *w, int i) {
    return (w->kernel[i] - 1) * w->dilation[i] + 1;
}

static bool fits_shaders(const dia_window *w, int64_t most_taps) {
    bool fits = true;
    for (int i = 0; i < DIA_WINDOW_AXES; i++)
        fits &= w->kernel[i] <= most_taps &&
                (reach_of(w, i) | w->stride[i] | w->pad_begin[i] | w->pad_end[i]) < EXACT_FLOATS &&
                w->in[i] <= INT32_MAX / 2;
    return fits;
}

static int axis_of(const dia_window *w, int i) {
    return i + 2 - (DIA_WINDOW_AXES - w->rank);
}

/* Over the window's axes [first, end). */
static void add_pooling(dia_lowering *lowering, const dia_cpu_view *y, const dia_cpu_view *x, const dia_window *window,
                        int first, int end, result kind) {
    static const char *const TAPS[] = {"v += tap; count += 1.;", "v += tap;", "v = greater(v, tap);",
                                       ("let wins = (v < vec4f()) | (!is_nan(best) & (is_nan(tap) | (tap > best)));\n"
                                        "best = select(best, tap, wins); v = select(v, vec4f(f32(place)), wins);")};
    unsigned axes = (1U << axis_of(window, end)) - (1U << axis_of(window, first));
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, y, axes, false);
    dia_shader_define_selections(s);
    dia_gpu_walk_read(&w, "x", x);
    dia_shader_add(s, "let at = %s; let place = 0; var count = %d.; var best = vec4f(); var v = %s;\n",
                   dia_gpu_walk_offset(&w, x->tensor.strides, axes), kind == PADDED_AVERAGE,
                   kind < MAXIMUM              ? "vec4f()"
                   : kind == WINNER            ? "vec4f(-1.)"
                   : x->tensor.dtype == DIA_I8 ? "vec4f(-128.)"
                                               : "-infinity()");
    const char *loops = "";
    double taps = 1;
    for (int i = first; i < end; i++) {
        taps *= (double)window->kernel[i];
        int axis = axis_of(window, i);
        const char *reach = dia_shader_int(s, reach_of(window, i)), *gap = dia_shader_int(s, window->dilation[i]);
        dia_shader_add(s, "let start%d = %s * %s - %s;\n", i, w.positions[axis], dia_shader_int(s, window->stride[i]),
                       dia_shader_int(s, window->pad_begin[i]));
        if (kind == PADDED_AVERAGE)
            dia_shader_add(s, "count *= f32(quotient(clamp(%s - start%d, 1, %s) - 1, %s) + 1);\n",
                           dia_shader_int(s, window->in[i] + window->pad_end[i]), i, reach, gap);
        loops = dia_shader_format(s,
                                  "%sfor (var t = 0; t < %s; t += %s) { let p = start%d + t; if (u32(p) < u32(%s)) {\n"
                                  "let at = at + p * %s; let place = place * %s + t;\n",
                                  loops, reach, gap, i, dia_shader_int(s, window->in[i]),
                                  dia_shader_int(s, x->tensor.strides[axis]), reach);
    }
    dia_shader_add(s, "%slet tap = x(at); %s %.*s\n", loops, TAPS[kind], 2 * (end - first), "}}}}}}");
    dia_gpu_walk_end(&w, kind < MAXIMUM ? "v / max(count, 1.)" : "v", kind == WINNER ? "maxima" : "pooling", taps);
}

/* A large window takes a pass for each axis. */
bool dia_gpu_lower_pooling(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *out = dia_node_output(node, 0);
    dia_window window = dia_pooling_window_of(node);
    if (!out || dia_node_output(node, 1) || dia_moves_as_words(out->dtype) ||
        !fits_shaders(&window, DIA_GPU_MOST_TURNS))
        return false;
    result kind = node->op->variant == DIA_POOL_MAX                 ? MAXIMUM
                  : dia_int_attribute(node, "count_include_pad", 0) ? PADDED_AVERAGE
                                                                    : AVERAGE;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]),
                 y = dia_lower_output_like(lowering, node->outputs[0], &x);
    int first = DIA_WINDOW_AXES - window.rank, order[DIA_MAX_RANK];
    dia_memory_order(&x.tensor, order);
    for (; first < DIA_WINDOW_AXES - 1 && dia_volume(window.kernel) > TAPS_IN_PASS; first++) {
        dia_tensor shape = x.tensor;
        shape.shape[axis_of(&window, first)] = window.out[first];
        dia_cpu_view passed = dia_lower_temporary(lowering, &shape, order);
        add_pooling(lowering, &passed, &x, &window, first, first + 1, kind);
        x = passed;
    }
    add_pooling(lowering, &y, &x, &window, first, DIA_WINDOW_AXES, kind);
    return true;
}

/* Each element takes the gradients of the windows that it has won. */
bool dia_gpu_lower_max_pool_gradient(dia_lowering *lowering, const dia_node *node) {
    dia_window window = dia_pooling_window_of(node->forward);
    int64_t reach = 1;
    for (int i = 0; i < DIA_WINDOW_AXES; i++)
        reach = dia_saturating_mul(reach, reach_of(&window, i));
    if (reach > DIA_GPU_MOST_TURNS / 2 || !fits_shaders(&window, reach))
        return false;
    dia_cpu_view dy = dia_lower_input(lowering, node->inputs[0]), x = dia_lower_input(lowering, node->inputs[1]);
    int first = DIA_WINDOW_AXES - window.rank, order[DIA_MAX_RANK];
    dia_memory_order(&x.tensor, order);
    dia_cpu_view winners = dia_lower_temporary(lowering, &dy.tensor, order), operands[DIA_MAX_OPERANDS];
    add_pooling(lowering, &winners, &x, &window, first, DIA_WINDOW_AXES, WINNER);

    dia_cpu_view dx = dia_lower_output(lowering, node->outputs[0], order);
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &dx, SPATIAL, false);
    dia_gpu_walk_read(&w, "dy", &dy);
    dia_gpu_walk_read(&w, "winners", &winners);
    dia_shader_add(s, "let at = vec2i(%s, %s); let place = 0; var sum = vec4f();\n",
                   dia_gpu_walk_offset(&w, dy.tensor.strides, SPATIAL),
                   dia_gpu_walk_offset(&w, winners.tensor.strides, SPATIAL));
    double windows = 1;
    for (int i = first; i < DIA_WINDOW_AXES; i++) {
        int axis = axis_of(&window, i);
        windows *= (double)dia_ceil_div(reach_of(&window, i), window.stride[i]);
        dia_shader_add(s,
                       "{ let p = %s + %s; let stride = %s; let reach = %s; let last = min(quotient(p, stride), %s);\n"
                       "for (var o = quotient(max(p - reach + stride, 0), stride); o <= last; o++) {\n"
                       "let at = at + o * vec2i(%s, %s); let place = place * reach + p - o * stride;\n",
                       w.positions[axis], dia_shader_int(s, window.pad_begin[i]), dia_shader_int(s, window.stride[i]),
                       dia_shader_int(s, reach_of(&window, i)), dia_shader_int(s, window.out[i] - 1),
                       dia_shader_int(s, dy.tensor.strides[axis]), dia_shader_int(s, winners.tensor.strides[axis]));
    }
    dia_shader_add(s, "sum += select(vec4f(), dy(at.x), winners(at.y) == vec4f(f32(place))); %.*s\n", 2 * window.rank,
                   "}}}}}}");
    dia_chain chain = {1};
    dia_lower_take_fusion(lowering, &chain, operands);
    dia_gpu_walk_end(&w, dia_gpu_walk_chain(&w, &chain, "sum", operands), "routing to maxima",
                     2 * windows + chain.operand_count);
    return true;
}
