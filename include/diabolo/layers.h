/** @file
 * Configs: all that decides a layer, apart from its values. nn.h makes modules of them.
 *
 * Inputs are [batch, channels, sizes...]. A layer ignores the fields that are not listed for its kind.
 */
#ifndef DIABOLO_LAYERS_H
#define DIABOLO_LAYERS_H

#include <diabolo/base.h>

typedef enum dia_initializer_kind {
    DIA_INIT_CONSTANT = 1, /**< `value`. */
    DIA_INIT_ZEROS = 2,
    DIA_INIT_ONES = 3,
    DIA_INIT_UNIFORM = 4,         /**< From `min` to `max`. */
    DIA_INIT_NORMAL = 5,          /**< With `mean` and `std`. */
    DIA_INIT_KAIMING_UNIFORM = 6, /**< Within `gain sqrt(3 / fan)`. */
    DIA_INIT_KAIMING_NORMAL = 7,  /**< With deviation `gain / sqrt(fan)`. */
    DIA_INIT_XAVIER_UNIFORM = 8,  /**< Within `gain sqrt(6 / (fan_in + fan_out))`. */
    DIA_INIT_XAVIER_NORMAL = 9,   /**< With deviation `gain sqrt(2 / (fan_in + fan_out))`. */
    DIA_INIT_ORTHOGONAL = 10      /**< Orthogonal rows or columns of length `gain`, and a zero bias. */
} dia_initializer_kind;

/** How a weight and its bias are drawn. The struct never changes. */
typedef struct dia_initializer {
    dia_initializer_kind kind;
    bool fan_out_only; /**< Kaiming's fan is fan_out, not fan_in. */
    double gain, value, min, max, mean, std;
} dia_initializer;

typedef enum dia_layer_kind {
    /** 1d to 3d: channels, kernel_size, stride, dilation, groups, padding, bias, initializer. */
    DIA_LAYER_CONV = 1,
    DIA_LAYER_CONV_TRANSPOSE = 2, /**< Likewise, and padding_out. */
    DIA_LAYER_LINEAR = 3,         /**< Over the last axis: channels, bias, initializer. The weight is [in, out]. */
    /** Any rank, or 1d to 3d: num_features, momentum, epsilon, unbiased_variance. */
    DIA_LAYER_BATCH_NORM = 4,
    DIA_LAYER_INSTANCE_NORM = 5, /**< num_features, epsilon, affine. */
    DIA_LAYER_GROUP_NORM = 6,    /**< Likewise, and groups. */
    DIA_LAYER_MAX_POOL = 7,      /**< 1d to 3d: kernel_size and stride, both 2 by default, and padding. */
    DIA_LAYER_AVG_POOL = 8,      /**< Likewise. Padding counts as zeros. */
    DIA_LAYER_GLOBAL_AVG_POOL = 9,
    DIA_LAYER_UPSAMPLE = 10,      /**< 1d to 3d: scale_factor, mode. */
    DIA_LAYER_PIXEL_SHUFFLE = 11, /**< upscale_factor. */
    DIA_LAYER_DROPOUT = 12,       /**< probability. */
    DIA_LAYER_FLATTEN = 13,       /**< To [batch, all the rest]. */
    DIA_LAYER_UNFLATTEN = 14,     /**< 1d to 3d: to [batch, num_features, sizes...]. */
    DIA_LAYER_RELU = 15,
    DIA_LAYER_LEAKY_RELU = 16, /**< negative_slope. */
    DIA_LAYER_ELU = 17,        /**< alpha. */
    DIA_LAYER_GELU = 18,
    DIA_LAYER_SILU = 19,
    DIA_LAYER_MISH = 20,
    DIA_LAYER_HARD_SWISH = 21,
    DIA_LAYER_SIGMOID = 22,
    DIA_LAYER_TANH = 23,
    DIA_LAYER_SOFTPLUS = 24,
    DIA_LAYER_SOFTMAX = 25,     /**< axis. */
    DIA_LAYER_LOG_SOFTMAX = 26, /**< axis. */
    DIA_LAYER_ADD = 27,         /**< This and the next three take two inputs. */
    DIA_LAYER_SUBTRACT = 28,
    DIA_LAYER_MULTIPLY = 29,
    DIA_LAYER_CONCAT = 30,    /**< axis. */
    DIA_LAYER_PRELU = 31,     /**< num_parameters, init. */
    DIA_LAYER_LAYER_NORM = 32 /**< Over the last axes: normalized_shape, epsilon, affine, bias. */
} dia_layer_kind;

/** Samples are centred, as with PyTorch's `align_corners=False`. Cubic is for 2d. */
typedef enum dia_upsample_mode {
    DIA_UPSAMPLE_NEAREST = 0,
    DIA_UPSAMPLE_LINEAR = 1,
    DIA_UPSAMPLE_CUBIC = 2
} dia_upsample_mode;

