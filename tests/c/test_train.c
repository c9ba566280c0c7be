/* What only C can see of a trainer: its allocations, and its threads. */

#include "small_model.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { HEIGHT = 6, WIDTH = 5, THREADS = 3, PASSES = 10 };

typedef struct fixture {
    allocation_counts counts;
    dia_model *model;
    dia_optimizer *optimizer;
    dia_trainer *trainer;
    dia_tensor *x, *y;
    dia_named_tensor input, target;
} fixture;

static void open_fixture(fixture *f, int threads) {
    memset(f, 0, sizeof *f);
    dia_allocator allocator = counting_allocator(&f->counts);
    dia_model_options options = with_threads(threads);
    options.allocator = &allocator;
    f->model = small_model(options);
    f->optimizer = dia_optimizer_new(NULL, NULL);
    f->x = random_input(HEIGHT, WIDTH);
    f->y = random_tensor((int64_t[]){2, OUTPUT_CHANNELS, 2L * HEIGHT, 2L * WIDTH}, 3);
    f->input = (dia_named_tensor){"x", *f->x};
    f->target = (dia_named_tensor){NULL, *f->y};
}

static void open_trainer(fixture *f, int threads) {
    open_fixture(f, threads);
    assert_non_null(f->trainer = dia_trainer_new(f->model, f->optimizer, NULL, NULL));
}

static void close_fixture(fixture *f) {
    dia_trainer_free(f->trainer);
    dia_optimizer_free(f->optimizer);
    dia_model_free(f->model);
    dia_tensor_free(f->x);
    dia_tensor_free(f->y);
    assert_int_equal(f->counts.live, 0);
}

static dia_status step(const fixture *f, double *loss, dia_error *error) {
    return dia_trainer_step(f->trainer, &f->input, 1, &f->target, 1, loss, error);
}

/* The same loss as step(), by hand. */
static dia_status go_by_hand(const fixture *f, double *loss, dia_error *error) {
    float slopes[2 * OUTPUT_CHANNELS * 4 * HEIGHT * WIDTH];
    dia_named_tensor gradient = {"y", dia_tensor_dense(DIA_F32, 4, f->y->shape, slopes)};
    dia_tape *tape = dia_trainer_forward(f->trainer, &f->input, 1, DIA_GRADIENT_VARIABLES, error);
    dia_status status =
        tape ? dia_loss(NULL, dia_tape_output(tape, 0), f->y, loss, &gradient.tensor, NULL, error) : error->code;
    if (status == DIA_OK)
        status = dia_tape_backward(tape, &gradient, 1, error);
    dia_tape_free(tape);
    return status;
}

static void the_plain_function_takes_sums_and_labels(void **state) {
    (void)state;
    dia_error error;
    dia_loss_sum *sum = dia_loss_sum_new(&error);
    assert_ok(dia_loss_sum_add_text(sum, 2, "0.25 * mse + cross-entropy", NULL, &error));
    assert_refused(dia_loss_sum_add_text(sum, 1, "l1+hinge", NULL, &error), DIA_ERROR_ARGUMENT, "hinge");
    assert_string_equal(dia_loss_sum_text(sum), "0.5*mse+2*cross-entropy");
    dia_loss_options options;
    dia_loss_options_init(&options, sizeof options, DIA_LOSS_L1);
    options.sum = sum;
    float logits[4] = {0}, slopes[4];
    uint8_t labels[] = {1, 0};
    dia_tensor z = dia_tensor_dense(DIA_F32, 2, (int64_t[]){2, 2}, logits), gradient = z;
    dia_tensor target = dia_tensor_dense(DIA_U8, 1, z.shape, labels);
    gradient.data = slopes;
    double loss;
    assert_ok(dia_loss(&options, &z, &target, &loss, &gradient, NULL, &error));
    assert_true(fabs(loss - (0.5 * 0.25 + 2 * log(2))) < 1e-6);
    for (int i = 0; i < 4; i++)
        assert_true(fabs(slopes[i] - (i == 1 || i == 2 ? -0.5625 : 0.5625)) < 1e-6);
    labels[1] = 2;
    assert_refused(dia_loss(&options, &z, &target, &loss, NULL, NULL, &error), DIA_ERROR_ARGUMENT, "sample 1");
    z.shape[0] = gradient.shape[0] = target.shape[0] = 0;
    assert_ok(dia_loss(&options, &z, &target, &loss, &gradient, NULL, &error));
    assert_true(loss == 0);
    dia_loss_sum_free(sum);
}

