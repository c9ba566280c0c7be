#include "ops/batch_norm.h"

#include "ops/checks.h"
#include "ops/gradients/internal.h"
#include "ops/ops.h"

#include <math.h>

/* Some exporters write `spatial` 0 with one parameter for each channel, which runs per channel. */
static int spanned_rank(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, DIA_BN_X), *gamma = dia_node_input(node, DIA_BN_GAMMA);
    if (x->rank == 1)
        return 0;
    bool is_per_channel = gamma->rank == 1 && gamma->shape[0] == x->shape[1];
    return dia_int_attribute(node, "spatial", 1) || is_per_channel ? 1 : x->rank - 1;
}

bool dia_is_synchronised(const dia_node *node) {
    return (node->op == &dia_op_batch_normalization || node->op == &dia_op_norm_gradient) &&
           dia_int_attribute(node, "synchronised", 0);
}

dia_batch_norm_form dia_batch_norm_form_of(const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, DIA_BN_X);
    int spanned = spanned_rank(node);
    return (dia_batch_norm_form){
        .batch = x->shape[0],
        .channels = dia_shape_product(x, 1, 1 + spanned),
        .plane = dia_shape_product(x, 1 + spanned, x->rank),
        .axes = ((1U << spanned) - 1) << 1,
        .epsilon = dia_real_attribute(node, "epsilon", 1e-5F),
        .momentum = dia_real_attribute(node, "momentum", 0.9F),
        .is_training = dia_int_attribute(node, "training_mode", 0) != 0,
        .is_unbiased = dia_int_attribute(node, "unbiased", 0) != 0,
        .is_synchronised = dia_is_synchronised(node),
    };
}

static dia_status check_form(const dia_call *call) {
    dia_batch_norm_form form = dia_batch_norm_form_of(call->node);
    if (!(form.epsilon >= 0))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"epsilon\" is %g, expected 0 or more",
                        form.epsilon);
    if (form.is_training && !isfinite(form.momentum))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"momentum\" is %g, expected a finite number",
                        form.momentum);
    if (form.is_training && form.is_unbiased && !form.is_synchronised && form.batch == 1 && form.plane == 1)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "an unbiased variance needs more than one value per channel, but \"%s\" has shape %s",
                        dia_input_name(call, DIA_BN_X), dia_shape_of(&call->inputs[DIA_BN_X]).text);
    return DIA_OK;
}

static dia_status infer(const dia_call *call) {
    for (int i = 0; i < DIA_BN_INPUTS; i++)
        DIA_TRY(dia_check_float(call, i));
    /* A layer's 1d, 2d and 3d forms say how many axes follow the channels. The first also takes none. */
    int dimensions = (int)dia_clamp(dia_int_attribute(call->node, "dimensions", 0), 0, DIA_MAX_RANK - 2);
    DIA_TRY(dia_check_rank(call, DIA_BN_X, dimensions > 1 ? 2 + dimensions : 1 + dimensions,
                           dimensions ? 2 + dimensions : DIA_MAX_RANK));
    /* X of rank 1 is one channel. */
    int spanned = spanned_rank(call->node), rank = spanned ? spanned : 1;
    const int64_t one = 1, *shape = spanned ? call->inputs[DIA_BN_X].shape + 1 : &one;
    for (int i = DIA_BN_GAMMA; i < DIA_BN_INPUTS; i++)
        DIA_TRY(dia_check_shape(call, i, rank, shape));
    DIA_TRY(check_form(call));
    for (int i = DIA_BN_RUNNING_MEAN; i < DIA_BN_OUTPUTS; i++) {
        bool is_mean = i == DIA_BN_RUNNING_MEAN || i == DIA_BN_SAVED_MEAN;
        dia_dtype dtype = i >= DIA_BN_BATCH_MEAN ? DIA_F64 : call->inputs[is_mean ? DIA_BN_MEAN : DIA_BN_VAR].dtype;
        DIA_TRY(dia_set_output(call, i, dtype, rank, shape));
    }
    return dia_infer_same(call);
}

double dia_batch_norm_blend(double old, double batch, double momentum) {
    return momentum == 1 ? old : momentum == 0 ? batch : old * momentum + batch * (1 - momentum);
}

