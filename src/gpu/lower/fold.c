/* A fold is one step if its rows are short enough and many enough. Otherwise one step summarises parts of the rows,
 * another fold merges those summaries, and a last step maps. All of that follows from the shapes and the adapter's
 * kind, so results repeat bit for bit. */

#include "cpu/lowering_state.h"
#include "gpu/device.h"
#include "gpu/lower/fold_parts.h"

#include <string.h>

/* A thread's turns bound the rounding error of a sum. A fold with a map has more to gain from being one step. */
enum { PART_TURNS = 128, MOST_TURNS = 256, MOST_TURNS_WITH_MAP = 1024 };

/* In floats: the run that makes a load coalesce, one that is still worth following, and a tensor that stays cached. */
enum { CACHE_LINE = 32, SHORTEST_RUN = 8, SMALL_TENSOR = 1 << 16 };

typedef struct tuning {
    int threads, wanted_threads; /* in a workgroup, and in all */
    int least_turns;             /* of a part */
    int step_turns;              /* so many cost less than another step */
} tuning;

static const tuning HARDWARE = {128, 65536, 8, 32}, SOFTWARE = {32, 512, 64, 256};

dia_gpu_fold_operand *dia_gpu_fold_add(dia_gpu_fold *fold, dia_gpu_fold_role role, const char *name,
                                       dia_cpu_view view) {
    int i = 0;
    while (i < fold->operand_count && strcmp(fold->operands[i].name, name) != 0)
        i++;
    fold->operand_count += i == fold->operand_count;
    fold->operands[i] = (dia_gpu_fold_operand){name, role, view};
    return &fold->operands[i];
}

dia_gpu_fold_operand *dia_gpu_fold_number(dia_gpu_fold *fold, const char *name, double number) {
    dia_gpu_fold_operand *operand = dia_gpu_fold_add(fold, DIA_GPU_READ, name, (dia_cpu_view){0});
    operand->number = number;
    return operand;
}

void dia_gpu_fold_fuse(dia_lowering *lowering, dia_gpu_fold *fold, dia_cpu_view y) {
    static const char NAMES[DIA_MAX_OPERANDS][3] = {"y", "x1", "x2", "x3", "x4", "x5", "x6", "x7"};
    dia_cpu_view operands[DIA_MAX_OPERANDS] = {y};
    if (y.buffer)
        dia_lower_take_fusion(lowering, &fold->chain, operands);
    for (int i = 0; !i || i < fold->chain.operand_count; i++)
        dia_gpu_fold_add(fold, i ? DIA_GPU_READ : DIA_GPU_RESULT, NAMES[i], operands[i]);
}

/* Joins the axis to the index's fastest if all operands step evenly over both. */
static void add_axis(dia_gpu_fold_index *index, const dia_gpu_fold *f, int axis) {
    int64_t size = f->like.shape[axis], steps[DIA_GPU_FOLD_OPERANDS] = {0};
    bool joins = index->rank;
    for (int i = 0; i < f->operand_count; i++) {
        steps[i] = dia_broadcast(&f->operands[i].view.tensor, &f->like).strides[axis];
        joins = joins && index->steps[index->rank - 1][i] == steps[i] * size;
    }
    if (!joins)
        index->sizes[index->rank++] = 1;
    index->sizes[index->rank - 1] *= size;
    index->count *= size;
    memcpy(index->steps[index->rank - 1], steps, sizeof steps);
}

static void find_indices(dia_gpu_fold_plan *p, const dia_gpu_fold *f) {
    int order[DIA_MAX_RANK];
    dia_memory_order(&f->like, order);
    p->rows = p->positions = (dia_gpu_fold_index){.count = 1, .sizes = {1}, .width = 1};
    dia_gpu_fold_index *fastest = &p->rows;
    for (int i = 0; i < f->like.rank; i++)
        if (f->like.shape[order[i]] > 1)
            add_axis(fastest = f->axes >> order[i] & 1 ? &p->positions : &p->rows, f, order[i]);
    p->rows.rank += !p->rows.rank;
    p->positions.rank += !p->positions.rank;
    int64_t *run = &fastest->sizes[fastest->rank - 1];
    p->is_along = fastest == &p->positions && *run >= SHORTEST_RUN;
    fastest->width = *run % 4 || f->is_scalar ? 1 : 4;
    fastest->count /= fastest->width;
    *run /= fastest->width;
}

/* A team merges behind barriers, which cost a software adapter more than it could gain. */
static int team_size(const dia_gpu_fold_plan *p, const tuning *t) {
    int64_t rows = p->rows.count, length = p->positions.count;
    int64_t beside = p->is_along || rows * length <= SMALL_TENSOR ? 1 : dia_min(rows, CACHE_LINE / p->rows.width);
    int team = 1;
    while (t == &HARDWARE && beside * 2 * team <= t->threads && team < length / 4 &&
           (p->is_along || rows * team < t->wanted_threads))
        team *= 2;
    return team;
}

