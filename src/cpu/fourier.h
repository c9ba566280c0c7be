#ifndef DIA_CPU_FOURIER_H
#define DIA_CPU_FOURIER_H

/* Transforms of any length in n log n, of one signal in each lane, for STFT and DFT. */

#include "cpu/lowering.h"

typedef struct dia_fourier {
    int64_t length;
    int64_t padded; /* that of the kernel's transforms */
} dia_fourier;

dia_fourier dia_fourier_of(int64_t length);

dia_cpu_view dia_lower_fourier_table(dia_lowering *lowering, const dia_fourier *fourier);
int64_t dia_fourier_scratch(const dia_lowering *lowering, const dia_fourier *fourier);

/* Transforms the points that the task's scratch begins with, which lie as in kernels/fourier.h, and gives the result's
 * place in the scratch. */
float *dia_fourier_run(const dia_cpu_task *task, const dia_fourier *fourier, const float *table, const float *window);

#endif
