/* Turns a job's views into a loop nest with long vector runs, and cuts it into tasks. */

#include "cpu/batch_norm.h"

#include "tensor/view.h"

#include <math.h>

/* In elements of x, but for the last three. */
enum {
    SHORTEST_PIECE = 64, /* of a block that lies together, and of a folded row */
    STREAM_PIECE = 2048, /* that lets the hardware prefetcher get going */
    LONGEST_PIECE = 1 << 16,
    SMALLEST_TASK = 1 << 14,
    SLICE_DEPTH = 512, /* values of each channel that pay for a slice's work per channel */
    MANY_RUNS = 24,    /* that pay for repeating the terms */
    ENOUGH_BLOCKS = 16,
    MANY_TASKS = 64
};

/* An output that, with the inputs that are read again, is larger than this would push them, or itself, out of the
 * last-level cache. */
static const int64_t STREAMING_BYTES = INT64_C(24) << 20;

typedef struct sorted_axes {
    int rank;
    dia_norm_axis axes[DIA_MAX_RANK];
    bool is_spanned[DIA_MAX_RANK];
} sorted_axes;

static dia_norm_axis axis_of(dia_norm_plan *plan, const dia_norm_job *job, int axis) {
    const dia_tensor *x = job->tensors[DIA_NORM_X];
    dia_norm_axis result = {.size = x->shape[axis]};
    int spanned_before = __builtin_popcount(job->axes & ((1U << axis) - 1));
    for (int role = 0; role < (job->axes >> axis & 1 ? DIA_NORM_ROLES : DIA_SHEET_OPERANDS); role++) {
        const dia_tensor *tensor = job->tensors[role];
        int64_t step = tensor && result.size ? tensor->strides[tensor->rank == x->rank ? axis : spanned_before] : 0;
        result.steps[role] = x->strides[axis] < 0 ? -step : step;
        plan->starts[role] += x->strides[axis] < 0 ? (result.size - 1) * step : 0;
    }
    return result;
}

/* Whether the first `roles` tensors go on from the end of `inner` with the next step of `outer`. */
static bool continues(const dia_norm_axis *outer, const dia_norm_axis *inner, int roles) {
    for (int role = 0; role < roles; role++)
        if (outer->steps[role] != inner->steps[role] * inner->size)
            return false;
    return true;
}

static sorted_axes sort_and_merge(dia_norm_plan *plan, const dia_norm_job *job) {
    const dia_tensor *x = job->tensors[DIA_NORM_X];
    int order[DIA_MAX_RANK];
    dia_memory_order(x, order);
    sorted_axes sorted;
    sorted.rank = 0;
    for (int i = 0; i < x->rank; i++) {
        if (x->shape[order[i]] == 1)
            continue;
        dia_norm_axis axis = axis_of(plan, job, order[i]);
        bool is_spanned = job->axes >> order[i] & 1;
        int last = sorted.rank - 1;
        if (last >= 0 && sorted.is_spanned[last] == is_spanned && continues(&sorted.axes[last], &axis, DIA_NORM_ROLES))
            axis.size *= sorted.axes[--sorted.rank].size;
        sorted.is_spanned[sorted.rank] = is_spanned;
        sorted.axes[sorted.rank++] = axis;
    }
    return sorted;
}

/* The axis that blocks are cut from: the fastest spanned one, unless another must serve because
 * only a few elements lie between two steps of it. -1 if no axis is spanned. */
static int block_axis(const sorted_axes *sorted) {
    int chosen = -1;
    int64_t piece = 1;
    for (int i = sorted->rank - 1; i >= 0 && (chosen < 0 || piece < SHORTEST_PIECE); i--) {
        if (sorted->is_spanned[i] && (chosen < 0 || sorted->axes[i].size > sorted->axes[chosen].size))
            chosen = i;
        else if (sorted->is_spanned[i])
            continue;
        piece *= sorted->axes[i].size;
    }
    return chosen;
}

static dia_norm_axis *last_of(dia_norm_nest *nest) {
    if (!nest->rank)
        nest->axes[nest->rank++] = (dia_norm_axis){.size = 1};
    return &nest->axes[nest->rank - 1];
}

static int64_t count_of(const dia_norm_nest *nest, int rank) {
    int64_t count = 1;
    for (int i = 0; i < rank; i++)
        count *= nest->axes[i].size;
    return count;
}

/* A sheet runs along positions if those are the fastest in x, unless they are too short for whole
 * vectors to prevail. Then it runs across channels, whose terms are repeated. */
static void orient(dia_norm_plan *plan, const sorted_axes *sorted) {
    int across = block_axis(sorted), fastest = sorted->rank - 1;
    for (int i = 0; i < sorted->rank; i++) {
        dia_norm_nest *nest = sorted->is_spanned[i] ? &plan->channels : &plan->positions;
        if (i != across)
            nest->axes[nest->rank++] = sorted->axes[i];
    }
    if (across >= 0)
        plan->channels.axes[plan->channels.rank++] = sorted->axes[across];
    const dia_norm_axis *channel = last_of(&plan->channels), run = *last_of(&plan->positions);
    int64_t runs = count_of(&plan->positions, plan->positions.rank - 1);
    bool has_runs = fastest >= 0 && !sorted->is_spanned[fastest];
    bool is_short = run.size < plan->kernels->lanes || (run.size < SHORTEST_PIECE / 2 && runs >= MANY_RUNS);
    bool repeats = has_runs && is_short && run.size && across >= 0 && continues(channel, &run, DIA_SHEET_OPERANDS);
    plan->repeat = repeats ? run.size : 1;
    plan->positions.rank -= repeats;
    plan->is_by_row = has_runs && !repeats;
    const dia_norm_axis *along = last_of(&plan->positions);
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++) {
        plan->row_steps[i] = plan->is_by_row ? channel->steps[i] : along->steps[i];
        plan->column_steps[i] = has_runs ? run.steps[i] : channel->steps[i];
    }
    plan->position_count = count_of(&plan->positions, plan->positions.rank);
    plan->count = (double)(plan->position_count * plan->repeat);
}

