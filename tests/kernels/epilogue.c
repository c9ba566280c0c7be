#include "epilogue.h"

#include <math.h>

/* The stages that some kernels spell out, each there or not. */
static dia_epilogue usual_epilogue(int64_t channels, bool has_residual) {
    dia_epilogue e = {0};
    if (random_int(0, 1))
        e.stages[e.count++] =
            (dia_stage){DIA_STAGE_AFFINE, 1, 0, random_int(0, 1) ? 1 : -1, NULL, guarded_floats(channels)};
    if (random_int(0, 1))
        e.stages[e.count++] =
            (dia_stage){DIA_STAGE_AFFINE, 1, 0, 1, guarded_floats(channels), guarded_floats(channels)};
    if (has_residual && random_int(0, 1))
        e.stages[e.count++] = (dia_stage){DIA_STAGE_RESIDUAL, 1};
    static const dia_stage ACTIVATIONS[] = {
        {DIA_STAGE_CLIP, 0, INFINITY}, {DIA_STAGE_CLIP, -0.25F, 0.5F}, {DIA_STAGE_HARD_SWISH, 0.25F, 0.5F}};
    if (random_int(0, 3))
        e.stages[e.count++] = ACTIVATIONS[random_int(0, 2)];
    return e;
}

dia_epilogue random_epilogue(int64_t channels, bool has_residual) {
    if (random_int(0, 1))
        return usual_epilogue(channels, has_residual);
    dia_epilogue epilogue = {(int)random_int(0, DIA_MAX_STAGES)};
    for (int i = 0; i < epilogue.count; i++) {
        dia_stage *stage = &epilogue.stages[i];
        *stage = (dia_stage){(dia_stage_kind)random_int(0, has_residual ? DIA_STAGE_RESIDUAL : DIA_STAGE_HARD_SWISH),
                             (float)random_real(-1, 0), (float)random_real(0, 1), random_int(0, 1) ? 1 : -1};
        stage->factor = random_int(0, 1) ? guarded_floats(channels) : NULL;
        stage->term = random_int(0, 1) ? guarded_floats(channels) : NULL;
    }
    return epilogue;
}

double plain_epilogue(const dia_epilogue *epilogue, double y, int64_t channel, double residual) {
    for (const dia_stage *s = epilogue->stages; s < epilogue->stages + epilogue->count; s++) {
        double factor = s->factor ? s->factor[channel] : s->alpha,
               term = s->term ? s->sign * s->term[channel] : s->beta;
        switch (s->kind) {
        case DIA_STAGE_AFFINE: y = y * factor + term; break;
        case DIA_STAGE_SLOPE: y = y < 0 ? y * factor : y; break;
        case DIA_STAGE_CLIP: y = fmin(fmax(y, s->alpha), s->beta); break;
        case DIA_STAGE_HARD_SWISH: y *= fmin(fmax(y * s->alpha + s->beta, 0), 1); break;
        case DIA_STAGE_RESIDUAL: y += residual; break;
        case DIA_STAGE_ROUND: y = nearbyint(y * s->alpha) + s->beta; break;
        case DIA_STAGE_GELU: y *= erfc(-y * M_SQRT1_2) / 2; break;
        case DIA_STAGE_SILU: y /= 1 + exp(-y); break;
        }
    }
    return y;
}
