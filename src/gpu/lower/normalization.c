/* Instance, Group, Layer and RMS normalisation. */

#include "gpu/lower/normalization.h"

#include "cpu/axis_lines.h"
#include "gpu/lower/lowerings.h"
#include "ops/batch_norm.h"
#include "ops/lines.h"
#include "ops/normalization.h"

const dia_gpu_summary dia_gpu_moments = {4, "", DIA_MERGE_MOMENTS};

dia_cpu_view dia_gpu_begin_norm(dia_lowering *lowering, dia_gpu_fold *f, const dia_node *node) {
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    f->like = x.tensor;
    dia_gpu_fold_add(f, DIA_GPU_READ, "x", x);
    if (x.tensor.dtype != DIA_F32)
        dia_gpu_refuse(lowering, DIA_GPU_ONLY_FLOATS);
    if (dia_is_synchronised(node))
        dia_gpu_refuse(lowering, "its statistics are synchronised across ranks");
    return x;
}

void dia_gpu_add_mean(dia_gpu_fold *f, dia_gpu_fold_role role, dia_cpu_view mean) {
    dia_gpu_fold_add(f, role, "mean", mean);
    dia_gpu_fold_add(f, role, "remainder", mean.tensor.dtype == DIA_F64 ? mean : (dia_cpu_view){0})->is_remainder =
        true;
}

/* The fold's shape, with size 1 off those axes. */
static dia_tensor shape_on(const dia_gpu_fold *f, unsigned axes) {
    dia_tensor shape = f->like;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.shape[axis] = axes >> axis & 1 ? shape.shape[axis] : 1;
    return shape;
}

dia_cpu_view dia_gpu_input_on(dia_lowering *lowering, const dia_gpu_fold *f, unsigned axes, const dia_value *value) {
    dia_tensor shape = shape_on(f, axes);
    dia_cpu_view view = dia_lower_input(lowering, value);
    if (value && !dia_reshape(&view.tensor, shape.rank, shape.shape)) {
        view = dia_lower_dense_input(lowering, value, NULL);
        dia_reshape(&view.tensor, shape.rank, shape.shape);
    }
    return view;
}

const dia_value *dia_used_output(const dia_node *node, int output) {
    return dia_node_output(node, output) && node->outputs[output]->uses ? node->outputs[output] : NULL;
}

static dia_cpu_view output_on(dia_lowering *lowering, const dia_gpu_fold *f, unsigned axes, const dia_node *node,
                              int output) {
    const dia_value *value = dia_used_output(node, output);
    dia_lower_dense_output(lowering, value, NULL);
    return dia_gpu_input_on(lowering, f, axes, value);
}

void dia_gpu_add_row_output(dia_lowering *lowering, dia_gpu_fold *f, const char *name, const dia_node *node,
                            int output) {
    if (dia_used_output(node, output) && node->outputs[output]->tensor.dtype == DIA_F64)
        dia_gpu_refuse(lowering, DIA_GPU_ONLY_FLOATS);
    dia_gpu_fold_add(f, DIA_GPU_ROW_RESULT, name, output_on(lowering, f, ~f->axes, node, output));
}

dia_cpu_view dia_gpu_statistic(dia_lowering *lowering, const dia_gpu_fold *f, dia_dtype dtype, const dia_node *node,
                               int output) {
    dia_tensor shape = shape_on(f, ~f->axes);
    shape.dtype = dtype;
    return node && dia_used_output(node, output) ? output_on(lowering, f, ~f->axes, node, output)
                                                 : dia_lower_temporary(lowering, &shape, NULL);
}

bool dia_gpu_lower_normalization(dia_lowering *lowering, const dia_node *node) {
    int variant = node->op->variant;
    dia_gpu_fold f = {"rows",
                      {0},
                      ~0U << 2,
                      &dia_gpu_moments,
                      NULL,
                      DIA_MOMENT_TERMS,
                      DIA_SETTLE_MOMENTS DIA_INVERSE,
                      DIA_CENTRED "let y = centred * (inverse * gamma) + beta;"};
    dia_cpu_view x = dia_gpu_begin_norm(lowering, &f, node);
    if (variant >= DIA_BY_LAYER)
        f.axes = (variant == DIA_BY_LAYER ? ~0U : 1U) << dia_axis_attribute(node, -1);
    if (variant == DIA_BY_AXIS_UNCENTRED) {
        f.summary = &dia_gpu_sum;
        f.terms = "let t0 = x * x;";
        f.settle = "let variance = s0 / count;" DIA_INVERSE;
        f.map = "let y = x * (inverse * gamma) + beta;";
        dia_gpu_fold_number(&f, "count", (double)x.tensor.shape[dia_axis_attribute(node, -1)]);
    }
    for (int i = 1; i < 3; i++) {
        dia_cpu_view parameter = dia_lower_input(lowering, i < node->input_count ? node->inputs[i] : NULL);
        parameter.tensor = dia_spread_parameter(node, &parameter.tensor);
        dia_gpu_fold_add(&f, DIA_GPU_READ, i == 1 ? "gamma" : "beta", parameter);
        dia_gpu_add_row_output(lowering, &f, i == 1 ? "mean" : "inverse", node, i);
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
