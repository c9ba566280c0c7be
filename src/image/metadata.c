/* What a model says of its pictures: in its types and last nodes, in the keys of ONNX's MetadataProps.md, and in ours.
 */
#include "image/metadata.h"

#include "base/options.h"
#include "image/options.h"
#include "image/view.h"
#include "runtime/model.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <string.h>

typedef struct onnx_key {
    const char *name, *expected;
    const char *values[6];
} onnx_key;

enum { ABSENT = -1, DEEP_LEVEL = 65535 / 255 };

static const onnx_key format_key = {
    "Image.BitmapPixelFormat", "Gray8, Rgb8, Bgr8, Rgba8 or Bgra8", {"Gray8", "Rgb8", "Bgr8", "Rgba8", "Bgra8"}};
static const struct {
    int channels;
    bool bgr;
} formats[] = {{1}, {3}, {3, true}, {4}, {4, true}};

static const onnx_key gamma_key = {"Image.ColorSpaceGamma", "Linear or SRGB", {"SRGB", "Linear"}};

static const onnx_key range_key = {"Image.NominalPixelRange",
                                   "NominalRange_0_255, Normalized_0_1, Normalized_1_1 or NominalRange_16_235",
                                   {"NominalRange_0_255", "Normalized_0_1", "Normalized_1_1", "NominalRange_16_235"}};
static const struct { double black, white; } ranges[] = {{0, 255}, {0, 1}, {-1, 1}, {16, 235}};

/* Finds which of its values a key has, or ABSENT. The case of neither counts. */
static dia_status read_key(const dia_model *model, const onnx_key *key, int *index, dia_error *error) {
    const char *name;
    *index = ABSENT;
    for (size_t i = 0; (name = dia_model_metadata_key(model, i)); i++) {
        if (strcasecmp(name, key->name) != 0)
            continue;
        const char *text = dia_model_metadata(model, name);
        int found = 0;
        while (key->values[found] && strcasecmp(text, key->values[found]) != 0)
            found++;
        if (!key->values[found] || (*index != ABSENT && *index != found))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "the model's metadata \"%s\": expected %s, found \"%s\"", name,
                            key->values[found] ? key->values[*index] : key->expected, text);
        *index = found;
    }
    return DIA_OK;
}

static double out_scale_of(int range) {
    return 255 / (ranges[range].white - ranges[range].black);
}

static double out_offset_of(int range) {
    return 0 - ranges[range].black * out_scale_of(range);
}

bool dia_is_nominal_range(const dia_image_options *options) {
    for (int i = 0; i < DIA_COUNT_OF(ranges); i++)
        if (options->out_scale == out_scale_of(i) && options->out_offset == out_offset_of(i))
            return true;
    return options->out_scale == 1.0 / DEEP_LEVEL && options->out_offset == 0;
}

dia_ending dia_ending_of(const dia_model *model, size_t output) {
    const dia_node *node = model->graph->outputs[output]->producer;
    while (node && (node->op->view || strcmp(node->op->name, "Cast") == 0 || strcmp(node->op->name, "Resize") == 0))
        node = node->inputs[0]->producer;
    const char *name = node ? node->op->name : "";
    if (strstr(name, "Sigmoid"))
        return DIA_ENDS_IN_SIGMOID;
    return strstr(name, "Softmax") ? DIA_ENDS_IN_SOFTMAX : strcmp(name, "Tanh") == 0 ? DIA_ENDS_IN_TANH : DIA_ENDS_OPEN;
}