static void make_plan(dia_gpu_fold_plan *p, const dia_gpu_fold *f, const tuning *t) {
    find_indices(p, f);
    p->threads = t->threads;
    p->team = team_size(p, t);
    int64_t turns = dia_ceil_div(p->positions.count, p->team), threads = p->rows.count * p->team;
    bool is_whole = turns <= t->step_turns ||
                    (turns <= (f->map ? MOST_TURNS_WITH_MAP : MOST_TURNS) && threads >= t->wanted_threads / 8);
    if (!f->summary)
        turns = dia_ceil_div(turns, dia_ceil_div(turns, t->least_turns));
    else if (!is_whole)
        turns = dia_clamp(turns * threads / t->wanted_threads, t->least_turns, PART_TURNS);
    p->part_size = turns * p->team;
    p->parts = dia_ceil_div(p->positions.count, p->part_size);
}

static int64_t bindings_of(const dia_gpu_fold *f, const dia_gpu_abilities *abilities) {
    int64_t count = 0;
    for (const dia_gpu_fold_operand *o = f->operands; o < f->operands + f->operand_count; o++)
        count += o->view.buffer && !o->is_remainder ? dia_gpu_page_count(abilities, o->view.buffer->span.bytes) : 0;
    return count;
}

/* Their strides stay, so that the axes join as before. */
static void drop_row_results(dia_gpu_fold *f) {
    for (dia_gpu_fold_operand *o = f->operands; o < f->operands + f->operand_count; o++)
        if (o->role == DIA_GPU_ROW_RESULT)
            o->view.buffer = NULL;
}

/* A summary for each part of each row. The view is of their first variable, with the parts on a folded axis. */
static dia_cpu_view new_summaries(dia_lowering *lowering, const dia_gpu_fold *f, int64_t parts) {
    int order[DIA_MAX_RANK];
    dia_tensor rows = f->like;
    for (int axis = 0; axis < rows.rank; axis++)
        rows.shape[axis] = f->axes >> axis & 1 ? 1 : rows.shape[axis];
    dia_memory_order(&rows, order);
    dia_make_dense(&rows, order);
    int64_t count = dia_tensor_count(&rows);
    dia_cpu_view view =
        dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_F32, 3, {f->summary->size, parts, count}}, NULL);
    view.tensor = rows;
    view.tensor.dtype = DIA_F32;
    if (parts > 1) {
        view.tensor.shape[__builtin_ctz(f->axes)] = parts;
        view.tensor.strides[__builtin_ctz(f->axes)] = count;
    }
    return view;
}

static const char OWN[DIA_GPU_SUMMARY_SIZE][3] = {"s0", "s1", "s2", "s3", "s4", "s5"},
                  OTHER[DIA_GPU_SUMMARY_SIZE][3] = {"t0", "t1", "t2", "t3", "t4", "t5"};

/* As results, the parts are written each by its own team. */
static void add_summaries(dia_gpu_fold *f, dia_gpu_fold_role role, const char (*names)[3], dia_cpu_view view) {
    int64_t count = dia_tensor_count(&view.tensor), part_step = 0;
    int axis = __builtin_ctz(f->axes | 1U << DIA_MAX_RANK);
    if (role == DIA_GPU_ROW_RESULT && axis < view.tensor.rank && view.tensor.shape[axis] > 1) {
        view.tensor.shape[axis] = 1;
        part_step = view.tensor.strides[axis];
    }
    for (int i = 0; i < f->summary->size; i++, view.offset += count)
        dia_gpu_fold_add(f, role, names[i], view)->part_step = part_step;
}

static void lower_in_stages(dia_lowering *lowering, const dia_gpu_fold *f, dia_gpu_fold_plan *plan) {
    dia_cpu_view partial = new_summaries(lowering, f, plan->parts), whole = new_summaries(lowering, f, 1);
    dia_gpu_fold stage = *f;
    stage.settle = stage.map = NULL;
    drop_row_results(&stage);
    add_summaries(&stage, DIA_GPU_ROW_RESULT, OWN, partial);
    find_indices(plan, &stage);
    dia_gpu_add_fold_step(lowering, &stage, plan);

    stage = *f;
    stage.like = partial.tensor;
    stage.terms = stage.map = NULL;
    add_summaries(&stage, DIA_GPU_READ, OTHER, partial);
    if (f->map)
        add_summaries(&stage, DIA_GPU_ROW_RESULT, OWN, whole);
    dia_gpu_lower_fold(lowering, &stage);
    if (!f->map)
        return;
    stage = *f;
    drop_row_results(&stage);
    add_summaries(&stage, DIA_GPU_READ, OWN, whole);
    stage.summary = NULL;
    stage.terms = NULL;
    dia_gpu_lower_fold(lowering, &stage);
}

void dia_gpu_lower_fold(dia_lowering *lowering, const dia_gpu_fold *fold) {
    const dia_gpu_abilities *abilities = dia_gpu_abilities_of(lowering);
    dia_gpu_fold_plan plan;
    make_plan(&plan, fold, abilities->is_software ? &SOFTWARE : &HARDWARE);
    if (fold->summary && (plan.parts > 1 || (fold->map && bindings_of(fold, abilities) > abilities->bindings)))
        lower_in_stages(lowering, fold, &plan);
    else
        dia_gpu_add_fold_step(lowering, fold, &plan);
}
