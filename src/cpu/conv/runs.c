#include "cpu/conv/runs.h"

#include <string.h>

/* In words. The rounding error grows with the root of the length, and the cost of scaling falls with it. */
enum { LONGEST_SCALED_RUN = 128 };

/* Whether the weight less its zero points is known to fit a signed byte. */
static bool has_centred_weight(const dia_conv_problem *problem) {
    const dia_tensor *tensor = &problem->weight_zero.tensor;
    const uint8_t *zeros = problem->weight_zero.buffer ? dia_view_constant(&problem->weight_zero) : NULL;
    uint8_t centre = problem->weight.tensor.dtype == DIA_U8 ? 128 : 0;
    if (!zeros)
        return !problem->weight_zero.buffer && !centre;
    for (int64_t group = 0; group < problem->groups; group++)
        for (int64_t output = 0; output < problem->outputs; output++)
            if (zeros[group * tensor->strides[0] + output * tensor->strides[1]] != centre)
                return false;
    return true;
}

const dia_product_type *dia_narrow_type(const dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_product_types *types = dia_lowering_kernels(lowering)->narrow;
    int largest = problem->has_seven_bits ? DIA_SEVEN_BIT_WEIGHT : -INT8_MIN;
    if (dia_is_integer_problem(problem))
        return largest <= types->largest_quad_weight && has_centred_weight(problem) ? &types->quads : &types->pairs;
    return dia_lowering_is_fast(lowering) && types->scaled.values ? &types->scaled : NULL;
}

dia_channel_runs dia_cut_runs(const dia_product_type *type, int64_t channels, int64_t most_words) {
    int64_t in_word = type ? type->values : 1, words = dia_ceil_div(channels, in_word);
    int64_t longest = !type ? most_words : type->a_trailer ? LONGEST_SCALED_RUN : DIA_LONGEST_RUN;
    int64_t count = dia_ceil_div(words, dia_min(most_words, longest));
    words = count > 1 ? dia_min(dia_round_up(dia_ceil_div(words, count), 16), words) : words;
    return (dia_channel_runs){type, dia_ceil_div(channels, words * in_word), dia_min(words * in_word, channels), words};
}

float dia_padding_word(const dia_channel_runs *runs, dia_dtype dtype, const void *zero) {
    static const uint8_t NONE = 0;
    float word = 0;
    if (dtype != DIA_F32)
        runs->type->pack_rows(
            &(dia_run_packing){&word, 1, 1, zero ? zero : &NONE, dtype, 1, runs->type->values, .zeros = zero});
    return word;
}

typedef struct packing {
    dia_channel_runs runs;
    int64_t shape[DIA_CONV_RANK], strides[DIA_CONV_RANK], zero_strides[2];
    int64_t width, dtype;
} packing;

static int64_t panel_count(const packing *p) {
    return p->shape[DIA_WEIGHT_GROUP] * dia_ceil_div(p->shape[DIA_WEIGHT_OUTPUT], p->width);
}

static void pack_panel(const packing *p, const char *weight, const uint8_t *zeros, int64_t panel, float *to) {
    const dia_channel_runs *runs = &p->runs;
    const int64_t *shape = p->shape, *strides = p->strides,
                  per_group = dia_ceil_div(shape[DIA_WEIGHT_OUTPUT], p->width);
    int64_t at[DIA_CONV_RANK] = {panel / per_group, panel % per_group * p->width};
    dia_run_packing run = {to,
                           p->width,
                           runs->words,
                           .dtype = (dia_dtype)p->dtype,
                           dia_min(p->width, shape[DIA_WEIGHT_OUTPUT] - at[DIA_WEIGHT_OUTPUT]),
                           .line_step = strides[DIA_WEIGHT_OUTPUT],
                           strides[DIA_WEIGHT_INPUT],
                           zeros ? zeros + dia_offset_of(at, p->zero_strides, 2) : NULL,
                           p->zero_strides[1]};
    bool has_infinity = false;
    for (; at[DIA_WEIGHT_INPUT] < shape[DIA_WEIGHT_INPUT]; at[DIA_WEIGHT_INPUT] += runs->values)
        for (int64_t tap = 0; tap < dia_volume(shape + DIA_DEPTH); tap++) {
            dia_unravel(tap, shape + DIA_DEPTH, DIA_WINDOW_AXES, at + DIA_DEPTH);
            run.from = weight + dia_offset_of(at, strides, DIA_CONV_RANK) * (int64_t)dia_dtype_size(run.dtype);
            run.values = dia_min(runs->values, shape[DIA_WEIGHT_INPUT] - at[DIA_WEIGHT_INPUT]);
            has_infinity |= runs->type->pack_columns(&run);
            run.to += dia_column_run_words(runs) * p->width;
        }
    *run.to = has_infinity;
}

static dia_status pack(const dia_cpu_task *task) {
    const packing *p = task->params;
    int64_t words = dia_narrow_panel_words(&p->runs, dia_volume(p->shape + DIA_DEPTH), p->width);
    for (int64_t panel = dia_task_begin(task, panel_count(p)); panel < dia_task_end(task, panel_count(p)); panel++)
        pack_panel(p, task->data[0], task->data[1], panel, (float *)task->data[2] + panel * words);
    return DIA_OK;
}

dia_cpu_view dia_pack_narrow_panels(dia_lowering *lowering, const dia_conv_problem *problem,
                                    const dia_channel_runs *runs, int64_t width) {
    const dia_tensor *weight = &problem->weight.tensor;
    packing p;
    memset(&p, 0, sizeof p); /* it is a key */
    p.runs = *runs;
    p.width = width;
    p.dtype = weight->dtype;
    memcpy(p.shape, weight->shape, sizeof p.shape);
    memcpy(p.strides, weight->strides, sizeof p.strides);
    memcpy(p.zero_strides, problem->weight_zero.tensor.strides, sizeof p.zero_strides);
    dia_cpu_view views[] = {problem->weight, problem->weight_zero};
    int64_t tasks = dia_lower_task_count(lowering, 2 * (double)dia_tensor_count(weight), panel_count(&p));
    return dia_lower_derived(lowering, &(dia_step_request){"pack weights", pack, &p, sizeof p, views, 2, 0, tasks},
                             panel_count(&p) * dia_narrow_panel_words(runs, problem->grid.taps, width));
}
