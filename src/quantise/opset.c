/* An upgrade may add nodes, and then makes the old node the last of them, which keeps its name and its outputs. */

#include "onnx/importer.h"
#include "quantise/network.h"

enum { OPSET = 13, IR_VERSION = 7 };

#define INTS(net, ...)                                                                                                 \
    dia_add_list(net, DIA_I64, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

static char *scalar(dia_network *net, float value) {
    return dia_add_list(net, DIA_F32, &value, DIA_SCALAR_COUNT);
}

/* Attributes that became inputs, or else that went. */
static const struct {
    const char *types, *attribute;
    size_t input;
} MOVED[] = {
    {"Clip", "min", 1},
    {"Clip", "max", 2},
    {"Dropout", "ratio", 1},
    {"Pad", "paddings", 1},
    {"Pad", "pads", 1},
    {"Pad", "value", 2},
    {"ReduceSum Squeeze Unsqueeze", "axes", 1},
    {"Reshape", "shape", 1},
    {"Slice", "starts", 1},
    {"Slice", "ends", 2},
    {"Slice", "axes", 3},
    {"Split", "split", 1},
    {"TopK", "k", 1},
    {"Upsample", "scales", 1},
    {"BatchNormalization", "spatial"},
    {"BatchNormalization Dropout", "is_test"},
};

static char *as_initialiser(dia_network *net, const Onnx__AttributeProto *attribute) {
    if (attribute->n_floats)
        return dia_add_list(net, DIA_F32, attribute->floats, (int64_t)attribute->n_floats);
    if (attribute->n_ints)
        return dia_add_list(net, DIA_I64, attribute->ints, (int64_t)attribute->n_ints);
    return attribute->has_f ? scalar(net, attribute->f) : attribute->has_i ? INTS(net, attribute->i) : NULL;
}

static void move_attributes(dia_network *net, dia_file_node *node) {
    dia_take_attribute(node, "consumed_inputs");
    /* A Pad's value was a float whatever the data's type. */
    if (dia_is_type(node, "Pad") && dia_file_real(node, "value", 1) == 0)
        dia_take_attribute(node, "value");
    for (int i = 0; i < DIA_COUNT_OF(MOVED); i++) {
        const Onnx__AttributeProto *attribute =
            dia_is_type(node, MOVED[i].types) ? dia_take_attribute(node, MOVED[i].attribute) : NULL;
        char *name = attribute && MOVED[i].input ? as_initialiser(net, attribute) : NULL;
        if (name)
            dia_set_input(net, node, MOVED[i].input, name);
    }
}

static void become(dia_network *net, dia_file_node *node, const char *type, char *first, char *second) {
    node->op_type = (char *)type;
    node->n_attribute = node->n_input = 0;
    dia_set_input(net, node, 0, first);
    dia_set_input(net, node, 1, second);
}

/* Gives the second input the trailing axes that make it broadcast from `axis` of the first. */
static void align_operand(dia_network *net, dia_file_node *node, int64_t axis) {
    char *shape = DIA_ADD(net, "Shape", node->input[1]);
    char *end = DIA_ADD(net, "Add", DIA_ADD(net, "Shape", shape), INTS(net, axis));
    char *rest = DIA_ADD(net, "Slice", DIA_ADD(net, "Shape", node->input[0]), end, INTS(net, INT64_MAX));
    dia_file_node *aligned = DIA_ADD_NODE(net, "Concat", NULL, shape, DIA_ADD(net, "Min", rest, INTS(net, 1)));
    dia_set_int_attribute(net, aligned, "axis", 0);
    dia_set_input(net, node, 1, DIA_ADD(net, "Reshape", node->input[1], dia_result_of(aligned)));
}

static void upgrade_broadcast(dia_network *net, dia_file_node *node) {
    const Onnx__AttributeProto *broadcast = dia_take_attribute(node, "broadcast"),
                               *axis = dia_take_attribute(node, "axis");
    if (broadcast && broadcast->i && axis)
        align_operand(net, node, axis->i);
}

static void upgrade_prelu(dia_network *net, dia_file_node *node) {
    const dia_wire *slope = dia_input_wire(net, node, 1);
    if (!slope || !slope->initialiser || slope->initialiser->n_dims == 1)
        align_operand(net, node, 1);
}

/* The axes from `axis` on counted as one. */
static void upgrade_softmax(dia_network *net, dia_file_node *node) {
    int64_t axis = dia_file_int(node, "axis", 1);
    if (axis == -1)
        return;
    dia_file_node *rows = dia_set_int_attribute(net, DIA_ADD_NODE(net, "Flatten", NULL, node->input[0]), "axis", axis);
    char *result = DIA_ADD(net, node->op_type, dia_result_of(rows));
    become(net, node, "Reshape", result, DIA_ADD(net, "Shape", node->input[0]));
}

/* Output position o read the input at o / scale. */
static void upgrade_resize(dia_network *net, dia_file_node *node) {
    float scales[] = {1, 1, dia_file_real(node, "height_scale", 1), dia_file_real(node, "width_scale", 1)};
    char *factors = node->n_input > 1 ? node->input[1] : dia_add_list(net, DIA_F32, scales, DIA_COUNT_OF(scales));
    bool is_nearest = dia_file_text_is(node, "mode", "nearest", true);
    become(net, node, "Resize", node->input[0], "");
    dia_set_input(net, node, 2, factors);
    dia_set_text_attribute(net, node, "mode", is_nearest ? "nearest" : "linear");
    dia_set_text_attribute(net, node, "coordinate_transformation_mode", "asymmetric");
    dia_set_text_attribute(net, node, "nearest_mode", "floor");
}

/* Version 11 could not omit `scales`, so exporters passed an empty tensor. */
static void omit_empty_scales(dia_network *net, dia_file_node *node) {
    if (node->n_input > 3 && *node->input[3])
        dia_set_input(net, node, 2, "");
}

static void upgrade_image_scaler(dia_network *net, dia_file_node *node) {
    const Onnx__AttributeProto *bias = dia_file_attribute(node, "bias");
    char *scaled = DIA_ADD(net, "Mul", node->input[0], scalar(net, dia_file_real(node, "scale", 1)));
    if (!bias || !bias->n_floats) {
        become(net, node, "Add", scaled, scalar(net, 0));
        return;
    }
    dia_tensor shifts = dia_tensor_dense(DIA_F32, 3, (int64_t[]){(int64_t)bias->n_floats, 1, 1}, bias->floats);
    become(net, node, "Add", scaled, dia_add_initialiser(net, NULL, &shifts));
}

static void upgrade_affine(dia_network *net, dia_file_node *node) {
    char *scaled = DIA_ADD(net, "Mul", node->input[0], scalar(net, dia_file_real(node, "alpha", 1)));
    become(net, node, "Add", scaled, scalar(net, dia_file_real(node, "beta", 0)));
}

static void upgrade_scale(dia_network *net, dia_file_node *node) {
    become(net, node, "Mul", node->input[0], scalar(net, dia_file_real(node, "scale", 1)));
}

static void upgrade_scaled_function(dia_network *net, dia_file_node *node) {
    char *argument = DIA_ADD(net, "Mul", node->input[0], scalar(net, dia_file_real(node, "beta", 1)));
    char *result = DIA_ADD(net, dia_is_type(node, "ScaledTanh") ? "Tanh" : "Softplus", argument);
    become(net, node, "Mul", result, scalar(net, dia_file_real(node, "alpha", 1)));
}

/* `border` is left, top, right and bottom. `scale`, a height and a width, replaces the last two. */
static void upgrade_crop(dia_network *net, dia_file_node *node) {
    const int64_t *border = dia_file_attribute(node, "border")->ints;
    const Onnx__AttributeProto *size = dia_file_attribute(node, "scale");
    int64_t ends[2];
    for (int i = 0; i < 2; i++)
        ends[i] = size && size->n_ints ? dia_saturating_add(border[1 - i], size->ints[i])
                  : border[3 - i]      ? -border[3 - i]
                                       : INT64_MAX;
    become(net, node, "Slice", node->input[0], INTS(net, border[1], border[0]));
    dia_set_input(net, node, 2, dia_add_list(net, DIA_I64, ends, 2));
    dia_set_input(net, node, 3, INTS(net, 2, 3));
}

static void upgrade_concat(dia_network *net, dia_file_node *node) {
    dia_set_int_attribute(net, node, "axis", dia_file_int(node, "axis", 1));
}

static void upgrade_name(dia_network *net, dia_file_node *node) {
    (void)net;
    node->op_type = dia_is_type(node, "Scatter") ? "ScatterElements" : "Slice";
}

/* Of the types that an old node matches, the first applies. */
static const struct {
    const char *types;
    int until; /* the first opset that needs no upgrade */
    void (*apply)(dia_network *net, dia_file_node *node);
} UPGRADES[] = {
    {"Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor", 7, upgrade_broadcast},
    {"Affine", OPSET, upgrade_affine},
    {"Concat", 4, upgrade_concat},
    {"Crop", OPSET, upgrade_crop},
    {"DynamicSlice Scatter", OPSET, upgrade_name},
    {"Hardmax LogSoftmax Softmax", OPSET, upgrade_softmax},
    {"ImageScaler", OPSET, upgrade_image_scaler},
    {"ParametricSoftplus ScaledTanh", OPSET, upgrade_scaled_function},
    {"PRelu", 7, upgrade_prelu},
    {"Resize", 11, upgrade_resize},
    {"Resize", OPSET, omit_empty_scales},
    {"Scale", OPSET, upgrade_scale},
    {"Upsample", OPSET, upgrade_resize},
};

static void upgrade_graph(dia_network *net, Onnx__GraphProto *graph, void *opset) {
    dia_file_node **nodes = graph->node;
    size_t count = graph->n_node;
    graph->node = NULL;
    graph->n_node = 0;
    net->graph = graph;
    for (size_t n = 0; n < count && net->status == DIA_OK; n++) {
        move_attributes(net, nodes[n]);
        for (int i = 0; i < DIA_COUNT_OF(UPGRADES); i++)
            if (*(int64_t *)opset < UPGRADES[i].until && dia_is_type(nodes[n], UPGRADES[i].types)) {
                UPGRADES[i].apply(net, nodes[n]);
                break;
            }
        DIA_NETWORK_APPEND(net, graph->node, graph->n_node, nodes[n]);
    }
    net->graph = net->model->graph;
}

static void import_opset(dia_network *net) {
    Onnx__ModelProto *model = net->model;
    Onnx__OperatorSetIdProto *own = DIA_NETWORK_NEW(net, Onnx__OperatorSetIdProto, 1),
                             **imports = DIA_NETWORK_NEW(net, Onnx__OperatorSetIdProto *, model->n_opset_import + 1);
    if (!own || !imports)
        return;
    onnx__operator_set_id_proto__init(own);
    own->domain = "";
    own->has_version = true;
    own->version = OPSET;
    size_t count = 0;
    imports[count++] = own;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (*dia_onnx_domain(model->opset_import[i]->domain))
            imports[count++] = model->opset_import[i];
    model->opset_import = imports;
    model->n_opset_import = count;
}

void dia_raise_opset(dia_network *net) {
    Onnx__ModelProto *model = net->model;
    model->has_ir_version = true;
    model->ir_version = dia_max(model->ir_version, IR_VERSION);
    int64_t opset = dia_default_opset(model->opset_import, model->n_opset_import, 1);
    if (opset >= OPSET)
        return;
    if (model->n_functions)
        dia_network_fail(net, DIA_ERROR_UNSUPPORTED,
                         "it defines functions in opset %d: export it with opset %d or later", (int)opset, OPSET);
    dia_each_graph(net, net->graph, upgrade_graph, &opset);
    import_opset(net);
    dia_network_tidy(net);
}