static void set_blocks(dia_norm_plan *plan, int64_t most_channels) {
    int64_t line = last_of(&plan->channels)->size;
    plan->blocks_per_line = dia_ceil_div(line, most_channels);
    plan->block_size = dia_max(dia_min(most_channels, line), 1);
    plan->blocks = plan->blocks_per_line * count_of(&plan->channels, plan->channels.rank - 1);
}

/* A power of two, which most thread counts share evenly. The first few slices may be shallow, since
 * they gain the most. Without any, a block goes through both stages while it is in the cache. */
static void set_slices(dia_norm_plan *plan) {
    int64_t depth = plan->position_count * plan->repeat;
    for (plan->slices = 1; plan->blocks < ENOUGH_BLOCKS && plan->blocks * plan->slices < MANY_TASKS;
         plan->slices *= 2) {
        int64_t tasks = plan->blocks * plan->slices, halved = depth / (2 * plan->slices);
        if (halved < dia_min(SLICE_DEPTH, 32 * tasks * tasks) || halved * plan->block_size < SMALLEST_TASK)
            return;
    }
}

/* Long pieces matter more than finishing a block in the cache: each begins with the prefetcher idle. */
static void cut_rows(dia_norm_plan *plan) {
    int64_t line = dia_max(last_of(&plan->channels)->size, 1), run = dia_max(last_of(&plan->positions)->size, 1);
    int64_t share = run < STREAM_PIECE ? line * plan->position_count / ENOUGH_BLOCKS : 0;
    int64_t wanted = dia_ceil_div(dia_clamp(share, SMALLEST_TASK, LONGEST_PIECE), run);
    /* An operand that runs across channels is transposed in squares of a cache line. */
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++)
        if (dia_abs(plan->row_steps[i]) < dia_abs(plan->column_steps[i]))
            wanted = dia_max(wanted, 32);
    /* Blocks of one size, in a number that threads can share evenly. */
    int64_t blocks = dia_ceil_div(line, dia_min(wanted, DIA_NORM_HEIGHT));
    set_blocks(plan, dia_ceil_div(line, blocks + (blocks > 1 && blocks % 2)));
}

/* Whole rows stream best. A row that is too wide is cut between cache lines. */
static void cut_columns(dia_norm_plan *plan) {
    int64_t most = DIA_NORM_WIDTH / plan->repeat;
    int64_t unit = DIA_NORM_MARGIN / dia_min(plan->repeat & -plan->repeat, DIA_NORM_MARGIN);
    set_blocks(plan, most > unit && most < last_of(&plan->channels)->size ? most - most % unit : most);
}

/* Rows without gaps are joined until they are whole vectors, and enough of them to overlap their sums. */
static void fold_rows(dia_norm_plan *plan) {
    int64_t width = plan->block_size * plan->repeat, lanes = plan->kernels->lanes;
    plan->is_periodic = plan->blocks_per_line == 1;
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++)
        plan->is_periodic &= plan->row_steps[i] == plan->column_steps[i] * width;
    if (!plan->is_periodic)
        return;
    int64_t most = dia_min(DIA_NORM_WIDTH / width, last_of(&plan->positions)->size);
    while (2 * plan->fold <= most && (plan->fold * width < 4 * SHORTEST_PIECE || plan->fold * width % lanes))
        plan->fold *= 2;
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++)
        plan->row_steps[i] *= plan->fold;
}

bool dia_rectifier_of(const dia_link *link, dia_rectifier *rectifier) {
    bool is_leaky = link->function == DIA_FN_LEAKY_RELU;
    *rectifier =
        is_leaky ? (dia_rectifier){link->alpha, -INFINITY, INFINITY} : (dia_rectifier){1, link->alpha, link->beta};
    return is_leaky || (link->function == DIA_FN_CLIP && link->alpha <= link->beta);
}

void dia_norm_prepare(dia_norm_plan *plan, const dia_norm_job *job, const dia_kernels *kernels) {
    *plan = (dia_norm_plan){
        .kernels = kernels,
        .stages = job->stages,
        .epsilon = job->epsilon,
        .has_stored_statistics = job->has_stored_statistics,
        .rectifies = job->rectifier != NULL,
        .rectifier = job->rectifier ? *job->rectifier : (dia_rectifier){0},
        .fold = 1,
    };
    for (int role = 0; role < DIA_NORM_ROLES; role++)
        plan->dtypes[role] = job->tensors[role] ? job->tensors[role]->dtype : 0;
    sorted_axes sorted = sort_and_merge(plan, job);
    orient(plan, &sorted);
    if (plan->is_by_row) {
        cut_rows(plan);
    } else {
        cut_columns(plan);
        fold_rows(plan);
    }
    set_slices(plan);
    const dia_tensor *out = job->tensors[DIA_NORM_OUT];
    bool has_long_runs = plan->is_by_row ? last_of(&plan->positions)->size >= STREAM_PIECE : plan->is_periodic;
    int64_t tensors = 1 + (plan->stages & DIA_NORM_STATISTICS ? 1 : plan->stages & DIA_NORM_SUMS ? 2 : 0);
    plan->is_streaming = out && has_long_runs && (int64_t)dia_tensor_bytes(out) > STREAMING_BYTES / tensors;
}
