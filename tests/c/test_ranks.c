/* Ranks must train the model that one trainer would, and fail together. */

#include "small_model.h"
#include "thread_ranks.h"

#include <stdio.h>
#include <unistd.h>

enum { SIDE = 4, SAMPLE = INPUT_CHANNELS * SIDE * SIDE, MOST_SAMPLES = 9, NARROW = 8, WIDE = 520, STEPS = 4 };
enum { ALONE = MOST_RANKS, SLOTS };

#define FLAG(key)                                                                                                      \
    LIST(attribute, Onnx__AttributeProto *,                                                                            \
         MESSAGE(AttributeProto, attribute_proto, .name = (key), .has_type = true,                                     \
                 .type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT, .has_i = true, .i = 1))

static dia_model *load_nodes(Onnx__NodeProto **nodes, size_t node_count, Onnx__TensorProto **weights, size_t count,
                             const dia_model_options *options) {
    Onnx__ValueInfoProto *input = PORT("x", NULL), *output = PORT("y", NULL);
    for (size_t i = 0; i < count; i++) {
        assert_non_null(weights[i]->float_data = malloc(sizeof(float) * WIDE * WIDE));
        draw_weights(weights[i], i);
        for (size_t k = 0; !strncmp(weights[i]->name, "var", 3) && k < weights[i]->n_float_data; k++)
            weights[i]->float_data[k] = 1;
    }
    dia_error error;
    dia_model *model =
        load_graph(MESSAGE(GraphProto, graph_proto, .node = nodes, .n_node = node_count, .initializer = weights,
                           .n_initializer = count, .input = &input, .n_input = 1, .output = &output, .n_output = 1),
                   options, &error);
    for (size_t i = 0; i < count; i++)
        free(weights[i]->float_data);
    if (!model)
        fail_msg("%s", error.message);
    return model;
}

static dia_model *lone_norm(const dia_model_options *options) {
    Onnx__NodeProto *nodes[] = {NODE("BatchNormalization", FROM("x", "gamma", "beta", "mean", "var"), TO("y"))};
    Onnx__TensorProto *weights[] = {WEIGHT("gamma", 1), WEIGHT("beta", 1), WEIGHT("mean", 1), WEIGHT("var", 1)};
    return load_nodes(nodes, 1, weights, 4, options);
}

/* Its second BatchNorm is unbiased, with a value per channel and sample. When WIDE, its last weight fills a bucket. */
static dia_model *classifier(const dia_model_options *options, int64_t width) {
    Onnx__NodeProto *nodes[] = {
        NODE("Conv", FROM("x", "down"), TO("a"), WITH("pads", 1, 1, 1, 1)),
        NODE("BatchNormalization", .name = "first", FROM("a", "gamma", "beta", "mean", "var"), TO("b")),
        NODE("Relu", FROM("b"), TO("c")),
        NODE("Dropout", FROM("c"), TO("d"), FLAG("trains")),
        NODE("GlobalAveragePool", FROM("d"), TO("e")),
        NODE("Flatten", FROM("e"), TO("f")),
        NODE("MatMul", FROM("f", "hidden"), TO("g")),
        NODE("BatchNormalization", FROM("g", "gamma2", "beta2", "mean2", "var2"), TO("h"), .domain = "ai.graphcore"),
        NODE("MatMul", FROM("h", "head"), TO("y")),
    };
    Onnx__TensorProto *weights[] = {WEIGHT("down", NARROW, INPUT_CHANNELS, 3, 3),
                                    WEIGHT("gamma", NARROW),
                                    WEIGHT("beta", NARROW),
                                    WEIGHT("mean", NARROW),
                                    WEIGHT("var", NARROW),
                                    WEIGHT("hidden", NARROW, width),
                                    WEIGHT("gamma2", width),
                                    WEIGHT("beta2", width),
                                    WEIGHT("mean2", width),
                                    WEIGHT("var2", width),
                                    WEIGHT("head", width, width)};
    return load_nodes(nodes, 9, weights, 11, options);
}

