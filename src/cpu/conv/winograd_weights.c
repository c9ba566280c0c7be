#include "cpu/conv/winograd_weights.h"

#include <math.h>
#include <string.h>

enum { TAPS = DIA_TILE_TAPS, POINTS = DIA_TILE_POINTS, INPUTS_AT_ONCE = 64 };
enum { WEIGHT_DATA, ZERO_DATA, RESULT_DATA };

void dia_describe_weights(dia_tiled_weights *w, const dia_conv_problem *problem, const dia_filters *filters,
                          dia_point_format format, int64_t lanes) {
    memset(w, 0, sizeof *w);
    memcpy(&w->filters, filters, sizeof w->filters);
    w->panels = dia_panels_of(&problem->weight.tensor, 0);
    w->format = format;
    w->dtype = problem->weight.tensor.dtype;
    w->lanes = lanes;
    memcpy(w->zero_strides, problem->weight_zero.tensor.strides, sizeof w->zero_strides);
}

static int64_t inputs_of(const dia_tiled_weights *w) {
    return w->panels.shape[DIA_WEIGHT_INPUT];
}

static int64_t taps_of(const dia_tiled_weights *w) {
    return dia_volume(w->panels.shape + DIA_DEPTH);
}

int64_t dia_packed_taps(const dia_tiled_weights *w) {
    return w->filters.is_folded ? dia_round_up(taps_of(w), DIA_FOLDED_TAPS) : taps_of(w);
}

static int64_t panels_of(const dia_tiled_weights *w) {
    return dia_ceil_div(w->panels.shape[DIA_WEIGHT_OUTPUT], w->panels.width);
}

static int64_t packed_words(const dia_tiled_weights *w, int64_t inputs) {
    return w->format == DIA_INTEGER_POINTS ? (inputs + 1) / 2 : inputs;
}

int64_t dia_packed_tap_words(const dia_tiled_weights *w) {
    return packed_words(w, inputs_of(w)) * w->panels.width;
}

/* The words that the first `inputs` take in each transformed part, with their scales. */
static int64_t depth_of(const dia_tiled_weights *w, int64_t inputs) {
    if (w->format != DIA_SCALED_POINTS)
        return packed_words(w, inputs);
    return dia_scaled_words(inputs, w->lanes) + dia_ceil_div(inputs, w->chunk);
}

int64_t dia_transformed_words(const dia_tiled_weights *w) {
    return dia_product_count(&w->filters) * depth_of(w, inputs_of(w)) * w->panels.width;
}

dia_tile_part dia_aim_filter(dia_filter_row *row, const dia_filters *f, int phase, int filter, int64_t tap_step) {
    int source = filter / f->slices, slice = filter % f->slices;
    const int8_t *rows = dia_taps_along(f, 0, phase, source), *columns = dia_taps_along(f, 1, phase, source);
    const int64_t row_step = f->is_folded ? tap_step : f->taps[1] * tap_step;
    for (int i = 0; i < TAPS; i++) {
        bool has_row = f->is_flat ? i == TAPS - 1 : rows[i] >= 0;
        row->rows[i] = has_row ? ((int64_t)slice * f->taps[0] + rows[i]) * row_step : DIA_OUTSIDE;
        row->columns[i] = columns[i] >= 0 ? columns[i] * tap_step : DIA_OUTSIDE;
    }
    row->is_folded = f->is_folded;
    row->rows[TAPS] = f->is_folded ? TAPS * tap_step : DIA_OUTSIDE;
    return dia_filter_points(f, phase, source);
}

static int64_t tap_offset(const dia_panels *p, int64_t tap) {
    int64_t at[3];
    dia_unravel(tap, p->shape + DIA_DEPTH, 3, at);
    return dia_offset_of(at, p->strides + DIA_DEPTH, 3);
}

/* Some inputs of one panel, which is numbered over all groups. */
typedef struct piece {
    int64_t panel, input, count;
} piece;

static int64_t inputs_at_once(const dia_tiled_weights *w) {
    return w->format == DIA_SCALED_POINTS ? w->chunk : INPUTS_AT_ONCE;
}

static int64_t piece_count(const dia_tiled_weights *w) {
    return w->panels.shape[DIA_WEIGHT_GROUP] * panels_of(w) * dia_ceil_div(inputs_of(w), inputs_at_once(w));
}

