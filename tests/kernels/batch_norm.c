#include "cpu/batch_norm.h"
#include "operators.h"
#include "ops/batch_norm.h"

#include <math.h>

static dia_node *add_node(dia_graph *g, dia_value *x, int spanned, bool is_training, bool is_unbiased) {
    dia_value *inputs[DIA_BN_INPUTS] = {x};
    for (int i = DIA_BN_GAMMA; i < DIA_BN_INPUTS; i++)
        inputs[i] = random_constant(g, x->tensor.dtype, spanned, x->tensor.shape + 1);
    const dia_tensor *var = elements_of(g, inputs[DIA_BN_VAR]);
    for (int64_t i = 0; i < dia_tensor_count(var); i++)
        dia_set_real(var, i, random_real(0.5, 2));
    const dia_attribute *attributes = dia_copy_attributes(
        &g->arena, DIA_ATTRIBUTES(DIA_INT("training_mode", is_training), DIA_INT("spatial", spanned == 1),
                                  DIA_INT("unbiased", is_unbiased)));
    return dia_graph_add(g, &(dia_node){&dia_op_batch_normalization, "norm", attributes, DIA_BN_INPUTS,
                                        is_training ? DIA_BN_SAVED_VAR + 1 : 1, inputs});
}

static dia_value *activated(dia_graph *g, dia_value *y, int kind) {
    switch (kind) {
    case 0: return NODE(g, relu, NULL, y);
    case 1: return NODE(g, leaky_relu, DIA_ATTRIBUTES(DIA_REAL("alpha", 0.2)), y);
    case 2:
        return NODE(g, clip, NULL, y, dia_graph_scalar(g, y->tensor.dtype, -0.5),
                    dia_graph_scalar(g, y->tensor.dtype, 0.7));
    case 3: return NODE(g, sigmoid, NULL, y);
    default: return y;
    }
}

OPERATOR_CHECK(batch_norm) {
    static const int64_t SHAPES[][5] = {
        {2, 7, 5}, {3, 5, 3, 41}, {4, 6, 19, 2, 3}, {4, 3, 24, 33, 35}, {4, 8, 130, 7, 7}};
    for (int i = 0; i < DIA_COUNT_OF(SHAPES); i++)
        for (int kind = 0; kind < 10; kind++) {
            int rank = (int)SHAPES[i][0], spanned = random_int(0, 3) || i > 2 ? 1 : rank - 1;
            bool is_training = kind % 2, is_wide = kind >= 8 && i % 2;
            dia_graph *g = begin_graph("shape %d, kind %d, spanning %d", i, kind, spanned);
            dia_value *x = random_input(g, is_wide ? DIA_F64 : DIA_F32, rank, SHAPES[i] + 1);
            /* A mean is exact to a share of the spread, which says little of one that is nearly 0. */
            for (int64_t e = 0; e < dia_tensor_count(&x->tensor); e++)
                dia_set_real(elements_of(g, x), e, random_real(-0.5, 1.5));
            dia_node *node = add_node(g, x, spanned, is_training, random_int(0, 1));
            dia_graph_output(g, activated(g, node->outputs[DIA_BN_Y], kind / 2));
            for (int output = DIA_BN_RUNNING_MEAN; output < node->output_count; output++)
                dia_graph_output(g, node->outputs[output]);
            CHECK_GRAPH(g, .tolerance = is_wide ? 1e-13 : 4e-6, .kernel = is_training ? "batch norm, training" : NULL);
        }
    dia_graph *g = begin_graph("a NaN in training");
    dia_value *x = random_input(g, DIA_F32, SHAPE(2, 3, 20));
    dia_set_real(elements_of(g, x), 45, NAN);
    dia_graph_output(g, add_node(g, x, 1, true, false)->outputs[DIA_BN_Y]);
    CHECK_GRAPH(g, .error = "NaN or an infinity in channel 2");
}

enum { ROWS = 40, CHANNELS = 5 };

/* A [ROWS, CHANNELS] problem whose parameters and intermediate results are f64. */
typedef struct problem {
    const dia_kernels *kernels;
    dia_rectifier rectifier;
    dia_tensor tensors[DIA_NORM_ROLES];
} problem;

static double *values_of(const problem *p, dia_norm_role role) {
    return p->tensors[role].data;
}

static problem random_problem(const dia_kernels *kernels, dia_rectifier rectifier) {
    problem p = {kernels, rectifier};
    for (int role = 0; role < DIA_NORM_ROLES; role++) {
        if (role < DIA_NORM_GAMMA) {
            p.tensors[role] =
                dia_tensor_dense(DIA_F32, SHAPE(ROWS, CHANNELS), guarded_floats((int64_t)ROWS * CHANNELS));
            continue;
        }
        p.tensors[role] = dia_tensor_dense(DIA_F64, SHAPE(CHANNELS), guarded_bytes(CHANNELS * sizeof(double)));
        for (int c = 0; c < CHANNELS; c++)
            values_of(&p, role)[c] = random_real(-1, 1);
    }
    return p;
}

