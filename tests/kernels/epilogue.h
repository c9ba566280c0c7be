#ifndef DIA_TESTS_KERNELS_EPILOGUE_H
#define DIA_TESTS_KERNELS_EPILOGUE_H

#include "harness.h"

/* Every kind of stage, with lists for some coefficients and numbers for the others. */
dia_epilogue random_epilogue(int64_t channels, bool has_residual);

double plain_epilogue(const dia_epilogue *epilogue, double y, int64_t channel, double residual);

#endif
