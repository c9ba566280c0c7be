/* GridSample of up to three axes, and its gradient. Vectors list the axes as a grid does, from the last. */

#include "ops/grid_sample.h"
#include "cpu/axis_lines.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/walk.h"

enum { AXES = 3 };
enum { X, GRID, DY };

/* Tap t has `mode` bits for each axis. One that reads nothing is at -1. */
static const char TAP[] =
    "struct Tap { at: vec3i, weight: f32, slopes: vec3f }\n"
    "fn tap(given: vec3f, t: i32) -> Tap { let size = sizes(); let mode = settings().x; let corners = settings().z;\n"
    "let p = clamp(given, vec3f(-1e9), vec3f(1e9)); let low = select(floor(p), round(p), mode == 0);\n"
    "let digits = (vec3i(t) >> (vec3u(0, 1, 2) * u32(mode))) & vec3i((1 << u32(mode)) - 1);\n"
    "let shift = select(vec3i(), digits - i32(mode == 2), vec3i(0, 1, 2) < vec3i(settings().w));\n"
    "var at = vec3i(low) + shift; let d = abs(low - p + vec3f(shift)); var w = vec3f(1.); var slopes = vec3f();\n"
    "if (mode == 1) { w = 1. - d; slopes = vec3f(1.); }\n"
    "if (mode == 2) { let is_near = d < vec3f(1.);\n"
    "w = select(.75 * (1. - d) * (d - 2.) * (d - 2.), (1.25 * d - 2.25) * d * d + 1., is_near);\n"
    "slopes = select(.75 * (d - 2.) * (3. * d - 4.), (4.5 - 3.75 * d) * d, is_near); }\n"
    "if (settings().y == 2) { let period = max(2 * (size - corners), vec3i(1)); at = select(at, corners - 1 - at, at < "
    "vec3i()) % period;\n"
    "at = select(period - at + corners - 1, at, at < size); }\n"
    "if (settings().y > 0) { at = clamp(at, vec3i(), size - 1); }\n"
    "let is_out = any(vec3u(at) >= vec3u(size)) || any((bitcast<vec3i>(given) & vec3i(0x7fffffff)) > "
    "vec3i(0x7f800000));\n"
    "return Tap(select(at, vec3i(-1), is_out), w.x * w.y * w.z, select(-slopes, slopes, shift > vec3i()) * w.yzx * "
    "w.zxy); }\n";

typedef struct sampler {
    dia_grid_sampling how;
    dia_cpu_view x, grid; /* the grid is dense */
    int rank, taps;
} sampler;

static sampler sampler_of(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *x) {
    sampler g = {dia_grid_sampling_of(node->forward ? node->forward : node), *x,
                 dia_lower_dense_input(lowering, node->inputs[GRID], NULL), x->tensor.rank - 2};
    g.taps = 1 << g.how.mode * g.rank;
    return g;
}

static const char *vector_of(dia_shader *s, const sampler *g, const int64_t *values, int64_t absent) {
    const char *list = "";
    for (int k = 0; k < AXES; k++)
        list = dia_shader_format(s, "%s%s, ", list, dia_shader_int(s, k < g->rank ? values[g->rank + 1 - k] : absent));
    return dia_shader_format(s, "vec3i(%s)", list);
}

/* Gives the body `position`, its `scale` by a coordinate, and the `strides` and `start` of its sample in x. */
static void add_point(dia_shader *s, const sampler *g, const char *sample, const char *point) {
    dia_shader_read(s, "grid", &g->grid, DIA_AS_FLOATS);
    dia_shader_define(s, TAP);
    dia_shader_declare(s,
                       "fn sizes() -> vec3i { return %s; }\nfn settings() -> vec4i { return vec4i(%d, %s, %s, %d); }\n",
                       vector_of(s, g, g->x.tensor.shape, 1), (int)g->how.mode, dia_shader_int(s, g->how.padding),
                       dia_shader_int(s, g->how.aligns_corners), g->rank);
    dia_shader_add(s, "let point = %s; let start = %s * %s; let strides = %s; var position = vec3f();\n", point, sample,
                   dia_shader_int(s, g->x.tensor.strides[0]), vector_of(s, g, g->x.tensor.strides, 0));
    for (int k = 0; k < g->rank; k++)
        dia_shader_add(s, "position[%d] = grid(point * %d + %d);\n", k, g->rank, k);
    dia_shader_add(s, "%s",
                   g->how.is_in_pixels ? "let scale = vec3f(1.);\n"
                                       : "let scale = .5 * vec3f(sizes() - settings().z);\n"
                                         "position = fma(position, scale, .5 * vec3f(sizes() - 1));\n");
}

