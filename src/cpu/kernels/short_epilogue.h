#ifndef DIA_CPU_KERNELS_SHORT_EPILOGUE_H
#define DIA_CPU_KERNELS_SHORT_EPILOGUE_H

/* The commonest epilogues, for tiles with so little arithmetic that a loop over stages would show:
 * an activation of (sum + sign start) factor + term + residual. Each part may be absent. */

#include "cpu/kernels/tile.h"

typedef struct short_epilogue {
    const float *start, *factor, *term;
    float sign, alpha, beta;
    enum { PLAIN, FLOORED, CLIPPED, SWISHED } activation;
    bool has_residual;
} short_epilogue;

/* Returns how many stages it stands for. */
INLINE int shorten(const dia_epilogue *epilogue, bool takes_residual, short_epilogue *e) {
    const dia_stage *stage = epilogue->stages, *end = stage + epilogue->count;
    *e = (short_epilogue){0};
    if (stage < end && stage->kind == DIA_STAGE_AFFINE && !stage->factor && stage->alpha == 1 && stage->term) {
        e->start = stage->term;
        e->sign = stage++->sign;
    }
    if (stage < end && stage->kind == DIA_STAGE_AFFINE && stage->factor && stage->term && stage->sign == 1) {
        e->factor = stage->factor;
        e->term = stage++->term;
    }
    e->has_residual = takes_residual && stage < end && stage->kind == DIA_STAGE_RESIDUAL;
    stage += e->has_residual;
    if (stage < end && (stage->kind == DIA_STAGE_CLIP || stage->kind == DIA_STAGE_HARD_SWISH)) {
        bool has_ceiling = stage->beta != __builtin_inff();
        e->activation = stage->kind == DIA_STAGE_HARD_SWISH ? SWISHED : has_ceiling ? CLIPPED : FLOORED;
        e->alpha = stage->alpha;
        e->beta = stage++->beta;
    }
    return (int)(stage - epilogue->stages);
}

INLINE void activate(vec *sums, const int count, const short_epilogue *e) {
    if (e->activation == SWISHED) {
        UNROLLED (int i = 0; i < count; i++)
            sums[i] *= clipped(vec_fma(sums[i], vec_splat(e->alpha), vec_splat(e->beta)), vec_splat(0), vec_splat(1));
    } else if (e->activation != PLAIN) {
        UNROLLED (int i = 0; i < count; i++)
            sums[i] = vec_max(vec_splat(e->alpha), sums[i]);
        if (e->activation == CLIPPED)
            UNROLLED (int i = 0; i < count; i++)
                sums[i] = vec_min(vec_splat(e->beta), sums[i]);
    }
}

/* Hides what a register holds. GCC would otherwise compute every address and test ahead, and keep them on the stack. */
#ifdef __x86_64__
#define PIN(value) __asm__ volatile("" : "+r"(value))
#else
#define PIN(value) ((void)0)
#endif

#endif
