#include "cpu/kernels/fold.h"

INLINE vec finished(const dia_line_options *options, vec total) {
    total /= options->divisor;
    return options->takes_root ? vec_sqrt(total) : total;
}

/* Whole cache lines of each row at once. */
INLINE void reduce_wide(const dia_fold_kind kind, const dia_line_block *b, int64_t column) {
    vec start = fold_start(kind), totals[FOLD_WAYS] = {start, start, start, start};
    for (int64_t i = 0; i < b->length; i++)
        UNROLLED (int64_t way = 0; way < FOLD_WAYS; way++)
            totals[way] =
                fold_in(kind, totals[way], vec_load(b->from.data + i * b->from.row_step + column + way * LANES));
    UNROLLED (int64_t way = 0; way < FOLD_WAYS; way++)
        vec_store(b->to.data + column + way * LANES, finished(&b->options, totals[way]));
}

INLINE void reduce(const dia_fold_kind kind, const dia_line_block *b) {
    int64_t c = 0, wide = (int64_t)FOLD_WAYS * LANES;
    for (; b->is_along && c < b->count; c++)
        b->to.data[c * b->to.column_step] =
            finished(&b->options, fold_run(kind, b->from.data + c * b->from.column_step, b->length))[0];
    for (; c + wide <= b->count; c += wide)
        reduce_wide(kind, b, c);
    for (; c < b->count; c += LANES) {
        vec total = fold_columns(kind, b->from.data + c, b->from.row_step, b->length, b->count - c);
        vec_store_upto(b->to.data + c, finished(&b->options, total), b->count - c);
    }
}

void KERNEL(reduce_lines)(const dia_line_block *block) {
    switch (block->options.fold) {
    case DIA_FOLD_SUM: reduce(DIA_FOLD_SUM, block); break;
    case DIA_FOLD_MAGNITUDES: reduce(DIA_FOLD_MAGNITUDES, block); break;
    case DIA_FOLD_SQUARES: reduce(DIA_FOLD_SQUARES, block); break;
    case DIA_FOLD_PRODUCT: reduce(DIA_FOLD_PRODUCT, block); break;
    case DIA_FOLD_MAX: reduce(DIA_FOLD_MAX, block); break;
    case DIA_FOLD_MIN: reduce(DIA_FOLD_MIN, block); break;
    }
}

/* Integers that order as the floats do, with both zeros equal and NaN above all. */
INLINE ivec rank_of(vec v, int32_t flip) {
    ivec bits = (ivec)v ^ flip, magnitude = bits & INT32_MAX, sign = bits >> 31, is_nan = magnitude > 0x7F800000;
    return (((magnitude ^ sign) - sign) & ~is_nan) | (is_nan & INT32_MAX);
}

void KERNEL(locate_lines)(const dia_line_block *block) {
    dia_line_block b = *block;
    int32_t flip = b.options.fold == DIA_FOLD_MIN ? INT32_MIN : 0;
    for (int64_t c = 0; c < b.count; c += LANES) {
        ivec best = (ivec){0} + INT32_MIN, place = {0};
        for (int32_t n = 0; n < b.length; n++) {
            int32_t i = b.options.prefers_last ? (int32_t)b.length - 1 - n : n;
            ivec rank = rank_of(vec_load_upto(b.from.data + i * b.from.row_step + c, b.count - c), flip),
                 wins = rank > best;
            best = (rank & wins) | (best & ~wins);
            place = (i & wins) | (place & ~wins);
        }
        vec_store_upto(b.to.data + c, (vec)place, b.count - c);
        vec_store_upto(b.to.data + b.to.row_step + c, vec_splat(0), b.count - c);
    }
}
