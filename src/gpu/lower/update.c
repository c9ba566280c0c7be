/* The update's operators. They work in place, on results that first inherit their inputs. */

#include "ops/update.h"
#include "gpu/lower/lowerings.h"

#include <math.h>
#include <stddef.h>

enum { THREADS = 128 };

bool dia_gpu_lower_clip_factor(dia_lowering *lowering, const dia_node *node) {
    dia_cpu_view squares = dia_lower_dense_input(lowering, node->inputs[0], NULL);
    dia_cpu_view factor = dia_lower_dense_output(lowering, node->outputs[0], NULL);
    int64_t count = dia_tensor_count(&squares.tensor);
    dia_shader *s = dia_shader_begin(lowering);
    dia_shader_define_selections(s);
    dia_shader_read(s, "square", &squares, DIA_AS_FLOATS);
    dia_shader_write(s, "factor", &factor, DIA_AS_FLOATS);
    /* Each square is finite where their sum may not be, so they are added in units of 2^20. */
    dia_shader_add(s,
                   "var sum = 0.; var is_spoilt = false;\n"
                   "for (var i = 0; i < %s; i++) { is_spoilt |= (bitcast<i32>(square(i)) & 0x7f800000) == 0x7f800000;\n"
                   "sum += square(i) / 1048576.; }\n"
                   "let norm = 1024. * sqrt(sum) + 1e-6; let most = %s;\n"
                   "set_factor(0, select(select(most / norm, 1., norm <= most), nan().x, is_spoilt));",
                   dia_shader_int(s, count),
                   dia_shader_real(s, fmin(dia_real_attribute(node, "norm", INFINITY), 1e38)));
    dia_shader_end(s, "clipping", 1, 1, (double)count);
    return true;
}

static dia_cpu_view inherit(dia_lowering *lowering, const dia_node *node, int index) {
    dia_cpu_view from = dia_lower_dense_input(lowering, node->inputs[index], NULL);
    dia_cpu_view to = dia_lower_dense_output(lowering, node->outputs[index], NULL);
    if (to.buffer)
        dia_gpu_lower_inheritance(lowering, &to, &from);
    return to;
}

static dia_cpu_view as_list(dia_cpu_view view) {
    dia_reshape(&view.tensor, 1, &(int64_t){dia_tensor_count(&view.tensor)});
    return view;
}

#define RULE(field) (int)(offsetof(dia_descent, field) / sizeof(float))

bool dia_gpu_lower_descent(dia_lowering *lowering, const dia_node *node) {
    static const char *const NAMES[] = {"weights", "first", "second", "average", "gradient", "rules", "factor"};
    dia_cpu_view views[DIA_DESCENT_INPUTS];
    bool has_vectors = true;
    for (int i = 0; i < DIA_DESCENT_INPUTS; i++) {
        views[i] = as_list(i < DIA_DESCENT_STATES ? inherit(lowering, node, i)
                                                  : dia_lower_dense_input(lowering, node->inputs[i], NULL));
        has_vectors &= i > DIA_DESCENT_GRADIENT || !views[i].buffer || dia_shader_has_vectors(&views[i], 0);
    }
    dia_shader *s = dia_shader_begin(lowering);
    dia_shader_define_selections(s);
    for (int i = 0; i < DIA_DESCENT_INPUTS; i++)
        if (views[i].buffer)
            (i < DIA_DESCENT_STATES ? dia_shader_write : dia_shader_read)(
                s, NAMES[i], &views[i], has_vectors && i <= DIA_DESCENT_GRADIENT ? DIA_AS_VECTORS : DIA_AS_FLOATS);
    int64_t count = dia_tensor_count(&views->tensor), width = has_vectors ? 4 : 1;
    dia_shader_declare(
        s, "fn rule(field: i32) -> f32 { return rules(%s + field); }\n",
        dia_shader_int(s, dia_int_attribute(node, "row", 0) * (int64_t)(sizeof(dia_descent) / sizeof(float))));
    dia_shader_add(s,
                   "let i = (group * %d + thread) * %d; if (i >= %s || is_nan(vec4f(factor(0))).x) { return; }\n"
                   "var w = weights(i); let g = rule(%d) * factor(0) * gradient(i) + rule(%d) * w; var change = g;\n",
                   THREADS, (int)width, dia_shader_int(s, count), RULE(scale), RULE(decay));
    if (views[DIA_DESCENT_FIRST].buffer)
        dia_shader_add(s, "change = rule(%d) * first(i) + rule(%d) * g; set_first(i, change);\n", RULE(first_keeps),
                       RULE(first_takes));
    if (views[DIA_DESCENT_SECOND].buffer)
        dia_shader_add(s,
                       "let v = rule(%d) * second(i) + rule(%d) * g * g; set_second(i, v); change /= rule(%d) * "
                       "sqrt(v) + rule(%d);\n",
                       RULE(second_keeps), RULE(second_takes), RULE(root_scale), RULE(epsilon));
    dia_shader_add(s, "w = rule(%d) * w - rule(%d) * change; set_weights(i, w);\n", RULE(shrink), RULE(rate));
    if (views[DIA_DESCENT_AVERAGE].buffer)
        dia_shader_add(s, "set_average(i, average(i) + rule(%d) * (w - average(i)));", RULE(average_takes));
    dia_shader_end(s, "descent", dia_ceil_div(count / width, THREADS), THREADS, 40 * (double)count);
    return true;
}

bool dia_gpu_lower_running_statistic(dia_lowering *lowering, const dia_node *node) {
    static const char *const NAMES[] = {"running", "batch", "correction", "factor"};
    dia_cpu_view views[DIA_RUNNING_INPUTS] = {inherit(lowering, node, DIA_RUNNING_OLD)};
    for (int i = DIA_RUNNING_BATCH; i < DIA_RUNNING_INPUTS; i++)
        views[i] = dia_node_input(node, i) ? dia_lower_dense_input(lowering, node->inputs[i], NULL)
                                           : dia_lower_scalar(lowering, 1);
    dia_shader *s = dia_shader_begin(lowering);
    for (int i = 0; i < DIA_RUNNING_INPUTS; i++)
        (i ? dia_shader_read : dia_shader_write)(s, NAMES[i], &views[i], DIA_AS_FLOATS);
    int64_t count = dia_tensor_count(&views->tensor);
    double momentum = dia_real_attribute(node, "momentum", 1);
    dia_shader_add(s,
                   "let c = group * %d + thread; if (c >= %s) { return; }\n"
                   "let fresh = batch(c) * correction(%s); let keeps = %s; let takes = %s;\n"
                   "let powers = vec2i(bitcast<i32>(fresh), bitcast<i32>(factor(0))) & vec2i(0x7f800000);\n"
                   "if (takes != 0. && all(powers != vec2i(0x7f800000))) { set_running(c, select(keeps * running(c), "
                   "0., keeps == 0.) + takes * fresh); }",
                   THREADS, dia_shader_int(s, count), dia_shader_int(s, dia_int_attribute(node, "row", 0)),
                   dia_shader_real(s, momentum), dia_shader_real(s, 1 - momentum));
    dia_shader_end(s, "running statistic", dia_ceil_div(count, THREADS), THREADS, 10 * (double)count);
    return true;
}
