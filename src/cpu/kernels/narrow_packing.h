#ifndef DIA_CPU_KERNELS_NARROW_PACKING_H
#define DIA_CPU_KERNELS_NARROW_PACKING_H

#include "cpu/kernels/dot.h"
#include "cpu/kernels/kernels.h"

dia_run_packer BASE_KERNEL(pack_pair_rows), BASE_KERNEL(pack_pair_columns);
dia_run_packer BASE_KERNEL(pack_quad_rows), BASE_KERNEL(pack_signed_quad_rows), BASE_KERNEL(pack_quad_columns);
dia_run_packer BASE_KERNEL(pack_scaled_rows), BASE_KERNEL(pack_scaled_columns);
dia_multiply_points_kernel KERNEL(multiply_pair_points);

#endif
