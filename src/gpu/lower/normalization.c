/* Batch, Instance, Group, Layer and RMS normalisation, and their gradients.
 *
 * A mean is held as a float and the remainder that this leaves, so a small spread about a large mean loses nothing.
 * Where it is a float64 tensor, that holds both. */

#include "ops/normalization.h"
#include "cpu/axis_lines.h"
#include "gpu/lower/fold.h"
#include "gpu/lower/lowerings.h"
#include "gpu/program.h"
#include "ops/batch_norm.h"
#include "ops/gradients/internal.h"
#include "ops/lines.h"

#include <math.h>

/* Chan's merge of a count, a mean in two parts, and the sum of squared distances from it. */
#define MERGE_MOMENTS                                                                                                  \
    "let share = t0 / max(s0 + t0, vec4f(1.)); s1 = select(s1, t1, s0 == vec4f());\n" \
    "let delta = rounded(t1 - s1) + (t2 - s2); let pull = delta * share; let weight = s0;\n"                         \
    "s3 += t3 + pull * delta * weight; s0 += t0;\n"                                                                    \
    "let shift = s2 + pull; let moved = rounded(s1 + shift); s2 = shift - rounded(moved - s1); s1 = moved;\n"
#define MOMENT_TERMS "let t0 = vec4f(1.); let t1 = x; let t2 = vec4f(); let t3 = vec4f();"

/* A variance beyond float32 would quietly make all results equal. */
#define SETTLE_MOMENTS                                                                                                 \
    "let mean = s1; let remainder = s2; let variance = select(s3 / s0, nan(), (s3 == infinity()) | is_nan(s2));\n"
#define INVERSE "let inverse = inverseSqrt(variance + epsilon);\n"
#define CENTRED "let centred = rounded(x - mean) - remainder;\n"

static const dia_gpu_summary MOMENTS = {4, "", MERGE_MOMENTS};

/* With the mean of a second variable, and the sum of the products of both distances. */
static const dia_gpu_summary COMOMENTS = {
    6, "", MERGE_MOMENTS "let apart = t4 - s4; s4 += apart * share; s5 += t5 + pull * apart * weight;"};

static void read_input(dia_lowering *lowering, dia_gpu_fold *f, const char *name, const dia_value *value) {
    dia_gpu_fold_add(f, DIA_GPU_READ, name, dia_lower_input(lowering, value));
}

/* Gives the fold its shape and its operand `x`. */
static dia_cpu_view read_x(dia_lowering *lowering, dia_gpu_fold *f, const dia_node *node) {
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    f->like = x.tensor;
    dia_gpu_fold_add(f, DIA_GPU_READ, "x", x);
    if (x.tensor.dtype != DIA_F32)
        dia_gpu_refuse(lowering, DIA_GPU_ONLY_FLOATS);
    return x;
}

static void add_mean(dia_gpu_fold *f, dia_gpu_fold_role role, dia_cpu_view mean) {
    dia_gpu_fold_add(f, role, "mean", mean);
    dia_gpu_fold_add(f, role, "remainder", mean.tensor.dtype == DIA_F64 ? mean : (dia_cpu_view){0})->is_remainder = true;
}

/* One element for each row of the fold, or for each position in a row. */
static dia_tensor shape_on(const dia_gpu_fold *f, unsigned axes) {
    dia_tensor shape = f->like;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.shape[axis] = axes >> axis & 1 ? shape.shape[axis] : 1;
    return shape;
}

/* A value of any shape whose elements, in ONNX's order, belong to the positions on those axes. */
static dia_cpu_view input_on(dia_lowering *lowering, const dia_gpu_fold *f, unsigned axes, const dia_value *value) {
    dia_tensor shape = shape_on(f, axes);
    dia_cpu_view view = dia_lower_input(lowering, value);
    if (value && !dia_reshape(&view.tensor, shape.rank, shape.shape)) {
        view = dia_lower_dense_input(lowering, value, NULL);
        dia_reshape(&view.tensor, shape.rank, shape.shape);
    }
    return view;
}

static const dia_value *used_output(const dia_node *node, int output) {
    return dia_node_output(node, output) && node->outputs[output]->uses ? node->outputs[output] : NULL;
}

static dia_cpu_view output_on(dia_lowering *lowering, const dia_gpu_fold *f, unsigned axes, const dia_node *node,
                              int output) {
    const dia_value *value = used_output(node, output);
    dia_lower_dense_output(lowering, value, NULL);
    return input_on(lowering, f, axes, value);
}

static void add_row_result(dia_lowering *lowering, dia_gpu_fold *f, const char *name, const dia_node *node, int output) {
    dia_gpu_fold_add(f, DIA_GPU_ROW_RESULT, name, output_on(lowering, f, ~f->axes, node, output));
}

