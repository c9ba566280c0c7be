#include "cpu/kernels/bytes.h"
#include "cpu/kernels/tile.h"
#include "cpu/kernels/vector_math.h"

enum { ROWS = REGISTERS >= 16 ? 6 : 4, MOST_VECTORS = 2 };

/* The sizes are constants, and `last_lanes` too where the vectors are full. With the rows inside it, clang would not
 * see that before it unrolls. */
typedef struct block {
    tile_place at;
    const int64_t *rows;
    int64_t column;
} block;

INLINE int64_t place(const block *b, int i, int64_t row_step) {
    return b->rows[i / b->at.vectors] * row_step + b->column + (int64_t)(i % b->at.vectors) * LANES;
}

INLINE void add_residual(vec *y, const dia_finish *f, const block *b, const dia_stage *stage) {
    const int count = b->at.rows * b->at.vectors, lanes = b->at.last_lanes;
    if (f->residual_type == DIA_F32) {
        UNROLLED (int i = 0; i < count; i++)
            y[i] += vec_load_upto((const float *)f->residual + place(b, i, f->residual_step), lanes);
        return;
    }
    /* A byte in the low bits of 2^23 is that much more. Flipping a signed byte's top bit adds 128. */
    const int flip = f->residual_type == DIA_I8 ? 128 : 0;
    const ivec bits = (ivec)vec_splat(0x1p23F) | flip;
    const vec zero = vec_splat(0x1p23F + (float)flip + stage->beta), scale = vec_splat(stage->alpha);
    UNROLLED (int i = 0; i < count; i++) {
        const uint8_t *from = (const uint8_t *)f->residual + place(b, i, f->residual_step);
        ivec bytes = lanes == LANES ? vec_load_bytes(from) : vec_load_bytes_part(from, lanes);
        y[i] = vec_fma((vec)(bytes ^ bits) - zero, scale, y[i]);
    }
}

INLINE void store(const vec *y, const dia_finish *f, const block *b) {
    const int count = b->at.rows * b->at.vectors, lanes = b->at.last_lanes;
    const int64_t step = f->out_step;
    void *out = f->out;
    if (f->out_type == DIA_F32) {
        UNROLLED (int i = 0; i < count; i++)
            vec_store_upto((float *)out + place(b, i, step), y[i], lanes);
        return;
    }
    const vec low = vec_splat(f->out_type == DIA_I8 ? -128 : 0), high = low + 255;
    UNROLLED (int i = 0; i < count; i++) {
        ivec bytes = (ivec)(vec_min(high, vec_at_least(y[i], low)) + ROUNDER);
        if (lanes == LANES)
            vec_store_bytes((uint8_t *)out + place(b, i, step), bytes);
        else
            vec_store_bytes_part((uint8_t *)out + place(b, i, step), bytes, lanes);
    }
}

/* These need the registers for themselves. */
static __attribute__((noinline)) void gelu(vec *y, int count) {
    for (int i = 0; i < count; i++)
        y[i] = vec_gelu(y[i]);
}

static __attribute__((noinline)) void silu(vec *y, int count) {
    for (int i = 0; i < count; i++)
        y[i] /= vec_sigmoid_divisor(y[i]);
}

INLINE void finish_block(const dia_finish *f, block *b, const int vectors, const int lanes) {
    b->at = (tile_place){ROWS, vectors, lanes, f->channel + b->column};
    vec y[ROWS * MOST_VECTORS];
    UNROLLED (int i = 0; i < ROWS * vectors; i++)
        y[i] = vec_load_upto(f->sums + place(b, i, f->sums_step), lanes);
    for (const dia_stage *stage = f->epilogue->stages; stage < f->epilogue->stages + f->epilogue->count; stage++)
        if (stage->kind == DIA_STAGE_ROUND) {
            UNROLLED (int i = 0; i < ROWS * vectors; i++)
                y[i] = vec_fma(y[i], vec_splat(stage->alpha), vec_splat(ROUNDER)) - (ROUNDER - stage->beta);
        } else if (stage->kind == DIA_STAGE_RESIDUAL) {
            add_residual(y, f, b, stage);
        } else if (stage->kind == DIA_STAGE_GELU || stage->kind == DIA_STAGE_SILU) {
            vec values[ROWS * MOST_VECTORS];
            UNROLLED (int i = 0; i < ROWS * vectors; i++)
                values[i] = y[i];
            (stage->kind == DIA_STAGE_GELU ? gelu : silu)(values, ROWS * vectors);
            UNROLLED (int i = 0; i < ROWS * vectors; i++)
                y[i] = values[i];
        } else {
            apply_stage(y, &b->at, stage);
        }
    store(y, f, b);
    b->column += (int64_t)vectors * LANES;
}

/* A last block that is short of rows repeats one. */
void KERNEL(finish)(const dia_finish *finish) {
    const dia_finish f = *finish;
    for (int64_t row = 0; row < f.rows; row += ROWS) {
        int64_t rows[ROWS];
        UNROLLED (int r = 0; r < ROWS; r++)
            rows[r] = row + r < f.rows ? row + r : f.rows - 1;
        block b = {.rows = rows};
        while (b.column + (int64_t)MOST_VECTORS * LANES <= f.columns)
            finish_block(&f, &b, MOST_VECTORS, LANES);
        while (b.column < f.columns)
            finish_block(&f, &b, 1, f.columns - b.column < LANES ? (int)(f.columns - b.column) : LANES);
    }
}