static void roles_follow_from_use(void **state) {
    (void)state;
    fixture f;
    open_trainer(&f, 1);
    for (size_t i = 0; i < dia_model_variable_count(f.model); i++) {
        assert_int_equal(dia_model_variable(f.model, i)->role, i < 4 ? DIA_ROLE_LEARNED : DIA_ROLE_STATISTIC);
        assert_int_equal(dia_trainer_learns(f.trainer, i), i < 4);
    }
    dia_error error;
    assert_null(dia_trainer_new(f.model, f.optimizer, NULL, &error));
    assert_non_null(strstr(error.message, "already serves"));
    close_fixture(&f);
}

static void a_loop_by_hand_equals_steps_and_neither_allocates(void **state) {
    (void)state;
    fixture f[2];
    dia_error error;
    long requests[2];
    double losses[2] = {0};
    for (int way = 0; way < 2; way++) {
        open_trainer(&f[way], 2);
        for (int turn = 0; turn < 5; turn++) {
            double before = turn ? losses[way] : INFINITY;
            assert_ok((way ? go_by_hand : step)(&f[way], &losses[way], &error));
            if (way)
                assert_ok(dia_trainer_update(f[way].trainer, &error));
            assert_true(losses[way] < before);
            requests[way] = turn ? requests[way] : f[way].counts.requests;
        }
        assert_int_equal(f[way].counts.requests, requests[way]);
        close_fixture(&f[way]);
    }
    assert_true(fabs(losses[0] - losses[1]) < 1e-5 * losses[0]);
}

static dia_status do_everything(fixture *f, const char *path, dia_error *error) {
    dia_status status = dia_model_set_classes(f->model, "y", OUTPUT_CHANNELS, 1, error);
    if (status != DIA_OK || !(f->trainer = dia_trainer_new(f->model, f->optimizer, NULL, error)))
        return error->code;
    dia_trainer *t = f->trainer;
    bool has_failed = dia_trainer_freeze(t, "beta", true, error) || go_by_hand(f, NULL, error) ||
                      step(f, NULL, error) || dia_trainer_evaluate(t, &f->input, 1, &f->target, 1, NULL, error) ||
                      dia_trainer_observe(t, &f->input, 1, error) || dia_trainer_recalibrate(t, error) ||
                      dia_trainer_set_note(t, "key", "value", error) || dia_trainer_save(t, path, error) ||
                      dia_trainer_load(t, path, error);
    return has_failed ? error->code : DIA_OK;
}

/* The model is read while the trainer is ahead of it, and again once that is gone. */
static dia_status adapt_a_backbone(fixture *f, const char *path, dia_error *error) {
    (void)path;
    dia_trainer_options options;
    dia_trainer_options_init(&options, sizeof options);
    options.lora_rank = 2;
    options.only = (const char *[]){"up"};
    options.only_count = 1;
    float up[FEATURES * OUTPUT_CHANNELS * 2 * 2];
    dia_tensor merged = dia_tensor_dense(DIA_F32, 4, (int64_t[]){FEATURES, OUTPUT_CHANNELS, 2, 2}, up);
    const dia_tensor_info *summary = dia_model_output(f->model, 1);
    if (dia_model_set_classes(f->model, "summary", 3, 1, error) ||
        !(f->trainer = dia_trainer_new(f->model, f->optimizer, &options, error)) || step(f, NULL, error) ||
        dia_model_read_variable(f->model, "up", &merged, error) || step(f, NULL, error))
        return error->code;
    assert_int_equal(summary->shape[1], 3);
    dia_trainer_free(f->trainer);
    f->trainer = NULL;
    return dia_model_read_variable(f->model, "up", &merged, error);
}

