/* The variables and the nodes of each kind of layer. */

#include "base/random.h"
#include "nn/module.h"
#include "ops/ops.h"
#include "tensor/view.h"

#include <string.h>

static dia_status add_variable(dia_module *layer, const char *name, dia_role role, int rank, const int64_t *shape,
                               dia_error *error) {
    dia_module_entry entry = {{name, DIA_F32, rank, .role = role}, layer, layer->variable_count};
    for (int axis = 0; axis < DIA_MAX_RANK; axis++) {
        entry.info.shape[axis] = axis < rank ? shape[axis] : 0;
        entry.info.axis_names[axis] = "";
    }
    dia_tensor tensor = dia_entry_tensor(&entry, NULL);
    DIA_TRY(dia_tensor_check(&tensor, error));
    dia_shared_variable *variable = dia_shared_variable_new();
    if (dia_module_add_entry(layer, entry, variable))
        return DIA_OK;
    dia_shared_variable_free(variable);
    return dia_fail_memory(error);
}

static dia_status add_weights(dia_module *layer, dia_error *error) {
    const dia_layer_config *c = &layer->config;
    bool leads_with_outputs = c->kind == DIA_LAYER_CONV;
    int64_t shape[DIA_MAX_RANK] = {c->channels[leads_with_outputs], c->channels[!leads_with_outputs]};
    shape[1] /= c->kind == DIA_LAYER_LINEAR ? 1 : c->groups;
    memcpy(shape + 2, c->kernel_size, sizeof c->kernel_size);
    DIA_TRY(add_variable(layer, "weight", DIA_ROLE_LEARNED, 2 + c->dimensions, shape, error));
    return c->bias ? add_variable(layer, "bias", DIA_ROLE_LEARNED, 1, &c->channels[1], error) : DIA_OK;
}

/* How many of gamma and beta the layer's node takes. */
static int affine_count(const dia_layer_config *c) {
    if (c->kind == DIA_LAYER_LAYER_NORM)
        return c->bias ? 2 : 1;
    return dia_layer_form(c->kind)->op->flags & DIA_IS_NORMALISATION ? 2 : 0;
}

/* Its shape, with zero strides. */
static dia_tensor gamma_of(const dia_layer_config *c) {
    dia_tensor gamma = {NULL, DIA_F32, 1, {c->num_features}};
    if (c->kind == DIA_LAYER_LAYER_NORM) {
        gamma.rank = dia_normalized_rank(c);
        memcpy(gamma.shape, c->normalized_shape, sizeof c->normalized_shape);
    }
    return gamma;
}

static dia_status add_variables(dia_module *layer, dia_error *error) {
    static const char *const NAMES[] = {"gamma", "beta", "running_mean", "running_var"};
    const dia_layer_config *c = &layer->config;
    if (c->kind == DIA_LAYER_CONV || c->kind == DIA_LAYER_CONV_TRANSPOSE || c->kind == DIA_LAYER_LINEAR)
        return add_weights(layer, error);
    if (c->kind == DIA_LAYER_PRELU)
        return add_variable(layer, "weight", DIA_ROLE_LEARNED, 1, &c->num_parameters, error);
    int count = c->kind == DIA_LAYER_BATCH_NORM ? DIA_COUNT_OF(NAMES) : c->affine ? affine_count(c) : 0;
    dia_tensor gamma = gamma_of(c);
    for (int i = 0; i < count; i++)
        DIA_TRY(add_variable(layer, NAMES[i], i < DIA_RUNNING_MEAN ? DIA_ROLE_LEARNED : DIA_ROLE_STATISTIC, gamma.rank,
                             gamma.shape, error));
    return DIA_OK;
}

