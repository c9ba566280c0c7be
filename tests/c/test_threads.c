/* Several threads on one model. Run under ThreadSanitizer too. */
#include "small_model.h"

#include <pthread.h>
#include <sched.h>

enum { THREADS = 4, SIZES = 24, VERSIONS = 2, RUNS = 48 };

/* cmocka's assertions belong to the main thread, so the others only count. */
typedef struct shared_work {
    dia_model *model;
    dia_tensor *x[SIZES], *y[VERSIONS][SIZES], *weights[VERSIONS];
    int size_count;
    atomic_int started, finished, wrong, runs_of_version[VERSIONS];
} shared_work;

static void write_version(const shared_work *work, dia_model *model, int version) {
    dia_error error;
    assert_ok(dia_model_write_variable(model, "down", work->weights[version], &error));
}

/* The expected outputs come from another model, so that the threads find no plan made. */
static void prepare(shared_work *work, int size_count, dia_model_options options) {
    *work = (shared_work){.model = small_model(options), .size_count = size_count};
    dia_model *alone = small_model(with_threads(1));
    for (int size = 0; size < size_count; size++)
        work->x[size] = random_input(12, 40 - size);
    for (int version = 0; version < VERSIONS; version++) {
        work->weights[version] = random_tensor((int64_t[]){FEATURES, INPUT_CHANNELS, 3, 3}, 10 + (uint64_t)version);
        write_version(work, alone, version);
        for (int size = 0; size < size_count; size++)
            work->y[version][size] = y_of(alone, work->x[size]);
    }
    write_version(work, work->model, 0);
    dia_model_free(alone);
}

static void release(shared_work *work) {
    for (int version = 0; version < VERSIONS; version++) {
        dia_tensor_free(work->weights[version]);
        for (int size = 0; size < work->size_count; size++)
            dia_tensor_free(work->y[version][size]);
    }
    for (int size = 0; size < work->size_count; size++)
        dia_tensor_free(work->x[size]);
    dia_model_free(work->model);
}

/* The version of the weights that a run saw, or -1 if it failed or saw neither. */
static int run_once(shared_work *work, dia_session *session, int size, bool is_profiled) {
    if (dia_session_set_input(session, "x", work->x[size], NULL) != DIA_OK ||
        (is_profiled ? dia_session_profile : dia_session_run)(session, NULL) != DIA_OK)
        return -1;
    for (int version = 0; version < VERSIONS; version++)
        if (have_same_bits(dia_session_output(session, 0), work->y[version][size]))
            return version;
    return -1;
}

static void *run_many(void *argument) {
    shared_work *work = argument;
    uint64_t seed = (uint64_t)work->started++;
    dia_session *session = dia_session_new(work->model, NULL);
    for (int run = 0; session && run < RUNS; run++) {
        int version = run_once(work, session, random_below(&seed, work->size_count), run % 8 == 7);
        ++*(version < 0 ? &work->wrong : &work->runs_of_version[version]);
    }
    dia_session_free(session);
    work->finished++;
    return NULL;
}

static void run_threads(shared_work *work, bool is_writing) {
    pthread_t threads[THREADS];
    work->finished = 0;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_many, work), 0);
    for (int turn = 1; is_writing && work->finished < THREADS; turn++) {
        write_version(work, work->model, turn % VERSIONS);
        sched_yield();
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(work->wrong, 0);
}

static void threads_share_plans_as_sizes_change(void **state) {
    (void)state;
    shared_work work;
    prepare(&work, SIZES, with_threads(3));
    run_threads(&work, false);
    assert_int_equal(work.runs_of_version[0], THREADS * RUNS);
    release(&work);
}

static void runs_see_a_written_variable_whole(void **state) {
    (void)state;
    shared_work work;
    dia_model_options options = with_threads(1);
    options.pool = dia_pool_new(2, NULL);
    prepare(&work, 3, options);
    /* Until the scheduler has let writes fall between the runs. */
    for (int attempt = 0; attempt < 100 && !(work.runs_of_version[0] && work.runs_of_version[1]); attempt++)
        run_threads(&work, true);
    assert_true(work.runs_of_version[0] && work.runs_of_version[1]);
    release(&work);
    dia_pool_free(options.pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_plans_as_sizes_change),
        cmocka_unit_test(runs_see_a_written_variable_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
