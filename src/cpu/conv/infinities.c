#include "cpu/conv/infinities.h"

#include <math.h>

/* The offset in x that a tap reads for a position. False if that is padding, or the tap is another phase's. */
static bool locate(const dia_plain_sums *s, const int64_t *position, const int64_t *taps, int64_t *offset) {
    *offset = 0;
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &s->grid->axes[i];
        int64_t at = (s->box->start[i] + position[i]) * axis->step + dia_tap_shift(axis, taps[i]);
        if (at < 0 || at >= axis->in || dia_tap_phase(axis, taps[i]) != s->phase[i])
            return false;
        *offset += at * s->x_strides[dia_tensor_axis(i)];
    }
    return true;
}

/* It stops at the first NaN, so a tensor that is full of them costs little. */
static float plain_sum(const dia_plain_sums *s, const int64_t *position, const float *weight) {
    float sum = 0;
    for (int64_t tap = 0, taps[DIA_GRID_AXES], offset; tap < s->grid->taps && !isnan(sum); tap++) {
        dia_split_tap(s->grid, tap, taps);
        if (!locate(s, position, taps, &offset))
            continue;
        const float *own = weight + dia_offset_of(taps + 1, s->weight_strides + DIA_DEPTH, DIA_WINDOW_AXES);
        for (int64_t k = 0; k < s->inputs && !isnan(sum); k++)
            sum += s->x[offset + k * s->x_strides[DIA_CHANNEL]] * own[k * s->weight_strides[DIA_WEIGHT_INPUT]];
    }
    return sum;
}

void dia_restore_infinities(const dia_plain_sums *sums) {
    int64_t position[DIA_GRID_AXES] = {0};
    for (int64_t row = 0; row < dia_box_size(sums->box); row++) {
        float *c = sums->c + sums->c_rows[row];
        for (int64_t j = 0; j < sums->columns; j++)
            if (isnan(c[j]))
                c[j] = plain_sum(sums, position, sums->weight + j * sums->weight_strides[DIA_WEIGHT_OUTPUT]);
        dia_next_index(position, sums->box->count, DIA_GRID_AXES);
    }
}
