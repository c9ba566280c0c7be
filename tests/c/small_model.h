/* A small encoder and decoder, with free batch, height and width:
 *
 *     x [N, 3, H, W] -> Conv -> BatchNormalization -> Relu -+-> ConvTranspose ------> y [N, 4, 2H, 2W]
 *                                                           +-> GlobalAveragePool --> summary [N, 24, 1, 1]
 */
#ifndef DIA_TESTS_SMALL_MODEL_H
#define DIA_TESTS_SMALL_MODEL_H

#include "testing.h"

#include <onnx.pb-c.h>

enum { INPUT_CHANNELS = 3, FEATURES = 24, OUTPUT_CHANNELS = 4, MOST_WEIGHTS = FEATURES * INPUT_CHANNELS * 3 * 3 };

#define LIST(field, type, ...) .field = (type[]){__VA_ARGS__}, .n_##field = sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define MESSAGE(type, prefix, ...)                                                                                     \
    (&(Onnx__##type){.base = PROTOBUF_C_MESSAGE_INIT(&onnx__##prefix##__descriptor), __VA_ARGS__})
#define NODE(op, ...) MESSAGE(NodeProto, node_proto, .op_type = (op), __VA_ARGS__)
#define FROM(...) LIST(input, char *, __VA_ARGS__)
#define TO(name) LIST(output, char *, name)
#define WITH(key, ...)                                                                                                 \
    LIST(attribute, Onnx__AttributeProto *,                                                                            \
         MESSAGE(AttributeProto, attribute_proto, .name = (key), .has_type = true,                                     \
                 .type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS, LIST(ints, int64_t, __VA_ARGS__)))
#define WEIGHT(key, ...)                                                                                               \
    MESSAGE(TensorProto, tensor_proto, .name = (key), .has_data_type = true, .data_type = DIA_F32,                     \
            .float_data = (float[MOST_WEIGHTS]){0}, LIST(dims, int64_t, __VA_ARGS__))
#define AXIS(...) MESSAGE(TensorShapeProto__Dimension, tensor_shape_proto__dimension, __VA_ARGS__)
#define FIXED(size) AXIS(.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE, .dim_value = (size))
#define FREE(key) AXIS(.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM, .dim_param = (key))
#define PORT(key, declared)                                                                                            \
    MESSAGE(ValueInfoProto, value_info_proto, .name = (key),                                                           \
            .type = MESSAGE(TypeProto, type_proto, .value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE,                  \
                            .tensor_type = MESSAGE(TypeProto__Tensor, type_proto__tensor, .has_elem_type = true,       \
                                                   .elem_type = DIA_F32, .shape = (declared))))

static inline void draw_weights(Onnx__TensorProto *tensor, uint64_t seed) {
    tensor->n_float_data = 1;
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        tensor->n_float_data *= (size_t)tensor->dims[axis];
    fill_random(tensor->float_data, (int64_t)tensor->n_float_data, seed, strcmp(tensor->name, "var") ? -1 : 0.5F, 1);
}

static inline dia_model *load_graph(Onnx__GraphProto *graph, const dia_model_options *options, dia_error *error) {
    Onnx__OperatorSetIdProto *opset =
        MESSAGE(OperatorSetIdProto, operator_set_id_proto, .has_version = true, .version = 17);
    Onnx__ModelProto *file = MESSAGE(ModelProto, model_proto, .has_ir_version = true, .ir_version = 8, .graph = graph,
                                     .opset_import = &opset, .n_opset_import = 1);
    uint8_t *bytes = malloc(onnx__model_proto__get_packed_size(file));
    assert_non_null(bytes);
    dia_model *model = dia_model_load_memory(bytes, onnx__model_proto__pack(file, bytes), options, error);
    free(bytes);
    return model;
}

static inline dia_model *load_small_model(const dia_model_options *options, dia_error *error) {
    Onnx__NodeProto *nodes[] = {
        NODE("Conv", FROM("x", "down"), TO("convolved"), WITH("pads", 1, 1, 1, 1)),
        NODE("BatchNormalization", FROM("convolved", "gamma", "beta", "mean", "var"), TO("normalised")),
        NODE("Relu", FROM("normalised"), TO("features")),
        NODE("ConvTranspose", FROM("features", "up"), TO("y"), WITH("strides", 2, 2)),
        NODE("GlobalAveragePool", FROM("features"), TO("summary")),
    };
    Onnx__TensorProto *weights[] = {
        WEIGHT("down", FEATURES, INPUT_CHANNELS, 3, 3),
        WEIGHT("up", FEATURES, OUTPUT_CHANNELS, 2, 2),
        WEIGHT("gamma", FEATURES),
        WEIGHT("beta", FEATURES),
        WEIGHT("mean", FEATURES),
        WEIGHT("var", FEATURES),
    };
    Onnx__TensorShapeProto__Dimension *axes[] = {FREE("N"), FIXED(INPUT_CHANNELS), FREE("H"), FREE("W")};
    Onnx__ValueInfoProto *input = PORT("x", MESSAGE(TensorShapeProto, tensor_shape_proto, .dim = axes, .n_dim = 4));
    Onnx__ValueInfoProto *outputs[] = {PORT("y", NULL), PORT("summary", NULL)};
    Onnx__GraphProto *graph =
        MESSAGE(GraphProto, graph_proto, .node = nodes, .n_node = 5, .initializer = weights, .n_initializer = 6,
                .input = &input, .n_input = 1, .output = outputs, .n_output = 2);
    for (size_t i = 0; i < graph->n_initializer; i++)
        draw_weights(weights[i], i);
    return load_graph(graph, options, error);
}

static inline dia_model_options with_threads(int threads) {
    dia_model_options options;
    dia_model_options_init(&options, sizeof options);
    options.threads = threads;
    return options;
}

static inline dia_model *small_model(dia_model_options options) {
    dia_error error;
    dia_model *model = load_small_model(&options, &error);
    if (!model)
        fail_msg("%s", error.message);
    return model;
}

static inline dia_tensor *random_tensor(const int64_t shape[4], uint64_t seed) {
    dia_tensor *tensor = dia_tensor_new(DIA_F32, 4, shape, NULL);
    assert_non_null(tensor);
    fill_random(tensor->data, dia_tensor_count(tensor), seed, -1, 1);
    return tensor;
}

static inline dia_tensor *random_input(int64_t height, int64_t width) {
    return random_tensor((int64_t[]){2, INPUT_CHANNELS, height, width}, 7);
}

static inline dia_status run_on(dia_session *session, const dia_tensor *x, dia_error *error) {
    dia_status status = dia_session_set_input(session, "x", x, error);
    return status == DIA_OK ? dia_session_run(session, error) : status;
}

/* A new tensor with the y that a session of its own gives. */
static inline dia_tensor *y_of(dia_model *model, const dia_tensor *x) {
    dia_error error;
    dia_session *session = dia_session_new(model, &error);
    assert_ok(run_on(session, x, &error));
    const dia_tensor *y = dia_session_output(session, 0);
    dia_tensor *copy = dia_tensor_new(y->dtype, y->rank, y->shape, &error);
    assert_ok(dia_tensor_copy(copy, y, &error));
    dia_session_free(session);
    return copy;
}

static inline bool have_same_bits(const dia_tensor *a, const dia_tensor *b) {
    return a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) &&
           !memcmp(a->data, b->data, dia_tensor_bytes(a));
}

#endif
