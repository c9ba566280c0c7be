/* The arithmetic of each stage, in double for each channel, and its sharing among threads. */

#include "base/integers.h"
#include "base/parallel.h"
#include "cpu/batch_norm_block.h"

#include <math.h>
#include <string.h>

enum { REDUCING = DIA_NORM_STATISTICS | DIA_NORM_SUMS, MAPPING = DIA_NORM_NORMALISE | DIA_NORM_GRADIENT };

/* Floats serve while their squares and products stay this far from the ends of their range. */
static const double FLOAT_LIMIT = 0x1p100, FLOAT_ROOT_LIMIT = 0x1p50;

/* Sums about a pivot are taken again if taking the pivot out would cancel more than four bits. */
static const double CANCELLATION_LIMIT = 16;

/* Work on fewer elements is over before another thread has joined it. */
static const int64_t SMALLEST_SHARED = 1 << 15;

typedef struct workspace {
    dia_norm_block block;
    int64_t summing_block, mapping_block; /* whose terms for that stage are set, or -1 */
    /* What the reducing stage finds: mean and variance, or dbeta and dgamma. */
    alignas(DIA_ALIGNMENT) double found[2 * DIA_NORM_PITCH];
    double reciprocal[DIA_NORM_PITCH]; /* of the deviation */
    double loss[DIA_NORM_PITCH];       /* mean - CENTRE */
    double spare[3][DIA_NORM_PITCH];
} workspace;

typedef struct run_state {
    const dia_norm_plan *plan;
    void *const *data;
    workspace *workspaces;
    int64_t workers;
    double *partials; /* `found` of each task, if there are slices */
} run_state;

/* Of two lists, DIA_NORM_PITCH apart. */
static bool are_finite(const double *pairs, int64_t count) {
    bool is_finite = true;
    for (int64_t c = 0; c < count; c++)
        is_finite &= fabs(pairs[c] + pairs[DIA_NORM_PITCH + c]) < INFINITY;
    return is_finite;
}

/* The median of three values is seldom an outlier, and is the value itself if all are equal. */
static void choose_pivots(workspace *w, int64_t begin, int64_t end, double *pivots) {
    static const int64_t PERCENTS[] = {19, 53, 83};
    for (int i = 0; i < 3; i++)
        dia_norm_block_sample(&w->block, begin + (end - begin) * PERCENTS[i] / 100, w->spare[i]);
    for (int64_t c = 0; c < w->block.size; c++) {
        double a = w->spare[0][c], b = w->spare[1][c], third = w->spare[2][c];
        double low = a < b ? a : b, high = b < a ? a : b, raised = third > low ? third : low;
        /* Bits far below the spread would round every distance the same way, so they are dropped. */
        double coarse = (high - low) * 0x1p44;
        pivots[c] = ((raised < high ? raised : high) + coarse) - coarse;
    }
}

/* One pass sums the distances from a pivot, and their squares. That is as good as two passes if the
 * pivot is near the mean, which the sums themselves show. */
static void measure(workspace *w, int64_t begin, int64_t end) {
    dia_norm_block *block = &w->block;
    double *mean = w->found, *variance = w->found + DIA_NORM_PITCH, *pivots = w->loss;
    double weight = 1 / (double)((end - begin) * block->plan->repeat), epsilon = block->plan->epsilon;
    choose_pivots(w, begin, end, pivots);
    dia_norm_block_widen(block, false);
    for (bool is_centred = false;;) {
        dia_norm_block_set_term(block, DIA_TERM_CENTRE, pivots);
        dia_norm_block_sum(block, DIA_PASS_MOMENTS, begin, end);
        double *squares = block->totals + DIA_NORM_PITCH;
        for (int64_t c = 0; c < block->size; c++) {
            double offset = block->totals[c] * weight;
            squares[c] *= weight;
            mean[c] = pivots[c] + offset;
            variance[c] = squares[c] - offset * offset;
        }
        bool is_in_range = true, cancels = false;
        for (int64_t c = 0; c < block->size; c++) {
            is_in_range &= (squares[c] < FLOAT_LIMIT) & (squares[c] + epsilon > 1 / FLOAT_LIMIT);
            cancels |= squares[c] > CANCELLATION_LIMIT * variance[c];
        }
        if (!is_in_range && !block->is_wide) {
            dia_norm_block_widen(block, true);
            continue;
        }
        if (!cancels)
            return;
        for (int64_t c = 0; c < block->size; c++) {
            pivots[c] = block->is_wide ? mean[c] : (float)mean[c];
            variance[c] = variance[c] < 0 ? 0 : variance[c];
        }
        if (is_centred)
            return;
        is_centred = true;
    }
}

