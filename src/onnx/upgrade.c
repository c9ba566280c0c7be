#include "onnx/upgrade.h"

#include "base/integers.h"
#include "onnx/microsoft.h"
#include "ops/legacy.h"
#include "ops/microsoft.h"
#include "ops/ops.h"

#include <onnx.pb-c.h>
#include <string.h>

/* Attributes that became inputs. They are honoured in any opset: some files import the wrong one. */
static const struct {
    const char *type, *attribute; /* a type also stands for those that begin with it */
    int input;
    dia_attribute_kind kind;
} MOVED[] = {
    {"Clip", "min", 1, DIA_KIND_REAL},       {"Clip", "max", 2, DIA_KIND_REAL},
    {"Dropout", "ratio", 1, DIA_KIND_REAL},  {"Pad", "paddings", 1, DIA_KIND_INTS},
    {"Pad", "pads", 1, DIA_KIND_INTS},       {"Pad", "value", 2, DIA_KIND_REAL},
    {"Reduce", "axes", 1, DIA_KIND_INTS},    {"Reshape", "shape", 1, DIA_KIND_INTS},
    {"Slice", "starts", 1, DIA_KIND_INTS},   {"Slice", "ends", 2, DIA_KIND_INTS},
    {"Slice", "axes", 3, DIA_KIND_INTS},     {"Split", "split", 1, DIA_KIND_INTS},
    {"Squeeze", "axes", 1, DIA_KIND_INTS},   {"TopK", "k", 1, DIA_KIND_INT},
    {"Unsqueeze", "axes", 1, DIA_KIND_INTS},
};

static void move_to_input(dia_draft *draft, const char *name, dia_attribute_kind kind, int input) {
    dia_attribute attribute = dia_draft_take(draft, name, kind);
    bool is_optional = input >= draft->node.op->min_inputs;
    if (!attribute.name || draft->node.inputs[input] || (kind == DIA_KIND_INTS && !attribute.count && is_optional))
        return;
    dia_graph *graph = draft->graph;
    dia_draft_set_input(draft, input,
                        kind == DIA_KIND_INTS ? dia_graph_ints(graph, attribute.integers, attribute.count)
                        : kind == DIA_KIND_INT
                            ? dia_graph_ints(graph, &attribute.integer, 1)
                            : dia_draft_like_input(draft, dia_graph_scalar(graph, DIA_F64, attribute.real)));
}

static void set_default(dia_draft *draft, dia_attribute attribute) {
    if (!dia_find_attribute(draft->attributes, attribute.name))
        dia_draft_set(draft, attribute);
}

static dia_value *as_int64(dia_draft *draft, dia_value *value) {
    return DIA_DRAFT_EMIT(draft, cast, DIA_ATTRIBUTES(DIA_INT("to", DIA_I64)), value);
}

static dia_value *reshaped(dia_draft *draft, dia_value *value, dia_value *shape) {
    return DIA_DRAFT_EMIT(draft, reshape, DIA_ATTRIBUTES(DIA_INT("allowzero", 1)), value, shape);
}

/* Gives the second input the trailing axes that make it broadcast from `axis` of the first. */
static void align_operand(dia_draft *draft, const dia_attribute *rule) {
    dia_value **inputs = draft->node.inputs;
    inputs[1] = reshaped(draft, inputs[1], DIA_DRAFT_EMIT(draft, aligned_shape, rule, inputs[0], inputs[1]));
}

static void upgrade_broadcast(dia_draft *draft) {
    dia_attribute broadcast = dia_draft_take(draft, "broadcast", DIA_KIND_INT);
    dia_attribute axis = dia_draft_take(draft, "axis", DIA_KIND_INT);
    if (broadcast.name && broadcast.integer && axis.name)
        align_operand(draft, DIA_ATTRIBUTES(axis));
}

static void upgrade_prelu(dia_draft *draft) {
    align_operand(draft, DIA_ATTRIBUTES(DIA_INT("axis", 1), DIA_INT("only_vectors", 1)));
}

