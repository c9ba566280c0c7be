/* Where a sample's gradient depends on sums over that sample, a first pass measures them. */

#include "train/loss.h"

#include "base/float_mode.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct tally {
    double sum;
    int64_t counted; /* elements */
    int64_t fault;   /* the offset of a target that is out of range, or -1 */
} tally;

enum { Z, T, W, GRADIENT, ARRAYS };

typedef struct run {
    const dia_loss_plan *plan;
    const dia_loss_job *job;
    dia_tensor target; /* dense, and float32 unless it holds labels */
    tally *tallies;    /* for each piece */
    float *overlaps;   /* two for each piece and class */
    float *scales;     /* for each sample */
    float *slopes;     /* two for each sample and class */
    float *arrays;     /* for each thread */
    bool is_measuring;
} run;

static bool is_dice(const dia_loss_plan *plan) {
    return plan->options->kind == DIA_LOSS_DICE;
}

static int64_t array_floats(const dia_loss_plan *plan) {
    return dia_round_up(plan->classes * plan->width, DIA_ALIGNMENT / sizeof(float));
}

static void *take(char *scratch, size_t *used, int64_t count, size_t item_size) {
    size_t start = *used;
    *used += (size_t)dia_round_up(count * (int64_t)item_size, DIA_ALIGNMENT);
    return scratch ? scratch + start : NULL;
}

static size_t lay_out(run *r, char *scratch, int threads) {
    const dia_loss_plan *plan = r->plan;
    const dia_tensor *given = &plan->target;
    int64_t pieces = plan->samples * plan->pieces, pairs = is_dice(plan) ? 2 * plan->classes : 0;
    size_t used = 0;
    r->tallies = take(scratch, &used, pieces, sizeof(tally));
    r->overlaps = take(scratch, &used, pieces * pairs, sizeof(float));
    r->scales = take(scratch, &used, pieces ? plan->samples : 0, sizeof(float));
    r->slopes = take(scratch, &used, pieces ? plan->samples * pairs : 0, sizeof(float));
    r->arrays = take(scratch, &used, pieces ? array_floats(plan) * ARRAYS * threads : 0, sizeof(float));
    r->target = dia_tensor_dense(plan->has_labels ? given->dtype : DIA_F32, given->rank, given->shape, given->data);
    if (r->target.dtype != given->dtype || !dia_is_dense(given, NULL))
        r->target.data = take(scratch, &used, dia_tensor_count(given), dia_dtype_size(r->target.dtype));
    return used;
}

size_t dia_loss_scratch(const dia_loss_plan *plan, int threads) {
    return lay_out(&(run){plan}, NULL, threads);
}

/* Dice weighs its classes once they are summed. */
static const float *position_weights(const dia_loss_plan *plan) {
    return plan->options->class_weight_count && !is_dice(plan) ? plan->options->class_weights : NULL;
}

static double ignored_value(const dia_loss_plan *plan) {
    return plan->options->has_ignored_label ? (double)plan->options->ignored_label : NAN;
}

static void spread_labels(const run *r, int64_t start, int64_t count, float *t, float *w, tally *result) {
    const dia_loss_plan *plan = r->plan;
    const float *weights = position_weights(plan);
    double ignored = ignored_value(plan);
    memset(t, 0, (size_t)(plan->classes * count) * sizeof *t);
    for (int64_t c = 0; c < plan->classes; c++)
        for (int64_t i = 0; i < count; i++)
            w[c * count + i] = weights ? weights[c] : 1;
    for (int64_t i = count - 1; i >= 0; i--) {
        double label = dia_get_real(&r->target, start + i);
        if (label == ignored) {
            for (int64_t c = 0; c < plan->classes; c++)
                w[c * count + i] = 0;
            result->counted -= plan->classes;
        } else if (label >= 0 && label < (double)plan->classes && label == (double)(int64_t)label) {
            t[(int64_t)label * count + i] = 1;
        } else {
            result->fault = start + i;
        }
    }
}

static void gather_shares(const run *r, int64_t start, int64_t count, float *t, float *w, tally *result) {
    const dia_loss_plan *plan = r->plan;
    const float *weights = position_weights(plan), *target = r->target.data, ignored = (float)ignored_value(plan);
    for (int64_t c = 0; c < plan->classes; c++) {
        float at_zero = weights ? weights[c] : 1, rise = weights && plan->classes == 1 ? weights[1] - at_zero : 0;
        for (int64_t i = 0; i < count; i++) {
            int64_t offset = start + c * plan->class_step + i * plan->position_step;
            float share = target[offset];
            bool counts = share != ignored;
            if (counts && !(share >= 0 && share <= 1) && result->fault < 0)
                result->fault = offset;
            t[c * count + i] = counts ? share : 0;
            w[c * count + i] = counts ? at_zero + rise * share : 0;
            result->counted -= !counts;
        }
    }
}