/* Sets CENTRE, SCALE and SHIFT. The mean is subtracted before scaling, and SHIFT restores what
 * rounding it lost. */
static void set_affine_terms(workspace *w, bool is_wide) {
    dia_norm_block *block = &w->block;
    const dia_norm_plan *plan = block->plan;
    double *scale = w->spare[0], *shift = w->spare[1], *reciprocal = w->reciprocal, *loss = w->loss;
    const double *mean = w->found, *variance = w->found + DIA_NORM_PITCH, epsilon = plan->epsilon;
    const int64_t size = block->size;
    if (!(plan->stages & DIA_NORM_STATISTICS)) {
        dia_norm_block_read(block, DIA_NORM_MEAN, 0, loss);
        dia_norm_block_read(block, DIA_NORM_VAR, 1, reciprocal);
        mean = loss;
        variance = reciprocal;
    }
    dia_norm_block_read(block, DIA_NORM_GAMMA, 1, scale);
    dia_norm_block_read(block, DIA_NORM_BETA, 0, shift);
    for (int64_t c = 0; c < size; c++) {
        reciprocal[c] = 1 / sqrt(variance[c] + epsilon);
        scale[c] *= reciprocal[c];
    }
    for (int64_t c = 0; c < size && !is_wide; c++)
        is_wide = !(reciprocal[c] < FLOAT_ROOT_LIMIT && reciprocal[c] > 1 / FLOAT_ROOT_LIMIT &&
                    fabs(mean[c]) + fabs(scale[c]) + fabs(shift[c]) < FLOAT_LIMIT);
    dia_norm_block_widen(block, is_wide);
    dia_norm_block_set_term(block, DIA_TERM_CENTRE, mean);
    if (block->is_wide)
        memset(loss, 0, (size_t)size * sizeof *loss);
    else
        for (int64_t c = 0; c < size; c++) {
            loss[c] = mean[c] - (float)mean[c];
            shift[c] -= loss[c] * scale[c];
        }

    dia_norm_block_set_term(block, DIA_TERM_SCALE, scale);
    dia_norm_block_set_term(block, DIA_TERM_SHIFT, shift);
}

/* With two values to a channel, dx is only what is left when its terms all but cancel. */
static bool gradient_cancels(const dia_norm_plan *plan) {
    return plan->count == 2 && !plan->has_stored_statistics;
}

static void sum_gradients(workspace *w, int64_t index, int64_t begin, int64_t end) {
    dia_norm_block *block = &w->block;
    if (w->summing_block != index)
        set_affine_terms(w, gradient_cancels(block->plan));
    w->summing_block = index;
    dia_norm_block_sum(block, DIA_PASS_GRADIENT_SUMS, begin, end);
    if (!block->is_wide && !are_finite(block->totals, block->size)) {
        w->summing_block = -1;
        set_affine_terms(w, true);
        dia_norm_block_sum(block, DIA_PASS_GRADIENT_SUMS, begin, end);
    }
    for (int64_t c = 0; c < block->size; c++) {
        w->found[c] = block->totals[c];
        w->found[DIA_NORM_PITCH + c] =
            (block->totals[DIA_NORM_PITCH + c] - w->loss[c] * block->totals[c]) * w->reciprocal[c];
    }
}

/* dx = gamma r (dy - dbeta / n - (x - mean) r dgamma / n), where r is the reciprocal of the deviation. */
static void set_gradient_terms(workspace *w) {
    dia_norm_block *block = &w->block;
    const dia_norm_plan *plan = block->plan;
    double *drift = w->spare[0], *tilt = w->spare[1], weight = 1 / plan->count;

    for (int64_t c = 0; c < block->size; c++) {
        tilt[c] = plan->has_stored_statistics ? 0 : w->found[DIA_NORM_PITCH + c] * weight * w->reciprocal[c];
        drift[c] = plan->has_stored_statistics ? 0 : w->found[c] * weight - w->loss[c] * tilt[c];
    }
    dia_norm_block_set_term(block, DIA_TERM_DRIFT, drift);
    dia_norm_block_set_term(block, DIA_TERM_TILT, tilt);
}

/* Then dx is dy times SCALE, and x need not be read. */
static bool only_scales(const dia_norm_plan *plan) {
    return plan->stages & DIA_NORM_GRADIENT && plan->has_stored_statistics && !plan->rectifies;
}

