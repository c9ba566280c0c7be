#include "onnx/upgrade.h"

#include "base/integers.h"
#include "graph/node.h"
#include "graph/traits.h"
#include "ops/ops.h"
#include "ops/pooling.h"
#include "tensor/element.h"

#include <string.h>

static double take_real(dia_draft *draft, const char *name, double absent) {
    dia_attribute attribute = dia_draft_take(draft, name, DIA_KIND_REAL);
    return attribute.name ? attribute.real : absent;
}

static dia_value *float_constant(dia_draft *draft, const float *values, int rank, const int64_t *shape) {
    dia_tensor tensor = dia_tensor_dense(DIA_F32, rank, shape, (void *)values);
    return dia_graph_constant(draft->graph, DIA_F32, &tensor);
}

/* Drops the number of axes from the names "bilinear", "bicubic" and "trilinear". Returns the mode. */
static const char *rename_mode(dia_draft *draft, const char *absent) {
    dia_attribute mode = dia_draft_take(draft, "mode", DIA_KIND_TEXT);
    const char *text = mode.name ? mode.text : absent;
    if (!strcmp(text, "bilinear") || !strcmp(text, "trilinear"))
        text = "linear";
    else if (!strcmp(text, "bicubic"))
        text = "cubic";
    dia_draft_set(draft, (dia_attribute)DIA_TEXT("mode", text));
    return text;
}

void dia_upgrade_grid_sample(dia_draft *draft) {
    rename_mode(draft, "linear");
}

/* Before opset 11, output position o reads the input at o / scale. */
static void resize_asymmetrically(dia_draft *draft, dia_value *scales) {
    if (!scales)
        dia_draft_fail(draft, "it has no scales");
    dia_draft_set(draft, (dia_attribute)DIA_TEXT("coordinate_transformation_mode", "asymmetric"));
    dia_draft_set(draft, (dia_attribute)DIA_TEXT("nearest_mode", "floor"));
    dia_draft_set_input(draft, 1, NULL);
    dia_draft_set_input(draft, 2, scales);
}

void dia_upgrade_upsample(dia_draft *draft) {
    dia_value *scales = draft->node.inputs[1];
    dia_attribute listed = dia_draft_take(draft, "scales", DIA_KIND_REALS);
    if (!scales && listed.name) {
        scales = float_constant(draft, listed.reals, 1, (int64_t[]){listed.count});
    } else if (!scales && dia_find_attribute(draft->attributes, "height_scale")) {
        float height = (float)take_real(draft, "height_scale", 1), width = (float)take_real(draft, "width_scale", 1);
        scales = float_constant(draft, (float[]){1, 1, height, width}, 1, (int64_t[]){4});
    }
    rename_mode(draft, "nearest");
    resize_asymmetrically(draft, scales);
}

static bool may_shrink(const dia_value *scales) {
    for (int64_t i = 0; scales->tensor.data && i < dia_tensor_count(&scales->tensor); i++)
        if (dia_get_real(&scales->tensor, i) < 1)
            return true;
    return !scales->tensor.data;
}

/* Version 10 rounds up on axes that shrink and down on the others, which takes two steps. */
static void upgrade_first_resize(dia_draft *draft) {
    dia_value **inputs = draft->node.inputs, *scales = inputs[1];
    if (!strcmp(rename_mode(draft, "nearest"), "nearest") && scales && may_shrink(scales)) {
        dia_value *one = dia_graph_scalar(draft->graph, DIA_F32, 1);
        inputs[0] = DIA_DRAFT_EMIT(
            draft, resize,
            DIA_ATTRIBUTES(DIA_TEXT("coordinate_transformation_mode", "asymmetric"), DIA_TEXT("nearest_mode", "ceil")),
            inputs[0], NULL, DIA_DRAFT_EMIT(draft, min, NULL, scales, one));
        scales = DIA_DRAFT_EMIT(draft, max, NULL, scales, one);
    }
    resize_asymmetrically(draft, scales);
}

void dia_upgrade_resize(dia_draft *draft) {
    if (draft->opset < 11 && draft->node.input_count <= 2) {
        upgrade_first_resize(draft);
        return;
    }
    /* Version 11 could not omit `roi` and `scales`, so exporters pass empty tensors. */
    for (int i = 1; i < draft->node.input_count; i++) {
        const dia_value *input = draft->node.inputs[i];
        if (input && input->tensor.data && !dia_tensor_count(&input->tensor))
            draft->node.inputs[i] = NULL;
    }
}

