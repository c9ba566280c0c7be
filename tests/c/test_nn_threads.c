/* Several threads on one layer. Run under ThreadSanitizer too. */
#include "testing.h"

#include <math.h>
#include <pthread.h>

enum { THREADS = 4, PASSES = 100, CHANNELS = 3 };
static const double MOMENTUM = 0.002;

/* cmocka's assertions belong to the main thread, so the others only count. */
static atomic_int failures;

/* Each channel has mean 5 and variance 4, so the statistics show how many updates took effect. */
static dia_tensor batch(void) {
    static float values[] = {3, 3, 3, 7, 7, 7};
    return dia_tensor_dense(DIA_F32, 2, (int64_t[]){2, CHANNELS}, values);
}

static void *train(void *module) {
    dia_tensor x = batch();
    dia_named_tensor ones = {NULL, {&(float){1}, DIA_F32, 2, {2, CHANNELS}}};
    for (int pass = 0; pass < PASSES; pass++) {
        dia_tape *tape = dia_module_forward(module, &x, 1, DIA_GRADIENT_VARIABLES, NULL);
        failures += !tape || dia_tape_backward(tape, &ones, 1, NULL) != DIA_OK;
        dia_tape_free(tape);
    }
    return NULL;
}

static void infer_meanwhile(dia_module *module) {
    dia_error error;
    dia_tensor x = batch(), *y;
    dia_model *model = dia_model_from_module(module, NULL, 0, NULL, &error);
    dia_session *session = dia_session_new(model, &error);
    assert_ok(dia_session_set_input(session, "x", &x, &error));
    for (int pass = 0; pass < PASSES / 4; pass++) {
        dia_module *copy = dia_module_inference_copy(module, &error);
        assert_ok(dia_session_run(session, &error));
        assert_ok(dia_module_run(copy, &x, 1, &y, 1, &error));
        dia_tensor_free(y);
        dia_module_free(copy);
    }
    dia_session_free(session);
    dia_model_free(model);
}

static void expect(dia_status (*read)(dia_module *, const char *, const dia_tensor *, dia_error *), dia_module *module,
                   const char *name, double expected) {
    dia_error error;
    double values[CHANNELS];
    assert_ok(read(module, name, &(dia_tensor){values, DIA_F64, 1, {CHANNELS}, {1}}, &error));
    for (int c = 0; c < CHANNELS; c++)
        assert_true(fabs(values[c] - expected) < 1e-4); /* one lost update would be over 2e-3 */
}

static void train_together(bool in_networks) {
    dia_layer_config config = dia_batch_norm_config(CHANNELS);
    config.momentum = MOMENTUM;
    dia_module *norm = dia_layer_new(&config, 0, NULL), *modules[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        modules[i] = in_networks && i ? dia_sequential_new(&norm, 1, NULL) : norm;
        assert_int_equal(pthread_create(&threads[i], NULL, train, modules[i]), 0);
    }
    infer_meanwhile(norm);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(failures, 0);
    double kept = pow(1 - MOMENTUM, THREADS * PASSES);
    expect(dia_module_read_variable, norm, "running_mean", 5 * (1 - kept));
    expect(dia_module_read_variable, norm, "running_var", 4 - 3 * kept);
    expect(dia_module_read_gradient, norm, "beta", 2 * PASSES * (in_networks ? 1 : THREADS));
    for (int i = 0; i < (in_networks ? THREADS : 1); i++)
        dia_module_free(modules[i]);
}

static void threads_train_through_one_layer(void **state) {
    (void)state;
    train_together(false);
}

static void threads_train_through_networks_that_share_a_layer(void **state) {
    (void)state;
    train_together(true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_train_through_one_layer),
        cmocka_unit_test(threads_train_through_networks_that_share_a_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
