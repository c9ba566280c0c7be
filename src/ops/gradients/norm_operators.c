#include "ops/checks.h"
#include "ops/gradients/internal.h"

#include <math.h>
#include <string.h>

dia_norm_gradient_form dia_norm_gradient_form_of(const dia_node *node) {
    dia_norm_gradient_form form = {
        .axes = (unsigned)dia_int_attribute(node, "axes", 0),
        .epsilon = dia_real_attribute(node, "epsilon", 0),
        .is_stored = dia_int_attribute(node, "stored", 0) != 0,
        .slope = dia_real_attribute(node, "slope", 1),
        .low = dia_real_attribute(node, "low", -INFINITY),
        .high = dia_real_attribute(node, "high", INFINITY),
    };
    form.rectifies = form.slope != 1 || isfinite(form.low) || isfinite(form.high);
    return form;
}

/* Input 0 with size 1 on the axes that the parameters span, or on the others. */
static dia_tensor part_of(const dia_call *call, bool is_spanned) {
    dia_tensor part = call->inputs[0];
    for (int axis = 0; axis < part.rank; axis++)
        if ((dia_int_attribute(call->node, "axes", 0) >> axis & 1) != is_spanned)
            part.shape[axis] = 1;
    return part;
}

static int64_t offset_in(const dia_tensor *part, int64_t flat) {
    int64_t index[DIA_MAX_RANK];
    dia_unravel(flat, part->shape, part->rank, index);
    return dia_offset_of(index, part->strides, part->rank);
}

static dia_status infer_moments(const dia_call *call) {
    dia_tensor channels = part_of(call, true);
    dia_dtype dtype = channels.dtype == DIA_F64 ? DIA_F64 : DIA_F32;
    DIA_TRY(dia_set_output(call, 0, dtype, channels.rank, channels.shape));
    return dia_set_output(call, 1, dtype, channels.rank, channels.shape);
}

static dia_status moments(const dia_call *call) {
    dia_tensor channels = part_of(call, true), positions = part_of(call, false);
    int64_t count = dia_tensor_count(&positions);
    for (int64_t c = 0; c < dia_tensor_count(&channels); c++) {
        double mean = 0, squares = 0;
        for (int64_t i = 0, start = offset_in(&channels, c); i < count; i++) {
            double value = dia_get_real(call->inputs, start + offset_in(&positions, i)), distance = value - mean;
            mean += distance / (double)(i + 1);
            squares += distance * (value - mean);
        }
        dia_set_real(&call->outputs[0], c, mean);
        dia_set_real(&call->outputs[1], c, count ? squares / (double)count : 0);
    }
    return DIA_OK;
}

static dia_status infer_gradient(const dia_call *call) {
    const dia_tensor *mean = &call->inputs[DIA_NG_MEAN];
    for (int i = DIA_NG_DGAMMA; i < DIA_NG_OUTPUTS; i++)
        DIA_TRY(dia_set_output(call, i, call->inputs[DIA_NG_X].dtype, mean->rank, mean->shape));
    return dia_infer_same(call);
}

typedef struct channel {
    const dia_call *call;
    dia_norm_gradient_form form;
    double mean, inverse, gamma, beta;
} channel;

/* The gradient before the rectifier, and the normalised x. */
static double gradient_at(const channel *c, int64_t offset, double *normalised) {
    *normalised = (dia_get_real(&c->call->inputs[DIA_NG_X], offset) - c->mean) * c->inverse;
    double v = *normalised * c->gamma + c->beta, dy = dia_get_real(&c->call->inputs[DIA_NG_DY], offset);
    double slope = v > 0 ? 1 : c->form.slope;
    return !c->form.rectifies ? dy : slope * v <= c->form.low || slope * v >= c->form.high ? 0 : slope * dy;
}

static double parameter(const dia_call *call, int input, int64_t index, double absent) {
    return dia_call_input(call, input) ? dia_get_real(&call->inputs[input], index) : absent;
}

