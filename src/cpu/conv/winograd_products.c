/* The order of a panel's products. Weights that are not transformed beforehand are transformed a row of points at a
 * time, which stays in cache, while the next chunk is on its way from memory. */

#include "cpu/conv/prefetch.h"
#include "cpu/conv/winograd.h"

enum { POINTS = DIA_TILE_POINTS };

/* The tiles of a box are one run of rows, unless the depth has a stride. Returns the end of the weights. */
static const float *multiply(const dia_winograd_item *it, const dia_point_product *product) {
    const dia_kernels *kernels = it->task->kernels;
    dia_multiply_points_kernel *kernel =
        product->format == DIA_FLOAT_POINTS ? kernels->multiply_points : kernels->narrow->multiply_points;
    const int64_t stride = it->plan->grid.axes[1].step;
    if (stride == 1)
        return kernel(product);
    dia_point_product run = *product;
    const float *end = NULL;
    run.tiles /= it->box.count[1];
    for (int64_t z = 0; z < it->box.count[1]; z++) {
        int64_t offset = z * stride * it->points.steps[2];
        run.a = product->a + offset;
        run.scales = product->scales ? product->scales + offset / DIA_BLOCK_WORDS : NULL;
        run.c = product->c + z * run.tiles * POINTS * dia_panel_lanes(kernels);
        end = kernel(&run);
    }
    return end;
}

static void choose_chunk(const dia_winograd_item *it, dia_point_product *product, int64_t input) {
    const dia_winograd_plan *p = it->plan;
    const dia_tiled_weights *w = &p->weights;
    product->depth = dia_point_words(w->format, dia_min(w->chunk, p->inputs - input), w->lanes);
    product->a = it->points.data + input / (w->format == DIA_INTEGER_POINTS ? 2 : 1) / DIA_BLOCK_WORDS * p->block_step;
    product->accumulates = input > 0;
}

static const float *multiply_scaled(const dia_winograd_item *it, dia_point_product *product) {
    const dia_winograd_plan *p = it->plan;
    product->scales = it->scales;
    for (int64_t input = 0; input < p->inputs; input += p->weights.chunk) {
        choose_chunk(it, product, input);
        for (int filter = 0; filter < dia_filter_count(&p->tiling.filters); filter++) {
            product->chosen = 1U << filter;
            product->b = multiply(it, product);
        }
        product->scales += dia_row_count(&p->tiling.filters) * p->scale_step;
    }
    return product->b;
}

/* A chunk, a phase and a filter, in the order in which they are multiplied. */
typedef struct turn {
    int64_t panel, input;
    int phase, filter;
    dia_filter_row row;
    dia_tile_part part;
} turn;

static int64_t tap_step_of(const dia_winograd_plan *p) {
    return p->stage == DIA_STORED_WEIGHTS ? dia_odd_lines(p->weights.chunk * p->width)
                                          : dia_packed_tap_words(&p->weights);
}

static void aim_turn(const dia_winograd_item *it, turn *t) {
    const dia_winograd_plan *p = it->plan;
    const dia_tiled_weights *w = &p->weights;
    const int64_t tap_step = tap_step_of(p), first = dia_point_words(w->format, t->input, w->lanes) * p->width;
    t->row.depth = dia_point_words(w->format, dia_min(w->chunk, p->inputs - t->input), w->lanes);
    t->part = dia_aim_filter(&t->row, &w->filters, t->phase, t->filter, tap_step);
    t->row.taps = p->stage == DIA_STORED_WEIGHTS ? it->packed
                                                 : (const float *)it->task->data[DIA_WEIGHT_DATA] +
                                                       t->panel * dia_packed_taps(w) * tap_step + first;
}

/* The last panel is followed by the first, which the next box wants. */
static void next_chunk(const dia_winograd_plan *p, turn *t) {
    t->input = t->input + p->weights.chunk < p->inputs ? t->input + p->weights.chunk : 0;
    t->panel = (t->panel + !t->input) % (p->groups * p->panels);
}

static void next_turn(const dia_winograd_item *it, turn *t) {
    const dia_filters *f = &it->plan->tiling.filters;
    t->filter = (t->filter + 1) % dia_filter_count(f);
    t->phase = (t->phase + !t->filter) % dia_phase_count(f);
    if (!t->filter && !t->phase)
        next_chunk(it->plan, t);
    aim_turn(it, t);
}

