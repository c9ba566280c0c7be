#include "cpu/batch_norm_block.h"

#include "tensor/element.h"
#include "tensor/view.h"

#include <string.h>

/* Additions to one float sum before it is drained into a double, which bounds its error. */
enum { SUM_DEPTH = 256 };

/* In a longer run, the work for each row counts for little. */
enum { LONGEST_LAYER = 512 };

static const dia_norm_axis *last_of(const dia_norm_nest *nest) {
    return &nest->axes[nest->rank - 1];
}

/* Adds the offsets of step number `index` through the first `rank` axes. */
static void advance(const dia_norm_nest *nest, int rank, int64_t index, int64_t *offsets, int roles) {
    for (int i = rank - 1; index; i--) {
        int64_t size = nest->axes[i].size, step = index < size ? index : index % size;
        for (int role = 0; role < roles; role++)
            offsets[role] += step * nest->axes[i].steps[role];
        index = index < size ? 0 : index / size;
    }
}

void dia_norm_block_begin(dia_norm_block *block, const dia_norm_plan *plan, void *const *data, int64_t index) {
    int64_t line = last_of(&plan->channels)->size, first = index % plan->blocks_per_line * plan->block_size;
    block->plan = plan;
    block->data = data;
    block->size = dia_min(plan->block_size, line - first);
    memcpy(block->starts, plan->starts, sizeof block->starts);
    advance(&plan->channels, plan->channels.rank, index / plan->blocks_per_line * line + first, block->starts,
            DIA_NORM_ROLES);
}

static size_t real_size(const dia_norm_block *block) {
    return block->is_wide ? sizeof(double) : sizeof(float);
}

void dia_norm_block_widen(dia_norm_block *block, bool is_wide) {
    const dia_dtype *dtypes = block->plan->dtypes;
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++)
        is_wide |= dtypes[i] == DIA_F64;
    block->is_wide = is_wide;
    /* The terms are as far from aligned as `out` is, so that aligning one run aligns them all. */
    uint64_t skew = 0;
    if (dtypes[DIA_NORM_OUT] && !block->plan->is_by_row)
        skew = (uintptr_t)block->data[DIA_NORM_OUT] / dia_dtype_size(dtypes[DIA_NORM_OUT]) +
               (uint64_t)block->starts[DIA_NORM_OUT];
    block->terms = (char *)block->term_space + skew % DIA_NORM_MARGIN * real_size(block);
}

static void gather(const dia_norm_block *block, dia_norm_role role, int64_t start, double *values) {
    dia_dtype dtype = block->plan->dtypes[role];
    int64_t step = last_of(&block->plan->channels)->steps[role], size = block->size;
    if (dtype == DIA_F32) {
        const float *from = (const float *)block->data[role] + start;
        for (int64_t c = 0; c < size; c++)
            values[c] = from[c * step];
        return;
    }
    const dia_tensor from = {block->data[role], dtype};
    for (int64_t c = 0; c < size; c++)
        values[c] = dia_get_real(&from, start + c * step);
}

void dia_norm_block_read(const dia_norm_block *block, dia_norm_role role, double absent, double *values) {
    if (block->plan->dtypes[role])
        gather(block, role, block->starts[role], values);
    else
        for (int64_t c = 0; c < block->size; c++)
            values[c] = absent;
}

void dia_norm_block_sample(const dia_norm_block *block, int64_t position, double *values) {
    int64_t start = block->starts[DIA_NORM_X];
    advance(&block->plan->positions, block->plan->positions.rank, position, &start, 1);
    gather(block, DIA_NORM_X, start, values);
}

void dia_norm_block_write(const dia_norm_block *block, dia_norm_role role, const double *values) {
    const dia_tensor to = {block->data[role], block->plan->dtypes[role]};
    int64_t step = last_of(&block->plan->channels)->steps[role], start = block->starts[role];
    for (int64_t c = 0; to.dtype && c < block->size; c++)
        if (to.dtype == DIA_F32)
            ((float *)to.data)[start + c * step] = (float)values[c];
        else
            dia_set_real(&to, start + c * step, values[c]);
}