/* A model and its trainer for each rank, and for one that works alone. */
typedef struct slot {
    allocation_counts counts;
    dia_model *model;
    dia_optimizer *optimizer;
    dia_trainer *trainer;
    dia_status status;
    dia_error error;
    double losses[STEPS];
    float outputs[MOST_SAMPLES], slopes[MOST_SAMPLES];
    atomic_int reads;
    dia_loop_report report;
    dia_traffic traffic;
} slot;

typedef struct rig {
    slot slots[SLOTS];
    int64_t width, shards[STEPS][MOST_RANKS];
    dia_trainer_options options;
    float x[MOST_SAMPLES * SAMPLE], y[MOST_SAMPLES * WIDE];
    long failing_request;
    bool has_stored_statistics;
    const char *path;
} rig;

/* A width of 0 asks for the lone BatchNorm. */
static rig *new_rig(const char *backend, int64_t width) {
    rig *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->width = width;
    dia_trainer_options_init(&self->options, sizeof self->options);
    fill_random(self->x, (int64_t)MOST_SAMPLES * SAMPLE, 1, -1, 1);
    fill_random(self->y, (int64_t)MOST_SAMPLES * WIDE, 2, -1, 1);
    for (int i = 0; i < SLOTS; i++) {
        dia_allocator allocator = counting_allocator(&self->slots[i].counts);
        dia_model_options options = with_threads(1 + (i == 1));
        options.backend = backend;
        options.allocator = &allocator;
        self->slots[i].model = width ? classifier(&options, width) : lone_norm(&options);
    }
    return self;
}

static void free_rig(rig *self) {
    for (int i = 0; i < SLOTS; i++) {
        dia_model_free(self->slots[i].model);
        assert_int_equal(self->slots[i].counts.live, 0);
    }
    free(self);
}

static slot *open_slot(rig *self, dia_ranks *ranks) {
    slot *own = &self->slots[ranks ? dia_ranks_index(ranks) : ALONE];
    dia_optimizer_options rule;
    dia_optimizer_options_init(&rule, sizeof rule, DIA_OPTIMIZER_SGD);
    rule.momentum = 0.5;
    dia_trainer_options options = self->options;
    options.ranks = ranks;
    own->optimizer = dia_optimizer_new(&rule, NULL);
    own->trainer = dia_trainer_new(own->model, own->optimizer, &options, NULL);
    require(own->trainer != NULL);
    require(!self->has_stored_statistics ||
            dia_trainer_set_batch_norm(own->trainer, NULL, DIA_SWITCH_LEARN, NULL) == DIA_OK);
    return own;
}

static void close_slot(slot *own) {
    dia_trainer_free(own->trainer);
    dia_optimizer_free(own->optimizer);
}

/* A rank's shard of a batch, and without ranks the whole. */
static int64_t shard_of(const int64_t *shards, const dia_ranks *ranks, int64_t *first) {
    int64_t before = 0;
    for (int rank = 0; rank < (ranks ? dia_ranks_index(ranks) : MOST_RANKS); rank++)
        before += shards[rank];
    *first = ranks ? before : 0;
    return ranks ? shards[dia_ranks_index(ranks)] : before;
}

static dia_status take_step(rig *self, slot *own, const dia_ranks *ranks, int step) {
    int64_t first, count = shard_of(self->shards[step], ranks, &first);
    dia_named_tensor x = {
        "x", dia_tensor_dense(DIA_F32, 4, (int64_t[]){count, INPUT_CHANNELS, SIDE, SIDE}, self->x + first * SAMPLE)};
    dia_named_tensor y = {"y",
                          dia_tensor_dense(DIA_F32, 2, (int64_t[]){count, self->width}, self->y + first * self->width)};
    return own->status = (step == 1 ? dia_trainer_accumulate : dia_trainer_step)(own->trainer, &x, 1, &y, 1,
                                                                                 &own->losses[step], &own->error);
}

static void take_steps(dia_ranks *ranks, void *context) {
    slot *own = open_slot(context, ranks);
    for (int step = 0; step < STEPS && take_step(context, own, ranks, step) == DIA_OK; step++)
        own->traffic = *dia_ranks_traffic(ranks);
    close_slot(own);
}

