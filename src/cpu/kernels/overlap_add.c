#include "cpu/kernels/tile.h"

/* One row of one channel. An epilogue that is no more than a multiply-add is `scale` and `shift`. */
typedef struct line {
    const float *shares;
    float *out;
    int64_t channel;
    vec scale, shift;
    bool is_affine;
} line;

static __attribute__((noinline)) vec finish(vec sum, const dia_epilogue *epilogue, int64_t channel) {
    apply_epilogue(&sum, &(tile_place){1, 1, LANES, channel, &(int64_t){0}, .rows_are_channels = true}, epilogue);
    return sum;
}

/* A `count` of 0 is the phase's own. */
INLINE vec add_phase(const dia_overlap_add *job, const line *l, dia_phase_taps taps, int32_t q, const int count) {
    vec sum = vec_splat(0);
    for (int32_t j = 0; j < (count ? count : taps.count); j++) {
        int32_t i = job->first + q + taps.shift + j * job->gap;
        vec share = vec_load(l->shares + (taps.tap + j * job->phases) * job->plane + i);
        share = (vec)((ivec)share & ((uvec)(vec_lane_numbers() + i) < (uint32_t)job->width));
        sum = count && !j ? share : sum + share;
    }
    return count || l->is_affine ? vec_fma(sum, l->scale, l->shift) : finish(sum, job->epilogue, l->channel);
}

INLINE void add_one_phase(const dia_overlap_add *job, const line *l) {
    const dia_phase_taps taps = job->taps[0];
    for (int32_t q = 0; q < job->length; q += LANES)
        vec_store_upto(l->out + q, add_phase(job, l, taps, q, 0), job->length - q);
}

INLINE void add_two_phases(const dia_overlap_add *job, const line *l, const int evens, const int odds) {
    const dia_phase_taps taps[] = {job->taps[0], job->taps[1]};
    for (int64_t at = 0; at < job->length; at += (int64_t)2 * LANES) {
        vec even = add_phase(job, l, taps[0], (int32_t)(at >> 1), evens);
        vec odd = add_phase(job, l, taps[1], (int32_t)(at >> 1), odds);
        vec_store_upto(l->out + at, vec_zip_low(even, odd), job->length - at);
        if (at + LANES < job->length)
            vec_store_upto(l->out + at + LANES, vec_zip_high(even, odd), job->length - at - LANES);
    }
}

INLINE void add_any_phases(const dia_overlap_add *job, const line *l) {
    const int64_t phases = job->phases;
    for (int32_t q = 0; q * phases < job->length; q += LANES)
        for (int64_t p = 0, at = q * phases; p < phases; p++, at++) {
            float sums[LANES];
            vec_store(sums, add_phase(job, l, job->taps[p], q, 0));
            if (at + (LANES - 1) * phases < job->length)
                UNROLLED (int lane = 0; lane < LANES; lane++)
                    l->out[at + lane * phases] = sums[lane];
            else
                for (int lane = 0; lane < LANES && at + lane * phases < job->length; lane++)
                    l->out[at + lane * phases] = sums[lane];
        }
}

static bool is_affine(const dia_epilogue *epilogue) {
    return !epilogue->count || (epilogue->count == 1 && epilogue->stages[0].kind == DIA_STAGE_AFFINE);
}

/* Unless they are 0, the two phases have `evens` and `odds` taps, and the epilogue is affine. */
INLINE void add_lines(const dia_overlap_add *given, const int phases, const int evens, const int odds) {
    const dia_overlap_add job = *given;
    line l = {.scale = vec_splat(1), .shift = vec_splat(0), .is_affine = is_affine(job.epilogue)};
    for (int64_t c = 0; c < job.channels; c++) {
        l.channel = job.channel + c;
        if (l.is_affine && job.epilogue->count) {
            const dia_stage *stage = job.epilogue->stages;
            l.scale = vec_splat(stage->factor ? stage->factor[l.channel] : stage->alpha);
            l.shift = vec_splat(stage->term ? stage->sign * stage->term[l.channel] : stage->beta);
        }
        for (int64_t r = 0; r < job.rows; r++) {
            l.shares = job.shares + c * job.tap_count * job.plane + r * job.pitch;
            l.out = job.out + c * job.out_channel + r * job.out_row;
            if (phases == 1)
                add_one_phase(&job, &l);
            else if (phases == 2)
                add_two_phases(&job, &l, evens, odds);
            else
                add_any_phases(&job, &l);
        }
    }
}

void KERNEL(overlap_add)(const dia_overlap_add *job) {
    int taps = job->phases == 2 && is_affine(job->epilogue) ? job->tap_count : 0;
    if (taps == 2)
        add_lines(job, 2, 1, 1);
    else if (taps == 3 && job->taps[0].count == 1)
        add_lines(job, 2, 1, 2);
    else if (taps == 3)
        add_lines(job, 2, 2, 1);
    else if (taps == 4)
        add_lines(job, 2, 2, 2);
    else if (job->phases == 2)
        add_lines(job, 2, 0, 0);
    else if (job->phases == 1)
        add_lines(job, 1, 0, 0);
    else
        add_lines(job, 0, 0, 0);
}
