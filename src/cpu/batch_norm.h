#ifndef DIA_CPU_BATCH_NORM_H
#define DIA_CPU_BATCH_NORM_H

/* BatchNorm on any views, in stages. Training is STATISTICS then NORMALISE, and its backward SUMS then
 * GRADIENT. Asked for together, a pair finishes each block of channels while that is in the cache.
 * Run apart, with f64 tensors between them, they leave room to merge the results of several ranks. */

#include "base/moments.h"
#include "cpu/kernels/kernels.h"
#include "graph/chain.h"

#include <diabolo/pool.h>

typedef enum dia_norm_role {
    /* These three have one shape. `out` is y or dx, and may be the same view as x or dy. */
    DIA_NORM_X = DIA_SHEET_X,
    DIA_NORM_DY = DIA_SHEET_DY,
    DIA_NORM_OUT = DIA_SHEET_OUT,
    /* The rest have the spanned axes' sizes, or x's rank with 1 elsewhere. */
    DIA_NORM_GAMMA, /* 1 if absent */
    DIA_NORM_BETA,  /* 0 if absent; backward reads it only for a rectifier */
    DIA_NORM_MEAN,
    DIA_NORM_VAR, /* biased */
    DIA_NORM_DGAMMA,
    DIA_NORM_DBETA,
    DIA_NORM_ROLES
} dia_norm_role;

/* A stage reads from its tensors what no stage of the same job computes. Results that are absent are
 * not written. Those of an empty batch are 0. */
enum {
    DIA_NORM_STATISTICS = 1, /* x -> mean, var */
    DIA_NORM_NORMALISE = 2,  /* x, mean, var, gamma, beta -> out */
    DIA_NORM_SUMS = 4,       /* x, dy, mean, var -> dgamma, dbeta */
    DIA_NORM_GRADIENT = 8    /* x, dy, mean, var, gamma, dgamma, dbeta -> out */
};

/* Arguments are trusted: tensors are valid floats of any strides, and only their layouts are kept. */
typedef struct dia_norm_job {
    const dia_tensor *tensors[DIA_NORM_ROLES]; /* NULL where absent */
    unsigned axes;                             /* bit i: the parameters span axis i */
    unsigned stages;                           /* one, or a forward or backward pair */
    double epsilon;
    bool has_stored_statistics;     /* GRADIENT treats them as constants, and needs no sums */
    const dia_rectifier *rectifier; /* follows NORMALISE, and dy is then the gradient of its result */
} dia_norm_job;

typedef struct dia_norm_axis {
    int64_t size, steps[DIA_NORM_ROLES];
} dia_norm_axis;

typedef struct dia_norm_nest {
    int rank; /* at least 1 */
    dia_norm_axis axes[DIA_MAX_RANK];
} dia_norm_nest;

/* How a job is walked and cut, which follows from its layouts and never from the thread count. It is
 * plain data without pointers to the job, so it can be a step's params. */
typedef struct dia_norm_plan {
    /* The values of a channel that GRADIENT's sums came from. Set it anew if they span several ranks. */
    double count;

    const dia_kernels *kernels;
    unsigned stages;
    double epsilon;
    bool has_stored_statistics, rectifies;
    dia_rectifier rectifier;
    dia_dtype dtypes[DIA_NORM_ROLES]; /* 0 where absent */
    int64_t starts[DIA_NORM_ROLES];   /* where the walk begins, once x's negative strides are turned */

    /* A block is up to `block_size` channels along the last axis of `channels`, and a slice a range
     * of `positions`. A sheet is a block by a run along the last axis of `positions`. */
    dia_norm_nest channels, positions;
    int64_t position_count, block_size, blocks_per_line, blocks, slices;

    /* By row, a sheet has a row for each channel. Otherwise it has `repeat` adjacent columns for each
     * channel, and that `fold` times over, since rows too narrow for vectors are joined. */
    bool is_by_row, is_periodic, is_streaming;
    int64_t repeat, fold;
    int64_t row_steps[DIA_SHEET_OPERANDS], column_steps[DIA_SHEET_OPERANDS];
} dia_norm_plan;

/* Whether a link is a Relu, Clip or LeakyRelu, which a job can take on. */
bool dia_rectifier_of(const dia_link *link, dia_rectifier *rectifier);

void dia_norm_prepare(dia_norm_plan *plan, const dia_norm_job *job, const dia_kernels *kernels);

/* Bytes of scratch for a pool of `threads`. It has a bound that no shape passes. */
int64_t dia_norm_scratch(const dia_norm_plan *plan, int threads);

/* `data` is each tensor's first element, by role. `scratch` is aligned to DIA_ALIGNMENT. */
void dia_norm_run(const dia_norm_plan *plan, void *const *data, dia_pool *pool, void *scratch);

#endif