static piece piece_at(const dia_tiled_weights *w, int64_t index) {
    int64_t most = inputs_at_once(w), in_panel = dia_ceil_div(inputs_of(w), most), input = index % in_panel * most;
    return (piece){index / in_panel, input, dia_min(most, inputs_of(w) - input)};
}

static void pack_piece(const dia_cpu_task *task, const piece *own, float *to, int64_t tap_step) {
    const dia_tiled_weights *w = task->params;
    const dia_panels *p = &w->panels;
    if (w->format != DIA_INTEGER_POINTS) {
        dia_gather_panel(task->kernels, p, task->data[WEIGHT_DATA], own->panel, own->input, own->count, to, tap_step);
        for (int64_t tap = taps_of(w); tap < dia_packed_taps(w); tap++)
            memset(to + tap * tap_step, 0, (size_t)(own->count * p->width) * sizeof *to);
        return;
    }
    int64_t first[] = {own->panel / panels_of(w), own->panel % panels_of(w) * p->width, own->input};
    const char *weight = (const char *)task->data[WEIGHT_DATA] + dia_offset_of(first, p->strides, 3);
    const char *zeros = task->data[ZERO_DATA];
    for (int64_t tap = 0; tap < taps_of(w); tap++)
        task->kernels->narrow->pairs.pack_columns(
            &(dia_run_packing){to + tap * tap_step, p->width, packed_words(w, own->count), weight + tap_offset(p, tap),
                               w->dtype, dia_min(p->width, p->shape[DIA_WEIGHT_OUTPUT] - first[1]), own->count,
                               p->strides[DIA_WEIGHT_OUTPUT], p->strides[DIA_WEIGHT_INPUT],
                               zeros ? zeros + dia_offset_of(first, w->zero_strides, 2) : NULL, w->zero_strides[1]});
}

static dia_status pack(const dia_cpu_task *task) {
    const dia_tiled_weights *w = task->params;
    const int64_t tap_step = dia_packed_tap_words(w), total = piece_count(w);
    for (int64_t i = dia_task_begin(task, total); i < dia_task_end(task, total); i++) {
        piece own = piece_at(w, i);
        float *panel = (float *)task->data[RESULT_DATA] + own.panel * dia_packed_taps(w) * tap_step;
        pack_piece(task, &own, panel + packed_words(w, own.input) * w->panels.width, tap_step);
    }
    return DIA_OK;
}

static int64_t scratch_tap_words(const dia_tiled_weights *w) {
    return dia_odd_lines(packed_words(w, inputs_at_once(w)) * w->panels.width);
}

/* Returns the end of the phase's parts, which start at `to`. */
static float *transform_phase(const dia_cpu_task *task, const piece *own, dia_filter_row *row, int phase, float *to) {
    const dia_tiled_weights *w = task->params;
    const dia_filters *f = &w->filters;
    const int64_t width = row->vectors * w->lanes, part_words = depth_of(w, inputs_of(w)) * width;
    uint32_t filters[DIA_MOST_POINTS];
    float *next[DIA_MOST_POINTS];
    dia_list_point_filters(filters, f, phase);
    for (int point = 0; point < DIA_MOST_POINTS; to += __builtin_popcount(filters[point++]) * part_words)
        next[point] = to + depth_of(w, own->input) * width;
    for (int filter = 0; filter < dia_filter_count(f); filter++) {
        dia_tile_part part = dia_aim_filter(row, f, phase, filter, scratch_tap_words(w));
        for (int i = part.begin[0]; i < part.end[0] && part.begin[1] < part.end[1]; i++) {
            dia_aim_row(row, &part, i, f->is_flat, to, 0);
            for (int j = part.begin[1]; j < part.end[1]; next[i * POINTS + j++] += part_words)
                row->points[j] = next[i * POINTS + j];
            task->kernels->tile_weights(row);
        }
    }
    return to;
}

static float *round_phase(const dia_cpu_task *task, const piece *own, dia_filter_row *row, int phase, float *to) {
    const dia_tiled_weights *w = task->params;
    const dia_filters *f = &w->filters;
    const int64_t width = row->vectors * w->lanes, tap_step = scratch_tap_words(w);
    uint32_t filters[DIA_MOST_POINTS];
    int64_t parts = dia_list_point_filters(filters, f, phase);
    float *next = to + parts * depth_of(w, own->input) * width,
          *floats = (float *)task->scratch + dia_packed_taps(w) * tap_step;
    for (int filter = 0; filter < dia_filter_count(f); filter++) {
        dia_tile_part part = dia_aim_filter(row, f, phase, filter, tap_step);
        for (int i = part.begin[0]; i < part.end[0] && part.begin[1] < part.end[1]; i++) {
            dia_aim_row(row, &part, i, f->is_flat, floats, tap_step);
            task->kernels->tile_weights(row);
            for (int j = part.begin[1]; j < part.end[1]; j++, next += depth_of(w, own->count) * width)
                task->kernels->round_weights(next, row->points[j], own->count, row->vectors);
        }
    }
    return to + parts * depth_of(w, inputs_of(w)) * width;
}

