#ifndef DIA_TESTS_KERNELS_GL_TABLE_H
#define DIA_TESTS_KERNELS_GL_TABLE_H

/* The operator table on GL.
 *
 * A graph runs with the device's texture limit and with that forced down to 256, and a sample of the graphs on a tiny
 * device too, which splits even small tensors and has fewer lanes. Each time it runs twice, and the second run must
 * compile nothing, upload no weight, and repeat the first. Tolerances are the CPU's.
 */

#include "operators.h"

/* Runs only with --gl. */
#define GL_CHECK(name)                                                                                                 \
    static void gl_check_##name(void);                                                                                 \
    REGISTER_CHECK(gl_check_##name, "gl_" #name, .of_operator = gl_check_##name, .needs_gl = true)                     \
    static void gl_check_##name(void)

void check_on_gl(const dia_graph *graph, const expectation *expected, const dia_tensor *inputs,
                 const dia_tensor *right);

/* Has the next graph lose its context after so many steps of its first run. That must fail, and the next succeed. */
void lose_context_after(int steps);

/* Has the next graph planned first with each of its allocations failing in turn. */
void starve_planning(void);

/* Steps of the latest graph, with the limit at 256, that drew more than one page. */
int count_split_steps(void);

#endif
