#include "cpu/kernels/kernels.h"

enum { WIDTH = 16 };

/* The loops over `width` channels become vector instructions. With its sign bit flipped, a signed byte compares as an
 * unsigned one. */
INLINE void pool_channels(const dia_pooling_run *run, uint8_t *y, const uint8_t *x, uint8_t flip, const int width) {
    uint8_t greatest[2 * WIDTH] = {0};
    for (int64_t i = 0; i < run->taps[0]; i++)
        for (int64_t j = 0; j < run->taps[1]; j++)
            for (int64_t k = 0; k < run->taps[2]; k++) {
                const uint8_t *tap = x + i * run->tap_steps[0] + j * run->tap_steps[1] + k * run->tap_steps[2];
                for (int c = 0; c < width; c++) {
                    uint8_t value = tap[c] ^ flip;
                    greatest[c] = value > greatest[c] ? value : greatest[c];
                }
            }
    for (int c = 0; c < width; c++)
        y[c] = greatest[c] ^ flip;
}

INLINE void pool_pixels(const dia_pooling_run run, uint8_t *y, const uint8_t *x, uint8_t flip, const int width) {
    for (int64_t p = 0; p < run.pixels; p++)
        for (int64_t c = 0; c < run.channels; c += width) {
            int64_t first = c + width < run.channels ? c : run.channels - width;
            pool_channels(&run, y + p * run.y_step + first, x + p * run.x_step + first, flip, width);
        }
}

void KERNEL(pool_bytes)(const dia_pooling_run *run, uint8_t *y, const uint8_t *x, bool is_signed) {
    if (LANES > 4 && run->channels >= 2 * (int64_t)WIDTH)
        pool_pixels(*run, y, x, is_signed ? 0x80 : 0, 2 * WIDTH);
    else if (run->channels >= WIDTH)
        pool_pixels(*run, y, x, is_signed ? 0x80 : 0, WIDTH);
    else
        pool_pixels(*run, y, x, is_signed ? 0x80 : 0, 1);
}