static dia_status transform(const dia_cpu_task *task) {
    const dia_tiled_weights *w = task->params;
    const int64_t panel_words = dia_transformed_words(w), total = piece_count(w);
    for (int64_t i = dia_task_begin(task, total); i < dia_task_end(task, total); i++) {
        piece own = piece_at(w, i);
        pack_piece(task, &own, task->scratch, scratch_tap_words(w));
        dia_filter_row row = {w->format == DIA_INTEGER_POINTS,
                              .vectors = dia_vectors_of_panel(w, own.panel % panels_of(w)), packed_words(w, own.count),
                              w->panels.width, task->scratch};
        float *to = (float *)task->data[RESULT_DATA] + own.panel * panel_words;
        for (int phase = 0; phase < dia_phase_count(&w->filters); phase++)
            to = (w->format == DIA_SCALED_POINTS ? round_phase : transform_phase)(task, &own, &row, phase, to);
    }
    return DIA_OK;
}

dia_cpu_view dia_prepare_weights(dia_lowering *lowering, const dia_tiled_weights *weights,
                                 const dia_conv_problem *problem, bool transforms) {
    if (!transforms && weights->format == DIA_FLOAT_POINTS && !weights->filters.is_folded)
        return dia_pack_panels(lowering, &problem->weight, weights->panels.width);
    dia_tiled_weights w;
    memcpy(&w, weights, sizeof w);
    w.chunk = w.format == DIA_SCALED_POINTS ? w.chunk : 0;
    int64_t words = problem->groups * panels_of(&w) *
                    (transforms ? dia_transformed_words(&w) : dia_packed_taps(&w) * dia_packed_tap_words(&w));
    dia_step_request request = {transforms ? "transform weights" : "pack weights",
                                transforms ? transform : pack,
                                &w,
                                sizeof w,
                                (dia_cpu_view[]){problem->weight, problem->weight_zero},
                                RESULT_DATA,
                                0,
                                dia_lower_task_count(lowering, (double)words / 3, piece_count(&w))};
    request.scratch = transforms ? (dia_packed_taps(&w) + POINTS) * scratch_tap_words(&w) * (int64_t)sizeof(float) : 0;
    return dia_lower_derived(lowering, &request, words);
}

/* An input less its zero point spans 255, so a sum is within 255 times the positive or the negative weights' total. */
static float largest_sum(const dia_tiled_weights *w, const uint8_t *weight, const uint8_t *zero_point) {
    const dia_filters *f = &w->filters;
    const uint8_t flip = w->dtype == DIA_I8 ? 128 : 0, zero = (zero_point ? *zero_point : 0) ^ flip;
    const int64_t step = w->panels.strides[DIA_WEIGHT_INPUT], inputs = inputs_of(w);
    int64_t largest = 0;
    for (int phase = 0; phase < dia_phase_count(f); phase++) {
        int64_t sum = 0, sizes = 0;
        for (int filter = 0, taps[TAPS * TAPS]; filter < dia_filter_count(f); filter++) {
            dia_list_taps(taps, f, phase, filter / f->slices, filter % f->slices);
            for (int t = 0; t < TAPS * TAPS; t++) {
                const uint8_t *from = taps[t] < 0 ? NULL : weight + tap_offset(&w->panels, taps[t]);
                for (int64_t k = 0; from && k < inputs; k++) {
                    int value = (from[k * step] ^ flip) - zero;
                    sum += value;
                    sizes += value < 0 ? -value : value;
                }
            }
        }
        largest = dia_max(largest, (sizes + dia_abs(sum)) / 2);
    }
    return nextafterf((float)(255 * largest), INFINITY);
}

