#include "cpu/kernels/fold.h"
#include "cpu/kernels/vector_math.h"

/* The product rounds no more than the difference from the largest score has. */
INLINE vec power_of(vec shifted) {
    return vec_exp2_of_negative(shifted * (float)M_LOG2E);
}

static void softmax_along(float *y, const float *x, int64_t length, bool takes_log) {
    int64_t whole = length - length % LANES, rest = length - whole;
    vec largest = fold_run(DIA_FOLD_MAX, x, length), sum = vec_splat(0);
    for (int64_t i = 0; i < whole; i += LANES) {
        vec shifted = vec_load(x + i) - largest, power = power_of(shifted);
        vec_store(y + i, takes_log ? shifted : power);
        sum += power;
    }
    vec shifted = vec_load_part(x + whole, (int)rest) - largest;
    vec power = vec_select(vec_lane_numbers() < (int32_t)rest, power_of(shifted), vec_splat(0));
    sum = fold_lanes(DIA_FOLD_SUM, sum + power);
    vec gain = takes_log ? vec_splat(1) : 1 / sum, shift = takes_log ? -vec_log(sum) : vec_splat(0);
    for (int64_t i = 0; i < whole; i += LANES)
        vec_store(y + i, vec_fma(vec_load(y + i), gain, shift));
    vec_store_part(y + whole, vec_fma(takes_log ? shifted : power, gain, shift), (int)rest);
}

static void softmax_across(const dia_line_block *b, int64_t column) {
    const float *x = b->from.data + column;
    float *y = b->to.data + column;
    int64_t columns = b->count - column, x_step = b->from.row_step, y_step = b->to.row_step, length = b->length;
    bool takes_log = b->options.takes_log;
    vec largest = fold_columns(DIA_FOLD_MAX, x, x_step, length, columns), sum = vec_splat(0);
    for (int64_t i = 0; i < length; i++) {
        vec shifted = vec_load_upto(x + i * x_step, columns) - largest, power = power_of(shifted);
        vec_store_upto(y + i * y_step, takes_log ? shifted : power, columns);
        sum += power;
    }
    vec gain = takes_log ? vec_splat(1) : 1 / sum, shift = takes_log ? -vec_log(sum) : vec_splat(0);
    for (int64_t i = 0; i < length; i++)
        vec_store_upto(y + i * y_step, vec_fma(vec_load_upto(y + i * y_step, columns), gain, shift), columns);
}

void KERNEL(softmax_lines)(const dia_line_block *block) {
    int64_t c = 0;
    for (; block->is_along && c < block->count; c++)
        softmax_along(block->to.data + c * block->to.column_step, block->from.data + c * block->from.column_step,
                      block->length, block->options.takes_log);
    for (; c < block->count; c += LANES)
        softmax_across(block, c);
}
