#include "cpu/sweep.h"

#include "tensor/element.h"

#include <string.h>

enum { COPY_BLOCK = 8192, TRANSPOSE_WIDTH = 256, LONG_ROW = 128 };

static void cut_into_blocks(dia_sweep *sweep, int64_t block, int64_t widest) {
    const dia_walk *walk = &sweep->walk;
    int64_t rows = walk->shape[walk->rank - 2], columns = walk->shape[walk->rank - 1];
    sweep->rows = rows;
    sweep->columns = columns;
    sweep->block_count = rows && columns;
    if (rows * columns > block) {
        sweep->columns = dia_min(columns, widest);
        sweep->rows = dia_min(rows, block / sweep->columns);
        sweep->rows -= sweep->rows > 16 && sweep->rows < rows ? sweep->rows % 16 : 0;
        sweep->block_count = dia_ceil_div(rows, sweep->rows) * dia_ceil_div(columns, sweep->columns);
    }
    for (int axis = 0; axis < walk->rank - 2; axis++)
        sweep->block_count *= walk->shape[axis];
}

/* Makes `axis` the rows of the sheet. */
static void use_as_rows(dia_walk *walk, int axis) {
    for (; axis < walk->rank - 2; axis++)
        for (int t = -1; t < walk->tensor_count; t++) {
            int64_t *values = t < 0 ? walk->shape : walk->strides[t], moved = values[axis];
            values[axis] = values[axis + 1];
            values[axis + 1] = moved;
        }
}

/* If a tensor runs along another axis than the result does, that axis becomes the rows: a transpose. */
static bool align_with_crosswise(dia_walk *walk) {
    for (int t = 1; t < walk->tensor_count; t++)
        for (int axis = 0; axis < walk->rank - 1 && dia_abs(walk->strides[t][walk->rank - 1]) > 1; axis++)
            if (walk->strides[t][axis] == 1) {
                use_as_rows(walk, axis);
                return true;
            }
    return false;
}

typedef struct cursor {
    int64_t index[DIA_MAX_RANK]; /* of the block's first element */
    int64_t rows, columns;
} cursor;

static void size_block(const dia_sweep *sweep, cursor *at) {
    int last = sweep->walk.rank - 1;
    at->rows = dia_min(sweep->rows, sweep->walk.shape[last - 1] - at->index[last - 1]);
    at->columns = dia_min(sweep->columns, sweep->walk.shape[last] - at->index[last]);
}

static cursor seek(const dia_sweep *sweep, int64_t block) {
    cursor at = {{0}};
    int last = sweep->walk.rank - 1;
    for (int axis = last; axis >= 0 && block; axis--) {
        int64_t step = axis == last ? sweep->columns : axis == last - 1 ? sweep->rows : 1;
        int64_t count = dia_ceil_div(sweep->walk.shape[axis], step);
        at.index[axis] = block % count * step;
        block /= count;
    }
    size_block(sweep, &at);
    return at;
}

static void advance(const dia_sweep *sweep, cursor *at) {
    int last = sweep->walk.rank - 1;
    if ((at->index[last] += at->columns) == sweep->walk.shape[last]) {
        at->index[last] = 0;
        if ((at->index[last - 1] += at->rows) == sweep->walk.shape[last - 1]) {
            at->index[last - 1] = 0;
            dia_next_index(at->index, sweep->walk.shape, last - 1);
        }
    }
    size_block(sweep, at);
}

static dia_sheet sheet_at(const dia_sweep *sweep, const cursor *at, int tensor, const float *data) {
    const int64_t *strides = sweep->walk.strides[tensor];
    int rank = sweep->walk.rank;
    return (dia_sheet){(float *)data + dia_offset_of(at->index, strides, rank), strides[rank - 2], strides[rank - 1]};
}

void dia_plan_copy(dia_sweep *sweep, const dia_tensor *to, const dia_tensor *from) {
    dia_walk_init(&sweep->walk, (dia_tensor[]){*to, *from}, 2);
    cut_into_blocks(sweep, COPY_BLOCK, align_with_crosswise(&sweep->walk) ? TRANSPOSE_WIDTH : COPY_BLOCK);
}

void dia_sweep_copy(const dia_kernels *kernels, const dia_sweep *sweep, float *to, const float *from, int64_t begin,
                    int64_t end) {
    cursor at = seek(sweep, begin);
    for (int64_t block = begin; block < end; block++, advance(sweep, &at)) {
        dia_sheet out = sheet_at(sweep, &at, 0, to), in = sheet_at(sweep, &at, 1, from);
        kernels->copy_sheet(&out, &in, at.rows, at.columns);
    }
}

void dia_copy_floats(const dia_kernels *kernels, const dia_tensor *to, const dia_tensor *from) {
    dia_sweep sweep;
    dia_plan_copy(&sweep, to, from);
    dia_sweep_copy(kernels, &sweep, to->data, from->data, 0, sweep.block_count);
}

/* Such rows are best taken one at a time, where they lie. */
static bool has_long_rows_apart(const dia_sweep *sweep) {
    const dia_walk *walk = &sweep->walk;
    int last = walk->rank - 1;
    bool has_gaps = false;
    for (int t = 0; t < walk->tensor_count; t++)
        has_gaps |= sweep->dtypes[t] == DIA_F32 && walk->strides[t][last] == 1 &&
                    walk->strides[t][last - 1] > walk->shape[last];
    return has_gaps && walk->shape[last] >= LONG_ROW;
}

