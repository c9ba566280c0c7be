/* The backward of the normalisations. */

#include "cpu/axis_lines.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/normalization.h"
#include "ops/gradients/internal.h"

/* With the mean of a second variable, and the sum of the products of both distances. */
static const dia_gpu_summary COMOMENTS = {
    6, "", DIA_MERGE_MOMENTS "let apart = t4 - s4; s4 += apart * share; s5 += t5 + pull * apart * weight;"};

static void read_input(dia_lowering *lowering, dia_gpu_fold *f, const char *name, const dia_value *value) {
    dia_gpu_fold_add(f, DIA_GPU_READ, name, dia_lower_input(lowering, value));
}

/* Each declares `g`, the gradient before the rectifier, whose input is computed as the forward step did. */
#define PLAIN DIA_CENTRED "let g = dy;\n"
#define RECTIFIED                                                                                                      \
    DIA_CENTRED "let v = centred * gain + beta; let tilt = select(slope, vec4f(1.), v > vec4f());\n"                   \
                "let g = select(tilt * dy, vec4f(), (tilt * v <= low) | (tilt * v >= high));\n"
#define GRADIENT_TERMS "let t0 = g; let t1 = g * centred;"
#define GRADIENT_MAP "let dx = (g - drift - centred * lean) * gain;"

bool dia_gpu_lower_norm_gradient(dia_lowering *lowering, const dia_node *node) {
    dia_norm_gradient_form form = dia_norm_gradient_form_of(node);
    dia_gpu_fold f = {"norm gradient",
                      {0},
                      ~form.axes,
                      &dia_gpu_two_sums,
                      DIA_INVERSE "let gain = gamma * inverse;",
                      form.rectifies ? RECTIFIED GRADIENT_TERMS : PLAIN GRADIENT_TERMS,
                      "let dbeta = s0; let dgamma = s1 * inverse; let drift = dbeta * each; "
                      "let lean = dgamma * each * inverse;"};
    dia_cpu_view x = dia_gpu_begin_norm(lowering, &f, node);
    if (dia_used_output(node, DIA_NG_DX)) {
        f.map = form.is_stored ? (form.rectifies ? RECTIFIED "let dx = g * gain;" : "let dx = dy * gain;")
                               : (form.rectifies ? RECTIFIED GRADIENT_MAP : PLAIN GRADIENT_MAP);
        dia_gpu_fold_add(&f, DIA_GPU_RESULT, "dx", dia_lower_output_like(lowering, node->outputs[DIA_NG_DX], &x));
    }
    read_input(lowering, &f, "dy", node->inputs[DIA_NG_DY]);
    dia_gpu_add_mean(&f, DIA_GPU_READ, dia_gpu_input_on(lowering, &f, form.axes, node->inputs[DIA_NG_MEAN]));
    static const char NAMES[][9] = {"variance", "gamma", "beta"};
    for (int i = DIA_NG_VAR; i < DIA_NG_INPUTS; i++) {
        bool is_read = dia_node_input(node, i) && (i != DIA_NG_BETA || form.rectifies);
        dia_cpu_view view = dia_gpu_input_on(lowering, &f, form.axes, is_read ? node->inputs[i] : NULL);
        dia_gpu_fold_add(&f, DIA_GPU_READ, NAMES[i - DIA_NG_VAR], view)->number = i == DIA_NG_GAMMA;
    }
    dia_gpu_add_row_output(lowering, &f, "dgamma", node, DIA_NG_DGAMMA);
    dia_gpu_add_row_output(lowering, &f, "dbeta", node, DIA_NG_DBETA);
    dia_gpu_fold_number(
        &f, "each", (double)dia_tensor_count(dia_node_input(node, DIA_NG_MEAN)) / (double)dia_tensor_count(&x.tensor));
    dia_gpu_fold_number(&f, "epsilon", form.epsilon);
    dia_gpu_fold_number(&f, "slope", form.slope);
    dia_gpu_fold_number(&f, "low", form.low);
    dia_gpu_fold_number(&f, "high", form.high);
    dia_gpu_lower_fold(lowering, &f);
    return true;
}

/* The gradients of the scale and the bias are sums across the rows, whose statistics the fold before has stored. */
static void lower_parameter_sums(dia_lowering *lowering, const dia_node *node, unsigned axes, dia_cpu_view mean,
                                 dia_cpu_view inverse) {
    dia_gpu_fold f = {"norm gradient sums",
                      {0},
                      axes,
                      &dia_gpu_two_sums,
                      NULL,
                      "let t0 = dy * (x - mean) * inverse; let t1 = dy;",
                      "let dgamma = s0; let dbeta = s1;"};
    dia_gpu_begin_norm(lowering, &f, node);
    read_input(lowering, &f, "dy", node->inputs[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "mean", mean);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "inverse", inverse);
    dia_gpu_add_row_output(lowering, &f, "dgamma", node, 1);
    dia_gpu_add_row_output(lowering, &f, "dbeta", node, 2);
    dia_gpu_lower_fold(lowering, &f);
}

/* dx = inverse (g - mean(g) - centred mean(g centred) inverse^2), where g is dy gamma. RMSNorm takes off no means. */
bool dia_gpu_lower_row_norm_gradient(dia_lowering *lowering, const dia_node *node) {
    unsigned row_axes = (unsigned)dia_int_attribute(node, "axes", 0);
    dia_gpu_fold f = {"rows",
                      {0},
                      ~row_axes,
                      &COMOMENTS,
                      NULL,
                      DIA_MOMENT_TERMS "let t4 = dy * gamma; let t5 = vec4f();",
                      DIA_SETTLE_MOMENTS DIA_INVERSE "let drift = s4; let lean = s5 / s0 * inverse * inverse;",
                      DIA_CENTRED "let dx = (dy * gamma - drift - centred * lean) * inverse;"};
    dia_cpu_view x = dia_gpu_begin_norm(lowering, &f, node);
    if (!dia_int_attribute(node, "centred", 1)) {
        f.summary = &dia_gpu_two_sums;
        f.terms = "let t0 = x * x; let t1 = dy * gamma * x;";
        f.settle =
            "let mean = vec4f(); let variance = s0 / count;" DIA_INVERSE "let lean = s1 / count * inverse * inverse;";
        f.map = "let dx = (dy * gamma - x * lean) * inverse;";
    }
    read_input(lowering, &f, "dy", node->inputs[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "gamma", dia_gpu_input_on(lowering, &f, f.axes, node->inputs[2]));
    dia_gpu_fold_add(&f, DIA_GPU_RESULT, "dx", dia_lower_output_like(lowering, node->outputs[0], &x));
    dia_gpu_fold_number(&f, "count", (double)dia_tensor_count(dia_node_input(node, 2)));
    dia_gpu_fold_number(&f, "epsilon", dia_real_attribute(node, "epsilon", 0));
    bool has_sums = dia_used_output(node, 1) || dia_used_output(node, 2);
    dia_cpu_view statistics[2] = {0};
    for (int i = 0; has_sums && i < 2; i++) {
        statistics[i] = dia_gpu_statistic(lowering, &f, DIA_F32, NULL, 0);
        dia_gpu_fold_add(&f, DIA_GPU_ROW_RESULT, i ? "inverse" : "mean", statistics[i]);
    }
    dia_gpu_lower_fold(lowering, &f);
    if (has_sums)
        lower_parameter_sums(lowering, node, row_axes, statistics[0], statistics[1]);
    return true;
}
