#ifndef DIA_CPU_KERNELS_KERNELS_H
#define DIA_CPU_KERNELS_KERNELS_H

/* The table of tuned kernels. A kernel sees neither graph nor threads, never allocates, and touches
 * nothing outside the elements that it is given. Its header declares the type `dia_NAME_kernel`. */

#include "cpu/kernels/attention.h"
#include "cpu/kernels/axis_lines.h"
#include "cpu/kernels/copy.h"
#include "cpu/kernels/depthwise.h"
#include "cpu/kernels/depthwise_bytes.h"
#include "cpu/kernels/descend.h"
#include "cpu/kernels/finish.h"
#include "cpu/kernels/fourier.h"
#include "cpu/kernels/function.h"
#include "cpu/kernels/grid_sample.h"
#include "cpu/kernels/lines.h"
#include "cpu/kernels/mixed.h"
#include "cpu/kernels/narrow.h"
#include "cpu/kernels/norm.h"
#include "cpu/kernels/outer_products.h"
#include "cpu/kernels/outliers.h"
#include "cpu/kernels/overlap_add.h"
#include "cpu/kernels/overlaps.h"
#include "cpu/kernels/pack_taps.h"
#include "cpu/kernels/pooling.h"
#include "cpu/kernels/product.h"
#include "cpu/kernels/quantise.h"
#include "cpu/kernels/recurrent.h"
#include "cpu/kernels/route_maxima.h"
#include "cpu/kernels/row_norm.h"
#include "cpu/kernels/softmax_gradient.h"
#include "cpu/kernels/winograd.h"

#include <diabolo/base.h>

/* clang-format off */
#define DIA_EACH_TRAINING_KERNEL(X) \
    X(descend) X(route_maxima) X(softmax_gradient) X(row_norm_gradient) X(reweigh_strip) \
    X(outer_products) X(tap_sums) X(tile_gradient) X(tile_weight_gradient)
#define DIA_EACH_INFERENCE_KERNEL(X) \
    X(norm_narrow) X(norm_wide) \
    X(sum_squares) \
    X(function) X(overlaps) \
    X(overlap_add) X(pack_taps) \
    X(reduce_lines) X(locate_lines) X(softmax_lines) \
    X(multiply_strip) X(weigh_strip) X(overlay) \
    X(normalise_rows) X(rescale_rows) \
    X(pool_run) X(fourier) X(recur) X(sample_bilinear) \
    X(convert) X(compare) X(connect) X(choose) X(integers) \
    X(quantise) X(dequantise) X(widen_range) X(requantise) X(pool_bytes) X(depthwise_bytes) \
    X(gather_lines) X(blend_line) X(blend_across) \
    X(product) X(finish) X(depthwise) \
    X(tile_input) X(tile_output) X(tile_weights) \
    X(multiply_points) X(round_points) X(round_weights) X(screen_tiles) X(tile_peaks) \
    X(copy_sheet)
#define DIA_EACH_KERNEL(X) DIA_EACH_INFERENCE_KERNEL(X) DIA_EACH_TRAINING_KERNEL(X)
/* clang-format on */

#define DIA_KERNEL_FIELD(name) dia_##name##_kernel *name;

typedef struct dia_kernels {
    const char *name;
    int lanes, registers;
    const dia_product_types *narrow;
    DIA_EACH_KERNEL(DIA_KERNEL_FIELD)
} dia_kernels;

/* The instruction sets of every architecture, from the slowest. NULL past the last. */
const char *dia_instruction_set_name(int index);

/* Those that every processor of this architecture runs. */
const dia_kernels *dia_base_kernels(void);

/* The fastest for a processor with these bits of base/os/features.h, up to the set named `cap` unless that is NULL. */
const dia_kernels *dia_best_kernels(unsigned features, const char *cap);

/* The fastest for this processor that DIABOLO_ISA allows. */
dia_status dia_choose_kernels(const dia_kernels **kernels, dia_error *error);

#ifdef DIA_ISA
#include "cpu/kernels/vector.h"
#define DIA_KERNEL_DECLARATION(name) dia_##name##_kernel KERNEL(name);
DIA_EACH_KERNEL(DIA_KERNEL_DECLARATION)
extern const dia_product_types KERNEL(product_types);
#endif

#endif