bool dia_gpu_lower_grid_sample(dia_lowering *lowering, const dia_node *node) {
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[X]);
    if (x.tensor.rank > 2 + AXES)
        return false;
    sampler g = sampler_of(lowering, node, &x);
    dia_cpu_view y = dia_lower_output_like(lowering, node->outputs[0], &x);
    dia_tensor points = y.tensor;
    points.shape[1] = 1;
    dia_make_dense(&points, NULL);
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &y, ~2U, false);
    dia_gpu_walk_read(&w, "x", &x);
    add_point(s, &g, w.positions[0], dia_gpu_walk_offset(&w, points.strides, 2));
    dia_shader_add(s,
                   "var v = vec4f(); for (var t = 0; t < %d; t++) { let k = tap(position, t);\n"
                   "if (k.at.x >= 0 && k.weight != 0.) { v += k.weight * x(start + %s + dot(k.at, strides)); } }\n",
                   g.taps, dia_gpu_walk_offset(&w, x.tensor.strides, ~2U));
    dia_gpu_walk_end(&w, "v", "grid sample", 3 * g.taps);
    return true;
}

/* Begins a walk over [sample, point, ...], for views with their channels last. */
static dia_shader *begin_points(dia_gpu_walk *w, dia_lowering *lowering, const sampler *g, const dia_cpu_view *y,
                                const dia_cpu_view *dy) {
    dia_shader *s = dia_gpu_walk_begin(w, lowering, y, ~0U, false);
    add_point(s, g, w->positions[0], dia_gpu_walk_offset(w, (int64_t[DIA_MAX_RANK]){y->tensor.shape[1], 1}, 0));
    dia_shader_read(s, "dy", dy, DIA_AS_FLOATS);
    dia_shader_add(s, "let channels = %s; let own = %s;\n", dia_shader_int(s, dy->tensor.shape[1]), w->positions[2]);
    return s;
}

/* Each tap makes an update of a pixel, and these are scattered. */
static void lower_to_input(dia_lowering *lowering, const sampler *g, const dia_cpu_view *dy, const dia_value *output) {
    const int64_t *shape = dy->tensor.shape, points = dia_shape_product(&dy->tensor, 2, dy->tensor.rank);
    dia_tensor shares = {NULL, DIA_F32, 4, {shape[0], points, g->taps, shape[1]}};
    int64_t count = dia_shape_product(&shares, 0, 3);
    dia_cpu_view updates = dia_lower_temporary(lowering, &shares, NULL);
    dia_cpu_view places = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_I32, 1, {count}}, NULL);
    dia_gpu_walk w;
    dia_shader *s = begin_points(&w, lowering, g, &updates, dy);
    dia_shader_write(s, "places", &places, DIA_AS_INTEGERS);
    dia_shader_add(s,
                   "let c = %s; let k = tap(position, own);\n"
                   "if (c == 0) { set_places(point * %d + own,\n"
                   "select(-1, (start + dot(k.at, strides)) / channels, k.at.x >= 0 && k.weight != 0.)); }\n",
                   w.positions[3], g->taps);
    dia_gpu_walk_end(&w, "vec4f(k.weight * dy(point * channels + c))", "grid shares", 4);
    dia_cpu_view dx = dia_lower_dense_output(lowering, output, dia_channels_last(dy->tensor.rank));
    dia_cpu_view zero = dia_lower_scalar(lowering, 0);
    dia_lower_copy(lowering, &dx, &zero);
    updates.tensor = dia_tensor_dense(DIA_F32, 2, (int64_t[]){count, shape[1]}, NULL);
    dia_gpu_lower_scatter(lowering, &dx, &places, &updates, &(dia_link){DIA_FN_ADD});
}

static void lower_to_grid(dia_lowering *lowering, const sampler *g, const dia_cpu_view *dy, const dia_value *output) {
    dia_cpu_view y = dia_lower_dense_output(lowering, output, NULL);
    int64_t points = dia_shape_product(&dy->tensor, 2, dy->tensor.rank);
    y.tensor = dia_tensor_dense(DIA_F32, 3, (int64_t[]){dy->tensor.shape[0], points, g->rank}, NULL);
    dia_gpu_walk w;
    dia_shader *s = begin_points(&w, lowering, g, &y, dy);
    dia_shader_read(s, "x", &g->x, DIA_AS_FLOATS);
    dia_shader_add(s,
                   "var v = vec3f(); for (var t = 0; t < %d; t++) { let k = tap(position, t);\n"
                   "if (k.at.x >= 0) { let at = start + dot(k.at, strides); var along = 0.;\n"
                   "for (var c = 0; c < channels; c++) { along += dy(point * channels + c) * x(at + c); }\n"
                   "v += along * k.slopes; } }\nv *= scale;\n",
                   g->taps);
    dia_gpu_walk_end(&w, "vec4f(v[own])", "grid slopes", (double)(g->taps * dy->tensor.shape[1]));
}

bool dia_gpu_lower_grid_sample_gradient(dia_lowering *lowering, const dia_node *node) {
    int rank = dia_node_input(node, X)->rank;
    if (rank > 2 + AXES)
        return false;
    dia_cpu_view x = dia_lower_dense_input(lowering, node->inputs[X], dia_channels_last(rank));
    dia_cpu_view dy = dia_lower_dense_input(lowering, node->inputs[DY], dia_channels_last(rank));
    sampler g = sampler_of(lowering, node, &x);
    if (dia_node_output(node, X))
        lower_to_input(lowering, &g, &dy, node->outputs[X]);
    if (dia_node_output(node, GRID))
        lower_to_grid(lowering, &g, &dy, node->outputs[GRID]);
    return g.taps * x.tensor.shape[1] <= DIA_GPU_MOST_TURNS;
}
