/* The windows and the mel filters that go with an STFT. */

#include "ops/cast.h"
#include "ops/lines.h"
#include "ops/operands.h"

#include <math.h>
#include <string.h>

static dia_status check_at_least(const dia_call *call, int input, int64_t least) {
    DIA_TRY(dia_check_one_integer(call, input));
    int64_t value = dia_get_int(&call->inputs[input], 0);
    if (value < least)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "input \"%s\" is %" PRId64 ", expected at least %" PRId64,
                        dia_input_name(call, input), value, least);
    return DIA_OK;
}

static dia_status set_table(const dia_call *call, int rank, const int64_t *shape) {
    dia_dtype dtype = 0;
    DIA_TRY(dia_read_type(call, "output_datatype", DIA_F32, &dtype));
    return dia_set_output(call, 0, dtype, rank, shape);
}

static dia_status infer_window(const dia_call *call) {
    DIA_TRY(check_at_least(call, 0, 0));
    return set_table(call, 1, (int64_t[]){dia_get_int(call->inputs, 0)});
}

enum { HANN, HAMMING, BLACKMAN };

/* a0 - a1 cos(t) + a2 cos(2 t). A symmetric window of one sample is its own middle. */
static dia_status window(const dia_call *call) {
    static const double TERMS[][3] = {
        [HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *a = TERMS[call->node->op->variant];
    int64_t size = call->outputs->shape[0], period = size - !dia_int_attribute(call->node, "periodic", 1);
    for (int64_t i = 0; i < size; i++) {
        double t = period ? 2 * M_PI * (double)i / (double)period : M_PI;
        dia_set_real(call->outputs, i, a[0] - a[1] * cos(t) + a[2] * cos(2 * t));
    }
    return DIA_OK;
}

enum { BANDS, LENGTH, RATE, LOWEST, HIGHEST };

static dia_status infer_mel(const dia_call *call) {
    DIA_TRY(check_at_least(call, BANDS, 0));
    DIA_TRY(check_at_least(call, LENGTH, 1));
    DIA_TRY(dia_check_one_integer(call, RATE));
    for (int input = LOWEST; input <= HIGHEST; input++) {
        DIA_TRY(dia_check_float(call, input));
        DIA_TRY(dia_check_single(call, input));
    }
    return set_table(call, 2,
                     (int64_t[]){dia_get_int(&call->inputs[LENGTH], 0) / 2 + 1, dia_get_int(&call->inputs[BANDS], 0)});
}

static double setting(const dia_call *call, int input) {
    return dia_get_real(&call->inputs[input], 0);
}

/* The bin where band `index` starts, the one before it peaks, and the one before that ends. As ONNX defines them,
 * these corners stop a step short of the highest frequency. */
static double corner(const dia_call *call, int64_t index) {
    double low = 2595 * log10(1 + setting(call, LOWEST) / 700), high = 2595 * log10(1 + setting(call, HIGHEST) / 700);
    double mel = low + (double)index * ((high - low) / (setting(call, BANDS) + 2));
    return floor((setting(call, LENGTH) + 1) * (700 * (pow(10, mel / 2595) - 1)) / setting(call, RATE));
}

static dia_status mel(const dia_call *call) {
    const dia_tensor *y = &call->outputs[0];
    int64_t bins = y->shape[0], bands = y->shape[1];
    double lowest = setting(call, LOWEST), highest = setting(call, HIGHEST);
    DIA_TRY(check_at_least(call, RATE, 1));
    if (!(lowest >= 0 && lowest <= highest && corner(call, bands + 1) < (double)bins))
        return dia_fail(call->error, DIA_ERROR_ARGUMENT,
                        "the bands go from %g to %g Hz, expected a range within 0 to %g", lowest, highest,
                        setting(call, RATE) / 2);
    memset(y->data, 0, dia_tensor_bytes(y));
    for (int64_t band = 0; band < bands; band++) {
        int64_t at[3];
        for (int i = 0; i < 3; i++)
            at[i] = dia_clamp((int64_t)corner(call, band + i), 0, bins - 1);
        for (int64_t bin = at[0]; bin < at[1]; bin++)
            dia_set_real(y, bin * bands + band, (double)(bin - at[0]) / (double)(at[1] - at[0]));
        dia_set_real(y, at[1] * bands + band, 1);
        for (int64_t bin = at[1] + 1; bin < at[2]; bin++)
            dia_set_real(y, bin * bands + band, (double)(at[2] - bin) / (double)(at[2] - at[1]));
    }
    return DIA_OK;
}

#define WINDOW(name, kind)                                                                                             \
    {                                                                                                                  \
        name, 1, 1, 1, "output_datatype:i periodic:i", .shape_inputs = 1, .variant = (kind), .infer = infer_window,    \
                                                       .reference = window                                             \
    }

const dia_operator dia_op_blackman_window = WINDOW("BlackmanWindow", BLACKMAN);
const dia_operator dia_op_hamming_window = WINDOW("HammingWindow", HAMMING);
const dia_operator dia_op_hann_window = WINDOW("HannWindow", HANN);
const dia_operator dia_op_mel_weight_matrix = {
    "MelWeightMatrix", 5, 5, 1, "output_datatype:i", .shape_inputs = 1 << BANDS | 1 << LENGTH, .infer = infer_mel,
    .reference = mel,
};