static dia_status set_up(dia_module *layer, const dia_layer_config *config, uint64_t seed, dia_error *error) {
    bool joins = config->kind >= DIA_LAYER_ADD && config->kind <= DIA_LAYER_CONCAT;
    layer->config = *config;
    layer->seed = seed;
    layer->applications = 1;
    layer->input_names[layer->input_count++] = joins ? "a" : "x";
    if (joins)
        layer->input_names[layer->input_count++] = "b";
    layer->output_names[layer->output_count++] = "y";
    dia_tensor gamma = gamma_of(config);
    if (config->kind == DIA_LAYER_LAYER_NORM)
        DIA_TRY(dia_tensor_check(&gamma, error));
    DIA_TRY(add_variables(layer, error));
    return dia_set_display(layer) ? DIA_OK : dia_fail_memory(error);
}

dia_module *dia_layer_new(const dia_layer_config *config, uint64_t seed, dia_error *error) {
    dia_layer_config own;
    if (dia_read_layer_config(config, &own, error) != DIA_OK)
        return NULL;
    dia_module *layer = dia_module_make(dia_layer_type(&own).text);
    if ((layer ? set_up(layer, &own, seed, error) : dia_fail_memory(error)) == DIA_OK)
        return layer;
    dia_module_free(layer);
    return NULL;
}

/* The layer's main node, as it is put together. */
typedef struct draft {
    dia_graph *graph;
    const dia_layer_config *config;
    const char *name;
    dia_value *inputs[5];
    dia_attribute attributes[7];
    int input_count, attribute_count;
    int64_t pads[6];
} draft;

#define SET(d, attribute) ((d)->attributes[(d)->attribute_count++] = (dia_attribute)attribute)

static void add_input(draft *d, dia_value *value) {
    d->inputs[d->input_count++] = value;
}

static void draft_window(draft *d) {
    const dia_layer_config *c = d->config;
    int count = c->dimensions;
    for (int i = 0; i < 2 * count; i++)
        d->pads[i] = c->padding[i % count];
    SET(d, DIA_INTS("kernel_shape", c->kernel_size, count));
    SET(d, DIA_INTS("strides", c->stride, count));
    SET(d, DIA_INTS("pads", d->pads, 2 * count));
    if (c->kind == DIA_LAYER_AVG_POOL)
        SET(d, DIA_INT("count_include_pad", 1));
    if (dia_is_pool(c->kind))
        return;
    SET(d, DIA_INTS("dilations", c->dilation, count));
    SET(d, DIA_INT("group", c->groups));
    if (c->kind == DIA_LAYER_CONV_TRANSPOSE)
        SET(d, DIA_INTS("output_padding", c->padding_out, count));
}

static void draft_norm(draft *d) {
    const dia_layer_config *c = d->config;
    SET(d, DIA_REAL("epsilon", c->epsilon));
    if (c->kind == DIA_LAYER_GROUP_NORM)
        SET(d, DIA_INT("num_groups", c->groups));
    if (c->kind == DIA_LAYER_BATCH_NORM) {
        SET(d, DIA_REAL("momentum", 1 - c->momentum));
        SET(d, DIA_INT("unbiased", c->unbiased_variance));
        SET(d, DIA_INT("dimensions", c->dimensions));
    }
    dia_tensor constant = gamma_of(c);
    if (c->kind == DIA_LAYER_LAYER_NORM)
        SET(d, DIA_INT("axis", -constant.rank));
    while (d->input_count <= affine_count(c)) {
        constant.data = &(float){d->input_count == 1 + DIA_GAMMA ? 1.0F : 0.0F};
        add_input(d, dia_graph_constant(d->graph, DIA_F32, &constant));
    }
}

/* ONNX aligns the slopes with the last axis, so they gain an axis of 1 for each that follows the channels. */
static void draft_prelu(draft *d) {
    dia_graph *graph = d->graph;
    if (d->config->num_parameters == 1)
        return;
    dia_value *sizes = DIA_EMIT(graph, &dia_op_shape, d->name, DIA_ATTRIBUTES(DIA_INT("start", 2)), d->inputs[0]);
    dia_value *one = dia_graph_scalar(graph, DIA_I64, 1);
    dia_value *ones = DIA_EMIT(graph, &dia_op_clip, d->name, NULL, sizes, one, one);
    dia_value *shape = DIA_EMIT(graph, &dia_op_concat, d->name, DIA_ATTRIBUTES(DIA_INT("axis", 0)),
                                dia_graph_ints(graph, (int64_t[]){-1}, 1), ones);
    d->inputs[1] = DIA_EMIT(graph, &dia_op_reshape, d->name, NULL, d->inputs[1], shape);
}

