#include "cpu/axis_lines.h"

#include "tensor/walk.h"

enum { SHORTEST_RUN = 32, BLOCK_FLOATS = 4096, NARROWEST_BLOCK = 64 };

/* A block is `width` lines of one piece. Blocks follow from the shape alone, and so do the results. */
typedef struct line_step {
    dia_line_work work;
    dia_walk lines; /* over the starts of the lines of `from` and `to` */
    int64_t length, from_step, to_step, to_words;
    int64_t width, strips, pieces, blocks;
    bool is_along;
} line_step;

static void run_block(const dia_cpu_task *task, const line_step *s, dia_line_block block) {
    /* What does not have neighbouring lines is turned on its way through the scratch. */
    dia_sheet to = block.to, turned = {task->scratch, s->width, 1};
    bool turns_to = !block.is_along && to.column_step != 1;
    if (!block.is_along && block.from.column_step != 1) {
        task->kernels->copy_sheet(&turned, &block.from, block.length, block.count);
        block.from = turned;
        turned.data += s->work.piece * s->width;
    }
    if (turns_to)
        block.to = turned;
    s->work.kernel(&block);
    if (turns_to)
        task->kernels->copy_sheet(&to, &turned, s->work.results ? s->work.results : block.length, block.count);
}

static dia_status run(const dia_cpu_task *task) {
    const line_step *s = task->params;
    int last = s->lines.rank - 1;
    int64_t shape[DIA_MAX_RANK + 2], index[DIA_MAX_RANK + 2], begin = dia_task_begin(task, s->blocks);
    for (int axis = 0; axis < last; axis++)
        shape[axis] = s->lines.shape[axis];
    shape[last] = s->pieces;
    shape[last + 1] = s->strips;
    dia_unravel(begin, shape, last + 2, index);
    for (int64_t left = dia_task_end(task, s->blocks) - begin; left > 0;
         left--, dia_next_index(index, shape, last + 2)) {
        const int64_t *from_strides = s->lines.strides[0], *to_strides = s->lines.strides[1];
        int64_t piece = index[last], line = index[last + 1] * s->width, start = piece * s->work.piece;
        int64_t from = dia_offset_of(index, from_strides, last) + line * from_strides[last] + start * s->from_step;
        int64_t to = dia_offset_of(index, to_strides, last) + line * to_strides[last] + piece * s->to_step;
        run_block(task, s,
                  (dia_line_block){{(float *)task->data[1] + to * s->to_words, s->work.results ? 1 : s->to_step,
                                    to_strides[last] * s->to_words},
                                   {(float *)task->data[0] + from, s->from_step, from_strides[last]},
                                   dia_min(s->work.piece, s->length - start),
                                   dia_min(s->width, s->lines.shape[last] - line),
                                   s->is_along,
                                   s->work.options});
    }
    return DIA_OK;
}

void dia_lower_lines(dia_lowering *lowering, const dia_line_work *work, const dia_cpu_view *to,
                     const dia_cpu_view *from) {
    int axis = work->axis;
    line_step s = {*work, .length = from->tensor.shape[axis], .from_step = from->tensor.strides[axis],
                   .to_step = to->tensor.strides[axis],
                   .to_words = (int64_t)(dia_dtype_size(to->tensor.dtype) / sizeof(float))};
    dia_tensor starts[] = {from->tensor, to->tensor};
    starts[0].shape[axis] = starts[1].shape[axis] = 1;
    dia_walk_init(&s.lines, starts, 2);
    int64_t columns = s.lines.shape[s.lines.rank - 1];
    s.work.piece = work->piece ? dia_min(work->piece, s.length) : s.length;
    s.is_along = !work->is_never_along && s.from_step == 1 && (work->results || s.to_step == 1) &&
                 (s.length >= SHORTEST_RUN || columns < 4);
    s.width = dia_ceil_div(BLOCK_FLOATS, s.work.piece);
    s.width = dia_min(s.is_along ? s.width : dia_round_up(s.width, NARROWEST_BLOCK), columns);
    s.strips = dia_ceil_div(columns, s.width);
    s.pieces = dia_ceil_div(s.length, s.work.piece);
    s.blocks = dia_tensor_count(starts) / columns * s.strips * s.pieces;
    int64_t turned_rows = (s.lines.strides[0][s.lines.rank - 1] != 1 ? s.work.piece : 0) +
                          (s.lines.strides[1][s.lines.rank - 1] * s.to_words == 1 ? 0
                           : work->results                                        ? work->results
                                                                                  : s.length);
    dia_lower_step(lowering,
                   &(dia_step_request){
                       work->name, run, &s, sizeof s, (dia_cpu_view[]){*from, *to}, 1, 1,
                       dia_lower_task_count(lowering, work->cycles * (double)dia_tensor_count(&from->tensor), s.blocks),
                       .scratch = s.is_along ? 0 : turned_rows * s.width * (int64_t)sizeof(float),
                       .is_in_place = !work->results});
}

int dia_join_axes(dia_tensor *tensor, unsigned axes) {
    int order[DIA_MAX_RANK], outer = -1, longest = -1;
    dia_memory_order(tensor, order);
    for (int i = 0; i < tensor->rank; i++) {
        int axis = order[i];
        if (!(axes >> axis & 1))
            continue;
        if (outer >= 0 && tensor->strides[outer] == tensor->strides[axis] * tensor->shape[axis]) {
            tensor->shape[axis] *= tensor->shape[outer];
            tensor->shape[outer] = 1;
        }
        if (longest < 0 || tensor->shape[axis] >= tensor->shape[longest])
            longest = axis;
        outer = axis;
    }
    return longest;
}

dia_cpu_view dia_lower_output_like(dia_lowering *lowering, const dia_value *value, const dia_cpu_view *like) {
    int order[DIA_MAX_RANK];
    dia_memory_order(&like->tensor, order);
    return dia_lower_output(lowering, value, order);
}
