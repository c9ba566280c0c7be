#ifndef DIA_CPU_KERNELS_COPY_H
#define DIA_CPU_KERNELS_COPY_H

#include <stdint.h>

/* Element (r, c) is data[r * row_step + c * column_step]. */
typedef struct dia_sheet {
    float *data;
    int64_t row_step, column_step;
} dia_sheet;

/* Copies rows x columns floats, bit for bit. Runs, fills and transposes have vector paths. */
typedef void dia_copy_sheet_kernel(const dia_sheet *to, const dia_sheet *from, int64_t rows, int64_t columns);

#endif
