#include "small_model.h"

#include <math.h>

enum { EXAMPLES = 11, HELD_OUT = 3, SIDE = 12, CROP = 6 };

/* Red is the example's number, green the row and blue the column. */
static dia_tensor *read_picture(void *user, int64_t index, dia_error *error) {
    if (user)
        ++*(atomic_int *)user;
    dia_tensor *picture = dia_tensor_new(DIA_U8, 3, (int64_t[]){SIDE, SIDE, 3}, error);
    for (int64_t i = 0; picture && i < (int64_t)SIDE * SIDE; i++)
        memcpy((uint8_t *)picture->data + 3 * i, (uint8_t[]){(uint8_t)index, (uint8_t)(i / SIDE), (uint8_t)(i % SIDE)},
               3);
    return picture;
}

static int label_at(int row, int column) {
    return (row / 2 + column / 5) % OUTPUT_CHANNELS;
}

static dia_tensor *read_mask(void *user, int64_t index, dia_error *error) {
    (void)user, (void)index;
    int side = 2 * SIDE;
    dia_tensor *mask = dia_tensor_new(DIA_U8, 3, (int64_t[]){side, side, 1}, error);
    for (int i = 0; mask && i < side * side; i++)
        ((uint8_t *)mask->data)[i] = (uint8_t)label_at(i / side / 2, i % side / 2);
    return mask;
}

typedef struct rig {
    dia_model *model;
    dia_dataset *dataset;
    dia_loss_options loss;
    atomic_int reads;
} rig;

static dia_status set_up(rig *self, int threads, size_t cache_bytes, const dia_allocator *allocator, dia_error *error) {
    dia_model_options loading;
    dia_model_options_init(&loading, sizeof loading);
    loading.threads = threads;
    loading.allocator = allocator;
    *self = (rig){load_small_model(&loading, error)};
    dia_loss_options_init(&self->loss, sizeof self->loss, DIA_LOSS_CROSS_ENTROPY);
    dia_dataset_options options;
    dia_dataset_options_init(&options, sizeof options);
    options.loss = &self->loss;
    options.crop[0] = options.crop[1] = CROP;
    options.flip[0] = options.flip[1] = true;
    options.validation_count = HELD_OUT;
    options.cache_bytes = cache_bytes;
    self->dataset = self->model ? dia_dataset_new(self->model, EXAMPLES, &options, error) : NULL;
    dia_source pictures = {sizeof pictures, DIA_SOURCE_PICTURE, read_picture, .user = &self->reads};
    dia_source masks = {sizeof masks, DIA_SOURCE_MASK, read_mask};
    bool ok = self->dataset && dia_dataset_add_input(self->dataset, NULL, &pictures, error) == DIA_OK &&
              dia_dataset_add_target(self->dataset, "y", &masks, error) == DIA_OK;
    return ok ? dia_dataset_prepare(self->dataset, NULL, NULL, error) : error->code;
}

static void tear_down(rig *self) {
    dia_dataset_free(self->dataset);
    dia_model_free(self->model);
}

static int pixel_of(const dia_batch *batch, int64_t sample, int64_t channel, int64_t y, int64_t x) {
    return (int)lrintf(255 *
                       ((const float *)batch->inputs->tensor.data)[((sample * 3 + channel) * CROP + y) * CROP + x]);
}

static void an_epoch_visits_each_example_and_masks_follow_their_pictures(void **state) {
    (void)state;
    dia_error error;
    rig self;
    assert_ok(set_up(&self, 2, 1 << 20, NULL, &error));
    int visits[EXAMPLES] = {0}, flipped[2] = {0}, corners = 0, leaders = 0;
    enum { EPOCHS = 20, TRAINED = EXAMPLES - HELD_OUT };
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        const dia_batch *batch = dia_dataset_batch(self.dataset, DIA_SPLIT_TRAINING, epoch, 0, TRAINED, &error);
        assert_non_null(batch);
        const float *labels = batch->targets->tensor.data;
        leaders |= 1 << pixel_of(batch, 0, 0, 0, 0);
        for (int i = 0; i < TRAINED; i++) {
            assert_int_equal(visits[pixel_of(batch, i, 0, 0, 0)]++, epoch);
            flipped[0] += pixel_of(batch, i, 1, 1, 0) < pixel_of(batch, i, 1, 0, 0);
            flipped[1] += pixel_of(batch, i, 2, 0, 1) < pixel_of(batch, i, 2, 0, 0);
            corners |= 1 << pixel_of(batch, i, 2, 0, 0);
            for (int y = 0; y < 2 * CROP; y++)
                for (int x = 0; x < 2 * CROP; x++)
                    assert_int_equal(
                        *labels++, label_at(pixel_of(batch, i, 1, y / 2, x / 2), pixel_of(batch, i, 2, y / 2, x / 2)));
        }
    }
    assert_in_range(flipped[0], 55, 105);
    assert_in_range(flipped[1], 55, 105);
    assert_int_equal(corners, (1 << SIDE) - 1);
    assert_in_range(__builtin_popcount((unsigned)leaders), 5, TRAINED);

    const dia_dataset_info *info = dia_dataset_describe(self.dataset);
    assert_int_equal(info->metric, DIA_METRIC_IOU);
    assert_int_equal(info->samples[DIA_SPLIT_VALIDATION], HELD_OUT * 4);
    const dia_batch *batch =
        dia_dataset_batch(self.dataset, DIA_SPLIT_VALIDATION, 0, 0, info->samples[DIA_SPLIT_VALIDATION], &error);
    for (int i = 0; i < info->samples[DIA_SPLIT_VALIDATION]; i++)
        assert_int_equal(visits[pixel_of(batch, i, 0, 0, 0)], 0);
    assert_int_equal(self.reads, 1 + EXAMPLES);
    assert_null(dia_dataset_batch(self.dataset, DIA_SPLIT_TRAINING, 0, 1, TRAINED, &error));
    tear_down(&self);
}