static dia_status read_range(dia_image_options *options, const dia_model *model, dia_error *error) {
    const dia_tensor_info *input = dia_model_input(model, 0), *output = dia_model_output(model, 0);
    bool takes_integers = input && !dia_is_float(input->dtype), gives_bytes = output && output->dtype == DIA_U8;
    bool takes_deep = input && input->dtype == DIA_U16, gives_deep = takes_deep && output && output->dtype == DIA_U16;
    if (takes_integers)
        options->scale = takes_deep ? DEEP_LEVEL : 1;
    if (gives_bytes || gives_deep)
        options->out_scale = gives_deep ? 1.0 / DEEP_LEVEL : 1;
    int range;
    DIA_TRY(read_key(model, &range_key, &range, error));
    if (range == ABSENT)
        return DIA_OK;
    /* The range holds for whichever of the two can hold it. A sigmoid or a softmax has its own. */
    bool is_normalized = ranges[range].white == 1;
    if (is_normalized && takes_integers && !(output && dia_is_float(output->dtype)))
        return dia_fail(error, DIA_ERROR_TYPE, "the model's metadata \"%s\" is %s, which its type %s cannot hold",
                        range_key.name, range_key.values[range], dia_dtype_name(input->dtype));
    if (!is_normalized || !takes_integers) {
        options->scale = (ranges[range].white - ranges[range].black) / 255;
        options->has_scale = true;
        for (int c = 0; ranges[range].black != 0 && c < DIA_COUNT_OF(options->mean); c++)
            options->mean[c] = -ranges[range].black;
    }
    dia_ending ending = output ? dia_ending_of(model, 0) : DIA_ENDS_OPEN;
    if (!(is_normalized && gives_bytes) && ending != DIA_ENDS_IN_SIGMOID && ending != DIA_ENDS_IN_SOFTMAX) {
        options->out_scale = out_scale_of(range);
        options->out_offset = out_offset_of(range);
    }
    return DIA_OK;
}

int dia_recorded_channels(const dia_model *model) {
    int format;
    return read_key(model, &format_key, &format, NULL) == DIA_OK && format != ABSENT ? formats[format].channels : 0;
}

static bool may_give(const dia_model *model, int channels) {
    const dia_tensor_info *output;
    for (size_t i = 0; (output = dia_model_output(model, i)); i++)
        if (output->rank == 4 && (output->shape[1] == channels || output->shape[3] == channels))
            return true;
    return false;
}

dia_status dia_check_pixel_format(const dia_model *model, int64_t channels, dia_error *error) {
    int format;
    DIA_TRY(read_key(model, &format_key, &format, error));
    if (format == ABSENT || (formats[format].channels == 1) == (channels == 1) ||
        may_give(model, formats[format].channels))
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_SHAPE,
                    "the model's metadata \"%s\" is %s, and its input has %" PRId64 " channel%s", format_key.name,
                    format_key.values[format], channels, channels == 1 ? "" : "s");
}

static dia_status read_onnx_keys(dia_image_options *options, const dia_model *model, dia_error *error) {
    int format, gamma;
    DIA_TRY(read_key(model, &format_key, &format, error));
    DIA_TRY(read_key(model, &gamma_key, &gamma, error));
    if (format != ABSENT)
        options->bgr = formats[format].bgr;
    if (gamma != ABSENT)
        options->linear = gamma;
    return read_range(options, model, error);
}

dia_status dia_image_options_read_model(dia_image_options *options, const dia_model *model, dia_error *error) {
    if (!options || !model)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the options and the model must not be NULL");
    dia_image_options own;
    DIA_TRY(dia_image_options_read(&own, options, error));
    DIA_TRY(read_onnx_keys(&own, model, error));
    const char *key;
    for (size_t i = 0; (key = dia_image_options_key(i)); i++) {
        const char *text = dia_model_metadata(model, key);
        dia_status status = text ? dia_image_options_state(&own, key + strlen(DIA_KEY_PREFIX), text, error) : DIA_OK;
        if (status != DIA_OK) {
            dia_error_prefix(error, "the model's metadata \"%s\"", key);
            return status;
        }
    }
    own.has_out_scale &= own.out_scale != 255; /* Training records that for any output from 0 to 1. */
    dia_options_init(options, options->size, &own, sizeof own);
    return DIA_OK;
}
