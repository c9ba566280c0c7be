#include "nn/config.h"

#include "base/options.h"
#include "ops/ops.h"
#include "tensor/shape.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { LARGEST = 1 << 24 };

#define FIELD(name, ...) static const dia_field name = {#name, offsetof(dia_layer_config, name), __VA_ARGS__}
#define INITIALIZER_FIELD(name, ...)                                                                                   \
    static const dia_field name = {#name, offsetof(dia_layer_config, initializer.name), __VA_ARGS__}

FIELD(channels, DIA_FIELD_PAIR, 1, LARGEST);
FIELD(num_features, DIA_FIELD_INTEGER, 1, LARGEST);
FIELD(kernel_size, DIA_FIELD_PER_AXIS, 1, LARGEST);
FIELD(stride, DIA_FIELD_PER_AXIS, 1, LARGEST);
FIELD(dilation, DIA_FIELD_PER_AXIS, 1, LARGEST);
FIELD(padding, DIA_FIELD_PER_AXIS, 0, LARGEST);
FIELD(padding_out, DIA_FIELD_PER_AXIS, 0, LARGEST);
FIELD(groups, DIA_FIELD_INTEGER, 1, LARGEST);
FIELD(scale_factor, DIA_FIELD_PER_AXIS, 1, LARGEST);
FIELD(upscale_factor, DIA_FIELD_INTEGER, 1, LARGEST);
FIELD(sizes, DIA_FIELD_PER_AXIS, 1, LARGEST);
FIELD(axis, DIA_FIELD_INTEGER, -DIA_MAX_RANK, DIA_MAX_RANK - 1);
FIELD(num_parameters, DIA_FIELD_INTEGER, 1, LARGEST);
FIELD(normalized_shape, DIA_FIELD_SHAPE, 1, LARGEST);
FIELD(init, DIA_FIELD_REAL, -FLT_MAX, FLT_MAX);
FIELD(momentum, DIA_FIELD_REAL, 0, 1);
FIELD(epsilon, DIA_FIELD_REAL, 0, FLT_MAX);
FIELD(probability, DIA_FIELD_REAL, 0, 1);
FIELD(negative_slope, DIA_FIELD_REAL, -FLT_MAX, FLT_MAX);
FIELD(alpha, DIA_FIELD_REAL, -FLT_MAX, FLT_MAX);
FIELD(initializer, DIA_FIELD_INITIALIZER);
FIELD(mode, DIA_FIELD_MODE);
FIELD(bias, DIA_FIELD_FLAG);
FIELD(affine, DIA_FIELD_FLAG);
FIELD(unbiased_variance, DIA_FIELD_FLAG);
INITIALIZER_FIELD(fan_out_only, DIA_FIELD_FLAG);
INITIALIZER_FIELD(gain, DIA_FIELD_REAL, 0, FLT_MAX);
INITIALIZER_FIELD(value, DIA_FIELD_REAL, -FLT_MAX, FLT_MAX);
INITIALIZER_FIELD(min, DIA_FIELD_REAL, -FLT_MAX, FLT_MAX);
INITIALIZER_FIELD(max, DIA_FIELD_REAL, -FLT_MAX, FLT_MAX);
INITIALIZER_FIELD(mean, DIA_FIELD_REAL, -FLT_MAX, FLT_MAX);
INITIALIZER_FIELD(std, DIA_FIELD_REAL, 0, FLT_MAX);

#define WINDOW &channels, &stride, &kernel_size, &dilation, &groups, &padding

static const dia_form LAYERS[] = {
    [DIA_LAYER_CONV] = {"Conv", {WINDOW, &bias, &initializer}, &dia_op_conv, DIA_NEEDS_DIMENSIONS, 6},
    [DIA_LAYER_CONV_TRANSPOSE] =
        {"ConvTranspose", {WINDOW, &padding_out, &bias, &initializer}, &dia_op_conv_transpose, DIA_NEEDS_DIMENSIONS, 7},
    [DIA_LAYER_LINEAR] = {"Linear", {&channels, &bias, &initializer}, &dia_op_matmul, .displayed = 2},
    [DIA_LAYER_BATCH_NORM] = {"BatchNorm",
                              {&num_features, &momentum, &epsilon, &unbiased_variance},
                              &dia_op_batch_normalization,
                              DIA_MAY_HAVE_DIMENSIONS,
                              3},
    [DIA_LAYER_INSTANCE_NORM] = {"InstanceNorm", {&num_features, &epsilon, &affine}, &dia_op_instance_normalization},
    [DIA_LAYER_GROUP_NORM] = {"GroupNorm", {&groups, &num_features, &epsilon, &affine}, &dia_op_group_normalization},
    [DIA_LAYER_MAX_POOL] = {"MaxPool", {&kernel_size, &stride, &padding}, &dia_op_max_pool, DIA_NEEDS_DIMENSIONS},
    [DIA_LAYER_AVG_POOL] = {"AvgPool", {&kernel_size, &stride, &padding}, &dia_op_average_pool, DIA_NEEDS_DIMENSIONS},
    [DIA_LAYER_GLOBAL_AVG_POOL] = {"GlobalAvgPool", .op = &dia_op_global_average_pool},
    [DIA_LAYER_UPSAMPLE] = {"Upsample", {&scale_factor, &mode}, &dia_op_resize, DIA_NEEDS_DIMENSIONS},
    [DIA_LAYER_PIXEL_SHUFFLE] = {"PixelShuffle", {&upscale_factor}, &dia_op_depth_to_space},
    [DIA_LAYER_DROPOUT] = {"Dropout", {&probability}, &dia_op_dropout},
    [DIA_LAYER_FLATTEN] = {"Flatten", .op = &dia_op_flatten},
    [DIA_LAYER_UNFLATTEN] = {"Unflatten", {&num_features, &sizes}, &dia_op_reshape, DIA_NEEDS_DIMENSIONS},
    [DIA_LAYER_RELU] = {"ReLU", .op = &dia_op_relu},
    [DIA_LAYER_LEAKY_RELU] = {"LeakyReLU", {&negative_slope}, &dia_op_leaky_relu},
    [DIA_LAYER_ELU] = {"ELU", {&alpha}, &dia_op_elu},
    [DIA_LAYER_GELU] = {"GELU", .op = &dia_op_gelu},
    [DIA_LAYER_SILU] = {"SiLU", .op = &dia_op_sigmoid},
    [DIA_LAYER_MISH] = {"Mish", .op = &dia_op_mish},
    [DIA_LAYER_HARD_SWISH] = {"HardSwish", .op = &dia_op_hard_swish},
    [DIA_LAYER_SIGMOID] = {"Sigmoid", .op = &dia_op_sigmoid},
    [DIA_LAYER_TANH] = {"Tanh", .op = &dia_op_tanh},
    [DIA_LAYER_SOFTPLUS] = {"Softplus", .op = &dia_op_softplus},
    [DIA_LAYER_SOFTMAX] = {"Softmax", {&axis}, &dia_op_softmax},
    [DIA_LAYER_LOG_SOFTMAX] = {"LogSoftmax", {&axis}, &dia_op_log_softmax},
    [DIA_LAYER_ADD] = {"Add", .op = &dia_op_add},
    [DIA_LAYER_SUBTRACT] = {"Subtract", .op = &dia_op_sub},
    [DIA_LAYER_MULTIPLY] = {"Multiply", .op = &dia_op_mul},
    [DIA_LAYER_CONCAT] = {"Concat", {&axis}, &dia_op_concat},
    [DIA_LAYER_PRELU] = {"PReLU", {&num_parameters, &init}, &dia_op_prelu},
    [DIA_LAYER_LAYER_NORM] = {"LayerNorm", {&normalized_shape, &epsilon, &affine, &bias}, &dia_op_layer_normalization},
};

static const dia_form INITIALIZERS[] = {
    [DIA_INIT_CONSTANT] = {"Constant", {&value}},
    [DIA_INIT_ZEROS] = {"Zeros"},
    [DIA_INIT_ONES] = {"Ones"},
    [DIA_INIT_UNIFORM] = {"Uniform", {&min, &max}},
    [DIA_INIT_NORMAL] = {"Normal", {&mean, &std}},
    [DIA_INIT_KAIMING_UNIFORM] = {"KaimingUniform", {&gain, &fan_out_only}},
    [DIA_INIT_KAIMING_NORMAL] = {"KaimingNormal", {&gain, &fan_out_only}},
    [DIA_INIT_XAVIER_UNIFORM] = {"XavierUniform", {&gain}},
    [DIA_INIT_XAVIER_NORMAL] = {"XavierNormal", {&gain}},
    [DIA_INIT_ORTHOGONAL] = {"Orthogonal", {&gain}},
};

const dia_form *dia_layer_form(dia_layer_kind kind) {
    return (int)kind > 0 && (int)kind < DIA_COUNT_OF(LAYERS) ? &LAYERS[kind] : NULL;
}

const dia_form *dia_initializer_form(dia_initializer_kind kind) {
    return (int)kind > 0 && (int)kind < DIA_COUNT_OF(INITIALIZERS) ? &INITIALIZERS[kind] : NULL;
}

const char *dia_upsample_mode_name(dia_upsample_mode number) {
    static const char *const NAMES[] = {"nearest", "linear", "cubic"};
    return (unsigned)number < (unsigned)DIA_COUNT_OF(NAMES) ? NAMES[number] : NULL;
}

dia_type_name dia_layer_type(const dia_layer_config *config) {
    dia_type_name name;
    (void)snprintf(name.text, sizeof name.text, config->dimensions ? "%s%dd" : "%s", LAYERS[config->kind].name,
                   config->dimensions);
    return name;
}

void dia_layer_config_init(dia_layer_config *config, size_t size, dia_layer_kind kind, int dimensions) {
    dia_layer_config defaults = {
        .kind = kind,
        .dimensions = dimensions,
        .groups = 1,
        .upscale_factor = 2,
        .axis = 1,
        .momentum = 0.1,
        .epsilon = 1e-5,
        .probability = 0.5,
        .negative_slope = 0.01,
        .alpha = 1,
        .initializer = {DIA_INIT_KAIMING_UNIFORM, .gain = 1 / sqrt(3)},
        .bias = true,
        .affine = true,
        .num_parameters = 1,
        .init = 0.25,
    };
    for (int i = 0; i < DIA_COUNT_OF(defaults.stride); i++) {
        defaults.kernel_size[i] = dia_is_pool(kind) ? 2 : 0;
        defaults.stride[i] = dia_is_pool(kind) ? 2 : 1;
        defaults.dilation[i] = 1;
        defaults.scale_factor[i] = 2;
    }
    dia_options_init(config, size, &defaults, sizeof defaults);
}

static dia_status check_integers(const dia_layer_config *config, const dia_field *field, dia_error *error) {
    const int64_t *list = dia_field_in(config, field);
    int length = dia_field_length(config, field);
    for (int i = 0; i < length; i++) {
        if ((double)list[i] >= field->least && (double)list[i] <= field->most)
            continue;
        if (field->type == DIA_FIELD_INTEGER)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is %" PRId64 ", expected %.0f to %.0f", field->name, *list,
                            field->least, field->most);
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is %s, expected values from %.0f to %.0f", field->name,
                        dia_list_text(list, length).text, field->least, field->most);
    }
    return DIA_OK;
}

