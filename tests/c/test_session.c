/* Models and sessions, through the public headers. */
#include "small_model.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

/* A model with a session, an input, and the y that it should give. */
typedef struct fixture {
    allocation_counts counts;
    dia_model *model;
    dia_session *session;
    dia_tensor *x, *y;
} fixture;

static int set_up(void **state) {
    static fixture f;
    f = (fixture){0};
    dia_allocator allocator = counting_allocator(&f.counts);
    dia_model_options options = with_threads(2);
    options.allocator = &allocator;
    f.model = small_model(options);
    f.session = dia_session_new(f.model, NULL);
    f.x = random_input(21, 34);
    f.y = y_of(f.model, f.x);
    *state = &f;
    return f.session == NULL;
}

static int tear_down(void **state) {
    fixture *f = *state;
    dia_tensor_free(f->x);
    dia_tensor_free(f->y);
    dia_session_free(f->session);
    dia_model_free(f->model);
    return f->counts.live != 0;
}

static void assert_runs_right(const fixture *f) {
    dia_error error;
    assert_ok(run_on(f->session, f->x, &error));
    assert_true(have_same_bits(dia_session_output(f->session, 0), f->y));
}

static void assert_close(const dia_tensor *actual, const dia_tensor *expected) {
    assert_memory_equal(actual->shape, expected->shape, 4 * sizeof *actual->shape);
    const float *a = actual->data, *b = expected->data;
    float largest = 0;
    for (int64_t i = 0; i < dia_tensor_count(expected); i++)
        largest = fmaxf(largest, fabsf(b[i]));
    assert_true(largest > 1);
    for (int64_t i = 0; i < dia_tensor_count(expected); i++)
        assert_true(fabsf(a[i] - b[i]) <= 1e-4F * largest);
}

static void describes_the_model(void **state) {
    const dia_model *model = ((fixture *)*state)->model;
    const dia_tensor_info *x = dia_model_input(model, 0);
    assert_int_equal(dia_model_input_count(model), 1);
    assert_memory_equal(x->shape, ((int64_t[]){DIA_FREE, 3, DIA_FREE, DIA_FREE}), 4 * sizeof *x->shape);
    assert_string_equal(x->axis_names[2], "H");
    assert_string_equal(dia_model_output(model, 1)->name, "summary");
    assert_null(dia_model_output(model, 2));
    assert_int_equal(dia_model_node_count(model), 5);
    assert_int_equal(dia_model_node(model, 0)->parameters, MOST_WEIGHTS);
    assert_int_equal(dia_model_variable_count(model), 6);
    assert_int_equal(dia_model_threads(model), 2);
}

static void refuses_wrong_options(void **state) {
    (void)state;
    dia_error error;
    dia_model_options options = with_threads(0);
    assert_refused(load_small_model(&options, &error) ? DIA_OK : error.code, DIA_ERROR_ARGUMENT, "thread");
    options = (dia_model_options){0};
    assert_refused(load_small_model(&options, &error) ? DIA_OK : error.code, DIA_ERROR_ARGUMENT, "_init");
    assert_refused(dia_model_load("absent.onnx", NULL, &error) ? DIA_OK : error.code, DIA_ERROR_IO, "absent.onnx");
    assert_null(dia_model_load("absent.onnx", NULL, NULL));
    dia_model_free(NULL);
    dia_session_free(NULL);
}

static void refuses_wrong_inputs_and_goes_on(void **state) {
    fixture *f = *state;
    dia_error error;
    assert_refused(dia_session_run(f->session, &error), DIA_ERROR_ARGUMENT, "\"x\"");
    assert_null(dia_session_output(f->session, 0));
    assert_refused(dia_session_set_input(f->session, "picture", f->x, &error), DIA_ERROR_ARGUMENT, "picture");
    assert_refused(dia_session_set_output(f->session, "mask", f->y->data, 4, &error), DIA_ERROR_ARGUMENT, "mask");
    dia_tensor wrong = *f->x;
    wrong.dtype = DIA_I32;
    assert_refused(run_on(f->session, &wrong, &error), DIA_ERROR_TYPE, "int32");
    wrong = *f->x;
    wrong.shape[1] = 2;
    assert_refused(run_on(f->session, &wrong, &error), DIA_ERROR_SHAPE, "[2, 2, 21, 34]");
    wrong.rank = 3;
    assert_refused(run_on(f->session, &wrong, &error), DIA_ERROR_SHAPE, "[2, 2, 21]");
    assert_runs_right(f);
}

static void plans_without_data(void **state) {
    fixture *f = *state;
    dia_error error;
    dia_tensor shape = dia_tensor_dense(DIA_F32, 4, (int64_t[]){1, 3, 10, 20}, NULL);
    assert_ok(dia_session_set_input(f->session, "x", &shape, &error));
    assert_ok(dia_session_plan(f->session, &error));
    const dia_tensor *y = dia_session_output(f->session, 0);
    assert_memory_equal(y->shape, ((int64_t[]){1, 4, 20, 40}), 4 * sizeof *y->shape);
    assert_null(y->data);
    assert_true(dia_session_peak_memory(f->session) >= dia_tensor_bytes(y));
    assert_non_null(dia_session_step(f->session, 0));
    assert_null(dia_session_step(f->session, dia_session_step_count(f->session)));
    assert_refused(dia_session_run(f->session, &error), DIA_ERROR_ARGUMENT, "\"x\"");
}