static float *values_of(dia_model *model, size_t index, int64_t *count) {
    const dia_tensor_info *info = dia_model_variable(model, index);
    dia_tensor to = dia_tensor_dense(DIA_F32, info->rank, info->shape, NULL);
    *count = dia_tensor_count(&to);
    assert_non_null(to.data = malloc(dia_tensor_bytes(&to)));
    assert_int_equal(dia_model_read_variable(model, info->name, &to, NULL), DIA_OK);
    return to.data;
}

/* The largest difference of any variable, which is infinite for a NaN. */
static double distance(const slot *a, const slot *b) {
    double largest = 0;
    for (size_t i = 0; i < dia_model_variable_count(a->model); i++) {
        int64_t count;
        float *first = values_of(a->model, i, &count), *second = values_of(b->model, i, &count);
        for (int64_t k = 0; k < count; k++)
            largest = fmax(largest, isnan(first[k] - second[k]) ? INFINITY : fabsf(first[k] - second[k]));
        free(first);
        free(second);
    }
    return largest;
}

static void assert_all_alike(const rig *self, int count) {
    for (int rank = 0; rank < count; rank++) {
        if (self->slots[rank].status != DIA_OK)
            fail_msg("%s", self->slots[rank].error.message);
        assert_true(distance(&self->slots[0], &self->slots[rank]) == 0);
    }
}

static void assert_all_refused(const rig *self, int count, dia_status status, const char *words) {
    for (int rank = 0; rank < count; rank++) {
        dia_error error = self->slots[rank].error;
        assert_refused(self->slots[rank].status, status, words);
    }
}

static void pass_shard_by_hand(dia_ranks *ranks, void *context) {
    rig *self = context;
    slot *own = open_slot(self, ranks);
    int64_t first, shape[] = {shard_of(self->shards[0], ranks, &first), 1};
    dia_named_tensor x = {"x", dia_tensor_dense(DIA_F32, 2, shape, (float[]){0, 2, 4, 6} + first)};
    dia_named_tensor dy = {"y", dia_tensor_dense(DIA_F32, 2, shape, self->y + first)};
    dia_tape *tape = dia_trainer_forward(own->trainer, &x, 1, DIA_GRADIENT_VARIABLES | DIA_GRADIENT_INPUTS, NULL);
    require(tape && dia_tape_backward(tape, &dy, 1, NULL) == DIA_OK);
    dia_tensor outputs = dia_tensor_dense(DIA_F32, 2, shape, own->outputs);
    dia_tensor slopes = dia_tensor_dense(DIA_F32, 2, shape, own->slopes);
    require(dia_tensor_copy(&outputs, dia_tape_output(tape, 0), NULL) == DIA_OK);
    require(dia_tensor_copy(&slopes, dia_tape_input_gradient(tape, 0), NULL) == DIA_OK);
    dia_tape_free(tape);
    require(!dia_trainer_update(own->trainer, NULL) && !dia_trainer_observe(own->trainer, &x, 1, NULL));
    own->status = dia_trainer_recalibrate(own->trainer, &own->error);
    close_slot(own);
}

static float scalar_of(const slot *own, size_t variable) {
    int64_t count;
    float *values = values_of(own->model, variable, &count), value = *values;
    free(values);
    return value;
}

static void shards_of_one_three_and_none_have_the_statistics_of_four(void **state) {
    (void)state;
    for (int is_plain = 0; is_plain < 2; is_plain++) {
        rig *self = new_rig(is_plain ? "reference" : "cpu", 0);
        const slot *slots = self->slots;
        double gamma = scalar_of(slots, 0), beta = scalar_of(slots, 1);
        memcpy(self->shards[0], (int64_t[]){1, 3, 0}, 3 * sizeof(int64_t));
        run_ranks(3, pass_shard_by_hand, self);
        pass_shard_by_hand(NULL, self);
        assert_all_alike(self, 3);
        assert_true(scalar_of(slots, 2) == 3 && scalar_of(slots, 3) == 5);
        assert_true(distance(slots, &slots[ALONE]) < 1e-6);
        for (int i = 0; i < 4; i++) {
            const slot *own = &slots[i > 0];
            assert_true(fabs(own->outputs[i - (i > 0)] - (gamma * (2 * i - 3) / sqrt(5 + 1e-5) + beta)) < 1e-6);
            assert_true(fabsf(own->slopes[i - (i > 0)] - slots[ALONE].slopes[i]) < 1e-6);
        }
        free_rig(self);
    }
}

