#include "base/error.h"
#include "base/integers.h"
#include "tensor/element.h"

#include <diabolo/image.h>
#include <strings.h>

/* The keys of ONNX's "Metadata" document, in terms of ours. */
static const struct {
    const char *onnx_key, *onnx_text, *key, *text;
} onnx_rules[] = {
    {"Image.BitmapPixelFormat", "Bgr8", "diabolo.bgr", "true"},
    {"Image.BitmapPixelFormat", "Bgra8", "diabolo.bgr", "true"},
    {"Image.NominalPixelRange", "NominalRange_0_255", "diabolo.scale", "1"},
    {"Image.NominalPixelRange", "NominalRange_0_255", "diabolo.out_scale", "1"},
    {"Image.NominalPixelRange", "Normalized_1_1", "diabolo.scale", "2/255"},
    {"Image.NominalPixelRange", "Normalized_1_1", "diabolo.mean", "1"},
    {"Image.NominalPixelRange", "Normalized_1_1", "diabolo.out_scale", "127.5"},
    {"Image.NominalPixelRange", "Normalized_1_1", "diabolo.out_offset", "127.5"},
};

static dia_status read_types(dia_image_options *options, const dia_model *model, dia_error *error) {
    const dia_tensor_info *input = dia_model_input(model, 0), *output = dia_model_output(model, 0);
    if (input && !dia_is_float(input->dtype))
        DIA_TRY(dia_image_options_set(options, "diabolo.scale", "1", error));
    if (output && output->dtype == DIA_U8)
        DIA_TRY(dia_image_options_set(options, "diabolo.out_scale", "1", error));
    return DIA_OK;
}

dia_status dia_image_options_read_model(dia_image_options *options, const dia_model *model, dia_error *error) {
    if (!options || !model)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the options and the model must not be NULL");
    DIA_TRY(read_types(options, model, error));
    for (int i = 0; i < DIA_COUNT_OF(onnx_rules); i++) {
        const char *text = dia_model_metadata(model, onnx_rules[i].onnx_key);
        if (text && strcasecmp(text, onnx_rules[i].onnx_text) == 0)
            DIA_TRY(dia_image_options_set(options, onnx_rules[i].key, onnx_rules[i].text, error));
    }
    const char *key;
    for (size_t i = 0; (key = dia_image_options_key(i)); i++) {
        const char *text = dia_model_metadata(model, key);
        dia_status status = text ? dia_image_options_set(options, key, text, error) : DIA_OK;
        if (status != DIA_OK) {
            dia_error_prefix(error, "the model's metadata \"%s\"", key);
            return status;
        }
    }
    return DIA_OK;
}