static void a_part_of_a_batch_reads_only_its_own_examples(void **state) {
    (void)state;
    dia_error error;
    rig whole, part;
    assert_ok(set_up(&whole, 1, 1 << 20, NULL, &error));
    assert_ok(set_up(&part, 3, 0, NULL, &error));
    part.reads = 0;
    const dia_tensor *all = &dia_dataset_batch(whole.dataset, DIA_SPLIT_TRAINING, 5, 0, 8, &error)->inputs->tensor;
    const dia_tensor *some = &dia_dataset_batch(part.dataset, DIA_SPLIT_TRAINING, 5, 3, 4, &error)->inputs->tensor;
    assert_memory_equal((const float *)all->data + 3 * all->strides[0], some->data, dia_tensor_bytes(some));
    assert_int_equal(part.reads, 4);
    tear_down(&whole);
    tear_down(&part);
}

typedef struct watch {
    bool cancels;
    int reports;
    dia_loop_report last;
} watch;

static bool on_report(void *user, const dia_loop_report *report) {
    watch *seen = user;
    seen->reports++;
    seen->last = *report;
    return !seen->cancels;
}

static dia_status train(const rig *self, watch *seen, dia_error *error) {
    dia_trainer_options training;
    dia_trainer_options_init(&training, sizeof training);
    training.loss = &self->loss;
    dia_optimizer *optimizer = dia_optimizer_new(NULL, error);
    dia_trainer *trainer = dia_trainer_new(self->model, optimizer, &training, error);
    dia_loop_options options = {sizeof options, 3, 3, on_report, seen, true};
    dia_status status = trainer ? DIA_ERROR_CANCELLED : error->code;
    while (status == DIA_ERROR_CANCELLED)
        status = dia_trainer_run_epochs(trainer, self->dataset, &options, error);
    dia_trainer_free(trainer);
    dia_optimizer_free(optimizer);
    return status;
}

static void cancelling_after_every_report_changes_nothing(void **state) {
    (void)state;
    dia_error error;
    watch seen[2] = {{false}, {true}};
    dia_tensor *files[2];
    for (int i = 0; i < 2; i++) {
        rig self;
        assert_ok(set_up(&self, 1 + i, 0, NULL, &error));
        assert_ok(train(&self, &seen[i], &error));
        files[i] = dia_model_save_memory(self.model, &error);
        assert_int_equal(seen[i].reports, 3 * (3 + 1));
        assert_true(seen[i].last.ends_epoch && seen[i].last.step == 9 && seen[i].last.step_count == 9);
        tear_down(&self);
    }
    assert_true(seen[0].last.loss == seen[1].last.loss && seen[0].last.metric == seen[1].last.metric);
    assert_memory_equal(files[0]->data, files[1]->data, dia_tensor_bytes(files[0]));
    dia_tensor_free(files[0]);
    dia_tensor_free(files[1]);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (long failing = 1;; failing++) {
        allocation_counts counts = {.failing_request = failing};
        dia_allocator allocator = counting_allocator(&counts);
        dia_error error;
        rig self;
        dia_status status = set_up(&self, 1, 4000, &allocator, &error);
        if (status == DIA_OK && !dia_dataset_batch(self.dataset, DIA_SPLIT_TRAINING, 0, 0, 8, &error))
            status = error.code;
        tear_down(&self);
        assert_int_equal(counts.live, 0);
        assert_true(status == DIA_OK || status == DIA_ERROR_MEMORY);
        if (counts.requests < failing)
            break;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_epoch_visits_each_example_and_masks_follow_their_pictures),
        cmocka_unit_test(a_part_of_a_batch_reads_only_its_own_examples),
        cmocka_unit_test(cancelling_after_every_report_changes_nothing),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