static void draft_upsample(draft *d) {
    const dia_layer_config *c = d->config;
    int64_t scales[] = {1, 1, c->scale_factor[0], c->scale_factor[1], c->scale_factor[2]};
    add_input(d, NULL);
    add_input(d, dia_graph_constant(d->graph, DIA_F32, &(dia_tensor){scales, DIA_I64, 1, {2 + c->dimensions}, {1}}));
    SET(d, DIA_TEXT("mode", dia_upsample_mode_name(c->mode)));
    if (c->mode != DIA_UPSAMPLE_NEAREST)
        return;
    SET(d, DIA_TEXT("coordinate_transformation_mode", "asymmetric"));
    SET(d, DIA_TEXT("nearest_mode", "floor"));
}

static void complete(draft *d, uint64_t seed) {
    const dia_layer_config *c = d->config;
    switch (c->kind) {
    case DIA_LAYER_CONV:
    case DIA_LAYER_CONV_TRANSPOSE:
    case DIA_LAYER_MAX_POOL:
    case DIA_LAYER_AVG_POOL: draft_window(d); break;
    case DIA_LAYER_LINEAR: d->input_count = 2; break;
    case DIA_LAYER_BATCH_NORM:
    case DIA_LAYER_INSTANCE_NORM:
    case DIA_LAYER_LAYER_NORM:
    case DIA_LAYER_GROUP_NORM: draft_norm(d); break;
    case DIA_LAYER_PRELU: draft_prelu(d); break;
    case DIA_LAYER_UPSAMPLE: draft_upsample(d); break;
    case DIA_LAYER_PIXEL_SHUFFLE:
        SET(d, DIA_INT("blocksize", c->upscale_factor));
        SET(d, DIA_TEXT("mode", "CRD"));
        break;
    case DIA_LAYER_DROPOUT:
        add_input(d, dia_graph_scalar(d->graph, DIA_F32, c->probability));
        SET(d, DIA_INT("trains", 1));
        SET(d, DIA_INT("seed", (int64_t)(dia_random_seed(seed).bits & INT32_MAX)));
        break;
    case DIA_LAYER_UNFLATTEN:
        add_input(d, dia_graph_ints(d->graph, (int64_t[]){0, c->num_features, c->sizes[0], c->sizes[1], c->sizes[2]},
                                    2 + c->dimensions));
        break;
    case DIA_LAYER_LEAKY_RELU: SET(d, DIA_REAL("alpha", c->negative_slope)); break;
    case DIA_LAYER_ELU: SET(d, DIA_REAL("alpha", c->alpha)); break;
    case DIA_LAYER_SOFTMAX:
    case DIA_LAYER_LOG_SOFTMAX:
    case DIA_LAYER_CONCAT: SET(d, DIA_INT("axis", c->axis)); break;
    default: break;
    }
}

dia_value *dia_emit_layer(dia_graph *graph, const dia_module *layer, const char *name, dia_value *const *inputs,
                          dia_value *const *variables) {
    const dia_layer_config *c = &layer->config;
    draft d = {graph, c, name};
    for (int i = 0; i < layer->input_count; i++)
        add_input(&d, inputs[i]);
    for (int i = 0; i < layer->variable_count; i++)
        add_input(&d, variables[i]);
    complete(&d, layer->seed);
    dia_value *y = dia_graph_emit(graph, dia_layer_form(c->kind)->op, name, d.attributes, d.inputs, d.input_count);
    if (c->kind == DIA_LAYER_SILU)
        return DIA_EMIT(graph, &dia_op_mul, name, NULL, inputs[0], y);
    if (c->kind == DIA_LAYER_LINEAR && c->bias)
        return DIA_EMIT(graph, &dia_op_add, name, NULL, y, variables[DIA_BIAS]);
    return y;
}