/* Runs stages on rows [first, first + count), as one rank of several would. */
static void run_shard(const problem *p, unsigned stages, int64_t first, int64_t count) {
    dia_norm_job job = {.axes = 2, .stages = stages, .epsilon = 1e-5, .rectifier = &p->rectifier};
    dia_tensor views[DIA_NORM_ROLES];
    void *data[DIA_NORM_ROLES];
    for (int role = 0; role < DIA_NORM_ROLES; role++) {
        views[role] = p->tensors[role];
        if (role < DIA_NORM_GAMMA)
            dia_narrow(&views[role], 0, first, count, 1);
        job.tensors[role] = &views[role];
        data[role] = views[role].data;
    }
    dia_norm_plan plan;
    dia_norm_prepare(&plan, &job, p->kernels);
    plan.count = ROWS;
    dia_norm_run(&plan, data, NULL, guarded_bytes((size_t)dia_norm_scratch(&plan, 1)));
}

/* Shards that are single, uneven and empty. */
static const int64_t CUTS[] = {0, 1, ROWS, ROWS};

static void reduce_shards(const problem *p, unsigned stage, dia_norm_role first_role) {
    double *first = values_of(p, first_role), *second = values_of(p, first_role + 1), merged[2][CHANNELS] = {{0}};
    for (int i = 0; i + 1 < DIA_COUNT_OF(CUTS); i++) {
        run_shard(p, stage, CUTS[i], CUTS[i + 1] - CUTS[i]);
        for (int c = 0; c < CHANNELS; c++)
            if (stage == DIA_NORM_STATISTICS) {
                dia_norm_merge((double)CUTS[i], &merged[0][c], &merged[1][c], (double)(CUTS[i + 1] - CUTS[i]), first[c],
                               second[c]);
            } else {
                merged[0][c] += first[c];
                merged[1][c] += second[c];
            }
    }
    for (int c = 0; c < CHANNELS; c++) {
        first[c] = merged[0][c];
        second[c] = merged[1][c];
    }
}

static void check_channel(const problem *p, int c) {
    const float *x = p->tensors[DIA_NORM_X].data, *dy = p->tensors[DIA_NORM_DY].data,
                *dx = p->tensors[DIA_NORM_OUT].data;
    double mean = 0, square = 0, dgamma = 0, dbeta = 0, normalised[ROWS], g[ROWS],
           gamma = values_of(p, DIA_NORM_GAMMA)[c];
    for (int i = 0; i < ROWS; i++) {
        mean += (double)x[i * CHANNELS + c] / ROWS;
        square += pow(x[i * CHANNELS + c], 2) / ROWS;
    }
    double deviation = sqrt(square - mean * mean + 1e-5);
    for (int i = 0; i < ROWS; i++) {
        normalised[i] = (x[i * CHANNELS + c] - mean) / deviation;
        double v = gamma * normalised[i] + values_of(p, DIA_NORM_BETA)[c];
        g[i] = dy[i * CHANNELS + c] * (v <= p->rectifier.low || v >= p->rectifier.high ? 0
                                       : v > 0                                         ? 1
                                                                                       : p->rectifier.slope);
        dbeta += g[i];
        dgamma += g[i] * normalised[i];
    }
    expect_close(values_of(p, DIA_NORM_DGAMMA)[c], dgamma, 1e-5, c);
    expect_close(values_of(p, DIA_NORM_DBETA)[c], dbeta, 1e-5, c);
    for (int i = 0; i < ROWS; i++)
        expect_close(dx[i * CHANNELS + c], gamma / deviation * (g[i] - (dbeta + normalised[i] * dgamma) / ROWS), 2e-6,
                     i);
}

static void check_shards(const dia_kernels *kernels, dia_rectifier rectifier) {
    begin_case("backward through a rectifier, in shards");
    problem p = random_problem(kernels, rectifier);
    reduce_shards(&p, DIA_NORM_STATISTICS, DIA_NORM_MEAN);
    reduce_shards(&p, DIA_NORM_SUMS, DIA_NORM_DGAMMA);
    for (int i = 0; i + 1 < DIA_COUNT_OF(CUTS); i++)
        run_shard(&p, DIA_NORM_GRADIENT, CUTS[i], CUTS[i + 1] - CUTS[i]);
    for (int c = 0; c < CHANNELS; c++)
        check_channel(&p, c);
}

KERNEL_CHECK(batch_norm_stages) {
    begin_case("shards [0], [2, 4, 6] and []");
    double mean = 0, variance = 0;
    dia_norm_merge(1, &mean, &variance, 3, 4, 8.0 / 3);
    dia_norm_merge(4, &mean, &variance, 0, 0, 0);
    expect_close(mean, 3, 0, 0);
    expect_close(variance, 5, 1e-15, 0);
    check_shards(kernels, (dia_rectifier){1, -1, 0.5});
    check_shards(kernels, (dia_rectifier){0.25, -INFINITY, INFINITY});
}
