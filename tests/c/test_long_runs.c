/* Memory stays flat: late in a long run, neither the model's allocator nor malloc holds more than early on. */

#include "small_model.h"

#include <malloc.h>

/* More sizes than the plans that are kept, so that each run plans anew. */
enum { SIZES = 25, RUNS = 10000, STEPS = 2000, SETTLED = 4 * SIZES };

typedef struct usage {
    long blocks;
    size_t heap_bytes;
} usage;

static usage usage_of(const allocation_counts *counts) {
    struct mallinfo2 heap = mallinfo2();
    return (usage){counts->live, heap.uordblks + heap.hblkhd};
}

/* malloc counts the blocks in its threads' caches as used, and those vary by a few. */
static void assert_flat(usage early, usage late) {
    assert_int_equal(late.blocks, early.blocks);
    assert_true(late.heap_bytes <= early.heap_bytes + 16384);
}

static dia_model *counted_model(allocation_counts *counts) {
    dia_allocator allocator = counting_allocator(counts);
    dia_model_options options = with_threads(2);
    options.allocator = &allocator;
    return small_model(options);
}

static dia_tensor *input_for(int turn) {
    return random_input(2 + turn % 5, 2 + turn % SIZES / 5);
}

static void runs_with_changing_sizes(void **state) {
    (void)state;
    allocation_counts counts = {0};
    dia_error error;
    dia_model *model = counted_model(&counts);
    dia_session *session = dia_session_new(model, &error);
    usage early = {0};
    for (int run = 0; run < RUNS; run++) {
        early = run == SETTLED ? usage_of(&counts) : early;
        dia_tensor *x = input_for(run);
        assert_ok(run_on(session, x, &error));
        dia_tensor_free(x);
    }
    assert_flat(early, usage_of(&counts));
    dia_session_free(session);
    dia_model_free(model);
    assert_int_equal(counts.live, 0);
}

/* A session looks at each version of the weights, as a preview does. */
static void training_steps_with_changing_sizes(void **state) {
    (void)state;
    allocation_counts counts = {0};
    dia_error error;
    dia_model *model = counted_model(&counts);
    dia_session *session = dia_session_new(model, &error);
    dia_optimizer *optimizer = dia_optimizer_new(NULL, &error);
    dia_trainer *trainer = dia_trainer_new(model, optimizer, NULL, &error);
    usage early = {0};
    for (int step = 0; step < STEPS; step++) {
        early = step == SETTLED ? usage_of(&counts) : early;
        dia_tensor *x = input_for(step);
        dia_tensor *y = random_tensor((int64_t[]){2, OUTPUT_CHANNELS, 2 * x->shape[2], 2 * x->shape[3]}, 3);
        assert_ok(
            dia_trainer_step(trainer, &(dia_named_tensor){"x", *x}, 1, &(dia_named_tensor){"y", *y}, 1, NULL, &error));
        assert_ok(run_on(session, x, &error));
        dia_tensor_free(x);
        dia_tensor_free(y);
    }
    assert_flat(early, usage_of(&counts));
    dia_trainer_free(trainer);
    dia_optimizer_free(optimizer);
    dia_session_free(session);
    dia_model_free(model);
    assert_int_equal(counts.live, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(runs_with_changing_sizes),
                                       cmocka_unit_test(training_steps_with_changing_sizes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
