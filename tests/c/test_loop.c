/* What the epoch loop leaves in the model, and what its callbacks hear. */

#include "small_model.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum { EXAMPLES = 6, SIDE = 8, BATCH = 4, STEPS = 2 };

static dia_tensor *read_input(void *user, int64_t index, dia_error *error) {
    (void)user;
    dia_tensor *x = dia_tensor_new(DIA_F32, 4, (int64_t[]){1, INPUT_CHANNELS, SIDE, SIDE}, error);
    fill_random(x->data, dia_tensor_count(x), (uint64_t)index + 1, -1, 1);
    return x;
}

/* What the untrained model gives, times the factor at `user`. */
static dia_tensor *read_target(void *user, int64_t index, dia_error *error) {
    dia_model *model = small_model(with_threads(1));
    dia_tensor *x = read_input(NULL, index, error), *y = y_of(model, x);
    for (int64_t i = 0; i < dia_tensor_count(y); i++)
        ((float *)y->data)[i] *= *(const float *)user;
    dia_tensor_free(x);
    dia_model_free(model);
    return y;
}

typedef struct rig {
    float factor;
    dia_model *model;
    dia_dataset *dataset;
    dia_optimizer *optimizer;
    dia_trainer *trainer;
    int starts, reports, ends;
    int64_t last_step; /* After which the callbacks cancel, if not 0. */
    bool scores_when_cancelled;
    double start_metric;
    dia_loop_result result;
} rig;

static void set_up(rig *self, float factor, double rate) {
    dia_error error;
    *self = (rig){factor, small_model(with_threads(1))};
    self->dataset = dia_dataset_new(self->model, EXAMPLES, NULL, &error);
    dia_source inputs = {sizeof inputs, DIA_SOURCE_TENSOR, read_input};
    dia_source targets = {sizeof targets, DIA_SOURCE_TENSOR, read_target, .user = &self->factor};
    assert_ok(dia_dataset_add_input(self->dataset, NULL, &inputs, &error));
    assert_ok(dia_dataset_add_target(self->dataset, NULL, &targets, &error));
    assert_ok(dia_dataset_prepare(self->dataset, NULL, NULL, &error));
    self->optimizer = dia_optimizer_new(NULL, &error);
    assert_ok(dia_optimizer_set_rate(self->optimizer, rate, &error));
    self->trainer = dia_trainer_new(self->model, self->optimizer, NULL, &error);
}

static void tear_down(rig *self) {
    dia_trainer_free(self->trainer);
    dia_optimizer_free(self->optimizer);
    dia_dataset_free(self->dataset);
    dia_model_free(self->model);
}

static bool is_stopped(const rig *self) {
    return self->last_step && dia_optimizer_steps(self->optimizer) >= self->last_step;
}

static bool on_start(void *user, const dia_loop_report *report) {
    rig *self = user;
    self->starts += report->epoch == 0 && !self->reports;
    self->start_metric = report->metric;
    return true;
}

static bool on_report(void *user, const dia_loop_report *report) {
    rig *self = user;
    self->reports += report->epoch >= 1;
    return !is_stopped(self);
}

static bool on_progress(void *user, size_t done, size_t total) {
    const rig *self = user;
    return done <= total && (self->scores_when_cancelled || !is_stopped(self));
}

static void on_end(void *user, const dia_loop_result *result) {
    rig *self = user;
    self->ends++;
    self->result = *result;
}

static dia_status train(rig *self, int64_t epochs) {
    dia_loop_options options = {sizeof options, epochs, BATCH, on_report, self, true, on_start, on_end, on_progress};
    return dia_trainer_run_epochs(self->trainer, self->dataset, &options, NULL);
}

static bool have_same_file(const rig *a, const rig *b) {
    dia_tensor *first = dia_model_save_memory(a->model, NULL), *second = dia_model_save_memory(b->model, NULL);
    bool is_same = have_same_bits(first, second);
    dia_tensor_free(first);
    dia_tensor_free(second);
    return is_same;
}

static void assert_result_is_the_models(const rig *self) {
    dia_error error;
    double loss, metric;
    assert_ok(dia_trainer_validate(self->trainer, self->dataset, BATCH, &loss, &metric, &error));
    assert_true(metric == self->result.metric && metric >= self->result.start_metric);
}

static void harmful_training_leaves_the_start(void **state) {
    (void)state;
    rig self, untouched;
    set_up(&self, 1.01f, 1);
    set_up(&untouched, 1.01f, 1);
    assert_int_equal(train(&self, 2), DIA_OK);
    assert_true(self.starts == 1 && self.reports == 2 * (STEPS + 1) && self.ends == 1);
    assert_true(self.result.epoch == 0 && self.result.examples == EXAMPLES && !self.result.is_held_out);
    assert_true(isfinite(self.start_metric) && self.result.metric == self.start_metric);
    assert_true(have_same_file(&self, &untouched));
    assert_result_is_the_models(&self);
    tear_down(&self);
    tear_down(&untouched);
}

static void an_unfinished_epoch_competes_unless_its_scoring_is_cancelled(void **state) {
    (void)state;
    for (int scores = 0; scores < 2; scores++) {
        rig self;
        set_up(&self, 0, 0.05);
        self.last_step = 9 * STEPS + 1;
        self.scores_when_cancelled = scores;
        assert_int_equal(train(&self, 20), DIA_ERROR_CANCELLED);
        assert_int_equal(self.result.epoch, 9 + scores);
        assert_int_equal(self.result.ends_epoch, !scores);
        assert_result_is_the_models(&self);
        tear_down(&self);
    }
}

/* After one epoch the start is still the best, so the model holds other weights than training goes on from. */
static void a_checkpoint_keeps_both_the_best_and_the_latest(void **state) {
    (void)state;
    dia_error error;
    char path[] = P_tmpdir "/diabolo-checkpoint-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    rig unbroken, first, second;
    set_up(&unbroken, 0.5f, 1);
    set_up(&first, 0.5f, 1);
    set_up(&second, 0.5f, 1);
    assert_int_equal(train(&unbroken, 30), DIA_OK);
    assert_int_equal(train(&first, 1), DIA_OK);
    assert_true(first.result.epoch == 0 && unbroken.result.epoch > 1);
    assert_ok(dia_trainer_save(first.trainer, path, &error));
    assert_ok(dia_trainer_load(second.trainer, path, &error));
    assert_false(have_same_file(&first, &second));
    assert_int_equal(train(&second, 1), DIA_OK);
    assert_true(have_same_file(&first, &second));
    assert_int_equal(train(&second, 30), DIA_OK);
    assert_true(have_same_file(&unbroken, &second));
    assert_true(second.starts == 0 && second.result.start_metric == unbroken.start_metric);
    tear_down(&unbroken);
    tear_down(&first);
    tear_down(&second);
    assert_int_equal(unlink(path), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(harmful_training_leaves_the_start),
        cmocka_unit_test(an_unfinished_epoch_competes_unless_its_scoring_is_cancelled),
        cmocka_unit_test(a_checkpoint_keeps_both_the_best_and_the_latest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