/* Four at a time, which the compiler makes one store. What spills over is overwritten or unused. */
static void spread_floats(float *terms, const double *values, int64_t count, int64_t repeat) {
    for (int64_t c = 0; repeat == 1 && c < count; c++)
        terms[c] = (float)values[c];
    for (int64_t c = 0; repeat > 1 && c < count; c++) {
        float value = (float)values[c], four[] = {value, value, value, value};
        for (int64_t i = 0; i < repeat; i += DIA_COUNT_OF(four))
            memcpy(terms + c * repeat + i, four, sizeof four);
    }
}

void dia_norm_block_set_term(dia_norm_block *block, int term, const double *values) {
    const dia_norm_plan *plan = block->plan;
    int64_t size = (int64_t)real_size(block), repeat = plan->repeat, width = block->size * repeat;
    char *terms = (char *)block->terms + size * term * DIA_NORM_PITCH;
    if (!block->is_wide)
        spread_floats((float *)terms, values, block->size, repeat);
    for (int64_t c = 0; block->is_wide && c < block->size; c++)
        for (int64_t i = 0; i < repeat; i++)
            ((double *)terms)[c * repeat + i] = values[c];
    int64_t end = plan->is_by_row ? 0 : width * plan->fold + DIA_NORM_MARGIN;
    for (int64_t done = width; done < end; done *= 2)
        memcpy(terms + done * size, terms, (size_t)(dia_min(done, end - done) * size));
}

/* A pass under way. `roles` names the tensor behind each operand of the sheet, or is -1. */
typedef struct sweep {
    dia_norm_block *block;
    dia_norm_pass pass;
    dia_norm_narrow_kernel *kernel;
    dia_norm_sheet sheet;
    int roles[DIA_SHEET_OPERANDS];
    bool is_tiled[DIA_SHEET_OPERANDS], has_tiles;
} sweep;

static sweep sweep_of(dia_norm_block *block, dia_norm_pass pass, dia_norm_role source) {
    const dia_norm_plan *plan = block->plan;
    bool reads_dy = pass == DIA_PASS_GRADIENT_SUMS || pass == DIA_PASS_GRADIENT;
    bool writes = pass == DIA_PASS_NORMALISE || pass == DIA_PASS_GRADIENT;
    sweep s = {block, pass, block->is_wide ? plan->kernels->norm_wide : plan->kernels->norm_narrow,
               .roles = {(int)source, reads_dy ? DIA_NORM_DY : -1, writes ? DIA_NORM_OUT : -1}};
    s.sheet = (dia_norm_sheet){
        .is_by_row = plan->is_by_row,
        .terms = block->terms,
        .sums = block->sums,
        .totals = block->totals,
        .rectifier = plan->rectifies ? &plan->rectifier : NULL,
        .is_periodic = plan->is_periodic,
        .is_streaming = plan->is_streaming && block->data[DIA_NORM_OUT] != block->data[DIA_NORM_X] &&
                        block->data[DIA_NORM_OUT] != block->data[DIA_NORM_DY],
    };
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++) {
        int role = s.roles[i] < 0 ? s.roles[0] : s.roles[i];
        bool converts = block->is_wide && dia_is_half(plan->dtypes[role]);
        s.sheet.dtypes[i] = converts ? DIA_F64 : plan->dtypes[role];
        s.sheet.row_steps[i] = plan->row_steps[role];
        s.is_tiled[i] = s.roles[i] >= 0 && (converts || plan->column_steps[role] != 1);
        s.has_tiles |= s.is_tiled[i];
    }
    return s;
}

static void *address_of(const dia_norm_block *block, int role, int64_t offset) {
    return (char *)block->data[role] + offset * (int64_t)dia_dtype_size(block->plan->dtypes[role]);
}

