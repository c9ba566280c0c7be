#include "epilogue.h"

#include <math.h>

dia_epilogue random_epilogue(int64_t channels, bool has_residual) {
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