/* The output if it is used, and otherwise a temporary. */
static dia_cpu_view statistic(dia_lowering *lowering, const dia_gpu_fold *f, dia_dtype dtype, const dia_node *node,
                              int output) {
    dia_tensor shape = shape_on(f, ~f->axes);
    shape.dtype = dtype;
    return node && used_output(node, output) ? output_on(lowering, f, ~f->axes, node, output)
                                             : dia_lower_temporary(lowering, &shape, NULL);
}

/* The node's outputs from `first` on are the mean and the variance. */
static void lower_moments(dia_lowering *lowering, const dia_node *node, unsigned axes, int first, dia_cpu_view *views) {
    dia_gpu_fold f = {"mean and variance", {0}, axes, &MOMENTS, NULL, MOMENT_TERMS, SETTLE_MOMENTS};
    read_x(lowering, &f, node);
    for (int i = 0; i < 2; i++)
        views[i] = statistic(lowering, &f, first ? DIA_F64 : DIA_F32, node, first + i);
    add_mean(&f, DIA_GPU_ROW_RESULT, views[0]);
    dia_gpu_fold_add(&f, DIA_GPU_ROW_RESULT, "variance", views[1]);
    dia_gpu_lower_fold(lowering, &f);
}

bool dia_gpu_lower_moments(dia_lowering *lowering, const dia_node *node) {
    lower_moments(lowering, node, ~(unsigned)dia_int_attribute(node, "axes", 0), 0, (dia_cpu_view[2]){0});
    return true;
}

static dia_status check_variances(const dia_cpu_task *task) {
    for (int64_t c = 0; c < *(const int64_t *)task->params; c++)
        if (isnan(((const double *)task->data[0])[c]))
            return dia_batch_norm_refuse(c, task->error);
    return DIA_OK;
}