/* Copies an operand's elements at `place` into its tile, or those of `out` back. */
static void exchange(const sweep *s, const dia_norm_sheet *tile, int operand, void *place) {
    const dia_norm_plan *plan = s->block->plan;
    int role = s->roles[operand], to = operand == DIA_SHEET_OUT;
    const dia_tensor views[] = {
        {tile->data[operand], tile->dtypes[operand], 2, {tile->rows, tile->columns}, {tile->columns, 1}},
        {place, plan->dtypes[role], 2, {tile->rows, tile->columns}, {plan->row_steps[role], plan->column_steps[role]}},
    };
    if (plan->dtypes[role] == DIA_F32)
        plan->kernels->copy_sheet(&(dia_sheet){views[to].data, views[to].strides[0], views[to].strides[1]},
                                  &(dia_sheet){views[!to].data, views[!to].strides[0], views[!to].strides[1]},
                                  tile->rows, tile->columns);
    else
        dia_convert(&views[to], &views[!to]);
}

static void run_tile(const sweep *s, const int64_t *offsets, int64_t top, int64_t left, int64_t rows, int64_t columns) {
    dia_norm_block *block = s->block;
    const dia_norm_plan *plan = block->plan;
    dia_norm_sheet tile = s->sheet;
    int64_t size = (int64_t)real_size(block), vector_size = plan->kernels->lanes * (int64_t)sizeof(float);
    tile.rows = rows;
    tile.columns = columns;
    tile.terms = (char *)block->terms + (plan->is_by_row ? top : left) * size;
    tile.sums = (char *)block->sums + (plan->is_by_row ? top * vector_size : left * size);
    tile.is_periodic = tile.is_streaming = false;
    void *places[DIA_SHEET_OPERANDS] = {0};
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++) {
        int role = s->roles[i];
        if (role < 0)
            continue;
        places[i] =
            address_of(block, role, offsets[role] + top * plan->row_steps[role] + left * plan->column_steps[role]);
        tile.data[i] = s->is_tiled[i] ? block->tiles[i] : places[i];
        tile.row_steps[i] = s->is_tiled[i] ? columns : tile.row_steps[i];
        if (s->is_tiled[i] && i != DIA_SHEET_OUT)
            exchange(s, &tile, i, places[i]);
    }
    s->kernel(s->pass, &tile);
    if (s->is_tiled[DIA_SHEET_OUT])
        exchange(s, &tile, DIA_SHEET_OUT, places[DIA_SHEET_OUT]);
}

static void run_sheet(sweep *s, const int64_t *offsets, int64_t rows, int64_t columns) {
    if (!rows || !columns)
        return;
    if (s->has_tiles) {
        int64_t height = dia_min(rows, dia_max(32, DIA_NORM_TILE / columns / DIA_NORM_MARGIN * DIA_NORM_MARGIN));
        int64_t width = dia_max(DIA_NORM_TILE / height / DIA_NORM_MARGIN * DIA_NORM_MARGIN,
                                dia_min(columns, DIA_NORM_TILE / height));
        for (int64_t top = 0; top < rows; top += height)
            for (int64_t left = 0; left < columns; left += width)
                run_tile(s, offsets, top, left, dia_min(height, rows - top), dia_min(width, columns - left));
        return;
    }
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++)
        if (s->roles[i] >= 0)
            s->sheet.data[i] = address_of(s->block, s->roles[i], offsets[s->roles[i]]);
    s->sheet.rows = rows;
    s->sheet.columns = columns;
    s->kernel(s->pass, &s->sheet);
}

/* Runs the pass on at most `most` positions that step evenly from `begin`, and returns how many. */
static int64_t run_positions(sweep *s, int64_t begin, int64_t most) {
    const dia_norm_block *block = s->block;
    const dia_norm_plan *plan = block->plan;
    int64_t offsets[DIA_SHEET_OPERANDS], run = last_of(&plan->positions)->size;
    int64_t length = dia_min(most, run - begin % run);
    memcpy(offsets, block->starts, sizeof offsets);
    advance(&plan->positions, plan->positions.rank, begin, offsets, DIA_SHEET_OPERANDS);
    if (plan->is_by_row) {
        run_sheet(s, offsets, block->size, length);
        return length;
    }
    int64_t width = block->size * plan->repeat, rows = length / plan->fold;
    run_sheet(s, offsets, rows, width * plan->fold);
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++)
        offsets[i] += rows * plan->row_steps[i];
    run_sheet(s, offsets, 1, width * (length - rows * plan->fold));
    return length;
}