static dia_status check_fields(const dia_layer_config *config, const dia_form *form, dia_error *error);

static dia_status check_initializer(const dia_layer_config *config, dia_error *error) {
    const dia_initializer *given = &config->initializer;
    if (!dia_initializer_form(given->kind))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no initializer of kind %d", (int)given->kind);
    if (given->kind == DIA_INIT_UNIFORM && given->min > given->max)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "min (%g) is above max (%g)", given->min, given->max);
    return check_fields(config, dia_initializer_form(given->kind), error);
}

static dia_status check_fields(const dia_layer_config *config, const dia_form *form, dia_error *error) {
    for (const dia_field *const *field = form->fields; *field; field++) {
        const double *real = dia_field_in(config, *field);
        if ((*field)->type <= DIA_FIELD_PER_AXIS)
            DIA_TRY(check_integers(config, *field, error));
        else if (*field == &initializer)
            DIA_TRY(check_initializer(config, error));
        else if (*field == &mode && !dia_upsample_mode_name(config->mode))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no mode %d", (int)config->mode);
        else if ((*field)->type == DIA_FIELD_REAL && !(*real >= (*field)->least && *real <= (*field)->most))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is %g, expected %g to %g", (*field)->name, *real,
                            (*field)->least, (*field)->most);
    }
    return DIA_OK;
}

