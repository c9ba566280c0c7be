/* The two forms to which the CPU's lowering brings Pad, Resize, the gathers and their gradients. Tables say which
 * positions each one of the result reads, along each axis that changes. */

#include "cpu/lower/remap.h"
#include "cpu/lower/blend.h"
#include "cpu/lower/lowerings.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/walk.h"
#include "ops/pad.h"

#include <string.h>

/* A blend that has more taps, or changes more axes, takes several passes. */
enum { TAPS_IN_PASS = 64, AXES_IN_PASS = 3 };

static int32_t *new_table(dia_lowering *lowering, int64_t count, dia_cpu_view *view) {
    dia_tensor table = dia_tensor_dense(DIA_I32, 1, &count, dia_lower_alloc(lowering, count, sizeof(int32_t)));
    *view = dia_lower_constant(lowering, &table);
    return table.data;
}

static int64_t other_count(const dia_remap *remap, int axis) {
    return remap->maps[axis].others ? remap->to.tensor.shape[axis] - remap->maps[axis].count : 0;
}

/* The `others` of all axes, one after another. */
static dia_cpu_view joined_sources(dia_lowering *lowering, const dia_remap *remap) {
    int64_t count = 0;
    for (int axis = 0; axis < remap->to.tensor.rank; axis++)
        count += other_count(remap, axis);
    dia_cpu_view view;
    int32_t *table = new_table(lowering, count, &view);
    for (int axis = 0; table && axis < remap->to.tensor.rank; table += other_count(remap, axis++))
        if (remap->maps[axis].others)
            memcpy(table, remap->maps[axis].others, (size_t)other_count(remap, axis) * sizeof *table);
    return view;
}

/* Where a gather has no source, its index was wrong. */
static const char *fill_of(const dia_gpu_walk *w, const dia_remap *remap) {
    dia_cpu_view fill = remap->fill;
    fill.tensor.rank = 0;
    if (fill.buffer)
        return dia_gpu_walk_operand(w, "fill", &fill);
    dia_shader_define_selections(w->shader);
    return w->has_words ? "vec2u()" : remap->sources.buffer ? "nan()" : "vec4f()";
}

void dia_gpu_lower_remap(dia_lowering *lowering, const dia_remap *remap) {
    const dia_tensor *x = &remap->from.tensor;
    unsigned changed = 0;
    for (int axis = 0; axis < x->rank; axis++)
        changed |= (unsigned)remap->maps[axis].is_changed << axis;
    dia_cpu_view sources = remap->sources.buffer ? remap->sources : joined_sources(lowering, remap);
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &remap->to, changed, dia_moves_as_words(x->dtype));
    dia_gpu_walk_read(&w, "x", &remap->from);
    dia_shader_read(s, "sources", &sources, DIA_AS_INTEGERS);
    dia_shader_add(s, "var at = %s; var signs = 0; var is_kept = true;\n",
                   dia_gpu_walk_offset(&w, x->strides, changed));
    int64_t start = 0;
    for (int axis = 0; axis < x->rank; start += other_count(remap, axis++)) {
        const dia_axis_map *map = &remap->maps[axis];
        if (!map->is_changed)
            continue;
        dia_shader_add(s, "{ let p = %s; let start = %s; ", w.positions[axis], dia_shader_int(s, start));
        if (map->count)
            dia_shader_add(s,
                           "var source = p - %s; let count = %s;\n"
                           "if (u32(source) < u32(count)) { source += %s; }\n"
                           "else { source = sources(start + select(p - count, p, source < 0)); is_kept = false; }\n",
                           dia_shader_int(s, map->begin), dia_shader_int(s, map->count),
                           dia_shader_int(s, map->source));
        else
            dia_shader_add(s, "let source = sources(start + p); is_kept = false;\n");
        dia_shader_add(s, "signs |= source; at += source * %s; }\n", dia_shader_int(s, x->strides[axis]));
    }
    dia_shader_add(s, "%svar v = %s; if (signs >= 0) { v = x(at); }\n",
                   remap->is_in_place ? "if (is_kept) { return; }\n" : "", fill_of(&w, remap));
    dia_gpu_walk_end(&w, "v", remap->kernel, 2);
}

/* A row for each position: its first tap, their count, and their weights. */
static dia_cpu_view tap_rows(dia_lowering *lowering, const dia_taps *taps, int64_t size) {
    dia_cpu_view view;
    int32_t *row = new_table(lowering, size * (2 + taps->most), &view);
    for (int64_t i = 0; row && i < size; i++, row += 2 + taps->most) {
        row[0] = taps->first[i];
        row[1] = taps->counts[i];
        for (int t = 0; t < taps->counts[i]; t++)
            memcpy(&row[2 + t], &taps->weights[t * taps->weight_step + i], sizeof *row);
    }
    return view;
}