static void writes_to_the_callers_buffer(void **state) {
    fixture *f = *state;
    dia_error error;
    size_t bytes = dia_tensor_bytes(f->y);
    char *block = test_calloc(1, sizeof(float) + bytes), *buffer = block + sizeof(float);
    assert_ok(dia_session_set_output(f->session, "y", buffer, bytes - 1, &error));
    assert_refused(run_on(f->session, f->x, &error), DIA_ERROR_SHAPE, "\"y\"");
    assert_ok(dia_session_set_output(f->session, "y", buffer, bytes, &error));
    assert_runs_right(f);
    assert_ptr_equal(dia_session_output(f->session, 0)->data, buffer);
    assert_ok(dia_session_set_output(f->session, "y", NULL, 0, &error));
    assert_runs_right(f);
    assert_ptr_not_equal(dia_session_output(f->session, 0)->data, buffer);
    test_free(block); /* checks the guard bytes around it */
}

static void reads_inputs_with_any_strides(void **state) {
    fixture *f = *state;
    dia_error error;
    const int64_t height = f->x->shape[2], width = f->x->shape[3], row = 4 * width;
    dia_tensor *storage = random_tensor((int64_t[]){2, height, width, 4}, 1);
    /* Bottom-up rows of BGRA pixels. */
    dia_tensor view = {(float *)storage->data + (height - 1) * row + 2,
                       DIA_F32,
                       4,
                       {2, 3, height, width},
                       {height * row, -1, -row, 4}};
    assert_ok(dia_tensor_copy(&view, f->x, &error));
    assert_ok(run_on(f->session, &view, &error));
    assert_close(dia_session_output(f->session, 0), f->y);
    dia_tensor_free(storage);
}

static void follows_changing_sizes(void **state) {
    fixture *f = *state;
    dia_error error;
    dia_model_options options = with_threads(1);
    options.backend = "reference";
    dia_model *reference = small_model(options);
    uint64_t seed = 1;
    for (int turn = 0; turn < 60; turn++) {
        dia_tensor *x = random_input(1 + random_below(&seed, 6), 1 + 3 * random_below(&seed, 6));
        dia_tensor *expected = y_of(reference, x);
        assert_ok(run_on(f->session, x, &error));
        assert_close(dia_session_output(f->session, 0), expected);
        dia_tensor_free(expected);
        dia_tensor_free(x);
    }
    assert_runs_right(f);
    dia_model_free(reference);
}

static void keeps_a_bounded_number_of_plans(void **state) {
    fixture *f = *state;
    dia_error error;
    long live_halfway = 0;
    for (int width = 400; width > 0; width--) {
        dia_tensor shape = dia_tensor_dense(DIA_F32, 4, (int64_t[]){1, 3, 4, width}, NULL);
        assert_ok(dia_session_set_input(f->session, "x", &shape, &error));
        assert_ok(dia_session_plan(f->session, &error));
        if (width == 200)
            live_halfway = f->counts.live;
    }
    assert_true(f->counts.live < live_halfway + 100);
}

static void cached_runs_allocate_nothing(void **state) {
    fixture *f = *state;
    dia_error error;
    dia_tensor *other = random_input(8, 50);
    long requests = 0;
    for (int turn = 0; turn < 3; turn++) {
        assert_runs_right(f);
        assert_ok(run_on(f->session, other, &error));
        requests = turn ? requests : f->counts.requests;
    }
    assert_true(requests > 0);
    assert_int_equal(f->counts.requests, requests);
    dia_tensor_free(other);
}

typedef struct progress {
    size_t done, total, stop_at;
} progress;

static bool hear_progress(void *user, size_t done, size_t total) {
    progress *heard = user;
    assert_int_equal(done, heard->done + 1);
    heard->done = done;
    heard->total = total;
    return done != heard->stop_at;
}

static void reports_progress_and_cancels(void **state) {
    fixture *f = *state;
    dia_error error;
    progress heard = {0};
    dia_session_set_progress(f->session, hear_progress, &heard);
    assert_runs_right(f);
    assert_int_equal(heard.total, dia_session_step_count(f->session));
    assert_int_equal(heard.done, heard.total);

    heard = (progress){.stop_at = 1};
    assert_refused(dia_session_run(f->session, &error), DIA_ERROR_CANCELLED, "cancel");
    assert_null(dia_session_output(f->session, 0)->data);
    dia_session_set_progress(f->session, NULL, NULL);
    assert_runs_right(f);
    assert_int_equal(heard.done, 1);
}