/* The axes from `axis` on count as one. */
static void upgrade_softmax(dia_draft *draft) {
    dia_attribute axis = dia_draft_take(draft, "axis", DIA_KIND_INT);
    if (axis.name && axis.integer == -1)
        return;
    dia_value *x = draft->node.inputs[0];
    dia_value *rows = DIA_DRAFT_EMIT(draft, flatten, DIA_ATTRIBUTES(axis), x);
    dia_draft_set_input(draft, 0, DIA_EMIT(draft->graph, draft->node.op, draft->node.name, NULL, rows));
    dia_draft_set_input(draft, 1, DIA_DRAFT_EMIT(draft, shape, NULL, x));
    dia_draft_set(draft, (dia_attribute)DIA_INT("allowzero", 1));
    draft->node.op = &dia_op_reshape;
}

static void upgrade_batch_normalization(dia_draft *draft) {
    bool is_graphcore = *draft->domain;
    if (is_graphcore || draft->opset < 14) {
        dia_attribute is_test = dia_draft_take(draft, "is_test", DIA_KIND_INT);
        bool trains = draft->node.output_count > 1 && !(is_test.name && is_test.integer);
        dia_draft_set(draft, (dia_attribute)DIA_INT("training_mode", trains));
    } else if (draft->node.output_count > 3) {
        dia_draft_fail(draft, "expected 1 to 3 outputs, found %d", draft->node.output_count);
    }
    dia_draft_set(draft, (dia_attribute)DIA_INT("unbiased", is_graphcore));
}

/* Scale and bias had a value for each group. */
static void upgrade_group_normalization(dia_draft *draft) {
    dia_value **inputs = draft->node.inputs;
    dia_value *channels =
        DIA_DRAFT_EMIT(draft, shape, DIA_ATTRIBUTES(DIA_INT("start", 1), DIA_INT("end", 2)), inputs[0]);
    for (int i = 1; i <= 2; i++) {
        dia_value *repeats = DIA_DRAFT_EMIT(draft, div, NULL, channels, DIA_DRAFT_EMIT(draft, size, NULL, inputs[i]));
        dia_value *column = reshaped(draft, inputs[i], dia_graph_ints(draft->graph, (int64_t[]){-1, 1}, 2));
        inputs[i] = reshaped(draft, DIA_DRAFT_EMIT(draft, expand, NULL, column, repeats), channels);
    }
}

/* The axis was an attribute, with another default. */
static void upgrade_dft(dia_draft *draft) {
    if (draft->opset < 20)
        set_default(draft, (dia_attribute)DIA_INT("axis", 1));
    move_to_input(draft, "axis", DIA_KIND_INT, 2);
}

/* The mask had the type of the data. */
static void upgrade_dropout(dia_draft *draft) {
    dia_draft_add(draft);
    if (draft->node.output_count == 2)
        draft->node.outputs[1] = dia_draft_like_input(draft, draft->node.outputs[1]);
}

/* The type was given by name. */
static void upgrade_cast(dia_draft *draft) {
    const dia_attribute *to = dia_find_attribute(draft->attributes, "to");
    if (!to || to->kind != DIA_KIND_TEXT)
        return;
    const ProtobufCEnumValue *type =
        protobuf_c_enum_descriptor_get_value_by_name(&onnx__tensor_proto__data_type__descriptor, to->text);
    if (type)
        dia_draft_set(draft, (dia_attribute)DIA_INT("to", type->value));
    else
        dia_draft_fail(draft, "\"%.40s\" is not the name of a type", to->text);
}