static void fail_each_allocation(dia_status (*work)(fixture *, const char *, dia_error *)) {
    char path[] = P_tmpdir "/diabolo-checkpoint-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    dia_status status = DIA_ERROR_MEMORY;
    long failing = 0;
    for (; status == DIA_ERROR_MEMORY; failing++) {
        fixture f;
        dia_error error;
        open_fixture(&f, 1);
        f.counts.failing_request = f.counts.requests + failing + 1;
        status = work(&f, path, &error);
        if (status != DIA_ERROR_MEMORY)
            assert_ok(status);
        assert_true(status != DIA_OK || f.counts.requests < f.counts.failing_request);
        close_fixture(&f);
    }
    assert_true(failing > 50);
    assert_int_equal(unlink(path), 0);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    fail_each_allocation(do_everything);
    fail_each_allocation(adapt_a_backbone);
}

static void *train_by_hand(void *context) {
    const fixture *f = context;
    dia_error error;
    for (int i = 0; i < PASSES; i++)
        if (go_by_hand(f, NULL, &error) != DIA_OK || dia_trainer_update(f->trainer, &error) != DIA_OK)
            return context;
    return NULL;
}

static void threads_train_while_a_session_runs(void **state) {
    (void)state;
    fixture f;
    dia_error error;
    double before, after;
    open_trainer(&f, 2);
    assert_ok(step(&f, &before, &error));
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, train_by_hand, &f), 0);
    dia_session *session = dia_session_new(f.model, &error);
    for (int i = 0; i < PASSES; i++)
        assert_ok(run_on(session, f.x, &error));
    for (int i = 0; i < THREADS; i++) {
        void *failure;
        assert_int_equal(pthread_join(threads[i], &failure), 0);
        assert_null(failure);
    }
    assert_ok(step(&f, &after, &error));
    assert_true(after < before);
    assert_int_equal(dia_optimizer_steps(f.optimizer), THREADS * PASSES + 2);
    dia_tensor *latest = y_of(f.model, f.x);
    assert_ok(run_on(session, f.x, &error));
    assert_true(have_same_bits(dia_session_output(session, 0), latest));
    dia_tensor_free(latest);
    dia_session_free(session);
    close_fixture(&f);
}

/* Two PRelu nodes whose fresh slopes the file stores once. */
static dia_model *load_merged(const dia_model_options *options) {
    Onnx__NodeProto *nodes[] = {NODE("PRelu", FROM("x", "slope"), TO("a")), NODE("PRelu", FROM("a", "slope"), TO("y"))};
    Onnx__TensorProto *slope = WEIGHT("slope", 2);
    slope->n_float_data = 2;
    Onnx__ValueInfoProto *input = PORT("x", NULL), *output = PORT("y", NULL);
    return load_graph(MESSAGE(GraphProto, graph_proto, .node = nodes, .n_node = 2, .initializer = &slope,
                              .n_initializer = 1, .input = &input, .n_input = 1, .output = &output, .n_output = 1),
                      options, NULL);
}

static void untying_can_be_taken_back_for_a_first_checkpoint(void **state) {
    (void)state;
    allocation_counts counts = {0};
    dia_allocator allocator = counting_allocator(&counts);
    dia_model_options options = with_threads(1);
    options.allocator = &allocator;
    dia_model *model = NULL;
    for (long failing = 1; !model; failing++) {
        assert_int_equal(counts.live, 0);
        counts = (allocation_counts){.failing_request = failing};
        model = load_merged(&options);
    }
    counts.failing_request = 0;
    dia_error error;
    for (int version = 2; version >= 1; version--) {
        assert_ok(dia_model_match_checkpoint(model, version, &error));
        dia_parameter_info parameters;
        dia_model_count_parameters(model, &parameters, sizeof parameters);
        assert_true(parameters.learned == 2L * version && parameters.untied_tensors == version - 1);
        dia_tensor *bytes = dia_model_save_memory(model, &error);
        assert_int_equal(memmem(bytes->data, dia_tensor_bytes(bytes), "untied", 6) != NULL, version - 1);
        dia_tensor_free(bytes);
    }
    assert_refused(dia_model_match_checkpoint(model, 3, &error), DIA_ERROR_ARGUMENT, "the version is 3");
    dia_model_free(model);
    assert_int_equal(counts.live, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_plain_function_takes_sums_and_labels),
        cmocka_unit_test(roles_follow_from_use),
        cmocka_unit_test(untying_can_be_taken_back_for_a_first_checkpoint),
        cmocka_unit_test(a_loop_by_hand_equals_steps_and_neither_allocates),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(threads_train_while_a_session_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
