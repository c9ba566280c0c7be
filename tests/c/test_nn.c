/* Layers and networks through the C API. */
#include "testing.h"

#include <jansson.h>
#include <math.h>

static dia_error error;

static dia_module *layer_of(dia_layer_config config) {
    dia_module *layer = dia_layer_new(&config, 1, &error);
    assert_non_null(layer);
    return layer;
}

static int flatten(const json_t *item, float *values) {
    if (!json_is_array(item)) {
        *values = (float)json_number_value(item);
        return 1;
    }
    int count = 0;
    for (size_t i = 0; i < json_array_size(item); i++)
        count += flatten(json_array_get(item, i), values + count);
    return count;
}

static void expect(const json_t *example, const char *key, const dia_tensor *found, double tolerance) {
    float expected[24];
    int count = flatten(json_object_get(example, key), expected);
    assert_int_equal(count, dia_tensor_count(found));
    for (int i = 0; i < count; i++)
        assert_true(fabsf(((const float *)found->data)[i] - expected[i]) <= tolerance);
}

static void check_published(const json_t *example, bool is_unbiased) {
    dia_layer_config config = dia_batch_norm_config(3);
    config.unbiased_variance = is_unbiased;
    dia_module *norm = layer_of(config);
    float values[24], one = 1, three[3];
    int rank = flatten(json_object_get(example, "x"), values) == 24 ? 4 : 3;
    dia_tensor x = dia_tensor_dense(DIA_F32, rank, (int64_t[]){2, 3, 2, 2}, values), *y;
    dia_tape *tape = dia_module_forward(norm, &x, 1, DIA_GRADIENT_VARIABLES | DIA_GRADIENT_INPUTS, &error);
    expect(example, "train_y", dia_tape_output(tape, 0), 1e-3);
    assert_ok(dia_tape_backward(tape, &(dia_named_tensor){NULL, {&one, DIA_F32, rank, {2, 3, 2, 2}}}, 1, &error));
    for (int i = 0; i < dia_tensor_count(&x); i++)
        assert_true(fabsf(((const float *)dia_tape_input_gradient(tape, 0)->data)[i]) <= 1e-4);
    dia_tape_free(tape);
    dia_tensor vector = dia_tensor_dense(DIA_F32, 1, (int64_t[]){3}, three);
    static const char *const KEYS[] = {"dgamma", "dbeta", "running_mean", "running_var"};
    for (int i = 0; i < 4 && json_object_get(example, KEYS[i]); i++) {
        assert_ok(i < 2 ? dia_module_read_gradient(norm, KEYS[i] + 1, &vector, &error)
                        : dia_module_read_variable(norm, KEYS[i], &vector, &error));
        expect(example, KEYS[i], &vector, i < 3 || is_unbiased ? 1e-3 : 1e-2);
    }
    dia_module *copy = dia_module_inference_copy(norm, &error);
    assert_ok(dia_module_run(norm, &x, 1, &y, 1, &error));
    dia_tensor_free(y);
    dia_module_free(norm);
    assert_ok(dia_module_run(copy, &x, 1, &y, 1, &error));
    expect(example, "inference_y", y, is_unbiased ? 1e-3 : 1e-2);
    dia_tensor_free(y);
    dia_module_free(copy);
}

static void batch_norm_gives_the_published_vectors(void **state) {
    (void)state;
    json_t *file = json_load_file(SOURCE_DIR "/tests/files/batch_norm_layer.json", 0, NULL);
    const json_t *examples = json_object_get(file, "cases");
    assert_int_equal(json_array_size(examples), 2);
    for (size_t i = 0; i < 4; i++)
        check_published(json_array_get(examples, i / 2), i % 2);
    json_decref(file);
}

static void layers_have_displays(void **state) {
    (void)state;
    dia_module *norm = layer_of(dia_batch_norm_config(3)), *up = layer_of(dia_conv_transpose2d_config(5, 2, 5, 1, 0));
    assert_string_equal(dia_module_display(norm),
                        "BatchNorm {num_features: 3, momentum: 0.1, epsilon: 0.00001, params: 12}");
    assert_string_equal(dia_module_display(up),
                        "ConvTranspose2d {channels: [5, 2], stride: [1, 1], kernel_size: [5, 5], dilation: [1, 1], "
                        "groups: 1, padding: [0, 0], padding_out: [0, 0], params: 252}");
    dia_module_free(norm);
    dia_module_free(up);
}

static float largest_weight(dia_layer_config config) {
    float values[125], largest = 0;
    dia_module *layer = layer_of(config);
    dia_tensor weight = dia_tensor_dense(DIA_F32, 4, (int64_t[]){5, 1, 5, 5}, values);
    assert_ok(dia_module_read_variable(layer, "weight", &weight, &error));
    for (int i = 0; i < 125; i++)
        largest = fabsf(values[i]) <= largest ? largest : fabsf(values[i]);
    dia_module_free(layer);
    return largest;
}

static void weights_follow_the_initialiser_through_json(void **state) {
    (void)state;
    dia_layer_config config = dia_conv_transpose2d_config(5, 1, 5, 1, 0), again;
    assert_true(largest_weight(config) > 0.19F && largest_weight(config) <= 0.2F);
    config.initializer.kind = DIA_INIT_ZEROS;
    char text[DIA_LAYER_JSON_SIZE];
    assert_refused(dia_layer_config_to_json(&config, text, 20, &error), DIA_ERROR_LIMIT, "there are 20");
    assert_ok(dia_layer_config_to_json(&config, text, sizeof text, &error));
    assert_ok(dia_layer_config_from_json(&again, sizeof again, text, &error));
    assert_true(largest_weight(again) == 0);
}

