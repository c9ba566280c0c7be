#ifndef DIA_TESTS_KERNELS_GPU_TABLE_H
#define DIA_TESTS_KERNELS_GPU_TABLE_H

/* The operator table on WebGPU.
 *
 * Graphs take turns at running with their inputs in ONNX's layout and channels last. Every few also run on a device
 * with the least that WebGPU promises, and with pages so small that their largest tensor takes two. That one claims to
 * be hardware if the adapter is software, and the reverse, so that both kinds of tiles are checked. Each graph runs
 * twice, and the second run must compile nothing, upload no weight, and repeat the first. Tolerances are the CPU's.
 */

#include "operators.h"

/* Runs only with --gpu. */
#define GPU_CHECK(name)                                                                                                \
    static void gpu_check_##name(void);                                                                                \
    REGISTER_CHECK(gpu_check_##name, "gpu_" #name, .of_operator = gpu_check_##name, .needs_gpu = true)                 \
    static void gpu_check_##name(void)

void check_on_gpu(const dia_graph *graph, const expectation *expected, const dia_tensor *inputs,
                  const dia_tensor *right);

/* As check_graph(), but the second device is hardware with all the adapter's abilities, and inputs are channels last
 * on it. If those include float16 and subgroups, some step's kernel must contain these words. */
void check_as_hardware(dia_graph *graph, const char *kernel, const expectation *expected);

#endif