/* A kept plan has the convolution's weights folded with the variable, and must derive them again. */
static void sees_a_written_variable(void **state) {
    fixture *f = *state;
    dia_error error;
    float before[FEATURES], lowest[FEATURES];
    dia_tensor beta = dia_tensor_dense(DIA_F32, 1, (int64_t[]){FEATURES}, before);
    assert_runs_right(f);
    assert_ok(dia_model_read_variable(f->model, "beta", &beta, &error));

    fill_random(lowest, FEATURES, 0, -2000, -1000);
    beta.data = lowest;
    assert_ok(dia_model_write_variable(f->model, "beta", &beta, &error));
    assert_ok(dia_session_run(f->session, &error));
    for (int64_t i = 0; i < dia_tensor_count(f->y); i++)
        assert_true(((const float *)dia_session_output(f->session, 0)->data)[i] == 0);

    beta.data = before;
    assert_ok(dia_model_write_variable(f->model, "beta", &beta, &error));
    assert_refused(dia_model_write_variable(f->model, "delta", &beta, &error), DIA_ERROR_ARGUMENT, "delta");
    assert_refused(dia_model_write_variable(f->model, "up", &beta, &error), DIA_ERROR_SHAPE, "[24, 4, 2, 2]");
    assert_runs_right(f);
}

static void run_backwards(void *jobs, int count, void (*work)(void *, int), void *context) {
    ++*(int *)jobs;
    while (count--)
        work(context, count);
}

static void gives_the_same_bits_on_an_external_pool(void **state) {
    int jobs = 0;
    dia_model_options options = with_threads(1);
    options.pool = dia_pool_new_external(5, run_backwards, &jobs, NULL);
    dia_model *model = small_model(options);
    assert_int_equal(dia_model_threads(model), 5);
    dia_tensor *x = random_input(64, 64), *y = y_of(model, x), *expected = y_of(((fixture *)*state)->model, x);
    assert_true(jobs > 0);
    assert_true(have_same_bits(y, expected));
    dia_tensor_free(expected);
    dia_tensor_free(y);
    dia_tensor_free(x);
    dia_model_free(model);
    dia_pool_free(options.pool);
}

static void restores_the_callers_float_mode(void **state) {
    fixture *f = *state;
    dia_error error;
    volatile float smallest = FLT_MIN, one = 1;
    assert_runs_right(f);
    fesetround(FE_UPWARD);
    dia_status finished = dia_session_run(f->session, &error);
    bool is_unaffected = have_same_bits(dia_session_output(f->session, 0), f->y);
    dia_session_set_progress(f->session, hear_progress, &(progress){.stop_at = 1});
    dia_status cancelled = dia_session_run(f->session, &error);
    volatile float rounded = one + smallest, denormal = smallest / 4;
    fesetround(FE_TONEAREST);
    assert_true(finished == DIA_OK && cancelled == DIA_ERROR_CANCELLED);
    assert_true(is_unaffected);
    assert_true(rounded > 1 && denormal > 0);
}

/* Loads, runs, writes a variable and runs again. A session that ran out of memory must still work. */
static dia_status live_a_life(const fixture *f, const dia_model_options *options, dia_error *error) {
    float values[FEATURES];
    dia_tensor gamma = dia_tensor_dense(DIA_F32, 1, (int64_t[]){FEATURES}, values);
    dia_model *model = load_small_model(options, error);
    dia_session *session = model ? dia_session_new(model, error) : NULL;
    dia_status status = session ? run_on(session, f->x, error) : error->code;
    status = status ? status : dia_model_read_variable(model, "gamma", &gamma, error);
    status = status ? status : dia_model_write_variable(model, "gamma", &gamma, error);
    status = status ? status : dia_session_run(session, error);
    if (session)
        assert_runs_right(&(fixture){.session = session, .x = f->x, .y = f->y});
    dia_session_free(session);
    dia_model_free(model);
    return status;
}

static void survives_each_allocation_failing(void **state) {
    allocation_counts counts = {0};
    dia_allocator allocator = counting_allocator(&counts);
    dia_model_options options = with_threads(2);
    options.allocator = &allocator;
    dia_error error;
    assert_ok(live_a_life(*state, &options, &error));
    long requests = counts.requests;
    assert_true(requests > 0);
    for (long failing = 1; failing <= requests; failing++) {
        counts = (allocation_counts){.failing_request = failing};
        assert_refused(live_a_life(*state, &options, &error), DIA_ERROR_MEMORY, "memory");
        assert_int_equal(counts.live, 0);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(describes_the_model),
        TEST(refuses_wrong_options),
        TEST(refuses_wrong_inputs_and_goes_on),
        TEST(plans_without_data),
        TEST(writes_to_the_callers_buffer),
        TEST(reads_inputs_with_any_strides),
        TEST(follows_changing_sizes),
        TEST(keeps_a_bounded_number_of_plans),
        TEST(cached_runs_allocate_nothing),
        TEST(reports_progress_and_cancels),
        TEST(sees_a_written_variable),
        TEST(gives_the_same_bits_on_an_external_pool),
        TEST(restores_the_callers_float_mode),
        TEST(survives_each_allocation_failing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
