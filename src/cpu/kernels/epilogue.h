#ifndef DIA_CPU_KERNELS_EPILOGUE_H
#define DIA_CPU_KERNELS_EPILOGUE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum dia_stage_kind {
    DIA_STAGE_AFFINE,     /* y factor + sign term */
    DIA_STAGE_SLOPE,      /* y < 0 ? y factor : y */
    DIA_STAGE_CLIP,       /* min(max(y, alpha), beta) */
    DIA_STAGE_HARD_SWISH, /* y min(max(alpha y + beta, 0), 1) */
    DIA_STAGE_RESIDUAL,   /* y + the element of another tensor; if that has 8 bits, (element - beta) alpha */
    /* Only the `finish` kernel has these. */
    DIA_STAGE_ROUND, /* round(y alpha) + beta, while that is small */
    DIA_STAGE_GELU,
    DIA_STAGE_SILU
} dia_stage_kind;

typedef struct dia_stage {
    dia_stage_kind kind;
    float alpha, beta, sign;
    const float *factor, *term; /* one for each channel; if NULL, alpha and beta */
} dia_stage;

enum { DIA_MAX_STAGES = 10 };

/* What a convolution does to its sums while they are still in registers. */
typedef struct dia_epilogue {
    int count;
    dia_stage stages[DIA_MAX_STAGES];
} dia_epilogue;

#endif
