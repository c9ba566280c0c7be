/* Sound through the C interface. What the command can reach is tested there. */
#include "small_model.h"

enum { FRAMES = 37 };

/* Passes the middle one of five samples, so it loses two on each side. */
static dia_model *lossy_identity(const dia_allocator *allocator) {
    Onnx__NodeProto *node = NODE("Conv", FROM("x", "w"), TO("y"));
    Onnx__TensorProto *weight = WEIGHT("w", 1, 1, 5);
    weight->n_float_data = 5;
    weight->float_data[2] = 1;
    Onnx__TensorShapeProto__Dimension *axes[] = {FIXED(1), FIXED(1), FREE("T")};
    Onnx__ValueInfoProto *input = PORT("x", MESSAGE(TensorShapeProto, tensor_shape_proto, .dim = axes, .n_dim = 3));
    Onnx__ValueInfoProto *output = PORT("y", NULL);
    Onnx__GraphProto *graph =
        MESSAGE(GraphProto, graph_proto, .node = &node, .n_node = 1, .initializer = &weight, .n_initializer = 1,
                .input = &input, .n_input = 1, .output = &output, .n_output = 1);
    dia_model_options options = with_threads(1);
    options.allocator = allocator;
    return load_graph(graph, &options, NULL);
}

static dia_status run_sound(dia_sound_session *session, const dia_tensor *sound, dia_error *error) {
    dia_status status = dia_sound_session_set_sound(session, "x", sound, 8000, error);
    if (status == DIA_OK)
        status = dia_sound_session_request(session, "y", DIA_SOUND_SAMPLES, error);
    return status == DIA_OK ? dia_sound_session_run(session, error) : status;
}

static void planar_channels_come_back_whatever_allocation_fails(void **state) {
    (void)state;
    float planes[2][FRAMES];
    fill_random(planes[0], FRAMES, 1, -1, 1);
    fill_random(planes[1], FRAMES, 2, -1, 1);
    dia_tensor sound = {planes, DIA_F32, 2, {FRAMES, 2}, {1, FRAMES}};
    for (long failing = 1, requests = 1; failing <= requests + 1; failing++) {
        dia_error error;
        allocation_counts counts = {0};
        dia_allocator allocator = counting_allocator(&counts);
        dia_model *model = lossy_identity(&allocator);
        counts.requests = 0;
        counts.failing_request = failing;
        dia_sound_options options;
        dia_sound_options_init(&options, sizeof options);
        options.allocator = &allocator;
        dia_sound_session *session = dia_sound_session_new(model, &options, &error);
        if (session && run_sound(session, &sound, &error) == DIA_OK) {
            const dia_sound_result *result = dia_sound_session_result(session, 0);
            assert_true(result->sample_rate == 8000 && result->tensor.shape[0] == FRAMES && !result->is_mixed);
            for (int i = 0; i < 2 * FRAMES; i++)
                assert_true(((float *)result->tensor.data)[i] == planes[i % 2][i / 2]);
        } else {
            assert_true(counts.requests >= failing && error.code == DIA_ERROR_MEMORY);
            assert_null(dia_sound_session_result(session, 0));
        }
        requests = counts.requests;
        dia_sound_session_free(session);
        dia_model_free(model);
        assert_int_equal(counts.live, 0);
    }
}

static bool cancel(void *user, size_t done, size_t total) {
    (void)user;
    return 2 * done < total;
}

static void a_session_plans_cancels_and_holds_to_the_rate(void **state) {
    (void)state;
    dia_error error;
    dia_model *model = lossy_identity(NULL);
    dia_sound_session *session = dia_sound_session_new(model, NULL, &error);
    dia_tensor sound = dia_tensor_dense(DIA_F64, 2, (int64_t[]){FRAMES, 3}, (double[3 * FRAMES]){0});
    assert_refused(dia_sound_session_run(session, &error), DIA_ERROR_ARGUMENT, "set a sound");
    dia_sound_session_set_progress(session, cancel, NULL);
    assert_int_equal(run_sound(session, &sound, &error), DIA_ERROR_CANCELLED);
    assert_ok(dia_sound_session_plan(session, &error));
    const dia_tensor *planned = &dia_sound_session_result(session, 0)->tensor;
    assert_true(!planned->data && planned->shape[0] == FRAMES && planned->shape[1] == 3);

    assert_ok(dia_sound_record_rate(model, 22050, &error));
    assert_string_equal(dia_model_metadata(model, "diabolo.sample_rate"), "22050");
    assert_refused(dia_sound_session_set_sound(session, "x", &sound, 8000, &error), DIA_ERROR_ARGUMENT, "22050 Hz");
    dia_sound_session_free(session);
    dia_model_free(model);
}

static void pcm_is_rounded_into_the_high_bits(void **state) {
    (void)state;
    dia_error error;
    int16_t levels[4];
    dia_tensor pcm = dia_tensor_dense(DIA_I16, 2, (int64_t[]){2, 2}, levels);
    dia_tensor sound = dia_tensor_dense(DIA_F32, 2, pcm.shape, (float[]){0.9F / 2048, -0.4F / 2048, 1.1F, -1});
    assert_ok(dia_sound_to_pcm(&pcm, &sound, 12, &error));
    assert_memory_equal(levels, ((int16_t[]){16, 0, 2047 * 16, INT16_MIN}), sizeof levels);
    assert_refused(dia_sound_to_pcm(&pcm, &sound, 24, &error), DIA_ERROR_TYPE, "24 bits");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(planar_channels_come_back_whatever_allocation_fails),
        cmocka_unit_test(a_session_plans_cancels_and_holds_to_the_rate),
        cmocka_unit_test(pcm_is_rounded_into_the_high_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