/* The inputs were the data, one count and its axis. */
static void upgrade_tile(dia_draft *draft) {
    if (draft->node.input_count != 3)
        return;
    dia_value **inputs = draft->node.inputs;
    dia_value *zero = dia_graph_scalar(draft->graph, DIA_I64, 0), *one = dia_graph_scalar(draft->graph, DIA_I64, 1);
    dia_value *rank = DIA_DRAFT_EMIT(draft, size, NULL, DIA_DRAFT_EMIT(draft, shape, NULL, inputs[0]));
    dia_value *axes = DIA_DRAFT_EMIT(draft, range, NULL, zero, rank, one);
    dia_value *axis = DIA_DRAFT_EMIT(draft, gather, NULL, axes, as_int64(draft, inputs[2]));
    dia_value *is_tiled = DIA_DRAFT_EMIT(draft, equal, NULL, axes, axis);
    inputs[1] = DIA_DRAFT_EMIT(draft, where, NULL, is_tiled, as_int64(draft, inputs[1]), one);
    draft->node.input_count = 2;
}

/* Equal parts needed no `num_outputs`, and at first the sizes had the type of the data. */
static void upgrade_split(dia_draft *draft) {
    if (!draft->node.inputs[1])
        set_default(draft, (dia_attribute)DIA_INT("num_outputs", draft->node.output_count));
    else if (draft->opset < 2)
        draft->node.inputs[1] = as_int64(draft, draft->node.inputs[1]);
}

static void upgrade_concat(dia_draft *draft) {
    set_default(draft, (dia_attribute)DIA_INT("axis", 1));
}

static void upgrade_selu(dia_draft *draft) {
    set_default(draft, (dia_attribute)DIA_REAL("alpha", 1.6732F));
    set_default(draft, (dia_attribute)DIA_REAL("gamma", 1.0507F));
}

/* The power was a float at first, which is the more general. */
static void upgrade_lp_pool(dia_draft *draft) {
    const dia_attribute *p = dia_find_attribute(draft->attributes, "p");
    if (p && p->kind == DIA_KIND_INT)
        dia_draft_set(draft, (dia_attribute)DIA_REAL("p", (double)p->integer));
}

static void upgrade_mean_variance(dia_draft *draft) {
    static const int64_t ALL[] = {0, 1, 2, 3};
    dia_attribute across = dia_draft_take(draft, "across_channels", DIA_KIND_INT);
    if (across.name && across.integer)
        set_default(draft, (dia_attribute)DIA_INTS("axes", ALL, DIA_COUNT_OF(ALL)));
}

static void upgrade_roi_align(dia_draft *draft) {
    set_default(draft, (dia_attribute)DIA_TEXT("coordinate_transformation_mode", "output_half_pixel"));
}

enum { ALWAYS = INT_MAX };