static int64_t register_tiles(const dia_winograd_item *it, int64_t points) {
    const dia_kernels *kernels = it->task->kernels;
    return points * dia_ceil_div(dia_box_size(&it->box),
                                 dia_tile_rows(kernels->registers, (int)(it->plan->width / kernels->lanes)));
}

static int64_t size_of(const dia_tile_part *part) {
    return dia_max(part->end[0] - part->begin[0], 0) * dia_max(part->end[1] - part->begin[1], 0);
}

/* Packs the turn's chunk, and asks for the next. */
static void pack_chunk(dia_winograd_item *it, turn t) {
    const dia_winograd_plan *p = it->plan;
    const float *weight = it->task->data[DIA_WEIGHT_DATA];
    dia_gather_panel(it->task->kernels, &p->weights.panels, weight, t.panel, t.input, t.row.depth, it->packed,
                     tap_step_of(p));
    next_chunk(p, &t);
    it->prefetch = (dia_prefetch){0};
    dia_prefetch_stored(&it->prefetch, &p->weights.panels, weight, t.panel, t.input,
                        dia_min(p->weights.chunk, p->inputs - t.input));
    dia_pace_prefetch(&it->prefetch, register_tiles(it, dia_product_count(&p->tiling.filters)));
}

/* All phases at once, so that they share each chunk of the points and of the weights while it is in cache. */
static void transform_and_multiply(dia_winograd_item *it, dia_point_product *product, int64_t panel) {
    const dia_winograd_plan *p = it->plan;
    turn next = {panel, .row = {product->format == DIA_INTEGER_POINTS, .vectors = product->vectors, .step = p->width}};
    aim_turn(it, &next);
    product->b = it->row;
    product->prefetch = &it->prefetch;
    do {
        turn t = next;
        next_turn(it, &next);
        if (p->stage == DIA_PACKED_WEIGHTS) {
            it->prefetch = (dia_prefetch){0};
            dia_prefetch_filter(&it->prefetch, &next.row, next.row.taps, next.row.depth * p->width);
            dia_pace_prefetch(&it->prefetch, register_tiles(it, size_of(&t.part)));
        } else if (!t.phase && !t.filter) {
            pack_chunk(it, t);
        }
        product->filters = p->filters + (int64_t)t.phase * DIA_MOST_POINTS;
        product->c = it->sums + t.phase * p->phase_step;
        choose_chunk(it, product, t.input);
        product->chosen = 1U << t.filter;
        for (int i = t.part.begin[0]; i < t.part.end[0] && size_of(&t.part); i++) {
            dia_aim_row(&t.row, &t.part, i, p->tiling.filters.is_flat, it->row,
                        product->depth * product->vectors * p->weights.lanes);
            it->task->kernels->tile_weights(&t.row);
            product->first = i * POINTS;
            product->end = product->first + POINTS;
            multiply(it, product);
        }
    } while (next.input || next.phase || next.filter);
}

void dia_multiply_points(dia_winograd_item *it, int64_t panel, int phase, int64_t *done) {
    const dia_winograd_plan *p = it->plan;
    const dia_tiled_weights *w = &p->weights;
    dia_point_product product = {w->format,
                                 dia_vectors_of_panel(w, panel % p->panels),
                                 .end = dia_point_count(&w->filters),
                                 .tiles = dia_box_size(&it->box),
                                 .filters = p->filters + (int64_t)phase * DIA_MOST_POINTS,
                                 .chosen = UINT32_MAX,
                                 .offsets = it->points.offsets,
                                 .c = it->sums,
                                 p->row_step,
                                 p->block_step,
                                 p->sum_step,
                                 .scale_step = p->scale_step};
    if (p->stage != DIA_TRANSFORMED_WEIGHTS) {
        if (!phase)
            transform_and_multiply(it, &product, panel);
        return;
    }
    const float *start = (const float *)it->task->data[DIA_WEIGHT_DATA] + panel * p->panel_words;
    product.b = start + *done;
    product.streams = true;
    product.prefetch = p->prefetches ? &it->prefetch : NULL;
    choose_chunk(it, &product, 0);
    *done = (w->format == DIA_SCALED_POINTS ? multiply_scaled(it, &product) : multiply(it, &product)) - start;
}