/* Sums several short runs from `begin` at once, if so many step evenly before `end`. */
static bool run_layers(sweep *s, int64_t begin, int64_t end) {
    const dia_norm_plan *plan = s->block->plan;
    const dia_norm_axis *run = last_of(&plan->positions);
    if (!plan->is_by_row || s->has_tiles || plan->positions.rank < 2 || run->size < plan->kernels->lanes ||
        run->size > LONGEST_LAYER || end - begin < DIA_NORM_BAND * run->size || begin % run->size ||
        begin / run->size % run[-1].size + DIA_NORM_BAND > run[-1].size)
        return false;
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++)
        s->sheet.layer_steps[i] = run[-1].steps[i];
    s->sheet.is_layered = true;
    run_positions(s, begin, run->size);
    s->sheet.is_layered = false;
    return true;
}

void dia_norm_block_map(dia_norm_block *block, dia_norm_pass pass, dia_norm_role source, int64_t begin, int64_t end) {
    sweep s = sweep_of(block, pass, source);
    while (begin < end)
        begin += run_positions(&s, begin, end - begin);
}

/* Leaves a total for each channel in place of one for each column. */
static void collapse(const dia_norm_block *block, double *totals) {
    int64_t repeat = block->plan->repeat, width = block->size * repeat;
    for (int64_t half = width * block->plan->fold / 2; half >= width; half /= 2)
        for (int64_t column = 0; column < half; column++)
            totals[column] += totals[half + column];
    for (int64_t c = 0; repeat > 1 && c < block->size; c++) {
        const double *own = totals + c * repeat;
        double ways[4] = {0};
        int64_t i = 0;
        for (; i + 4 <= repeat; i += 4)
            for (int way = 0; way < 4; way++)
                ways[way] += own[i + way];
        for (; i < repeat; i++)
            ways[0] += own[i];
        totals[c] = (ways[0] + ways[1]) + (ways[2] + ways[3]);
    }
}

void dia_norm_block_sum(dia_norm_block *block, dia_norm_pass pass, int64_t begin, int64_t end) {
    const dia_norm_plan *plan = block->plan;
    sweep s = sweep_of(block, pass, DIA_NORM_X);
    int64_t lanes = plan->kernels->lanes, places = block->size * plan->repeat * plan->fold;
    int64_t per_addition = plan->is_by_row ? lanes : plan->fold, padded = dia_round_up(places, lanes);
    size_t sums_bytes = plan->is_by_row ? (size_t)(places * lanes) * sizeof(float) : (size_t)padded * real_size(block);
    for (size_t half = 0; half < 2; half++) {
        memset((char *)block->sums + half * DIA_NORM_SUM_PITCH * real_size(block), 0, sums_bytes);
        memset(block->totals + half * DIA_NORM_PITCH, 0, (size_t)padded * sizeof(double));
    }
    while (begin < end) {
        /* A run is cut only if it could never fit. */
        int64_t room = SUM_DEPTH * per_addition, run = dia_min(last_of(&plan->positions)->size, room);
        while (begin < end && room >= run) {
            bool is_layered = run_layers(&s, begin, end);
            int64_t length = is_layered ? run : run_positions(&s, begin, dia_min(end - begin, room));
            begin += is_layered ? DIA_NORM_BAND * length : length;
            room -= dia_round_up(length, per_addition);
        }
        s.sheet.rows = s.sheet.columns = places;
        s.kernel(DIA_PASS_DRAIN, &s.sheet);
    }
    collapse(block, block->totals);
    collapse(block, block->totals + DIA_NORM_PITCH);
}