static void draw_shards(rig *self, int count, uint64_t seed) {
    for (int step = 0; step < STEPS; step++)
        for (int left = 4 + random_below(&seed, MOST_SAMPLES - 3); left > 0; left--)
            self->shards[step][random_below(&seed, count)]++;
}

static void any_shards_train_the_model_of_the_whole_batch(void **state) {
    (void)state;
    int empty = 0, single = 0;
    for (int seed = 0; seed < 12; seed++) {
        rig *self = new_rig(seed % 4 == 3 ? "reference" : "cpu", seed ? NARROW : WIDE);
        int count = 2 + seed % 3;
        draw_shards(self, count, (uint64_t)seed);
        int overlapped = run_ranks(count, take_steps, self);
        take_steps(NULL, self);
        assert_all_alike(self, count);
        const slot *alone = &self->slots[ALONE];
        assert_int_equal(alone->status, DIA_OK);
        assert_true(distance(self->slots, alone) < 1e-5);
        assert_true(count == MOST_RANKS || distance(self->slots, &self->slots[count]) > 1e-2);
        for (int step = 0; step < STEPS; step++)
            for (int rank = 0; rank < count; rank++) {
                assert_true(fabs(self->slots[rank].losses[step] / alone->losses[step] - 1) < 1e-5);
                empty += self->shards[step][rank] == 0;
                single += self->shards[step][rank] == 1;
            }
        /* The head's bucket has left before the two BatchNorms exchange their sums. */
        assert_int_equal(overlapped, seed ? 0 : 2 * STEPS);
        assert_int_equal(self->slots->traffic.sums, seed ? STEPS : 2 * STEPS);
        /* The shards, two layers twice, the results and the outcome; and the comparison at the start. */
        assert_int_equal(self->slots->traffic.waits, 7 * STEPS + 4);
        free_rig(self);
    }
    assert_true(empty > 5 && single > 5);
}

static void set_shards(rig *self, int64_t first, int64_t second, int64_t third) {
    for (int step = 0; step < STEPS; step++)
        memcpy(self->shards[step], (int64_t[]){first, second, third}, 3 * sizeof(int64_t));
}

static void find_least_budget(dia_ranks *ranks, void *context) {
    rig *self = context;
    slot *own = open_slot(self, ranks);
    require(take_step(self, own, ranks, 1) == DIA_ERROR_LIMIT);
    close_slot(own);
}

static void ranks_that_split_their_shards_train_the_same_model(void **state) {
    (void)state;
    for (int has_stored_statistics = 0; has_stored_statistics < 2; has_stored_statistics++) {
        rig *self = new_rig("cpu", NARROW);
        self->has_stored_statistics = has_stored_statistics;
        set_shards(self, 7, 1, 0);
        take_steps(NULL, self);
        self->options.max_memory = 1;
        run_ranks(3, find_least_budget, self);
        self->options.max_memory = strtoul(strstr(self->slots->error.message, "at least ") + 9, NULL, 10);
        run_ranks(3, take_steps, self);
        assert_all_alike(self, 3);
        assert_true(distance(self->slots, &self->slots[ALONE]) < 1e-5);
        free_rig(self);
    }
}

/* The classifier's second BatchNorm has one value to a channel and sample. */
static void a_batch_of_one_among_the_ranks_uses_stored_statistics(void **state) {
    (void)state;
    enum { SECOND_VARIANCE = 9 };
    for (int is_local = 0; is_local < 2; is_local++) {
        rig *self = new_rig("cpu", NARROW);
        self->options.local_statistics = is_local;
        set_shards(self, 0, 1, 0);
        run_ranks(3, take_steps, self);
        take_steps(NULL, self);
        assert_all_alike(self, 3);
        assert_true(distance(self->slots, &self->slots[ALONE]) < 1e-5);
        assert_true(scalar_of(self->slots, SECOND_VARIANCE) == 1);
        free_rig(self);
    }
}

