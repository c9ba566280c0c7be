/* What only C can show of streams: their memory, and their contract on buffers and failures. */
#include "small_model.h"

#include <math.h>

enum { FRAME = 16, CHANNELS = 2, FRAMES = 101 };

#define SHAPE(...)                                                                                                     \
    MESSAGE(TensorShapeProto, tensor_shape_proto, LIST(dim, Onnx__TensorShapeProto__Dimension *, __VA_ARGS__))
#define ATTRIBUTE(key, kind, ...)                                                                                      \
    MESSAGE(AttributeProto, attribute_proto, .name = (key), .has_type = true,                                          \
            .type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##kind, __VA_ARGS__)
#define BRANCH(key, op)                                                                                                \
    ATTRIBUTE(key, GRAPH,                                                                                              \
              .g = MESSAGE(GraphProto, graph_proto, LIST(node, Onnx__NodeProto *, NODE(op, FROM("x", "h"), TO(key))),  \
                           LIST(output, Onnx__ValueInfoProto *, PORT(key, NULL))))

/* y = x + h if the rate is not zero, and the next h is -x: each sample less the one a frame before it. */
static dia_model *differencer(const dia_allocator *allocator) {
    Onnx__NodeProto *nodes[] = {
        NODE("Cast", FROM("sr"), TO("has_rate"),
             LIST(attribute, Onnx__AttributeProto *, ATTRIBUTE("to", INT, .has_i = true, .i = DIA_BOOL))),
        NODE("If", FROM("has_rate"), TO("y"),
             LIST(attribute, Onnx__AttributeProto *, BRANCH("then_branch", "Add"), BRANCH("else_branch", "Mul"))),
        NODE("Neg", FROM("x"), TO("next")),
    };
    Onnx__ValueInfoProto *inputs[] = {PORT("x", SHAPE(FREE("N"), FIXED(FRAME))),
                                      PORT("h", SHAPE(FREE("N"), FIXED(FRAME))),
                                      PORT("sr", MESSAGE(TensorShapeProto, tensor_shape_proto, .n_dim = 0))};
    Onnx__ValueInfoProto *outputs[] = {PORT("y", NULL), PORT("next", NULL)};
    inputs[2]->type->tensor_type->elem_type = DIA_I64;
    dia_model_options options = with_threads(1);
    options.allocator = allocator;
    dia_error error;
    dia_model *model = load_graph(MESSAGE(GraphProto, graph_proto, .node = nodes, .n_node = 3, .input = inputs,
                                          .n_input = 3, .output = outputs, .n_output = 2),
                                  &options, &error);
    if (!model)
        fail_msg("%s", error.message);
    return model;
}

static dia_stream *open_stream(dia_model *model, const dia_allocator *allocator, dia_error *error) {
    dia_stream_config config;
    dia_stream_config_init(&config, sizeof config, 8000, CHANNELS);
    dia_sound_options options;
    dia_sound_options_init(&options, sizeof options);
    options.allocator = allocator;
    options.states = (const char *[]){"auto"};
    options.state_count = 1;
    return dia_stream_new(model, &config, &options, error);
}

static void check_in_pieces(dia_stream *stream, size_t piece) {
    dia_error error;
    float sound[FRAMES * CHANNELS], found[3 * FRAMES * CHANNELS];
    fill_random(sound, (int64_t)FRAMES * CHANNELS, piece, -1, 1);
    size_t given = 0;
    for (size_t taken = 0, count = 1; count; taken += count) {
        count = FRAMES - taken < piece ? FRAMES - taken : piece;
        dia_stream_buffer buffer = {found + given * CHANNELS, dia_stream_capacity(stream, 0, count)};
        assert_ok(count ? dia_stream_process(stream, sound + taken * CHANNELS, count, &buffer, &error)
                        : dia_stream_flush(stream, &buffer, &error));
        given += buffer.count;
        assert_true(given + (size_t)dia_stream_latency(stream) >= taken + count);
    }
    assert_int_equal(given, FRAMES);
    for (int i = 0; i < FRAMES * CHANNELS; i++)
        assert_true(found[i] == sound[i] - (i < FRAME * CHANNELS ? 0 : sound[i - FRAME * CHANNELS]));
}

static void a_stream_allocates_only_at_the_start(void **state) {
    (void)state;
    for (long failing = 1, requests = 1; failing <= requests + 1; failing++) {
        dia_error error;
        allocation_counts counts = {0};
        dia_allocator allocator = counting_allocator(&counts);
        dia_model *model = differencer(&allocator);
        counts.requests = 0;
        counts.failing_request = failing;
        dia_stream *stream = open_stream(model, &allocator, &error);
        requests = counts.requests;
        if (stream) {
            assert_int_equal(dia_stream_latency(stream), FRAME - 1);
            for (size_t piece = 1; piece < (size_t)2 * FRAMES; piece *= 5)
                check_in_pieces(stream, piece);
            assert_int_equal(counts.requests, requests);
        } else {
            assert_true(requests >= failing && error.code == DIA_ERROR_MEMORY);
        }
        dia_stream_free(stream);
        dia_model_free(model);
        assert_int_equal(counts.live, 0);
    }
}

static void only_a_bad_result_needs_a_reset(void **state) {
    (void)state;
    dia_error error;
    dia_model *model = differencer(NULL);
    dia_stream *stream = open_stream(model, NULL, &error);
    float sound[2 * FRAME * CHANNELS] = {3e38F, NAN, [FRAME * CHANNELS] = -3e38F}, found[4 * FRAME * CHANNELS];
    dia_stream_buffer small = {found, FRAME}, buffer = {found, (size_t)4 * FRAME};
    assert_refused(dia_stream_process(stream, sound, FRAME, &small, &error), DIA_ERROR_ARGUMENT, "31 rows");
    assert_refused(dia_stream_process(stream, sound, FRAME, &buffer, &error), DIA_ERROR_NUMERIC, "NaN");
    check_in_pieces(stream, 7);
    sound[1] = 0;
    assert_refused(dia_stream_process(stream, sound, (size_t)2 * FRAME, &buffer, &error), DIA_ERROR_NUMERIC, "\"y\"");
    assert_refused(dia_stream_flush(stream, &buffer, &error), DIA_ERROR_ARGUMENT, "reset");
    assert_ok(dia_stream_reset(stream, &error));
    check_in_pieces(stream, 7);
    dia_stream_free(stream);
    dia_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_allocates_only_at_the_start),
        cmocka_unit_test(only_a_bad_result_needs_a_reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