/* The terms that go beyond set_affine_terms(). */
static void set_mapping_terms(workspace *w) {
    if (only_scales(w->block.plan)) {
        memset(w->spare[0], 0, (size_t)w->block.size * sizeof(double));
        dia_norm_block_set_term(&w->block, DIA_TERM_CENTRE, w->spare[0]);
        dia_norm_block_set_term(&w->block, DIA_TERM_SHIFT, w->spare[0]);
    } else if (w->block.plan->stages & DIA_NORM_GRADIENT) {
        set_gradient_terms(w);
    }
}

static void reduce(workspace *w, int64_t block, int64_t begin, int64_t end) {
    if (begin == end)
        for (int64_t half = 0; half < 2; half++)
            memset(w->found + half * DIA_NORM_PITCH, 0, (size_t)w->block.size * sizeof(double));
    else if (w->block.plan->stages & DIA_NORM_STATISTICS)
        measure(w, begin, end);
    else
        sum_gradients(w, block, begin, end);
}

static void publish(const workspace *w) {
    bool is_forward = w->block.plan->stages & DIA_NORM_STATISTICS;
    dia_norm_block_write(&w->block, is_forward ? DIA_NORM_MEAN : DIA_NORM_DBETA, w->found);
    dia_norm_block_write(&w->block, is_forward ? DIA_NORM_VAR : DIA_NORM_DGAMMA, w->found + DIA_NORM_PITCH);
}

static void map(workspace *w, int64_t begin, int64_t end) {
    const dia_norm_plan *plan = w->block.plan;
    bool is_affine = plan->stages & DIA_NORM_NORMALISE || only_scales(plan);
    dia_norm_block_map(&w->block, is_affine ? DIA_PASS_NORMALISE : DIA_PASS_GRADIENT,
                       only_scales(plan) ? DIA_NORM_DY : DIA_NORM_X, begin, end);
}

static int64_t slice_start(const dia_norm_plan *plan, int64_t slice) {
    return plan->position_count * slice / plan->slices;
}

/* Both stages of a block that has one slice. */
static void block_task(void *context, int64_t index, int worker) {
    const run_state *run = context;
    const dia_norm_plan *plan = run->plan;
    workspace *w = &run->workspaces[worker];
    dia_norm_block_begin(&w->block, plan, run->data, index);
    reduce(w, index, 0, plan->position_count);
    publish(w);
    if (!(plan->stages & MAPPING) || !plan->position_count)
        return;
    if (plan->stages & DIA_NORM_STATISTICS)
        set_affine_terms(w, false);
    set_mapping_terms(w);
    map(w, 0, plan->position_count);
}

/* A thread keeps to a slice, so that threads share no rows: prefetchers would fight over their ends. In a backward
 * pass by row it keeps to a block, whose many terms it then sets once. */
static void split_task(const dia_norm_plan *plan, int64_t task, int64_t *block, int64_t *slice) {
    bool keeps_block = plan->is_by_row && plan->stages & DIA_NORM_SUMS;
    *block = keeps_block ? task / plan->slices : task % plan->blocks;
    *slice = keeps_block ? task % plan->slices : task / plan->blocks;
}

static double *partial_of(const run_state *run, int64_t block, int64_t slice, int64_t half) {
    const dia_norm_plan *plan = run->plan;
    int64_t pitch = dia_round_up(plan->block_size, DIA_ALIGNMENT / sizeof(double));
    return run->partials + ((block * plan->slices + slice) * 2 + half) * pitch;
}

/* A thread reduces its share of the tasks from the last to the first. It then begins with what the step before left
 * in its caches, and ends with what the mapping stage begins with. */
static int64_t turned(const run_state *run, int64_t index) {
    int64_t tasks = run->plan->blocks * run->plan->slices, shares = dia_min(run->workers, tasks);
    int64_t share = ((index + 1) * shares - 1) / tasks;
    return tasks * share / shares + tasks * (share + 1) / shares - 1 - index;
}

static void reducing_task(void *context, int64_t index, int worker) {
    const run_state *run = context;
    const dia_norm_plan *plan = run->plan;
    workspace *w = &run->workspaces[worker];
    int64_t block, slice;
    split_task(plan, turned(run, index), &block, &slice);
    dia_norm_block_begin(&w->block, plan, run->data, block);
    reduce(w, block, slice_start(plan, slice), slice_start(plan, slice + 1));
    for (int64_t half = 0; half < 2; half++)
        memcpy(partial_of(run, block, slice, half), w->found + half * DIA_NORM_PITCH,
               (size_t)w->block.size * sizeof(double));
}

