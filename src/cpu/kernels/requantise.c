/* The lists of stages that quantised networks have, unrolled. They do the operations of finish.c, and so give the same
 * bits, but keep their constants in registers and store four vectors at once. */

#include "cpu/kernels/bytes.h"
#include "cpu/kernels/tile.h"
#include "cpu/kernels/vector_math.h"

#include <math.h>

/* What lies between the first stage, which scales, and the last, which rounds. A pair is ROUND, CLIP and AFFINE. */
enum { FIRST_PAIR = 1, SLOPE = 2, HARD_SWISH = 4, SECOND_PAIR = 8, RESIDUAL = 16, NO_FORM = -1 };

enum { ROWS = 4 };

typedef struct pair {
    vec inverse, shift, low, high, scale, term;
} pair;

typedef struct constants {
    pair pairs[2];
    vec alpha, beta, residual_zero, residual_scale, inverse;
    ivec residual_bits, origin, flip;
} constants;

static bool is_uniform(const dia_stage *stage, dia_stage_kind kind) {
    return stage->kind == kind && !stage->factor && !stage->term;
}

static bool take_pair(const dia_stage **next, const dia_stage *last, pair *p) {
    const dia_stage *s = *next;
    if (last - s < 3 || s[0].kind != DIA_STAGE_ROUND || s[1].kind != DIA_STAGE_CLIP ||
        !is_uniform(&s[2], DIA_STAGE_AFFINE))
        return false;
    *p = (pair){vec_splat(s[0].alpha), vec_splat(ROUNDER - s[0].beta), vec_splat(s[1].alpha),
                vec_splat(s[1].beta),  vec_splat(s[2].alpha),          vec_splat(s[2].beta)};
    *next += 3;
    return true;
}

static int read_form(const dia_finish *f, constants *k) {
    const dia_stage *s = f->epilogue->stages, *last = s + f->epilogue->count - 1;
    if (f->epilogue->count < 2 || s++->kind != DIA_STAGE_AFFINE || last->kind != DIA_STAGE_ROUND)
        return NO_FORM;
    int form = take_pair(&s, last, &k->pairs[0]) ? FIRST_PAIR : 0;
    if (is_uniform(s, DIA_STAGE_SLOPE) || s->kind == DIA_STAGE_HARD_SWISH) {
        form |= s->kind == DIA_STAGE_SLOPE ? SLOPE : HARD_SWISH;
        k->alpha = vec_splat(s->alpha);
        k->beta = vec_splat(s++->beta);
    }
    form |= take_pair(&s, last, &k->pairs[1]) ? SECOND_PAIR : 0;
    if (s->kind == DIA_STAGE_RESIDUAL && f->residual_type != DIA_F32) {
        int flip = f->residual_type == DIA_I8 ? 128 : 0;
        form |= RESIDUAL;
        k->residual_bits = (ivec)vec_splat(0x1p23F) | flip;
        k->residual_zero = vec_splat(0x1p23F + (float)flip + s->beta);
        k->residual_scale = vec_splat(s++->alpha);
    }
    int flip = f->out_type == DIA_I8 ? 128 : 0;
    k->inverse = vec_splat(last->alpha);
    k->origin = (ivec)vec_splat(ROUNDER - last->beta - (float)flip);
    k->flip = (ivec){0} + (flip ? (int32_t)0x80808080 : 0);
    return s == last && fabsf(last->beta) < 0x1p20F ? form : NO_FORM;
}

INLINE vec through_pair(vec y, const pair *p) {
    return vec_fma(clipped(vec_fma(y, p->inverse, vec_splat(ROUNDER)) - p->shift, p->low, p->high), p->scale, p->term);
}

/* Floats that are not negative have the order of their bits, and near ROUNDER those count in ones. */
INLINE ivec level_of(const int form, const constants *k, vec y, const uint8_t *residual) {
    if (form & FIRST_PAIR)
        y = through_pair(y, &k->pairs[0]);
    if (form & SLOPE)
        y = vec_select(y < 0, y * k->alpha, y);
    if (form & HARD_SWISH)
        y *= clipped(vec_fma(y, k->alpha, k->beta), vec_splat(0), vec_splat(1));
    if (form & SECOND_PAIR)
        y = through_pair(y, &k->pairs[1]);
    if (form & RESIDUAL)
        y = vec_fma((vec)(vec_load_bytes(residual) ^ k->residual_bits) - k->residual_zero, k->residual_scale, y);
    return (ivec)vec_at_least(vec_fma(y, k->inverse, vec_splat(ROUNDER)), vec_splat(0)) - k->origin;
}

/* The last rows overlap those before them, as the last columns do. */
INLINE void requantise(const int form, const dia_finish f, const constants k) {
    const dia_stage first = f.epilogue->stages[0];
    for (int64_t next_row = 0; next_row < f.rows; next_row += ROWS) {
        int64_t row = next_row + ROWS <= f.rows ? next_row : f.rows - ROWS;
        const float *sums = f.sums + row * f.sums_step;
        const uint8_t *residual = form & RESIDUAL ? (const uint8_t *)f.residual + row * f.residual_step : NULL;
        uint8_t *out = (uint8_t *)f.out + row * f.out_step;
        for (int64_t next = 0; next < f.columns; next += LANES) {
            int64_t c = next + LANES <= f.columns ? next : f.columns - LANES;
            vec factor = first.factor ? vec_load(first.factor + f.channel + c) : vec_splat(first.alpha);
            vec term = first.term ? first.sign * vec_load(first.term + f.channel + c) : vec_splat(first.beta);
            ivec levels[ROWS];
            UNROLLED (int r = 0; r < ROWS; r++)
                levels[r] = level_of(form, &k, vec_fma(vec_load(sums + r * f.sums_step + c), factor, term),
                                     form & RESIDUAL ? residual + r * f.residual_step + c : NULL);
            vec_store_saturated(out + c, f.out_step, levels, k.flip);
        }
    }
}

#define FORM(form)                                                                                                     \
    case form: requantise(form, *finish, k); return true;

bool KERNEL(requantise)(const dia_finish *finish) {
    constants k = {0};
    if (finish->out_type == DIA_F32 || finish->rows < ROWS || finish->columns < LANES)
        return false;
    switch (read_form(finish, &k)) {
        FORM(0)
        FORM(RESIDUAL)
        FORM(FIRST_PAIR)
        FORM(FIRST_PAIR | RESIDUAL)
        FORM(FIRST_PAIR | HARD_SWISH)
        FORM(FIRST_PAIR | SLOPE)
        FORM(FIRST_PAIR | SLOPE | SECOND_PAIR | RESIDUAL)
    default: return false;
    }
}
