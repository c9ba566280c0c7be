#ifndef DIA_CPU_CONV_POST_OPS_H
#define DIA_CPU_CONV_POST_OPS_H

/* The post-ops are the work fused after a convolution. Their start runs in registers as an epilogue. The rest runs on
 * each box of outputs as soon as that is complete, and still in cache: first more stages in one pass, and then a chain.
 */

#include "cpu/conv/problem.h"

/* A convolution's step reads the input, the prepared weights, the weight as it is stored if it needs that too, the
 * input's zero point, and the chain's operands. It writes y. */
enum { DIA_X_DATA, DIA_WEIGHT_DATA, DIA_STORED_WEIGHT_DATA, DIA_X_ZERO_DATA };

typedef struct dia_post_chain {
    dia_chain chain;
    uint8_t places[DIA_MAX_OPERANDS];
    dia_dtype dtypes[DIA_MAX_OPERANDS];
    int64_t strides[DIA_MAX_OPERANDS][DIA_CONV_RANK];
} dia_post_chain;

typedef struct dia_post_ops {
    dia_epilogue epilogue;                                  /* without addresses */
    uint8_t factors[DIA_MAX_STAGES], terms[DIA_MAX_STAGES]; /* their places in the step's data, or 0 */
    uint8_t residual, y;
    bool is_late; /* the kernel has no epilogue */
    int early;    /* the stages that it runs */
    bool has_channels_last;
    dia_dtype residual_type, y_type;
    int64_t outputs; /* channels of a group */
    int64_t residual_strides[DIA_CONV_RANK], y_strides[DIA_CONV_RANK];
    dia_post_chain *rest; /* NULL if the kernel does it all */
    const struct dia_conv_moments *moments;
    dia_shuffle shuffle;
    int64_t scratch; /* bytes */
} dia_post_ops;

/* False if memory ran out. */
bool dia_plan_post_ops(dia_lowering *lowering, dia_post_ops *post_ops, const dia_conv_problem *problem,
                       bool allows_residual);

/* For a kernel without an epilogue, as the narrow products are. y and the operands may then have 8 bits, and for such a
 * y the patch must be held. */
bool dia_plan_late_post_ops(dia_lowering *lowering, dia_post_ops *post_ops, const dia_conv_problem *problem);

/* Adds the step, for which `request` lacks the views. */
void dia_lower_conv_step(dia_lowering *lowering, const dia_conv_problem *problem, const dia_cpu_view *weights,
                         bool reads_stored_weight, dia_step_request request);

/* What the kernel does itself. */
void dia_bind_epilogue(const dia_post_ops *post_ops, void *const *data, dia_epilogue *epilogue);

/* A part of y. */
typedef struct dia_patch {
    int64_t start[DIA_CONV_RANK], count[DIA_CONV_RANK];
} dia_patch;

dia_patch dia_patch_of(const dia_box *outputs, int64_t group, int64_t channel, int64_t channels);

/* The part of y that a patch with all channels fills. */
dia_patch dia_stored_patch(const dia_post_ops *post_ops, const dia_patch *patch);

/* Where sums are to be written: output i lies at dia_offset_of(i, strides) - origin. That is y itself,
 * or with a `pixel_step` a dense copy of the patch with its channels last. */
void dia_aim_patch(const dia_post_ops *post_ops, const dia_patch *patch, int64_t pixel_step, int64_t *strides,
                   int64_t *origin);

/* Runs the rest on a patch, leaves it in y and gathers its moments. It comes from `held`, with these strides,
 * or if that is NULL from y itself. */
void dia_finish_patch(const dia_cpu_task *task, const dia_post_ops *post_ops, const dia_patch *patch, const float *held,
                      const int64_t *strides, float *scratch);

#endif
