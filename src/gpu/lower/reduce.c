/* Reductions, and the operators that rescale each line along an axis. */

#include "ops/reduce.h"
#include "cpu/axis_lines.h"
#include "gpu/lower/fold.h"
#include "gpu/lower/lowerings.h"
#include "ops/lines.h"
#include "ops/softmax.h"

/* Positions are floats. */
enum { LONGEST_SEARCH = 1 << 24 };

/* A thread takes that many turns for each element. */
enum { WIDEST_WINDOW = 512 };

const dia_gpu_summary dia_gpu_sum = {1, "", "s0 += t0;"}, dia_gpu_two_sums = {2, "", "s0 += t0; s1 += t1;"};

static const dia_gpu_summary PRODUCT = {1, "s0 = vec4f(1.);", "s0 *= t0;"},
                             MAXIMUM = {1, "s0 = -infinity();", "s0 = greater(s0, t0);"};

/* The largest value, or a NaN, and the least place among those that tie. */
static const dia_gpu_summary LEADER = {
    2, "s0 = -infinity(); s1 = infinity();",
    "let is_odd = is_nan(s0) | is_nan(t0); let ties = (is_nan(s0) & is_nan(t0)) | (!is_odd & (t0 == s0));\n"
    "let wins = (ties & (t1 < s1)) | (!ties & (is_nan(t0) | (!is_odd & (t0 > s0))));\n"
    "s0 = select(s0, t0, wins); s1 = select(s1, t1, wins);"};

/* The peak, and the sum of exp(x - peak). Of the two sums that merge, only one needs scaling. */
static const dia_gpu_summary EXPONENTIALS = {
    2, "s0 = vec4f(-3.4028234e38);",
    "let fade = exponential(-abs(t0 - s0)); let rises = t0 > s0;\n"
    "s1 = select(s1, t1, rises) + select(t1, s1, rises) * fade; s0 = select(s0, t0, rises);"};

static const struct {
    const dia_gpu_summary *summary;
    const char *terms, *settle;
} KINDS[] = {
    [DIA_REDUCE_SUM] = {&dia_gpu_sum, "let t0 = x;", "let y = s0 / factor;"},
    [DIA_REDUCE_MEAN] = {&dia_gpu_sum, "let t0 = x;", "let y = s0 / factor;"},
    [DIA_REDUCE_MAX] = {&MAXIMUM, "let t0 = x * factor;", "let y = s0 * factor;"},
    [DIA_REDUCE_MIN] = {&MAXIMUM, "let t0 = x * factor;", "let y = s0 * factor;"},
    [DIA_REDUCE_PROD] = {&PRODUCT, "let t0 = x;", "let y = s0;"},
    [DIA_REDUCE_L1] = {&dia_gpu_sum, "let t0 = abs(x);", "let y = s0;"},
    [DIA_REDUCE_L2] = {&dia_gpu_sum, "let t0 = x * x;", "let y = sqrt(s0);"},
    [DIA_REDUCE_SUM_SQUARE] = {&dia_gpu_sum, "let t0 = x * x;", "let y = s0;"},
};

static void begin_reduction(dia_gpu_fold *f, const dia_cpu_view *y, const dia_cpu_view *x, dia_reduction kind) {
    *f = (dia_gpu_fold){"reduction", x->tensor, 0, KINDS[kind].summary, NULL, KINDS[kind].terms, KINDS[kind].settle};
    double count = 1;
    for (int axis = 0, own = y->tensor.rank - x->tensor.rank; axis < x->tensor.rank; axis++, own++)
        if (own < 0 || y->tensor.shape[own] == 1) {
            f->axes |= 1U << axis;
            count *= (double)x->tensor.shape[axis];
        }
    dia_gpu_fold_add(f, DIA_GPU_READ, "x", *x);
    dia_gpu_fold_add(f, DIA_GPU_ROW_RESULT, "y", *y);
    dia_gpu_fold_number(f, "factor", kind == DIA_REDUCE_MEAN ? count : kind == DIA_REDUCE_MIN ? -1 : 1);
}

void dia_gpu_lower_sum(dia_lowering *lowering, const dia_cpu_view *to, const dia_cpu_view *from) {
    dia_gpu_fold f;
    begin_reduction(&f, to, from, DIA_REDUCE_SUM);
    dia_gpu_lower_fold(lowering, &f);
}