static void load_partial(const run_state *run, workspace *w, int64_t block) {
    for (int64_t half = 0; half < 2; half++)
        memcpy(w->found + half * DIA_NORM_PITCH, partial_of(run, block, 0, half),
               (size_t)w->block.size * sizeof(double));
}

/* Merges a block's slices, in order, into its first. */
static void merge(const run_state *run, int64_t block) {
    const dia_norm_plan *plan = run->plan;
    workspace *w = run->workspaces;
    dia_norm_block_begin(&w->block, plan, run->data, block);
    double *first = partial_of(run, block, 0, 0), *second = partial_of(run, block, 0, 1);
    for (int64_t slice = 1; slice < plan->slices; slice++) {
        const double *other_first = partial_of(run, block, slice, 0), *other_second = partial_of(run, block, slice, 1);
        double count = (double)slice_start(plan, slice), other_count = (double)slice_start(plan, slice + 1) - count;
        if (plan->stages & DIA_NORM_STATISTICS)
            for (int64_t c = 0; c < w->block.size; c++)
                dia_norm_merge(count, &first[c], &second[c], other_count, other_first[c], other_second[c]);
        else
            for (int64_t c = 0; c < w->block.size; c++) {
                first[c] += other_first[c];
                second[c] += other_second[c];
            }
    }
    load_partial(run, w, block);
    publish(w);
}

static void read_sums(workspace *w) {
    dia_norm_block_read(&w->block, DIA_NORM_DBETA, 0, w->found);
    dia_norm_block_read(&w->block, DIA_NORM_DGAMMA, 0, w->found + DIA_NORM_PITCH);
}

static void mapping_task(void *context, int64_t index, int worker) {
    const run_state *run = context;
    const dia_norm_plan *plan = run->plan;
    workspace *w = &run->workspaces[worker];
    int64_t block, slice;
    split_task(plan, index, &block, &slice);
    if (w->mapping_block != block) {
        w->mapping_block = block;
        dia_norm_block_begin(&w->block, plan, run->data, block);
        if (plan->stages & REDUCING)
            load_partial(run, w, block);
        else if (plan->stages & DIA_NORM_GRADIENT)
            read_sums(w);
        bool overflows = plan->stages & DIA_NORM_GRADIENT && !are_finite(w->found, w->block.size);
        if (w->summing_block != block || overflows)
            set_affine_terms(w, overflows || (plan->stages & DIA_NORM_GRADIENT && gradient_cancels(plan)));
        w->summing_block = -1;
        set_mapping_terms(w);
    }
    map(w, slice_start(plan, slice), slice_start(plan, slice + 1));
}

static int64_t worker_count(const dia_norm_plan *plan, int threads) {
    int64_t tasks = plan->blocks * plan->slices;
    int64_t depth = plan->position_count * plan->repeat + 32; /* a channel costs about that many elements */
    bool is_small = dia_saturating_mul(plan->blocks * plan->block_size, depth) < SMALLEST_SHARED;
    return is_small || tasks < 2 ? 1 : threads;
}

int64_t dia_norm_scratch(const dia_norm_plan *plan, int threads) {
    int64_t partials = plan->slices > 1 && plan->stages & REDUCING ? plan->blocks * plan->slices : 0;
    return worker_count(plan, threads) * (int64_t)sizeof(workspace) +
           partials * 2 * dia_round_up(plan->block_size * (int64_t)sizeof(double), DIA_ALIGNMENT);
}

void dia_norm_run(const dia_norm_plan *plan, void *const *data, dia_pool *pool, void *scratch) {
    int64_t workers = worker_count(plan, dia_pool_threads(pool)), tasks = plan->blocks * plan->slices;
    run_state run = {plan, data, scratch, workers, (double *)((workspace *)scratch + workers)};
    pool = workers > 1 ? pool : NULL;
    for (int64_t i = 0; i < workers; i++)
        run.workspaces[i].summing_block = run.workspaces[i].mapping_block = -1;
    if (plan->stages & REDUCING && plan->slices == 1) {
        dia_parallel_for(pool, tasks, block_task, &run);
        return;
    }
    if (plan->stages & REDUCING) {
        dia_parallel_for(pool, tasks, reducing_task, &run);
        for (int64_t block = 0; block < plan->blocks; block++)
            merge(&run, block);
    }
    if (!(plan->stages & MAPPING) || !plan->position_count)
        return;
    dia_parallel_for(pool, tasks, mapping_task, &run);
}