static const struct upgrade {
    const char *type;
    int until; /* the first opset that needs no upgrade */
    void (*apply)(dia_draft *draft);
    const dia_operator *successor; /* of an operator that ONNX has dropped, or that becomes another */
} UPGRADES[] = {
    {"Add", 7, upgrade_broadcast},
    {"Affine", ALWAYS, dia_upgrade_affine, &dia_op_add},
    {"And", 7, upgrade_broadcast},
    {"BatchNormalization", ALWAYS, upgrade_batch_normalization},
    {"Cast", 6, upgrade_cast},
    {"Compress", ALWAYS, dia_upgrade_compress, &dia_op_gather},
    {"Concat", 4, upgrade_concat},
    {"Crop", ALWAYS, dia_upgrade_crop, &dia_op_slice},
    {"DFT", ALWAYS, upgrade_dft},
    {"Div", 7, upgrade_broadcast},
    {"Dropout", 10, upgrade_dropout},
    {"DynamicSlice", 0, NULL, &dia_op_slice},
    {"Equal", 7, upgrade_broadcast},
    {"GlobalLpPool", ALWAYS, upgrade_lp_pool},
    {"Greater", 7, upgrade_broadcast},
    {"GridSample", ALWAYS, dia_upgrade_grid_sample},
    {"GroupNormalization", 21, upgrade_group_normalization},
    {"Hardmax", 13, upgrade_softmax},
    {"ImageScaler", ALWAYS, dia_upgrade_image_scaler, &dia_op_add},
    {"Less", 7, upgrade_broadcast},
    {"LogSoftmax", 13, upgrade_softmax},
    {"LpPool", ALWAYS, upgrade_lp_pool},
    {"MaxUnpool", ALWAYS, dia_upgrade_max_unpool},
    {"MeanVarianceNormalization", 9, upgrade_mean_variance},
    {"MemcpyFromHost", 0, NULL, &dia_op_identity},
    {"MemcpyToHost", 0, NULL, &dia_op_identity},
    {"Mul", 7, upgrade_broadcast},
    {"NonMaxSuppression", ALWAYS, dia_count_suppression},
    {"NonZero", ALWAYS, dia_count_non_zero},
    {"Or", 7, upgrade_broadcast},
    {"PRelu", 7, upgrade_prelu},
    {"ParametricSoftplus", ALWAYS, dia_upgrade_parametric_softplus, &dia_op_mul},
    {"Pow", 7, upgrade_broadcast},
    {"QuantizeLinear", ALWAYS, dia_upgrade_quantize},
    {"Resize", ALWAYS, dia_upgrade_resize},
    {"RoiAlign", 16, upgrade_roi_align},
    {"Scale", ALWAYS, dia_upgrade_scale, &dia_op_mul},
    {"ScaledTanh", ALWAYS, dia_upgrade_scaled_tanh, &dia_op_mul},
    {"Scan", 0, NULL, &dia_op_loop},
    {"Scatter", 0, NULL, &dia_op_scatter_elements},
    {"Selu", 6, upgrade_selu},
    {"SequenceMap", 0, NULL, &dia_op_loop},
    {"SimplifiedLayerNormalization", 0, NULL, &dia_op_simplified_layer_normalization},
    {"Softmax", 13, upgrade_softmax},
    {"Split", 18, upgrade_split},
    {"Sub", 7, upgrade_broadcast},
    {"Tile", 6, upgrade_tile},
    {"Unique", ALWAYS, dia_count_unique},
    {"Upsample", ALWAYS, dia_upgrade_upsample, &dia_op_resize},
    {"Xor", 7, upgrade_broadcast},
};

static const struct upgrade *upgrade_of(const char *type) {
    for (int i = 0; i < DIA_COUNT_OF(UPGRADES); i++)
        if (!strcmp(UPGRADES[i].type, type))
            return &UPGRADES[i];
    return NULL;
}

/* Two operators of the default domain are spelled out with their relatives. */
static bool is_microsoft(const dia_draft *draft) {
    if (!*draft->domain)
        return !strcmp(draft->type, "QLinearConv") || !strcmp(draft->type, "QLinearMatMul");
    return !strcmp(draft->domain, "com.microsoft");
}

const dia_operator *dia_draft_operator(const dia_draft *draft) {
    if (is_microsoft(draft))
        return dia_find_microsoft_operator(draft->type);
    const struct upgrade *upgrade = upgrade_of(draft->type);
    const dia_operator *op = upgrade && upgrade->successor ? upgrade->successor : dia_find_operator(draft->type);
    if (!strcmp(draft->domain, "ai.graphcore"))
        return op == &dia_op_batch_normalization || op == &dia_op_detach ? op : NULL;
    return *draft->domain ? NULL : op;
}

void dia_draft_upgrade(dia_draft *draft) {
    if (is_microsoft(draft)) {
        dia_upgrade_microsoft(draft);
        return;
    }
    if (!draft->node.inputs[0] && draft->node.op->min_inputs && !(draft->node.op->flags & DIA_IS_RANDOM))
        dia_draft_fail(draft, "input 0 is required, but is omitted");
    for (int i = 0; i < DIA_COUNT_OF(MOVED); i++)
        if (!strncmp(MOVED[i].type, draft->type, strlen(MOVED[i].type)))
            move_to_input(draft, MOVED[i].attribute, MOVED[i].kind, MOVED[i].input);
    const struct upgrade *upgrade = upgrade_of(draft->type);
    if (upgrade && (draft->opset < upgrade->until || upgrade->until == ALWAYS) && draft->graph->status == DIA_OK)
        upgrade->apply(draft);
}