void dia_plan_chain(dia_sweep *sweep, const dia_chain *chain, const dia_tensor *tensors) {
    dia_walk_init(&sweep->walk, tensors, chain->operand_count + 1);
    for (int t = 0; t <= chain->operand_count; t++)
        sweep->dtypes[t] = tensors[t].dtype;
    bool is_crosswise = align_with_crosswise(&sweep->walk);
    int64_t block = DIA_CHAIN_BLOCK;
    if (!is_crosswise && has_long_rows_apart(sweep))
        block = dia_min(block, sweep->walk.shape[sweep->walk.rank - 1]);
    cut_into_blocks(sweep, block, is_crosswise ? DIA_CHAIN_BLOCK / 16 : block);
}

static bool is_run(const dia_sheet *sheet, const cursor *at) {
    return sheet->column_step == 1 && (at->rows == 1 || sheet->row_step == at->columns);
}

/* A link writes over the result of an earlier one that nothing later reads. */
static void assign_blocks(const dia_chain *chain, float *scratch, float **slots) {
    int last_reader[DIA_LINK_SLOT(DIA_MAX_LINKS)] = {0};
    for (int i = 0; i < chain->link_count; i++)
        last_reader[chain->links[i].a] = last_reader[chain->links[i].b] = i;
    for (int i = 0; i < chain->link_count; i++) {
        const dia_link *link = &chain->links[i];
        float **own = &slots[DIA_LINK_SLOT(i)];
        if (link->a >= DIA_MAX_OPERANDS && last_reader[link->a] == i)
            *own = slots[link->a];
        else if (link->b >= DIA_MAX_OPERANDS && last_reader[link->b] == i)
            *own = slots[link->b];
        else
            *own = scratch + (int64_t)(chain->operand_count + i) * DIA_CHAIN_BLOCK_STEP;
    }
}

/* What an operand's block holds, so that a broadcast operand is spread out once for many blocks. */
typedef struct gathered {
    const float *source;
    int64_t rows, columns;
} gathered;

static float *gather(const dia_kernels *kernels, const dia_sheet *sheet, const cursor *at, float *block,
                     gathered *held) {
    if (is_run(sheet, at))
        return sheet->data;
    if (held->source != sheet->data || held->columns != at->columns || held->rows < at->rows) {
        kernels->copy_sheet(&(dia_sheet){block, at->columns, 1}, sheet, at->rows, at->columns);
        *held = (gathered){sheet->data, at->rows, at->columns};
    }
    return block;
}

static dia_quantised_sheet integers_at(const dia_sweep *sweep, const cursor *at, int tensor, void *data,
                                       const dia_link *link) {
    const int64_t *strides = sweep->walk.strides[tensor];
    int rank = sweep->walk.rank;
    dia_dtype dtype = sweep->dtypes[tensor];
    data = (char *)data + dia_offset_of(at->index, strides, rank) * (dia_is_byte(dtype) ? 1 : 2);
    return (dia_quantised_sheet){
        data, dtype, strides[rank - 2], strides[rank - 1], (float)link->alpha, (float)link->beta};
}

/* Integers that run along the rows are converted as they lie, into `spare`, and transposed as floats. */
static void load_integers(const dia_kernels *kernels, dia_quantised_sheet from, const cursor *at, float *to,
                          float *spare) {
    if (from.column_step == 1 || from.row_step != 1) {
        kernels->dequantise(to, &from, at->rows, at->columns);
        return;
    }
    from.row_step = from.column_step;
    from.column_step = 1;
    kernels->dequantise(spare, &from, at->columns, at->rows);
    kernels->copy_sheet(&(dia_sheet){to, at->columns, 1}, &(dia_sheet){spare, 1, at->rows}, at->rows, at->columns);
}

void dia_sweep_chain(const dia_kernels *kernels, const dia_sweep *sweep, const dia_chain *chain, void *const *data,
                     int64_t begin, int64_t end, float *scratch) {
    float *slots[DIA_LINK_SLOT(DIA_MAX_LINKS)] = {0};
    gathered held[DIA_MAX_OPERANDS] = {{0}};
    assign_blocks(chain, scratch, slots);
    int last = chain->link_count - 1;
    bool quantises = sweep->dtypes[0] != DIA_F32;
    cursor at = seek(sweep, begin);
    for (int64_t block = begin; block < end; block++, advance(sweep, &at)) {
        for (int i = 0; i < chain->operand_count; i++) {
            slots[i] = scratch + (int64_t)i * DIA_CHAIN_BLOCK_STEP;
            if (sweep->dtypes[i + 1] == DIA_F32) {
                dia_sheet sheet = sheet_at(sweep, &at, i + 1, data[i + 1]);
                slots[i] = gather(kernels, &sheet, &at, slots[i], &held[i]);
            }
        }
        dia_sheet out = quantises ? (dia_sheet){0} : sheet_at(sweep, &at, 0, data[0]);
        bool is_direct = is_run(&out, &at);
        for (int i = 0; i <= last - quantises; i++) {
            const dia_link *link = &chain->links[i];
            float *result = i == last && is_direct ? out.data : slots[DIA_LINK_SLOT(i)];
            if (link->a < DIA_MAX_OPERANDS && sweep->dtypes[link->a + 1] != DIA_F32)
                load_integers(kernels, integers_at(sweep, &at, link->a + 1, data[link->a + 1], link), &at, result,
                              slots[link->a]);
            else
                kernels->function(link, result, slots[link->a], slots[link->b], at.rows * at.columns);
        }
        if (quantises) {
            dia_quantised_sheet to = integers_at(sweep, &at, 0, data[0], &chain->links[last]);
            kernels->quantise(&to, slots[chain->links[last].a], at.rows, at.columns);
        } else if (!is_direct) {
            kernels->copy_sheet(&out, &(dia_sheet){slots[DIA_LINK_SLOT(last)], at.columns, 1}, at.rows, at.columns);
        }
    }
}