static void local_statistics_differ_but_all_ranks_keep_one_model(void **state) {
    (void)state;
    rig *self = new_rig("cpu", NARROW);
    self->options.local_statistics = true;
    set_shards(self, 3, 0, 4);
    run_ranks(3, take_steps, self);
    take_steps(NULL, self);
    assert_all_alike(self, 3);
    assert_true(fabs(self->slots->losses[0] / self->slots[ALONE].losses[0] - 1) > 1e-3);
    assert_int_equal(self->slots->traffic.waits, 3 * STEPS + 4);
    free_rig(self);
}

static void a_failure_on_one_rank_reaches_all_and_changes_nothing(void **state) {
    (void)state;
    const struct {
        int64_t shards[3], bad_input, bad_target;
        float value;
        dia_status status;
        const char *words;
    } cases[] = {
        {{1, 0, 3}, 2, 8, NAN, DIA_ERROR_NUMERIC, "rank 2: input \"x\" holds a NaN or an infinity; node \"first\""},
        {{2, 3, 0}, 8, 3, NAN, DIA_ERROR_NUMERIC, "rank 1: output \"y\": the loss is not finite"},
        {{2, -1, 3}, 8, 8, 0, DIA_ERROR_SHAPE, "rank 1: output \"y\": its tensor: shape [-1, 8]"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rig *self = new_rig("cpu", NARROW);
        set_shards(self, cases[i].shards[0], cases[i].shards[1], cases[i].shards[2]);
        self->x[cases[i].bad_input * SAMPLE] = self->y[cases[i].bad_target * NARROW] = cases[i].value;
        run_ranks(3, take_steps, self);
        assert_all_refused(self, 3, cases[i].status, cases[i].words);
        for (int rank = 0; rank < 3; rank++)
            assert_true(distance(&self->slots[rank], &self->slots[ALONE]) == 0);
        free_rig(self);
    }
}

static void step_with_one_frozen(dia_ranks *ranks, void *context) {
    slot *own = open_slot(context, ranks);
    require(dia_trainer_freeze(own->trainer, "hidden", dia_ranks_index(ranks) == 2, NULL) == DIA_OK);
    take_step(context, own, ranks, 0);
    close_slot(own);
}

static void step_with_one_faster(dia_ranks *ranks, void *context) {
    slot *own = open_slot(context, ranks);
    require(dia_optimizer_set_rate(own->optimizer, dia_ranks_index(ranks) == 2 ? 1 : 0.1, NULL) == DIA_OK);
    take_step(context, own, ranks, 0);
    close_slot(own);
}

static void step_with_one_weighted(dia_ranks *ranks, void *context) {
    slot *own = open_slot(context, ranks);
    dia_loss_sum *sum = dia_loss_sum_new(NULL);
    dia_loss_options loss;
    dia_loss_options_init(&loss, sizeof loss, DIA_LOSS_MSE);
    loss.sum = sum;
    require(dia_loss_sum_add_text(sum, 1, dia_ranks_index(ranks) == 1 ? "mse+2*l1" : "mse+l1", NULL, NULL) == DIA_OK);
    require(dia_trainer_set_loss(own->trainer, &loss, NULL) == DIA_OK);
    take_step(context, own, ranks, 0);
    close_slot(own);
    dia_loss_sum_free(sum);
}

static void ranks_that_differ_are_refused(void **state) {
    (void)state;
    rig *self = new_rig("cpu", NARROW);
    set_shards(self, 2, 2, 2);
    run_ranks(3, step_with_one_frozen, self);
    assert_all_refused(self, 3, DIA_ERROR_ARGUMENT, "ranks 0 and 2 are out of step");
    run_ranks(3, step_with_one_faster, self);
    assert_all_refused(self, 3, DIA_ERROR_ARGUMENT, "rank 2: its loss, seed or optimiser is not the same");
    run_ranks(3, step_with_one_weighted, self);
    assert_all_refused(self, 3, DIA_ERROR_ARGUMENT, "rank 1: its loss, seed or optimiser is not the same");
    assert_int_equal(dia_model_reinitialize(self->slots[1].model, 1, NULL), DIA_OK);
    run_ranks(3, take_steps, self);
    assert_all_refused(self, 3, DIA_ERROR_ARGUMENT, "rank 1: its model is not the same");
    free_rig(self);
}

enum { EXAMPLES = 17, HELD_OUT = 4, BATCH = 5, EPOCHS = 2 };

static dia_tensor *read_input(void *user, int64_t index, dia_error *error) {
    ((slot *)user)->reads++;
    dia_tensor *example = dia_tensor_new(DIA_F32, 3, (int64_t[]){INPUT_CHANNELS, SIDE, SIDE}, error);
    fill_random(example->data, SAMPLE, (uint64_t)index + 1, -1, 1);
    return example;
}

static dia_tensor *read_label(void *user, int64_t index, dia_error *error) {
    (void)user;
    dia_tensor *label = dia_tensor_new(DIA_I64, 0, NULL, error);
    *(int64_t *)label->data = index % NARROW;
    return label;
}

static bool keep_report(void *user, const dia_loop_report *report) {
    ((slot *)user)->report = *report;
    return true;
}

/* Goes on from the rig's checkpoint if it has one, and writes it otherwise. */
static void run_loop(dia_ranks *ranks, void *context) {
    rig *self = context;
    slot *own = open_slot(self, ranks);
    dia_dataset_options options;
    dia_dataset_options_init(&options, sizeof options);
    options.loss = self->options.loss;
    options.validation_count = HELD_OUT;
    options.cache_bytes = self->failing_request ? 5000 : 0;
    options.ranks = ranks;
    dia_dataset *data = dia_dataset_new(own->model, EXAMPLES, &options, NULL);
    dia_source inputs = {sizeof inputs, DIA_SOURCE_TENSOR, read_input, .user = own};
    dia_source labels = {sizeof labels, DIA_SOURCE_TENSOR, read_label};
    require(!dia_dataset_add_input(data, NULL, &inputs, NULL) && !dia_dataset_add_target(data, NULL, &labels, NULL));
    if (self->failing_request && dia_ranks_index(ranks) == 2)
        own->counts.failing_request = own->counts.requests + self->failing_request;
    bool resumes = ranks && self->path;
    dia_loop_options loop = {sizeof loop, !ranks && self->path ? 1 : EPOCHS, BATCH, keep_report, own, true};
    own->status = dia_dataset_prepare(data, NULL, NULL, &own->error);
    if (own->status == DIA_OK && resumes)
        own->status = dia_trainer_load(own->trainer, dia_ranks_index(ranks) ? "absent" : self->path, &own->error);
    if (own->status == DIA_OK)
        own->status = dia_trainer_run_epochs(own->trainer, data, &loop, &own->error);
    require(resumes || !self->path || dia_trainer_save(own->trainer, self->path, NULL) == DIA_OK);
    dia_dataset_free(data);
    close_slot(own);
}

static rig *new_loop_rig(const char *path) {
    static dia_loss_options loss;
    dia_loss_options_init(&loss, sizeof loss, DIA_LOSS_CROSS_ENTROPY);
    rig *self = new_rig("cpu", NARROW);
    self->options.loss = &loss;
    self->path = path;
    return self;
}

static void the_loop_is_shared_out(void **state) {
    (void)state;
    rig *self = new_loop_rig(NULL);
    run_ranks(MOST_RANKS, run_loop, self);
    run_loop(NULL, self);
    assert_all_alike(self, MOST_RANKS);
    const slot *alone = &self->slots[ALONE];
    assert_true(distance(self->slots, alone) < 1e-5);
    int reads = 0;
    for (const slot *own = self->slots; own < alone; own++) {
        assert_true(fabs(own->report.loss - alone->report.loss) < 1e-5);
        assert_true(fabs(own->report.validation_loss - alone->report.validation_loss) < 1e-5);
        assert_true(own->report.metric == alone->report.metric);
        assert_true(own->reads < alone->reads / 2);
        reads += own->reads;
    }
    /* Scoring reads for the loss and for the metric, and fitting the statistics reads what training does. */
    assert_int_equal(reads, MOST_RANKS + EXAMPLES + (1 + EPOCHS) * 2 * HELD_OUT + EPOCHS * 2 * (EXAMPLES - HELD_OUT));
    free_rig(self);
}

static void a_checkpoint_resumes_on_ranks_of_which_any_allocation_may_fail(void **state) {
    (void)state;
    char path[] = P_tmpdir "/diabolo-checkpoint-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    rig *unbroken = new_loop_rig(NULL), *first_half = new_loop_rig(path);
    run_loop(NULL, unbroken);
    run_loop(NULL, first_half);
    free_rig(first_half);
    long failures = 0;
    for (bool has_failed = true; has_failed; failures++) {
        rig *self = new_loop_rig(path);
        self->failing_request = failures + 1;
        run_ranks(3, run_loop, self);
        if ((has_failed = self->slots[2].counts.requests >= self->slots[2].counts.failing_request)) {
            assert_all_refused(self, 3, DIA_ERROR_MEMORY, "rank 2: ");
            assert_true(distance(self->slots, &self->slots[2]) == 0);
        } else {
            assert_all_alike(self, 3);
            assert_true(distance(self->slots, &unbroken->slots[ALONE]) < 1e-5);
        }
        free_rig(self);
    }
    assert_true(failures > 50);
    free_rig(unbroken);
    assert_int_equal(unlink(path), 0);
}

static void merging_moments_keeps_the_variance_beside_a_large_mean(void **state) {
    (void)state;
    double merged[] = {0, NAN, NAN};
    const double parts[][3] = {{1, 1e9, 0}, {0, NAN, NAN}, {3, 1e9 + 4, 8}};
    for (int i = 0; i < 3; i++)
        dia_merge_moments(parts[i], merged, 1);
    assert_true(merged[0] == 4 && merged[1] == 1e9 + 3 && merged[2] == 20);
}

static dia_status fail_to_reduce(void *user, double *values, size_t count, dia_combination how, dia_error *error) {
    (void)user, (void)values, (void)count, (void)how;
    snprintf(error->message, sizeof error->message, "the cable is out");
    return DIA_ERROR_IO;
}

static void bad_transports_are_reported(void **state) {
    (void)state;
    dia_error error;
    dia_transport transport;
    dia_transport_init(&transport, sizeof transport);
    assert_null(dia_ranks_new(&transport, &error));
    assert_non_null(strstr(error.message, "a transport needs"));
    transport = (dia_transport){sizeof transport,   2, 2, NULL, fail_to_reduce, broadcast_threads, start_thread_sum,
                                advance_thread_sums};
    assert_null(dia_ranks_new(&transport, &error));
    assert_non_null(strstr(error.message, "there is no rank 2 among 2"));
    transport.index = 0;
    dia_ranks *ranks = dia_ranks_new(&transport, &error);
    assert_refused(dia_ranks_reduce(ranks, (double[4]){0}, 4, DIA_COMBINE_MOMENTS, &error), DIA_ERROR_ARGUMENT,
                   "triples");
    assert_refused(dia_ranks_broadcast(ranks, &transport, 1, 2, &error), DIA_ERROR_ARGUMENT, "a root from 0 to 1");
    rig *self = new_rig("cpu", NARROW);
    set_shards(self, 2, 2, 0);
    take_steps(ranks, self);
    assert_all_refused(self, 1, DIA_ERROR_IO, "the ranks have lost touch: the cable is out");
    free_rig(self);
    dia_ranks_free(ranks);
}

int main(void) {
    alarm(600); /* Ranks that wait for each other fail the test, and do not stall it. */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merging_moments_keeps_the_variance_beside_a_large_mean),
        cmocka_unit_test(shards_of_one_three_and_none_have_the_statistics_of_four),
        cmocka_unit_test(any_shards_train_the_model_of_the_whole_batch),
        cmocka_unit_test(ranks_that_split_their_shards_train_the_same_model),
        cmocka_unit_test(a_batch_of_one_among_the_ranks_uses_stored_statistics),
        cmocka_unit_test(local_statistics_differ_but_all_ranks_keep_one_model),
        cmocka_unit_test(a_failure_on_one_rank_reaches_all_and_changes_nothing),
        cmocka_unit_test(ranks_that_differ_are_refused),
        cmocka_unit_test(the_loop_is_shared_out),
        cmocka_unit_test(a_checkpoint_resumes_on_ranks_of_which_any_allocation_may_fail),
        cmocka_unit_test(bad_transports_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