static dia_status gradient(const dia_call *call) {
    dia_tensor channels = part_of(call, true), positions = part_of(call, false);
    dia_norm_gradient_form form = dia_norm_gradient_form_of(call->node);
    int64_t count = dia_tensor_count(&positions);
    for (int64_t k = 0; k < dia_tensor_count(&channels); k++) {
        channel c = {call,
                     form,
                     parameter(call, DIA_NG_MEAN, k, 0),
                     1 / sqrt(parameter(call, DIA_NG_VAR, k, 1) + form.epsilon),
                     parameter(call, DIA_NG_GAMMA, k, 1),
                     parameter(call, DIA_NG_BETA, k, 0)};
        int64_t start = offset_in(&channels, k);
        double dgamma = 0, dbeta = 0, normalised;
        for (int64_t i = 0; i < count; i++) {
            double g = gradient_at(&c, start + offset_in(&positions, i), &normalised);
            dbeta += g;
            dgamma += g * normalised;
        }
        for (int64_t i = 0; i < count; i++) {
            int64_t offset = start + offset_in(&positions, i);
            double g = gradient_at(&c, offset, &normalised);
            g -= form.is_stored ? 0 : (dbeta + normalised * dgamma) / (double)count;
            dia_set_real(&call->outputs[DIA_NG_DX], offset, g * c.gamma * c.inverse);
        }
        dia_set_real(&call->outputs[DIA_NG_DGAMMA], k, dgamma);
        dia_set_real(&call->outputs[DIA_NG_DBETA], k, dbeta);
    }
    return DIA_OK;
}

static dia_status infer_row_gradient(const dia_call *call) {
    const dia_tensor *scale = &call->inputs[2];
    for (int i = 1; i < 3; i++)
        DIA_TRY(dia_set_output(call, i, scale->dtype, scale->rank, scale->shape));
    return dia_infer_same(call);
}

static void row_gradient(const dia_call *call, int64_t start) {
    const dia_tensor *x = &call->inputs[0], *dy = &call->inputs[1], *scale = &call->inputs[2];
    dia_tensor row = part_of(call, false);
    int64_t length = dia_tensor_count(&row);
    double centred = (double)dia_int_attribute(call->node, "centred", 1), share = 1 / (double)length;
    double mean = 0, variance = dia_real_attribute(call->node, "epsilon", 0), level = 0, tilt = 0;
    for (int pass = 0; pass < 3; pass++)
        for (int64_t i = 0; i < length; i++) {
            int64_t at = start + offset_in(&row, i);
            double d = dia_get_real(x, at) - mean, g = dia_get_real(dy, at), scaled = g * dia_get_real(scale, i);
            if (pass == 0) {
                mean += centred * d / (double)(i + 1);
                level += centred * scaled * share;
            } else if (pass == 1) {
                variance += d * d * share;
                tilt += scaled * d * share;
            } else {
                dia_set_real(&call->outputs[0], at, (scaled - level - d * tilt / variance) / sqrt(variance));
                dia_set_real(&call->outputs[1], i, dia_get_real(&call->outputs[1], i) + g * d / sqrt(variance));
                dia_set_real(&call->outputs[2], i, dia_get_real(&call->outputs[2], i) + g);
            }
        }
}

static dia_status row_gradients(const dia_call *call) {
    dia_tensor starts = part_of(call, true);
    for (int i = 1; i < 3; i++)
        memset(call->outputs[i].data, 0, dia_tensor_bytes(&call->outputs[i]));
    for (int64_t k = 0; k < dia_tensor_count(&starts); k++)
        row_gradient(call, offset_in(&starts, k));
    return DIA_OK;
}

static double moments_flops(const dia_node *node) {
    return 3.0 * (double)dia_tensor_count(dia_node_input(node, 0));
}

static double gradient_flops(const dia_node *node) {
    return 8.0 * (double)dia_tensor_count(dia_node_input(node, 0));
}

const dia_operator dia_op_moments = {
    "Moments", 1, 1, 2, "axes:i", .infer = infer_moments, .reference = moments, .flops = moments_flops,
};

const dia_operator dia_op_row_norm_gradient = {
    "NormGradient",
    3,
    3,
    3,
    "axes:i epsilon:f centred:i",
    .infer = infer_row_gradient,
    .reference = row_gradients,
    .flops = gradient_flops,
};

const dia_operator dia_op_norm_gradient = {
    "NormGradient",
    DIA_NG_GAMMA,
    DIA_NG_INPUTS,
    DIA_NG_OUTPUTS,
    "axes:i epsilon:f stored:i slope:f low:f high:f synchronised:i",
    .infer = infer_gradient,
    .reference = gradient,
    .flops = gradient_flops,
};