static dia_status check_window(const dia_layer_config *c, dia_error *error) {
    int count = c->dimensions;
    for (int i = 0; i < count; i++) {
        if (c->kind == DIA_LAYER_CONV_TRANSPOSE && c->padding_out[i] >= dia_max(c->stride[i], c->dilation[i]))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "padding_out %s must be below the stride %s or the dilation %s",
                            dia_list_text(c->padding_out, count).text, dia_list_text(c->stride, count).text,
                            dia_list_text(c->dilation, count).text);
        if (dia_is_pool(c->kind) && c->padding[i] >= c->kernel_size[i])
            return dia_fail(error, DIA_ERROR_ARGUMENT, "padding %s must be below kernel_size %s",
                            dia_list_text(c->padding, count).text, dia_list_text(c->kernel_size, count).text);
    }
    return DIA_OK;
}

static dia_status check_together(const dia_layer_config *c, dia_error *error) {
    bool is_convolution = c->kind == DIA_LAYER_CONV || c->kind == DIA_LAYER_CONV_TRANSPOSE;
    if (is_convolution && (c->channels[0] % c->groups || c->channels[1] % c->groups))
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "groups (%" PRId64 ") must divide both channel counts (%" PRId64 ", %" PRId64 ")", c->groups,
                        c->channels[0], c->channels[1]);
    if (c->kind == DIA_LAYER_GROUP_NORM && c->num_features % c->groups)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "groups (%" PRId64 ") must divide num_features (%" PRId64 ")",
                        c->groups, c->num_features);
    if (c->kind == DIA_LAYER_DROPOUT && (float)c->probability == 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "probability is 1, expected less");
    if (c->kind == DIA_LAYER_UPSAMPLE && c->mode == DIA_UPSAMPLE_CUBIC && c->dimensions != 2)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the cubic mode needs 2 dimensions, not %d", c->dimensions);
    return check_window(c, error);
}

dia_status dia_read_layer_config(const dia_layer_config *given, dia_layer_config *config, dia_error *error) {
    if (!given)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "config is NULL");
    dia_layer_config_init(config, sizeof *config, given->kind, 0);
    DIA_TRY(dia_options_read(config, sizeof *config, given, "dia_layer_config", error));
    const dia_form *form = dia_layer_form(config->kind);
    if (!form)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no layer of kind %d", (int)config->kind);
    int least = form->dimensions == DIA_NEEDS_DIMENSIONS, most = form->dimensions == DIA_NO_DIMENSIONS ? 0 : 3;
    if (config->dimensions < least || config->dimensions > most)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s has %d dimensions, expected %s", form->name, config->dimensions,
                        least  ? "1 to 3"
                        : most ? "0 to 3"
                               : "0");
    DIA_TRY(check_fields(config, form, error));
    return check_together(config, error);
}

dia_status dia_layer_config_check(const dia_layer_config *config, dia_error *error) {
    dia_layer_config own;
    return dia_read_layer_config(config, &own, error);
}