/** Fill it with dia_layer_config_init() first. A list of three has an entry for each of `dimensions`. */
typedef struct dia_layer_config {
    size_t size;
    dia_layer_kind kind;
    int dimensions;              /**< The 2 of Conv2d, or 0. */
    int64_t channels[2];         /**< In and out. No default. */
    int64_t num_features;        /**< No default. */
    int64_t kernel_size[3];      /**< No default in a convolution. */
    int64_t stride[3];           /**< Default: 1. */
    int64_t dilation[3];         /**< Default: 1. */
    int64_t padding[3];          /**< At both ends. Default: 0. */
    int64_t padding_out[3];      /**< Below the stride or the dilation. Default: 0. */
    int64_t groups;              /**< Divides the channel counts. Default: 1. */
    int64_t scale_factor[3];     /**< Default: 2. */
    int64_t upscale_factor;      /**< Default: 2. */
    int64_t sizes[3];            /**< No default. */
    int64_t axis;                /**< Negative counts from the end. Default: 1. */
    double momentum;             /**< The weight of the new batch. Default: 0.1. */
    double epsilon;              /**< Default: 1e-5. */
    double probability;          /**< Of a zero. Default: 0.5. */
    double negative_slope;       /**< Default: 0.01. */
    double alpha;                /**< Default: 1. */
    dia_initializer initializer; /**< Default: KaimingUniform with gain 1 / sqrt(3). */
    dia_upsample_mode mode;      /**< Default: nearest. */
    bool bias;                   /**< Default: true. */
    bool affine;                 /**< Has gamma and beta. Default: true. */
    bool unbiased_variance;      /**< Tracks the unbiased variance, as PyTorch does. Default: false. */
    int64_t num_parameters;      /**< Slopes: 1, or one for each channel. Default: 1. */
    double init;                 /**< Their first value. Default: 0.25. */
    int64_t normalized_shape[4]; /**< The sizes of the last axes, and then zeros. No default. */
} dia_layer_config;

/** Sets the defaults of `kind`. `size` is `sizeof *config`. */
DIA_API void dia_layer_config_init(dia_layer_config *config, size_t size, dia_layer_kind kind, int dimensions);

DIA_API dia_status dia_layer_config_check(const dia_layer_config *config, dia_error *error);

/** Room for the JSON of any config. */
#define DIA_LAYER_JSON_SIZE 2048

/** Writes a valid config as one line of JSON, with a format version, into `text` of `size` bytes. */
DIA_API dia_status dia_layer_config_to_json(const dia_layer_config *config, char *text, size_t size, dia_error *error);

/** Fills `config`, of `size` bytes, if the JSON is a valid config. Absent fields get their defaults. */
DIA_API dia_status dia_layer_config_from_json(dia_layer_config *config, size_t size, const char *text,
                                              dia_error *error);

/** @name Shorthands
 * They are inline, so that the struct has the size that the caller's build knows.
 * @{ */

/** A layer that needs no more than its defaults, such as an activation. */
static inline dia_layer_config dia_config(dia_layer_kind kind, int dimensions) {
    dia_layer_config config;
    dia_layer_config_init(&config, sizeof config, kind, dimensions);
    return config;
}

static inline dia_layer_config dia_conv2d_config(int64_t in, int64_t out, int64_t kernel, int64_t stride,
                                                 int64_t padding) {
    dia_layer_config config = dia_config(DIA_LAYER_CONV, 2);
    config.channels[0] = in;
    config.channels[1] = out;
    config.kernel_size[0] = config.kernel_size[1] = kernel;
    config.stride[0] = config.stride[1] = stride;
    config.padding[0] = config.padding[1] = padding;
    return config;
}

static inline dia_layer_config dia_conv_transpose2d_config(int64_t in, int64_t out, int64_t kernel, int64_t stride,
                                                           int64_t padding) {
    dia_layer_config config = dia_conv2d_config(in, out, kernel, stride, padding);
    config.kind = DIA_LAYER_CONV_TRANSPOSE;
    return config;
}

static inline dia_layer_config dia_linear_config(int64_t in, int64_t out) {
    dia_layer_config config = dia_config(DIA_LAYER_LINEAR, 0);
    config.channels[0] = in;
    config.channels[1] = out;
    return config;
}

static inline dia_layer_config dia_batch_norm_config(int64_t num_features) {
    dia_layer_config config = dia_config(DIA_LAYER_BATCH_NORM, 0);
    config.num_features = num_features;
    return config;
}

static inline dia_layer_config dia_group_norm_config(int64_t groups, int64_t num_features) {
    dia_layer_config config = dia_config(DIA_LAYER_GROUP_NORM, 0);
    config.groups = groups;
    config.num_features = num_features;
    return config;
}

static inline dia_layer_config dia_layer_norm_config(int64_t last_size) {
    dia_layer_config config = dia_config(DIA_LAYER_LAYER_NORM, 0);
    config.normalized_shape[0] = last_size;
    return config;
}

static inline dia_layer_config dia_prelu_config(int64_t num_parameters) {
    dia_layer_config config = dia_config(DIA_LAYER_PRELU, 0);
    config.num_parameters = num_parameters;
    return config;
}

/** @} */

#endif