static dia_status find_largest_sums(const dia_cpu_task *task) {
    const dia_tiled_weights *w = task->params;
    const int64_t outputs = w->panels.shape[DIA_WEIGHT_OUTPUT], total = w->panels.shape[DIA_WEIGHT_GROUP] * outputs;
    const uint8_t *weight = task->data[WEIGHT_DATA], *zeros = task->data[ZERO_DATA];
    for (int64_t i = dia_task_begin(task, total); i < dia_task_end(task, total); i++) {
        int64_t at[] = {i / outputs, i % outputs};
        ((float *)task->data[RESULT_DATA])[i] =
            largest_sum(w, weight + dia_offset_of(at, w->panels.strides, 2),
                        zeros ? zeros + dia_offset_of(at, w->zero_strides, 2) : NULL);
    }
    return DIA_OK;
}

bool dia_has_exact_sums(dia_lowering *lowering, const dia_tiled_weights *w, const dia_conv_problem *problem) {
    const float limit = w->filters.is_flat ? 0x1p28F : 0x1p25F;
    const int64_t outputs = problem->groups * problem->outputs, per_output = taps_of(w) * inputs_of(w);
    if ((float)per_output * 255 * 255 < limit)
        return true;
    dia_step_request request = {"bound sums",
                                find_largest_sums,
                                w,
                                sizeof *w,
                                (dia_cpu_view[]){problem->weight, problem->weight_zero},
                                RESULT_DATA,
                                0,
                                dia_lower_task_count(lowering, 2 * (double)outputs * (double)per_output, outputs)};
    dia_cpu_view view = dia_lower_derived(lowering, &request, outputs);
    const float *largest = dia_view_constant(&view);
    for (int64_t i = 0; largest && i < outputs; i++)
        if (largest[i] >= limit)
            return false;
    return largest != NULL;
}

/* The taps that a filter has along an axis are evenly spaced. */
static int64_t add_level(dia_prefetch_region *region, int level, const int64_t *offsets, int most) {
    int64_t first = 0, last = 0, count = 0;
    for (int i = 0; i < most; i++)
        if (offsets[i] != DIA_OUTSIDE) {
            first = count++ ? first : offsets[i];
            last = offsets[i];
        }
    region->counts[level] = count;
    region->steps[level] = (last - first) / dia_max(count - 1, 1) * (int64_t)sizeof(float);
    return first;
}

void dia_prefetch_filter(dia_prefetch *prefetch, const dia_filter_row *row, const float *taps, int64_t words) {
    dia_prefetch_region region = {.lines = dia_ceil_div(words, DIA_BLOCK_WORDS), {1}};
    region.start = (uintptr_t)(taps + add_level(&region, 1, row->rows, DIA_FOLDED_TAPS) +
                               add_level(&region, 2, row->columns, TAPS));
    if (region.counts[1] && region.counts[2])
        prefetch->regions[prefetch->count++] = region;
}

/* A weight that does not lie in runs of whole kernels is left to the processor. */
void dia_prefetch_stored(dia_prefetch *prefetch, const dia_panels *panels, const float *weight, int64_t panel,
                         int64_t input, int64_t count) {
    const int64_t *shape = panels->shape, *strides = panels->strides, taps = dia_volume(shape + DIA_DEPTH);
    int64_t in_group = dia_ceil_div(shape[DIA_WEIGHT_OUTPUT], panels->width);
    int64_t first[DIA_CONV_RANK] = {panel / in_group, panel % in_group * panels->width, input};
    int64_t counts[] = {1, dia_min(panels->width, shape[DIA_WEIGHT_OUTPUT] - first[1]), count};
    int inner = strides[DIA_WEIGHT_INPUT] == taps ? DIA_WEIGHT_INPUT : DIA_WEIGHT_OUTPUT,
        outer = DIA_WEIGHT_INPUT + DIA_WEIGHT_OUTPUT - inner;
    for (int axis = DIA_DEPTH; axis < DIA_CONV_RANK; axis++)
        first[axis] = strides[axis] < 0 ? shape[axis] - 1 : 0;
    uintptr_t start = (uintptr_t)(weight + dia_offset_of(first, strides, DIA_CONV_RANK));
    int64_t bytes = counts[inner] * taps * (int64_t)sizeof(float) + (int64_t)(start % DIA_LINE_BYTES);
    if (strides[inner] == taps)
        prefetch->regions[prefetch->count++] = (dia_prefetch_region){start,
                                                                     dia_ceil_div(bytes, DIA_LINE_BYTES),
                                                                     {1, 1, counts[outer]},
                                                                     {0, 0, strides[outer] * (int64_t)sizeof(float)}};
}