static void blend_axes(dia_lowering *lowering, const dia_blend *blend, const dia_cpu_view *y, const dia_cpu_view *x,
                       unsigned axes, int64_t taps) {
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, y, axes, false);
    dia_gpu_walk_read(&w, "x", x);
    dia_shader_add(s, "let at = %s; let weight = 1.; var sum = vec4f(); var has_taps = true;\n",
                   dia_gpu_walk_offset(&w, x->tensor.strides, axes));
    const char *loops = "", *ends = "";
    for (int i = 0, n = 0; i < y->tensor.rank; i++) {
        int axis = w.order[i];
        if (!(axes >> axis & 1))
            continue;
        dia_cpu_view rows = tap_rows(lowering, &blend->taps[axis], y->tensor.shape[axis]);
        const char *name = dia_shader_format(s, "taps%d", n++);
        dia_shader_read(s, name, &rows, DIA_AS_INTEGERS);
        dia_shader_add(s,
                       "let row%d = %s * %s; let span%d = vec2i(%s(row%d), %s(row%d + 1)); has_taps &= span%d.y > 0;\n",
                       n, w.positions[axis], dia_shader_int(s, 2 + blend->taps[axis].most), n, name, n, name, n, n);
        loops = dia_shader_format(s,
                                  "%sfor (var t = 0; t < span%d.y; t++) { let at = at + (span%d.x + t) * %s;\n"
                                  "let weight = weight * bitcast<f32>(%s(row%d + 2 + t));\n",
                                  loops, n, n, dia_shader_int(s, x->tensor.strides[axis]), name, n);
        ends = dia_shader_format(s, "%s}", ends);
    }
    dia_shader_add(s, "%sif (weight != 0.) { sum += weight * x(at); } %s\nlet fill = vec4f(%s);\n", loops, ends,
                   dia_shader_real(s, blend->fill));
    dia_gpu_walk_end(&w, "select(fill, sum, has_taps)", blend->kernel, (double)taps);
}

void dia_gpu_lower_blend(dia_lowering *lowering, const dia_blend *blend) {
    dia_cpu_view x = blend->from;
    dia_tensor shape = x.tensor;
    int order[DIA_MAX_RANK], count = 0;
    dia_memory_order(&blend->to.tensor, order);
    unsigned axes = 0;
    int64_t taps = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t most = blend->taps[axis].most;
        if (!most)
            continue;
        if (most > DIA_GPU_MOST_TURNS)
            dia_gpu_refuse(lowering, "its window is too long for a shader");
        if (count == AXES_IN_PASS || (count && taps * most > TAPS_IN_PASS)) {
            dia_cpu_view passed = dia_lower_temporary(lowering, &shape, order);
            blend_axes(lowering, blend, &passed, &x, axes, taps);
            x = passed;
            axes = count = 0;
            taps = 1;
        }
        shape.shape[axis] = blend->to.tensor.shape[axis];
        axes |= 1U << axis;
        taps *= most;
        count++;
    }
    blend_axes(lowering, blend, &blend->to, &x, axes, taps);
}

static bool wraps_once(const dia_padding *padding, const dia_tensor *x) {
    bool does = padding->mode == DIA_PAD_WRAP;
    for (int axis = 0; axis < x->rank; axis++) {
        const dia_pad_axis *a = &padding->axes[axis];
        does &= a->kept == x->shape[axis] && a->before <= a->kept && a->size - a->before <= 2 * a->kept;
    }
    return does;
}

static void add_margin(dia_lowering *lowering, const dia_cpu_view *padded, int axis, int64_t to, int64_t from,
                       int64_t count) {
    dia_cpu_view parts[] = {*padded, *padded};
    dia_view_narrow(&parts[0], axis, to, count, 1);
    dia_view_narrow(&parts[1], axis, from, count, 1);
    if (count)
        dia_lower_chain(lowering, parts, &(dia_chain){2, 1, {{DIA_FN_ADD, 0, 1}}}, parts);
}

/* Where padding wraps, a band of taps would span the axis. So each margin is added to the other end instead. */
bool dia_gpu_lower_separable_gradient(dia_lowering *lowering, const dia_node *node) {
    dia_padding padding = node->forward->op->flags & DIA_PADS ? dia_padding_of(node->forward) : (dia_padding){0};
    if (!wraps_once(&padding, dia_node_output(node, 0)))
        return dia_lower_separable_gradient(lowering, node);
    dia_cpu_view dy = dia_lower_input(lowering, node->inputs[0]);
    int order[DIA_MAX_RANK];
    dia_memory_order(&dy.tensor, order);
    dia_cpu_view sums = dia_lower_temporary(lowering, &dy.tensor, order);
    dia_lower_copy(lowering, &sums, &dy);
    for (int axis = 0; axis < dy.tensor.rank; axis++) {
        const dia_pad_axis *a = &padding.axes[axis];
        add_margin(lowering, &sums, axis, a->kept, 0, a->before);
        add_margin(lowering, &sums, axis, a->before, a->before + a->kept, a->size - a->before - a->kept);
        dia_view_narrow(&sums, axis, a->before, a->kept, 1);
    }
    dia_lower_alias(lowering, node->outputs[0], &sums);
    return true;
}
