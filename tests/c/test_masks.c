#include "small_model.h"
#include "thread_ranks.h"

#include <stdio.h>

enum { EXAMPLES = 20, HELD_OUT = 4, SIDE = 4, ALONE = MOST_RANKS, VOID_INDEX = 255 };

static dia_tensor *read_picture(void *user, int64_t index, dia_error *error) {
    (void)user, (void)index;
    return dia_tensor_new(DIA_U8, 3, (int64_t[]){SIDE, SIDE, 3}, error);
}

/* Most masks are empty. Each of the three objects is in two. */
static int object_of(int64_t index) {
    return index < 6 ? 1 + (int)index % 3 : 0;
}

/* Every object is index 1 of its own palette, as an encoder would store it. */
static dia_tensor *read_mask(void *user, int64_t index, dia_mask_format *format, dia_error *error) {
    static const uint32_t colors[] = {0, 0xff0000, 0x00ff00, 0x0000ff};
    (void)user;
    *format = (dia_mask_format){{0, colors[object_of(index)], [VOID_INDEX] = 0xffffff}, 256};
    dia_tensor *mask = dia_tensor_new(DIA_U8, 3, (int64_t[]){(int64_t)2 * SIDE, (int64_t)2 * SIDE, 1}, error);
    if (mask) {
        memset(mask->data, object_of(index) > 0, (size_t)2 * SIDE);
        ((uint8_t *)mask->data)[4 * SIDE * SIDE - 1] = VOID_INDEX;
    }
    return mask;
}

static dia_tensor *read_label(void *user, int64_t index, dia_error *error) {
    (void)user;
    dia_tensor *label = dia_tensor_new(DIA_I64, 0, NULL, error);
    if (label)
        *(int64_t *)label->data = index < 10 ? 0 : index < 15 ? 1 : 2;
    return label;
}

typedef struct outcome {
    dia_status status;
    dia_error error;
    char recorded[100];
    double shares[OUTPUT_CHANNELS];
    int64_t held_out[HELD_OUT], ignored_label;
} outcome;

typedef struct rig {
    uint64_t seed;
    bool classifies;
    const dia_allocator *allocator;
    outcome outcomes[MOST_RANKS + 1];
} rig;

static dia_dataset *make_dataset(const rig *self, dia_model *model, dia_ranks *ranks, dia_error *error) {
    dia_loss_options loss;
    dia_loss_options_init(&loss, sizeof loss, DIA_LOSS_CROSS_ENTROPY);
    dia_dataset_options options;
    dia_dataset_options_init(&options, sizeof options);
    options.loss = self->classifies ? &loss : NULL;
    options.finds_masks = true;
    options.mask_values = self->classifies ? NULL : "0=0,#ff0000=1,#00ff00=2,#0000ff=3,#ffffff=ignore";
    options.validation_count = HELD_OUT;
    options.seed = self->seed;
    options.ranks = ranks;
    dia_dataset *data = dia_dataset_new(model, EXAMPLES, &options, error);
    dia_source pictures = {sizeof pictures, DIA_SOURCE_PICTURE, read_picture}, masks = pictures;
    dia_source labels = {sizeof labels, DIA_SOURCE_TENSOR, read_label};
    masks.read_mask = read_mask;
    require(!data || (!dia_dataset_add_input(data, NULL, &pictures, error) &&
                      !dia_dataset_add_target(data, self->classifies ? "summary" : "y",
                                              self->classifies ? &labels : &masks, error)));
    return data;
}

static void prepare(dia_ranks *ranks, void *context) {
    rig *self = context;
    outcome *own = &self->outcomes[ranks ? dia_ranks_index(ranks) : ALONE];
    dia_error error;
    dia_model_options loading;
    dia_model_options_init(&loading, sizeof loading);
    loading.threads = 1;
    loading.allocator = self->allocator;
    dia_model *model = load_small_model(&loading, &error);
    dia_dataset *data = model ? make_dataset(self, model, ranks, &error) : NULL;
    own->status = data ? dia_dataset_prepare(data, NULL, NULL, &error) : error.code;
    if (own->status == DIA_OK)
        own->status = dia_dataset_record(data, &error);
    if (own->status == DIA_OK) {
        const char *recorded = dia_model_metadata(model, "diabolo.mask_values");
        snprintf(own->recorded, sizeof own->recorded, "%s", recorded ? recorded : "");
        memcpy(own->shares, dia_dataset_describe_target(data, 0)->shares, sizeof own->shares);
        own->ignored_label = dia_dataset_describe(data)->loss->ignored_label;
        for (int i = 0; i < HELD_OUT; i++)
            own->held_out[i] = dia_dataset_example(data, DIA_SPLIT_VALIDATION, i);
        require(dia_dataset_example(data, DIA_SPLIT_VALIDATION, HELD_OUT) == -1);
    }
    if (own->status != DIA_OK)
        own->error = error;
    dia_dataset_free(data);
    dia_model_free(model);
}

static void ranks_read_masks_as_one_alone_does(void **state) {
    (void)state;
    static rig self;
    run_ranks(MOST_RANKS, prepare, &self);
    prepare(NULL, &self);
    const outcome *alone = &self.outcomes[ALONE];
    assert_int_equal(alone->status, DIA_OK);
    assert_string_equal(alone->recorded, "0=0,#ff0000=1,#00ff00=2,#0000ff=3,255=ignore");
    assert_int_equal(alone->ignored_label, -1);
    assert_true(alone->shares[3] == 2.0 * 2 * SIDE / (EXAMPLES * 4 * SIDE * SIDE));
    for (int rank = 0; rank < MOST_RANKS; rank++)
        assert_memory_equal(&self.outcomes[rank], alone, sizeof *alone);
}

static void each_class_is_held_out_and_trained_on(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 8; seed++) {
        rig self = {seed, seed % 2};
        prepare(NULL, &self);
        assert_string_equal(self.outcomes[ALONE].error.message, "");
        int held[OUTPUT_CHANNELS] = {0};
        for (int i = 0; i < HELD_OUT; i++) {
            int64_t index = self.outcomes[ALONE].held_out[i];
            held[self.classifies ? (index >= 10) + (index >= 15) : object_of(index)]++;
        }
        static const int expected[2][OUTPUT_CHANNELS] = {{1, 1, 1, 1}, {2, 1, 1, 0}};
        assert_memory_equal(held, expected[self.classifies], sizeof held);
    }
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (long failing = 1;; failing++) {
        allocation_counts counts = {.failing_request = failing};
        dia_allocator allocator = counting_allocator(&counts);
        rig self = {.allocator = &allocator};
        prepare(NULL, &self);
        assert_int_equal(counts.live, 0);
        assert_true(self.outcomes[ALONE].status == DIA_OK || self.outcomes[ALONE].status == DIA_ERROR_MEMORY);
        if (counts.requests < failing)
            break;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_read_masks_as_one_alone_does),
        cmocka_unit_test(each_class_is_held_out_and_trained_on),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