bool dia_gpu_lower_reduce(dia_lowering *lowering, const dia_node *node) {
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    dia_cpu_view y = dia_lower_reduced_output(lowering, node, &x, dia_reduced_axes(node));
    if (x.tensor.dtype != DIA_F32)
        dia_gpu_refuse(lowering, DIA_GPU_ONLY_FLOATS);
    dia_gpu_fold f;
    begin_reduction(&f, &y, &x, dia_reduction_of(node));
    if (node->op->variant & DIA_REDUCES_TO_INDEX) {
        if (x.tensor.shape[dia_axis_attribute(node, 0)] > LONGEST_SEARCH)
            dia_gpu_refuse(lowering, "its axis is too long for its shader");
        f.kernel = "index of extreme";
        f.summary = &LEADER;
        f.terms = "let t0 = x * factor; let t1 = position * direction;";
        f.settle = "let y = abs(s1);";
        dia_gpu_fold_number(&f, "direction", dia_int_attribute(node, "select_last_index", 0) ? -1 : 1);
    }
    dia_gpu_lower_fold(lowering, &f);
    return true;
}

/* The node's last input is `x`, and its output `y` lies in the same order. */
static bool lower_lines(dia_lowering *lowering, const dia_node *node, dia_gpu_fold *f, int axis) {
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[node->input_count - 1]);
    f->like = x.tensor;
    f->axes = 1U << axis;
    dia_gpu_fold_add(f, DIA_GPU_READ, "x", x);
    dia_gpu_fold_fuse(lowering, f, dia_lower_output_like(lowering, node->outputs[0], &x));
    dia_gpu_lower_fold(lowering, f);
    return true;
}

bool dia_gpu_lower_softmax(dia_lowering *lowering, const dia_node *node) {
    bool takes_log = dia_takes_log(node);
    dia_gpu_fold f = {"softmax", .summary = &EXPONENTIALS,
                      .terms = "let t0 = x; let t1 = select(vec4f(1.), nan(), x == infinity());",
                      .settle = takes_log ? "let level = select(nan(), log(s1), s1 > vec4f());" : "let gain = 1. / s1;",
                      .map = takes_log ? "let y = rounded(x - s0) - level;" : "let y = exponential(x - s0) * gain;"};
    return lower_lines(lowering, node, &f, dia_axis_attribute(node, -1));
}

/* Here `x` is the softmax's result. */
bool dia_gpu_lower_softmax_gradient(dia_lowering *lowering, const dia_node *node) {
    bool takes_log = dia_takes_log(node->forward);
    dia_gpu_fold f = {"softmax gradient", .summary = &dia_gpu_sum,
                      .terms = takes_log ? "let t0 = dy;" : "let t0 = dy * x;",
                      .map = takes_log ? "let y = dy - exponential(x) * s0;" : "let y = x * (dy - s0);"};
    dia_gpu_fold_add(&f, DIA_GPU_READ, "dy", dia_lower_input(lowering, node->inputs[0]));
    return lower_lines(lowering, node, &f, dia_axis_attribute(node->forward, -1));
}

bool dia_gpu_lower_lp_normalization(dia_lowering *lowering, const dia_node *node) {
    bool is_l1 = dia_int_attribute(node, "p", 2) == 1;
    dia_gpu_fold f = {"rows", .summary = &dia_gpu_sum, .terms = KINDS[is_l1 ? DIA_REDUCE_L1 : DIA_REDUCE_L2].terms,
                      .settle = is_l1 ? "let norm = s0;" : "let norm = sqrt(s0);",
                      .map = "let y = select(x / norm, vec4f(), norm == vec4f());"};
    return lower_lines(lowering, node, &f, dia_axis_attribute(node, -1));
}

bool dia_gpu_lower_lrn(dia_lowering *lowering, const dia_node *node) {
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    int64_t size = dia_int_attribute(node, "size", 1), channels = x.tensor.shape[1];
    if (dia_min(size, channels) > WIDEST_WINDOW)
        dia_gpu_refuse(lowering, "its window is too wide for its shader");
    dia_gpu_fold f = {"window of squares", .is_scalar = true,
                      .map = "var squares = 0.;\n"
                             "for (var c = max(k0 - before, 0); c <= min(k0 + after, last); c++) {\n"
                             "let v = of_x(row_x + c * stride); squares += v * v; }\n"
                             "let y = x / pow(bias + alpha * squares, beta);"};
    static const char NAMES[][7] = {"before", "after", "last", "stride"};
    const int64_t integers[] = {dia_min((size - 1) / 2, channels), dia_min(size / 2, channels), channels - 1,
                                channels > 1 ? x.tensor.strides[1] : 0};
    for (int i = 0; i < DIA_COUNT_OF(integers); i++)
        dia_gpu_fold_number(&f, NAMES[i], (double)integers[i])->is_integer = true;
    dia_gpu_fold_number(&f, "alpha", dia_real_attribute(node, "alpha", 1e-4F) / (double)size);
    dia_gpu_fold_number(&f, "beta", dia_real_attribute(node, "beta", 0.75));
    dia_gpu_fold_number(&f, "bias", dia_real_attribute(node, "bias", 1));
    return lower_lines(lowering, node, &f, 1);
}