/* See dia_batch_norm_report(). `statistics` are the mean and the variance that normalised x. */
static void lower_report(dia_lowering *lowering, const dia_node *node, const dia_batch_norm_form *form,
                         const dia_cpu_view *statistics) {
    static const char NAMES[][14] = {"", "running_mean", "running_var", "saved_mean", "saved_var"};
    dia_gpu_fold f = {
        "running statistics", statistics->tensor,
        .settle = INVERSE "let tracked = variance * correction; let saved_mean = mean;\n"
                          "let saved_var = select(inverse, tracked, is_unbiased.x != 0.);\n"
                          "let running_mean = select(old_mean * keep, vec4f(), keep.x == 0.) + "
                          "select(mean * take, vec4f(), take.x == 0.);\n"
                          "let running_var = select(old_var * keep, vec4f(), keep.x == 0.) + "
                          "select(tracked * take, vec4f(), take.x == 0.);"};
    bool is_wanted = false;
    for (int i = DIA_BN_RUNNING_MEAN; i < DIA_BN_BATCH_MEAN; i++) {
        add_row_result(lowering, &f, NAMES[i], node, i);
        is_wanted |= used_output(node, i) != NULL;
        if (used_output(node, i) && node->outputs[i]->tensor.dtype == DIA_F64)
            dia_gpu_refuse(lowering, DIA_GPU_ONLY_FLOATS);
    }
    if (!is_wanted)
        return;
    double count = form->is_training ? (double)form->batch * (double)form->plane : 0;
    double momentum = form->is_training ? form->momentum : 1;
    dia_gpu_fold_add(&f, DIA_GPU_READ, "mean", statistics[0]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "variance", statistics[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "old_mean", input_on(lowering, &f, ~0U, node->inputs[DIA_BN_MEAN]));
    dia_gpu_fold_add(&f, DIA_GPU_READ, "old_var", input_on(lowering, &f, ~0U, node->inputs[DIA_BN_VAR]));
    dia_gpu_fold_number(&f, "epsilon", form->epsilon);
    dia_gpu_fold_number(&f, "is_unbiased", form->is_unbiased);
    dia_gpu_fold_number(&f, "correction", form->is_unbiased && count > 1 ? count / (count - 1) : 1);
    dia_gpu_fold_number(&f, "keep", momentum);
    dia_gpu_fold_number(&f, "take", 1 - momentum);
    dia_gpu_lower_fold(lowering, &f);
}

static void refuse_synchronised(dia_lowering *lowering, const dia_node *node) {
    if (dia_is_synchronised(node))
        dia_gpu_refuse(lowering, "its statistics are synchronised across ranks");
}

/* Training normalises with the same shader as a layer that recomputes from its statistics, so both give the same bits.
 * A trainer finds a NaN in the loss or the gradients, and is spared the wait for a check here. */
bool dia_gpu_lower_batch_norm(dia_lowering *lowering, const dia_node *node) {
    dia_batch_norm_form form = dia_batch_norm_form_of(node);
    refuse_synchronised(lowering, node);
    dia_gpu_fold f = {form.is_training ? "batch norm, training" : "batch norm", .axes = ~form.axes,
                      .prepare = INVERSE "let gain = gamma * inverse;", .map = CENTRED "let y = centred * gain + beta;"};
    dia_cpu_view x = read_x(lowering, &f, node), statistics[2];
    if (form.is_training)
        lower_moments(lowering, node, f.axes, DIA_BN_BATCH_MEAN, statistics);
    for (int i = 0; !form.is_training && i < 2; i++)
        statistics[i] = input_on(lowering, &f, form.axes, node->inputs[DIA_BN_MEAN + i]);
    if (form.is_training && !dia_gpu_lowering_of(lowering)->is_training)
        dia_lower_step(lowering, &(dia_step_request){"check", check_variances, &form.channels, sizeof form.channels,
                                                     &statistics[1], 1, 0, 1});
    lower_report(lowering, node, &form, statistics);
    add_mean(&f, DIA_GPU_READ, statistics[0]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "variance", statistics[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "gamma", input_on(lowering, &f, form.axes, node->inputs[DIA_BN_GAMMA]));
    dia_gpu_fold_add(&f, DIA_GPU_READ, "beta", input_on(lowering, &f, form.axes, node->inputs[DIA_BN_BETA]));
    dia_gpu_fold_number(&f, "epsilon", form.epsilon);
    dia_gpu_fold_fuse(lowering, &f, dia_lower_output_like(lowering, node->outputs[DIA_BN_Y], &x));
    if (node->outputs[DIA_BN_Y])
        dia_gpu_lower_fold(lowering, &f);
    return form.is_training || node->output_count <= DIA_BN_BATCH_MEAN;
}

bool dia_gpu_lower_normalization(dia_lowering *lowering, const dia_node *node) {
    int variant = node->op->variant;
    dia_gpu_fold f = {"rows",       {0},
                      ~0U << 2,     &MOMENTS,
                      NULL,         MOMENT_TERMS,
                      SETTLE_MOMENTS INVERSE, CENTRED "let y = centred * (inverse * gamma) + beta;"};
    dia_cpu_view x = read_x(lowering, &f, node);
    if (variant >= DIA_BY_LAYER)
        f.axes = (variant == DIA_BY_LAYER ? ~0U : 1U) << dia_axis_attribute(node, -1);
    if (variant == DIA_BY_AXIS_UNCENTRED) {
        f.summary = &dia_gpu_sum;
        f.terms = "let t0 = x * x;";
        f.settle = "let variance = s0 / count;" INVERSE;
        f.map = "let y = x * (inverse * gamma) + beta;";
        dia_gpu_fold_number(&f, "count", (double)x.tensor.shape[dia_axis_attribute(node, -1)]);
    }
    for (int i = 1; i < 3; i++) {
        dia_cpu_view parameter = dia_lower_input(lowering, i < node->input_count ? node->inputs[i] : NULL);
        parameter.tensor = dia_spread_parameter(node, &parameter.tensor);
        dia_gpu_fold_add(&f, DIA_GPU_READ, i == 1 ? "gamma" : "beta", parameter);
        add_row_result(lowering, &f, i == 1 ? "mean" : "inverse", node, i);
        if (used_output(node, i) && node->outputs[i]->tensor.dtype == DIA_F64)
            dia_gpu_refuse(lowering, DIA_GPU_ONLY_FLOATS);
    }
    dia_gpu_fold_number(&f, "epsilon", dia_real_attribute(node, "epsilon", 1e-5F));
    dia_gpu_fold_fuse(lowering, &f, dia_lower_output_like(lowering, node->outputs[0], &x));
    if (variant == DIA_BY_GROUP) {
        if (x.tensor.rank == DIA_MAX_RANK)
            return false;
        int64_t groups = dia_int_attribute(node, "num_groups", 1);
        f.like = dia_grouped(x, groups).tensor;
        for (dia_gpu_fold_operand *o = f.operands; o < f.operands + f.operand_count; o++) {
            o->view.tensor = dia_broadcast(&o->view.tensor, &x.tensor);
            o->view = dia_grouped(o->view, groups);
        }
    }
    dia_gpu_lower_fold(lowering, &f);
    return true;
}

/* Each declares `g`, the gradient before the rectifier, whose input is computed as the forward step did. */
#define PLAIN CENTRED "let g = dy;\n"
#define RECTIFIED                                                                                                      \
    CENTRED "let v = centred * gain + beta; let tilt = select(slope, vec4f(1.), v > vec4f());\n"                       \
            "let g = select(tilt * dy, vec4f(), (tilt * v <= low) | (tilt * v >= high));\n"
#define GRADIENT_TERMS "let t0 = g; let t1 = g * centred;"
#define GRADIENT_MAP "let dx = (g - drift - centred * lean) * gain;"

bool dia_gpu_lower_norm_gradient(dia_lowering *lowering, const dia_node *node) {
    dia_norm_gradient_form form = dia_norm_gradient_form_of(node);
    refuse_synchronised(lowering, node);
    dia_gpu_fold f = {"norm gradient",
                      {0},
                      ~form.axes,
                      &dia_gpu_two_sums,
                      INVERSE "let gain = gamma * inverse;",
                      form.rectifies ? RECTIFIED GRADIENT_TERMS : PLAIN GRADIENT_TERMS,
                      "let dbeta = s0; let dgamma = s1 * inverse; let drift = dbeta * each; "
                      "let lean = dgamma * each * inverse;"};
    dia_cpu_view x = read_x(lowering, &f, node);
    if (used_output(node, DIA_NG_DX)) {
        f.map = form.is_stored ? (form.rectifies ? RECTIFIED "let dx = g * gain;" : "let dx = dy * gain;")
                               : (form.rectifies ? RECTIFIED GRADIENT_MAP : PLAIN GRADIENT_MAP);
        dia_gpu_fold_add(&f, DIA_GPU_RESULT, "dx", dia_lower_output_like(lowering, node->outputs[DIA_NG_DX], &x));
    }
    read_input(lowering, &f, "dy", node->inputs[DIA_NG_DY]);
    add_mean(&f, DIA_GPU_READ, input_on(lowering, &f, form.axes, node->inputs[DIA_NG_MEAN]));
    static const char NAMES[][9] = {"variance", "gamma", "beta"};
    for (int i = DIA_NG_VAR; i < DIA_NG_INPUTS; i++) {
        bool is_read = dia_node_input(node, i) && (i != DIA_NG_BETA || form.rectifies);
        dia_cpu_view view = input_on(lowering, &f, form.axes, is_read ? node->inputs[i] : NULL);
        dia_gpu_fold_add(&f, DIA_GPU_READ, NAMES[i - DIA_NG_VAR], view)->number = i == DIA_NG_GAMMA;
    }
    add_row_result(lowering, &f, "dgamma", node, DIA_NG_DGAMMA);
    add_row_result(lowering, &f, "dbeta", node, DIA_NG_DBETA);
    dia_tensor row = shape_on(&f, f.axes);
    dia_gpu_fold_number(&f, "each", 1 / (double)dia_tensor_count(&row));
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
    dia_gpu_fold f = {"norm gradient sums", {0}, axes, &dia_gpu_two_sums, NULL,
                      "let t0 = dy * (x - mean) * inverse; let t1 = dy;", "let dgamma = s0; let dbeta = s1;"};
    read_x(lowering, &f, node);
    read_input(lowering, &f, "dy", node->inputs[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "mean", mean);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "inverse", inverse);
    add_row_result(lowering, &f, "dgamma", node, 1);
    add_row_result(lowering, &f, "dbeta", node, 2);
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
                      MOMENT_TERMS "let t4 = dy * gamma; let t5 = vec4f();",
                      SETTLE_MOMENTS INVERSE "let drift = s4; let lean = s5 / s0 * inverse * inverse;",
                      CENTRED "let dx = (dy * gamma - drift - centred * lean) * inverse;"};
    dia_cpu_view x = read_x(lowering, &f, node);
    if (!dia_int_attribute(node, "centred", 1)) {
        f.summary = &dia_gpu_two_sums;
        f.terms = "let t0 = x * x; let t1 = dy * gamma * x;";
        f.settle = "let mean = vec4f(); let variance = s0 / count;" INVERSE "let lean = s1 / count * inverse * inverse;";
        f.map = "let dx = (dy * gamma - x * lean) * inverse;";
    }
    read_input(lowering, &f, "dy", node->inputs[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "gamma", input_on(lowering, &f, f.axes, node->inputs[2]));
    dia_gpu_fold_add(&f, DIA_GPU_RESULT, "dx", dia_lower_output_like(lowering, node->outputs[0], &x));
    dia_gpu_fold_number(&f, "count", (double)dia_tensor_count(dia_node_input(node, 2)));
    dia_gpu_fold_number(&f, "epsilon", dia_real_attribute(node, "epsilon", 0));
    bool has_sums = used_output(node, 1) || used_output(node, 2);
    dia_cpu_view statistics[2] = {0};
    for (int i = 0; has_sums && i < 2; i++) {
        statistics[i] = statistic(lowering, &f, DIA_F32, NULL, 0);
        dia_gpu_fold_add(&f, DIA_GPU_ROW_RESULT, i ? "inverse" : "mean", statistics[i]);
    }
    dia_gpu_lower_fold(lowering, &f);
    if (has_sums)
        lower_parameter_sums(lowering, node, row_axes, statistics[0], statistics[1]);
    return true;
}