static void run_piece(void *context, int64_t index, int worker) {
    const run *r = context;
    const dia_loss_plan *plan = r->plan;
    const dia_loss_job *job = r->job;
    int64_t per_line = plan->pieces / plan->lines, line = index / per_line, first = index % per_line * plan->width;
    int64_t sample = index / plan->pieces, classes = plan->classes, count = dia_min(plan->width, plan->length - first);
    int64_t start = line * plan->length * classes + first * plan->position_step;
    float *arrays[ARRAYS], *gradient = job->gradient && !r->is_measuring ? job->gradient + start : NULL;
    for (int i = 0; i < ARRAYS; i++)
        arrays[i] = r->arrays + ((int64_t)worker * ARRAYS + i) * array_floats(plan);
    dia_loss_block block = {
        plan->formula,       classes,   count,     count,
        job->output + start, arrays[T], arrays[W], classes == 1 && gradient ? gradient : arrays[GRADIENT],
        r->scales[sample]};
    tally *result = &r->tallies[index];
    *result = (tally){0, classes * count, -1};
    if (dia_is_regression(plan->options->kind))
        block.t = (const float *)r->target.data + start;
    else if (plan->has_labels)
        spread_labels(r, line * plan->length + first, count, arrays[T], arrays[W], result);
    else
        gather_shares(r, start, count, arrays[T], arrays[W], result);
    if (is_dice(plan)) {
        block.slopes = r->is_measuring ? NULL : r->slopes + 2 * classes * sample;
        block.overlaps = r->overlaps + 2 * classes * index;
    } else if (r->is_measuring) {
        return;
    }
    if (classes > 1) {
        dia_sheet from = {(float *)block.z, plan->class_step, plan->position_step};
        job->kernels->copy_sheet(&(dia_sheet){arrays[Z], count, 1}, &from, classes, count);
        block.z = arrays[Z];
    }
    result->sum = job->kernels->loss_block(&block);
    if (classes > 1 && gradient)
        job->kernels->copy_sheet(&(dia_sheet){gradient, plan->class_step, plan->position_step},
                                 &(dia_sheet){block.gradient, count, 1}, classes, count);
}

static dia_status run_pass(run *r, bool is_measuring, dia_error *error) {
    const dia_loss_plan *plan = r->plan;
    int64_t pieces = plan->samples * plan->pieces;
    r->is_measuring = is_measuring;
    dia_float_mode callers_mode = dia_float_mode_get();
    dia_float_mode_set(DIA_FLOAT_MODE_FLUSH);
    bool is_small = plan->samples * plan->lines * plan->length * plan->classes < 4096;
    dia_parallel_for(is_small ? NULL : r->job->pool, pieces, run_piece, r);
    dia_float_mode_set(callers_mode);
    for (int64_t i = 0; i < pieces; i++) {
        if (r->tallies[i].fault < 0)
            continue;
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "sample %" PRId64 " of the target holds %g, expected %s from 0 to %" PRId64 "%s",
                        i / plan->pieces, dia_get_real(&r->target, r->tallies[i].fault),
                        plan->has_labels ? "a whole label" : "a value", plan->has_labels ? plan->classes - 1 : 1,
                        plan->options->has_ignored_label ? ", or the ignored label" : "");
    }
    return DIA_OK;
}

/* A sample's share of the loss for each unit of its sum, when so many of its elements count. */
static double scale_of(const dia_loss_plan *plan, int64_t counted) {
    double terms = plan->formula == DIA_LOSS_SOFTMAX_ENTROPY ? (double)plan->classes : 1;
    return counted ? terms / ((double)counted * plan->batch) : 0;
}

static tally tally_sample(const run *r, int64_t sample) {
    tally total = {0};
    for (int64_t i = sample * r->plan->pieces; i < (sample + 1) * r->plan->pieces; i++) {
        total.sum += r->tallies[i].sum;
        total.counted += r->tallies[i].counted;
    }
    return total;
}

/* Sets the sample's slopes, and gives its share of the loss. */
static double conclude_dice(const run *r, int64_t sample) {
    const dia_loss_plan *plan = r->plan;
    int64_t classes = plan->classes;
    const float *weights = plan->options->class_weight_count && classes > 1 ? plan->options->class_weights : NULL;
    double total_weight = 0, loss = 0;
    for (int64_t c = 0; c < classes; c++)
        total_weight += weights ? weights[c] : 1;
    for (int64_t c = 0; c < classes; c++) {
        double above = 1, below = 1, share = (weights ? weights[c] : 1) / (total_weight * plan->batch);
        for (int64_t i = sample * plan->pieces; i < (sample + 1) * plan->pieces; i++) {
            above += 2.0 * r->overlaps[2 * (i * classes + c)];
            below += r->overlaps[2 * (i * classes + c) + 1];
        }
        loss += share * (1 - above / below);
        r->slopes[2 * (sample * classes + c)] = (float)(-2 * share / below);
        r->slopes[2 * (sample * classes + c) + 1] = (float)(share * above / (below * below));
    }
    return loss;
}

dia_status dia_run_loss(const dia_loss_plan *plan, const dia_loss_job *job, double *loss, dia_error *error) {
    *loss = 0;
    if (!plan->pieces)
        return DIA_OK;
    run r = {plan, job};
    lay_out(&r, job->scratch, dia_pool_threads(job->pool));
    if (r.target.data != plan->target.data)
        dia_convert(&r.target, &plan->target);
    for (int64_t s = 0; s < plan->samples; s++)
        r.scales[s] = is_dice(plan) ? 1 : (float)scale_of(plan, plan->lines * plan->length * plan->classes);
    if (is_dice(plan)) {
        DIA_TRY(run_pass(&r, true, error));
        for (int64_t s = 0; s < plan->samples; s++)
            *loss += conclude_dice(&r, s);
        return job->gradient ? run_pass(&r, false, error) : DIA_OK;
    }
    if (plan->options->has_ignored_label && job->gradient) {
        DIA_TRY(run_pass(&r, true, error));
        for (int64_t s = 0; s < plan->samples; s++)
            r.scales[s] = (float)scale_of(plan, tally_sample(&r, s).counted);
    }
    DIA_TRY(run_pass(&r, false, error));
    for (int64_t s = 0; s < plan->samples; s++) {
        tally total = tally_sample(&r, s);
        *loss += total.sum * scale_of(plan, total.counted);
    }
    return DIA_OK;
}