static void a_builder_keeps_its_first_error(void **state) {
    (void)state;
    dia_layer_config up = dia_conv_transpose2d_config(128, 64, 4, 2, 1);
    up.groups = 3;
    dia_builder *b = dia_builder_new("Net", 0);
    dia_symbol x = dia_apply(b, "norm", dia_batch_norm_config(128), dia_builder_input(b, "x"));
    dia_builder_output(b, "y", dia_apply(b, "norm", dia_batch_norm_config(64), dia_apply(b, "up", up, x)));
    assert_null(dia_builder_finish(b, &error));
    assert_string_equal(error.message, "Net, child \"up\": groups (3) must divide both channel counts (128, 64)");

    b = dia_builder_new("Net", 0);
    x = dia_apply(b, "norm", dia_batch_norm_config(1), dia_builder_input(b, "x"));
    dia_builder_output(b, "y", dia_apply(b, "norm", dia_batch_norm_config(1), x));
    assert_null(dia_builder_finish(b, &error));
    assert_string_equal(error.message, "Net, child \"norm\": another child has that name");

    b = dia_builder_new("Net", 0);
    dia_builder_output(b, "y", dia_builder_input(b, "x") + 1);
    assert_null(dia_builder_finish(b, &error));
    assert_string_equal(error.message, "output \"y\" is not a symbol of this network");
    assert_int_equal(dia_builder_input(NULL, "x"), 0);
    assert_null(dia_builder_finish(NULL, NULL));
}

static dia_module *small_network(allocation_counts *counts) {
    dia_module *layers[] = {layer_of(dia_conv_transpose2d_config(2, 2, 2, 2, 0)), layer_of(dia_batch_norm_config(2))};
    dia_module *network = dia_sequential_new(layers, 2, &error);
    dia_module_free(layers[0]);
    dia_module_free(layers[1]);
    dia_allocator allocator = counting_allocator(counts);
    dia_model_options options;
    dia_model_options_init(&options, sizeof options);
    options.allocator = &allocator;
    options.threads = 1;
    assert_ok(dia_module_set_options(network, &options, &error));
    return network;
}

static dia_status take_step(dia_module *network, dia_optimizer *optimizer) {
    float values[36];
    fill_random(values, 36, 1, -1, 1);
    dia_tensor x = dia_tensor_dense(DIA_F32, 4, (int64_t[]){2, 2, 3, 3}, values);
    dia_tape *tape = dia_module_forward(network, &x, 1, DIA_GRADIENT_VARIABLES, &error);
    dia_status status =
        tape ? dia_tape_backward(tape, &(dia_named_tensor){NULL, *dia_tape_output(tape, 0)}, 1, &error) : error.code;
    dia_tape_free(tape);
    return status == DIA_OK ? dia_module_update(network, optimizer, &error) : status;
}

static void new_weights_need_no_new_plan(void **state) {
    (void)state;
    allocation_counts counts = {0};
    dia_module *network = small_network(&counts);
    dia_optimizer *optimizer = dia_optimizer_new(NULL, &error);
    assert_ok(take_step(network, optimizer));
    long requests = counts.requests;
    assert_ok(dia_module_write_variable(network, "1.gamma", &(dia_tensor){&(float){2}, DIA_F32, 1, {2}}, &error));
    assert_ok(take_step(network, optimizer));
    assert_int_equal(counts.requests, requests);
    dia_module_free(network);
    dia_optimizer_free(optimizer);
    assert_int_equal(counts.live, 0);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    dia_status status = DIA_ERROR_MEMORY;
    for (long failing = 1; status != DIA_OK; failing++) {
        assert_int_equal(status, DIA_ERROR_MEMORY);
        allocation_counts counts = {.failing_request = failing};
        dia_module *network = small_network(&counts);
        dia_optimizer *optimizer = dia_optimizer_new(NULL, &error);
        status = take_step(network, optimizer);
        assert_ok(take_step(network, optimizer) == DIA_OK ? DIA_OK : take_step(network, optimizer));
        dia_optimizer_free(optimizer);
        dia_module_free(network);
        assert_int_equal(counts.live, 0);
    }
}

/* As for a program that was built when the struct ended before `mode`. */
static void a_config_is_read_in_the_callers_size(void **state) {
    (void)state;
    dia_module *layer = layer_of(dia_batch_norm_config(3)), *network = dia_sequential_new(&layer, 1, &error);
    dia_layer_config config = {.mode = DIA_UPSAMPLE_CUBIC};
    assert_ok(dia_module_read_config(layer, &config, offsetof(dia_layer_config, mode), &error));
    assert_true(config.size == offsetof(dia_layer_config, mode) && config.num_features == 3);
    assert_int_equal(config.mode, DIA_UPSAMPLE_CUBIC);
    assert_ok(dia_layer_config_check(&config, &error));
    assert_refused(dia_module_read_config(network, &config, sizeof config, &error), DIA_ERROR_ARGUMENT, "only a layer");
    dia_module_free(network);
    dia_module_free(layer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_config_is_read_in_the_callers_size),
        cmocka_unit_test(batch_norm_gives_the_published_vectors),
        cmocka_unit_test(layers_have_displays),
        cmocka_unit_test(weights_follow_the_initialiser_through_json),
        cmocka_unit_test(a_builder_keeps_its_first_error),
        cmocka_unit_test(new_weights_need_no_new_plan),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
