#include "cpu/lower/remap.h"

#include "cpu/accelerator.h"

#include <string.h>

enum { FROM, FILL, SOURCES, TO };

typedef struct remap_params {
    dia_line_nest nest;
    dia_axis_map maps[DIA_NEST_AXES];
    int64_t element;
    bool is_in_place;
} remap_params;

static void gather_bytes(const dia_lines *lines, const int32_t *sources, int64_t positions, int64_t element) {
    for (int64_t line = 0; line < lines->count; line++)
        for (int64_t i = 0; i < positions; i++) {
            char *to = (char *)lines->to + (line * lines->to_line_step + i * lines->to_step) * element;
            int64_t source = sources ? sources[i] : i,
                    offset = line * lines->from_line_step + source * lines->from_step;
            if (source >= 0)
                memcpy(to, (const char *)lines->from + offset * element, (size_t)(lines->run * element));
            for (int64_t r = 0; source < 0 && r < lines->run; r++)
                memcpy(to + r * element, lines->fill, (size_t)element);
        }
}

/* Writes `count` positions from `begin`. Without `sources`, they are those from `first` on. */
static void gather(const dia_cpu_task *task, const dia_lines *whole, int64_t begin, int64_t count,
                   const int32_t *sources, int64_t first) {
    const remap_params *p = task->params;
    dia_lines lines = *whole;
    lines.to = (char *)lines.to + begin * lines.to_step * p->element;
    lines.from = (const char *)lines.from + first * lines.from_step * p->element;
    if (p->element == sizeof(float))
        task->kernels->gather_lines(&lines, sources, count);
    else
        gather_bytes(&lines, sources, count, p->element);
}

static const int32_t *others_of(const dia_cpu_task *task, const dia_axis_map *map) {
    return map->others ? map->others : task->data[SOURCES];
}

static int64_t source_of(const dia_cpu_task *task, const dia_axis_map *map, int64_t position) {
    int64_t within = position - map->begin;
    if (within >= 0 && within < map->count)
        return map->source + within;
    return others_of(task, map)[within < 0 ? position : position - map->count];
}

static void copy_lines(const dia_cpu_task *task, const dia_lines *lines, const dia_axis_map *map, int64_t begin,
                       int64_t end) {
    const remap_params *p = task->params;
    int64_t low = dia_clamp(map->begin, begin, end), high = dia_clamp(map->begin + map->count, begin, end);
    if (begin < low)
        gather(task, lines, begin, low - begin, others_of(task, map) + begin, 0);
    /* In place, the middles of the inner lines are there already. */
    const char *from = lines->from, *to = lines->to;
    if (low < high && !(p->is_in_place && from == to + map->begin * lines->to_step * p->element))
        gather(task, lines, low, high - low, NULL, map->source + low - map->begin);
    if (high < end)
        gather(task, lines, high, end - high, others_of(task, map) + (high - map->count), 0);
}

static void fill_line(const dia_cpu_task *task, dia_lines *line, int64_t begin, int64_t end) {
    static const int32_t NO_SOURCE = -1;
    bool has_gaps = line->to_step != line->run;
    line->count = has_gaps ? end - begin : 1;
    line->run *= has_gaps ? 1 : end - begin;
    line->to_line_step = line->to_step;
    gather(task, line, begin, 1, &NO_SOURCE, 0);
}

/* How many of `most` lines from `position` have evenly spaced sources, and their spacing. */
static int64_t even_stretch(const dia_cpu_task *task, const dia_axis_map *map, int64_t position, int64_t most,
                            int64_t *step) {
    *step = 1;
    if (position >= map->begin && position < map->begin + map->count)
        return dia_min(most, map->begin + map->count - position);
    int64_t count = 1;
    most = position < map->begin ? dia_min(most, map->begin - position) : most;
    for (int64_t last = source_of(task, map, position); count < most; count++, last += *step) {
        int64_t next = source_of(task, map, position + count);
        if (next < 0 || (count > 1 && next != last + *step))
            break;
        *step = next - last;
    }
    return count;
}

/* Writes whole lines, or part of one, from position `at`. Returns how many positions that was. */
static int64_t remap_some(const dia_cpu_task *task, int64_t at, int64_t left) {
    static const int64_t ZERO = 0;
    const remap_params *p = task->params;
    const dia_line_nest *nest = &p->nest;
    int last = nest->rank - 1;
    int64_t index[DIA_NEST_AXES] = {0}, width = nest->shape[last], offset = 0;
    dia_unravel(at, nest->shape, nest->rank, index);
    int64_t begin = index[last], end = dia_min(width, begin + left);
    char *to = (char *)task->data[TO] + dia_offset_of(index, nest->to_strides, last) * p->element;
    dia_lines lines = dia_nest_lines(nest, to, task->data[FROM], task->data[FILL] ? task->data[FILL] : &ZERO);
    for (int loop = 0; loop < last; loop++) {
        int64_t source = source_of(task, &p->maps[loop], index[loop]);
        if (source < 0) {
            fill_line(task, &lines, begin, end);
            return end - begin;
        }
        offset += source * nest->from_strides[loop];
    }
    lines.from = (const char *)lines.from + offset * p->element;
    if (end - begin == width) {
        /* Few enough that the ends of the lines are still in the cache when their middles come. */
        int64_t row = index[last - 1], batch = dia_min(left, dia_max(4096 / nest->run, 2 * width)) / width, step;
        lines.count = even_stretch(task, &p->maps[last - 1], row, dia_min(batch, nest->shape[last - 1] - row), &step);
        lines.from_line_step = step * nest->from_strides[last - 1];
    }
    copy_lines(task, &lines, &p->maps[last], begin, end);
    return lines.count * (end - begin);
}

static dia_status run_remap(const dia_cpu_task *task) {
    int64_t total = ((const remap_params *)task->params)->nest.positions, end = dia_task_end(task, total);
    for (int64_t at = dia_task_begin(task, total); at < end;)
        at += remap_some(task, at, end - at);
    return DIA_OK;
}

void dia_lower_remap(dia_lowering *lowering, const dia_remap *remap) {
    if (lowering->is_on_device) {
        lowering->target.accelerator->remap(lowering, remap);
        return;
    }
    const dia_tensor *y = &remap->to.tensor;
    unsigned changed = 0;
    for (int axis = 0; axis < y->rank; axis++)
        changed |= (unsigned)remap->maps[axis].is_changed << axis;
    remap_params p = {dia_line_nest_of(y, &remap->from.tensor, changed), .element = (int64_t)dia_dtype_size(y->dtype),
                      remap->is_in_place};
    for (int loop = 0; loop < p.nest.rank; loop++)
        p.maps[loop] =
            p.nest.axes[loop] < 0 ? (dia_axis_map){.count = p.nest.shape[loop]} : remap->maps[p.nest.axes[loop]];
    dia_cpu_view views[] = {[FROM] = remap->from, [FILL] = remap->fill, [SOURCES] = remap->sources, [TO] = remap->to};
    int64_t moved = dia_tensor_count(y) - (remap->is_in_place ? dia_tensor_count(&remap->from.tensor) : 0);
    int64_t tasks = dia_lower_task_count(lowering, 0.4 * (double)moved, p.nest.positions);
    dia_lower_step(lowering, &(dia_step_request){remap->kernel, run_remap, &p, sizeof p, views, TO, 1, tasks});
}