void dia_batch_norm_report(const dia_batch_norm_form *form, const dia_tensor *inputs, const dia_tensor *outputs,
                           int64_t channel, double mean, double variance) {
    double count = form->is_training ? (double)form->batch * (double)form->plane : 0;
    double momentum = count > 0 ? form->momentum : 1;
    double tracked = form->is_unbiased && count > 1 ? variance * count / (count - 1) : variance;
    const double values[DIA_BN_OUTPUTS] = {
        [DIA_BN_RUNNING_MEAN] = dia_batch_norm_blend(dia_get_real(&inputs[DIA_BN_MEAN], channel), mean, momentum),
        [DIA_BN_RUNNING_VAR] = dia_batch_norm_blend(dia_get_real(&inputs[DIA_BN_VAR], channel), tracked, momentum),
        [DIA_BN_SAVED_MEAN] = mean,
        [DIA_BN_SAVED_VAR] = form->is_unbiased ? tracked : 1 / sqrt(variance + form->epsilon),
        [DIA_BN_BATCH_MEAN] = mean,
        [DIA_BN_BATCH_VAR] = variance,
    };
    for (int i = DIA_BN_RUNNING_MEAN; i < DIA_BN_OUTPUTS; i++)
        if (outputs[i].data)
            dia_set_real(&outputs[i], channel, values[i]);
}

dia_status dia_batch_norm_refuse(int64_t channel, dia_error *error) {
    return dia_fail(error, DIA_ERROR_NUMERIC, "the training batch holds a NaN or an infinity in channel %" PRId64,
                    channel);
}

static int64_t offset_of(const dia_batch_norm_form *form, int64_t channel, int64_t i) {
    return (i / form->plane * form->channels + channel) * form->plane + i % form->plane;
}

/* Summing distances from the first value makes the mean of equal values exact. */
static void measure(const dia_batch_norm_form *form, const dia_tensor *x, int64_t channel, double *mean,
                    double *variance) {
    int64_t count = form->batch * form->plane;
    double first = dia_get_real(x, offset_of(form, channel, 0)), sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++)
        sum += dia_get_real(x, offset_of(form, channel, i)) - first;
    *mean = first + sum / (double)count;
    for (int64_t i = 0; i < count; i++) {
        double distance = dia_get_real(x, offset_of(form, channel, i)) - *mean;
        squares += distance * distance;
    }
    *variance = squares / (double)count;
}

static dia_status reference(const dia_call *call) {
    dia_batch_norm_form form = dia_batch_norm_form_of(call->node);
    const dia_tensor *in = call->inputs, *x = &in[DIA_BN_X];
    int64_t total = dia_tensor_count(x), count = total ? total / form.channels : 0;
    for (int64_t i = 0; form.is_training && i < total; i++)
        if (!isfinite(dia_get_real(x, i)))
            return dia_batch_norm_refuse(i / form.plane % form.channels, call->error);
    dia_tensor out[DIA_BN_OUTPUTS] = {{0}};
    for (int i = 0; i < DIA_BN_OUTPUTS; i++)
        if (dia_call_output(call, i))
            out[i] = call->outputs[i];
    for (int64_t c = 0; c < form.channels; c++) {
        double mean = dia_get_real(&in[DIA_BN_MEAN], c), variance = dia_get_real(&in[DIA_BN_VAR], c);
        if (form.is_training && count)
            measure(&form, x, c, &mean, &variance);
        double scale = dia_get_real(&in[DIA_BN_GAMMA], c) / sqrt(variance + form.epsilon);
        double beta = dia_get_real(&in[DIA_BN_BETA], c);
        for (int64_t i = 0; out[DIA_BN_Y].data && i < count; i++) {
            int64_t offset = offset_of(&form, c, i);
            dia_set_real(&out[DIA_BN_Y], offset, (dia_get_real(x, offset) - mean) * scale + beta);
        }
        dia_batch_norm_report(&form, in, out, c, mean, variance);
    }
    return DIA_OK;
}

static double flops(const dia_node *node) {
    return (dia_batch_norm_form_of(node).is_training ? 5.0 : 2.0) * (double)dia_tensor_count(dia_node_input(node, 0));
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    dia_batch_norm_form form = dia_batch_norm_form_of(node);
    for (int axis = 0; output == DIA_BN_Y && axis < dia_node_input(node, DIA_BN_X)->rank; axis++)
        if (form.axes >> axis & 1 || (input == DIA_BN_X && !form.is_training))
            rules[axis] = dia_same_positions(input == DIA_BN_X ? axis : axis - 1);
}

const dia_operator dia_op_batch_normalization = {
    "BatchNormalization",
    DIA_BN_INPUTS,
    DIA_BN_INPUTS,
    DIA_BN_SAVED_VAR + 1,
    "epsilon:f momentum:f training_mode:i spatial:i unbiased:i dimensions:i synchronised:i",
    .flags = DIA_IS_NORMALISATION | DIA_TAKES_CHAIN | DIA_RUNS_IN_BANDS | DIA_KEEPS_CHANNELS,
    .infer = infer,
    .reference = reference,
    .flops = flops,
    .gradient = DIA_IF_TRAINING(dia_batch_norm_gradient),
    .weight_inputs = 1 << DIA_BN_GAMMA | 1 << DIA_BN_BETA,
    .axes = axis_rules,
};