/* The node becomes the Add of x * scale + bias. */
static void scale_and_shift(dia_draft *draft, double scale, dia_value *bias) {
    dia_value *factor = dia_draft_like_input(draft, dia_graph_scalar(draft->graph, DIA_F64, scale));
    dia_draft_set_input(draft, 1, dia_draft_like_input(draft, bias));
    dia_draft_set_input(draft, 0, DIA_DRAFT_EMIT(draft, mul, NULL, draft->node.inputs[0], factor));
}

void dia_upgrade_image_scaler(dia_draft *draft) {
    dia_attribute bias = dia_draft_take(draft, "bias", DIA_KIND_REALS);
    scale_and_shift(draft, take_real(draft, "scale", 1),
                    bias.count ? float_constant(draft, bias.reals, 3, (int64_t[]){bias.count, 1, 1})
                               : dia_graph_scalar(draft->graph, DIA_F32, 0));
}

void dia_upgrade_affine(dia_draft *draft) {
    double alpha = take_real(draft, "alpha", 1), beta = take_real(draft, "beta", 0);
    scale_and_shift(draft, alpha, dia_graph_scalar(draft->graph, DIA_F64, beta));
}

static dia_value *take_factor(dia_draft *draft, const char *name) {
    return dia_draft_like_input(draft, dia_graph_scalar(draft->graph, DIA_F64, take_real(draft, name, 1)));
}

void dia_upgrade_scale(dia_draft *draft) {
    dia_draft_set_input(draft, 1, take_factor(draft, "scale"));
}

/* The node becomes the Mul of op(beta x) alpha. */
static void scale_around(dia_draft *draft, const dia_operator *op) {
    dia_value *argument = DIA_DRAFT_EMIT(draft, mul, NULL, draft->node.inputs[0], take_factor(draft, "beta"));
    dia_draft_set_input(draft, 1, take_factor(draft, "alpha"));
    dia_draft_set_input(draft, 0, DIA_EMIT(draft->graph, op, draft->node.name, NULL, argument));
}

void dia_upgrade_scaled_tanh(dia_draft *draft) {
    scale_around(draft, &dia_op_tanh);
}

void dia_upgrade_parametric_softplus(dia_draft *draft) {
    scale_around(draft, &dia_op_softplus);
}

static bool is_list_of_sizes(const dia_attribute *list, int count) {
    for (int i = 0; i < list->count; i++)
        if (list->integers[i] < 0)
            return false;
    return list->count == count;
}

/* `border` is left, top, right and bottom. `scale`, a height and a width, replaces the last two. */
void dia_upgrade_crop(dia_draft *draft) {
    dia_attribute border = dia_draft_take(draft, "border", DIA_KIND_INTS);
    dia_attribute size = dia_draft_take(draft, "scale", DIA_KIND_INTS);
    if (!is_list_of_sizes(&border, 4) || (size.count && !is_list_of_sizes(&size, 2))) {
        dia_draft_fail(draft, "expected four sizes in \"border\" and none or two in \"scale\", all at least 0");
        return;
    }
    int64_t starts[2], ends[2];
    for (int i = 0; i < 2; i++) {
        int64_t margin = border.integers[3 - i];
        starts[i] = border.integers[1 - i];
        ends[i] = size.count ? dia_saturating_add(starts[i], size.integers[i]) : margin ? -margin : INT64_MAX;
    }
    dia_draft_set_input(draft, 1, dia_graph_ints(draft->graph, starts, 2));
    dia_draft_set_input(draft, 2, dia_graph_ints(draft->graph, ends, 2));
    dia_draft_set_input(draft, 3, dia_graph_ints(draft->graph, (int64_t[]){2, 3}, 2));
}

/* Indices that a MaxPool made count within its input, whose last rows its windows may not have reached. */
void dia_upgrade_max_unpool(dia_draft *draft) {
    enum { MOST_COPIES = 32 };
    const dia_value *indices = draft->node.inputs[1];
    for (int i = 0; i < MOST_COPIES && indices && dia_has_trait(indices->producer, DIA_COPIES); i++)
        indices = indices->producer->inputs[0];
    const dia_node *pool = indices ? indices->producer : NULL;
    if (!pool || pool->op != &dia_op_max_pool || pool->outputs[0] == indices)
        return;
    dia_draft_set_input(draft, DIA_UNPOOL_INDEXED, DIA_DRAFT_EMIT(draft, shape, NULL, pool->inputs[0]));
    dia_draft_set(draft, (dia_attribute)DIA_INT("storage_order", dia_int_attribute(pool, "storage_order", 0)));
}
