/* The int8 weights and their biases learn to give the float network's values, by Adam on straight-through gradients.
 * Scales differ by orders of magnitude between channels, so the rates are in levels, and not the trainer's own. */

#include "base/random.h"
#include "quantise/job.h"
#include "tensor/view.h"

#include <diabolo/train.h>
#include <math.h>

enum { BATCH = 4 };

static const float BETA1 = 0.9F, BETA2 = 0.999F;

/* A weight's step is this many levels over the root of the number of steps, so noise alone seldom changes a level. */
static const double WANDERING = 0.25;

/* A bias's step is at most this much of what one level of the input does to its output. Many biases that move in step
 * would overshoot, so together they may promise only this share of the loss. */
static const double BIAS_RATE = 0.03, LOSS_SHARE = 0.1;

/* A layer's levels or a use's bias. */
typedef struct learner {
    dia_layer *layer;
    dia_layer_use *use; /* NULL for the levels */
    int64_t count;
    float *first, *second; /* Adam's moments */
    float *values;         /* the levels before rounding, or the size of each bias's step */
    void *best;
} learner;

typedef struct tuner {
    dia_quantising *job;
    dia_trial_model teacher, student;
    dia_trainer *trainer;
    learner *learners;
    int learner_count;
    float *scratch; /* as large as any learner */
    dia_named_tensor *inputs, *seeds;
    dia_difference *judged, *outputs;
    int64_t steps, total_steps;
    double loss; /* of the batch so far */
} tuner;

static void *state_of(const learner *own, size_t *bytes) {
    *bytes = (size_t)own->count * (own->use ? sizeof(float) : sizeof(int8_t));
    return own->use ? (void *)own->use->corrected_bias : own->layer->levels;
}

static void copy_best(const tuner *self, bool restores) {
    for (const learner *own = self->learners; own < self->learners + self->learner_count; own++) {
        size_t bytes;
        void *state = state_of(own, &bytes);
        memcpy(restores ? state : own->best, restores ? own->best : state, bytes);
    }
}

static float bias_step(const dia_layer_use *use, int64_t output) {
    const dia_layer *layer = use->layer;
    const float *row = (const float *)layer->weights.data + dia_row_start(layer, output);
    double squares = 0;
    for (int64_t j = 0; j < dia_columns_of(layer); j++)
        squares += (double)row[dia_column_offset(layer, j)] * row[dia_column_offset(layer, j)];
    return dia_leader_among(use->input)->scale * (float)sqrt(squares);
}

static void add_learner(tuner *self, dia_layer *layer, dia_layer_use *use) {
    dia_network *net = &self->job->net;
    learner own = {layer, use, dia_tensor_count(use ? &use->bias : &layer->weights)};
    size_t bytes;
    state_of(&own, &bytes);
    own.first = DIA_NETWORK_NEW(net, float, own.count);
    own.second = DIA_NETWORK_NEW(net, float, own.count);
    own.best = DIA_NETWORK_NEW(net, char, bytes);
    own.values = DIA_NETWORK_NEW(net, float, own.count);
    for (int64_t i = 0; own.values && i < own.count; i++)
        own.values[i] = use ? bias_step(use, i) : (float)layer->levels[i];
    DIA_NETWORK_APPEND(net, self->learners, self->learner_count, own);
}

static dia_status set_up(tuner *self, dia_error *error) {
    dia_quantising *job = self->job;
    dia_network *net = &job->net, fork;
    int64_t most = 0;
    for (int i = 0; i < job->layer_count; i++) {
        dia_layer *layer = job->layers[i];
        if (layer->weight_type != DIA_I8 || !layer->use_count)
            continue;
        add_learner(self, layer, NULL);
        for (int k = 0; k < layer->use_count; k++)
            if (layer->uses[k]->bias.data)
                add_learner(self, layer, layer->uses[k]);
        most = dia_max(most, dia_tensor_count(&layer->weights));
    }
    self->scratch = DIA_NETWORK_NEW(net, float, most);
    self->inputs = DIA_NETWORK_NEW(net, dia_named_tensor, job->calibration->input_count);
    self->seeds = DIA_NETWORK_NEW(net, dia_named_tensor, job->judged_count);
    self->judged = DIA_NETWORK_NEW(net, dia_difference, job->judged_count);
    self->outputs = DIA_NETWORK_NEW(net, dia_difference, net->graph->n_output);
    DIA_TRY(dia_network_status(net, error));
    copy_best(self, false);
    DIA_TRY(dia_open_probe(job, job->judged, job->judged_count, &self->teacher, error));
    dia_write_quantised(job, &fork);
    dia_set_outputs(&fork, job->judged, job->judged_count);
    DIA_TRY(dia_open_trial(job, &fork, &self->student, error));
    dia_trainer_options options;
    dia_trainer_options_init(&options, sizeof options);
    options.keep_modes = true;
    return (self->trainer = dia_trainer_new(self->student.model, NULL, &options, error)) ? DIA_OK : error->code;
}

/* The gradient of each judged value's mean square error over its variance. */
static dia_status pass_back(tuner *self, dia_tape *tape, dia_arena *arena, dia_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < self->job->judged_count; i++) {
        const dia_tensor *wanted = dia_session_output(self->teacher.session, i), *found = dia_tape_output(tape, i);
        if (wanted->dtype != DIA_F32 || !dia_same_shape(wanted, found))
            continue;
        dia_add_difference(&self->judged[i], wanted, found);
        int64_t elements = dia_tensor_count(wanted);
        float *seed = DIA_NEW(arena, float, elements);
        if (!seed)
            return dia_fail_memory(error);
        float factor = (float)(1 / dia_variance_of(&self->judged[i]) / (double)elements);
        for (int64_t k = 0; k < elements; k++) {
            float difference = ((const float *)found->data)[k] - ((const float *)wanted->data)[k];
            seed[k] = isfinite(difference) ? factor * difference : 0;
            self->loss += (double)seed[k] * seed[k] / factor / 2;
        }
        self->seeds[count++] =
            (dia_named_tensor){self->job->judged[i], dia_tensor_dense(DIA_F32, wanted->rank, wanted->shape, seed)};
    }
    return count ? dia_tape_backward(tape, self->seeds, count, error) : DIA_OK;
}

static dia_status add_gradients(tuner *self, const dia_sample *sample, dia_error *error) {
    size_t count = (size_t)self->job->calibration->input_count;
    for (size_t i = 0; i < count; i++)
        self->inputs[i] = (dia_named_tensor){NULL, sample->inputs[i]};
    DIA_TRY(dia_run_trial(&self->teacher, sample, error));
    dia_tape *tape = dia_trainer_forward(self->trainer, self->inputs, count, DIA_GRADIENT_VARIABLES, error);
    dia_arena arena = dia_arena_make(self->job->model_options.allocator);
    dia_status status = tape ? pass_back(self, tape, &arena, error) : error->code;
    dia_arena_clear(&arena);
    dia_tape_free(tape);
    return status;
}

static void update_moments(const learner *own, const float *gradients) {
    for (int64_t i = 0; i < own->count; i++) {
        own->first[i] += (1 - BETA1) * (gradients[i] - own->first[i]);
        own->second[i] += (1 - BETA2) * (gradients[i] * gradients[i] - own->second[i]);
    }
}

static float direction(const learner *own, int64_t i) {
    return own->second[i] > 0 ? -own->first[i] / sqrtf(own->second[i]) : 0;
}

static void move_levels(const learner *own, float rate) {
    const dia_layer *layer = own->layer;
    for (int64_t o = 0; o < dia_outputs_of(layer); o++)
        for (int64_t c = 0, start = dia_row_start(layer, o); c < layer->channels; c++)
            for (int64_t tap = 0, at = start + c * layer->channel_step; tap < layer->taps; tap++, at++) {
                float value = own->values[at] += rate * direction(own, at);
                if (fabsf(value - (float)layer->levels[at]) > 0.5F)
                    layer->levels[at] = dia_allowed_level(layer, layer->levels + start, c * layer->taps + tap, value);
            }
}

/* NULL for a layer that no judged value needs. `values` becomes floats of its shape. */
static const dia_value *variable_of(const tuner *self, const learner *own, dia_tensor *values) {
    const dia_layer_use *use = own->use;
    const char *name = !use                        ? own->layer->stored_name
                       : dia_has_integer_bias(use) ? use->stored_bias_name
                                                   : use->bias_name;
    *values = use ? use->bias : own->layer->weights;
    values->data = self->scratch;
    dia_value *variable;
    return dia_find_variable(self->student.model, name, values, &variable, NULL) == DIA_OK ? variable : NULL;
}

/* Also finds by how much a whole step of all the biases promises to lower the loss. */
static dia_status read_gradients(const tuner *self, double *promise, dia_error *error) {
    for (const learner *own = self->learners; own < self->learners + self->learner_count; own++) {
        dia_tensor gradients;
        const dia_value *variable = variable_of(self, own, &gradients);
        if (!variable)
            continue;
        DIA_TRY(dia_trainer_read_gradient(self->trainer, variable->name, &gradients, error));
        update_moments(own, gradients.data);
        for (int64_t o = 0; own->use && o < own->count; o++)
            *promise -= (double)own->first[o] * own->values[o] * direction(own, o);
    }
    return DIA_OK;
}

static dia_status move(const tuner *self, const learner *own, float rate, dia_error *error) {
    dia_tensor values;
    const dia_value *variable = variable_of(self, own, &values);
    if (!variable)
        return DIA_OK;
    if (!own->use)
        move_levels(own, rate);
    for (int64_t o = 0; own->use && o < own->count; o++)
        own->use->corrected_bias[o] += rate * own->values[o] * direction(own, o);
    values.dtype = variable->tensor.dtype;
    if (values.dtype == DIA_I32)
        dia_round_bias(own->use, values.data);
    else
        values.data = state_of(own, &(size_t){0});
    return dia_model_write_variable(self->student.model, variable->name, &values, error);
}

/* Both rates fall along half a cosine. */
static dia_status step(tuner *self, dia_error *error) {
    double t = (double)++self->steps, total = (double)self->total_steps, promise = 0;
    DIA_TRY(read_gradients(self, &promise, error));
    double first = 1 - pow(BETA1, t), unbiasing = sqrt(1 - pow(BETA2, t)) / first;
    double rate = unbiasing * (1 + cos(M_PI * (t - 1) / total)) / 2;
    double bias_rate = fmin(BIAS_RATE, LOSS_SHARE * self->loss / (promise * unbiasing / first));
    for (const learner *own = self->learners; own < self->learners + self->learner_count; own++)
        DIA_TRY(move(self, own, (float)(rate * (own->use ? bias_rate : WANDERING / sqrt(total))), error));
    dia_trainer_clear_gradients(self->trainer);
    self->loss = 0;
    return dia_report_progress(self->job, t, total, error);
}

static dia_status run_epoch(tuner *self, int64_t epoch, dia_error *error) {
    dia_sample_list samples = self->job->training;
    dia_random_key key = dia_random_seed((uint64_t)epoch);
    for (int s = 0; s < samples.count; s++) {
        int other = s + (int)(dia_random_bits(key, (uint64_t)s) % (uint64_t)(samples.count - s));
        const dia_sample *sample = samples.items[other];
        samples.items[other] = samples.items[s];
        DIA_TRY(add_gradients(self, samples.items[s] = sample, error));
        if ((s + 1) % BATCH == 0 || s + 1 == samples.count)
            DIA_TRY(step(self, error));
    }
    return DIA_OK;
}

/* An epoch's weights are the best if they are nearer in all, and further on no output than the untuned. */
static dia_status run_epochs(tuner *self, const dia_difference *untuned, dia_difference *best, int64_t *best_epoch,
                             dia_error *error) {
    dia_quantising *job = self->job;
    size_t count = job->net.graph->n_output;
    self->total_steps = dia_saturating_mul(job->options.epochs, dia_ceil_div(job->training.count, BATCH));
    for (int64_t epoch = 1; self->learner_count && epoch <= job->options.epochs; epoch++) {
        DIA_TRY(run_epoch(self, epoch, error));
        DIA_TRY(dia_compare_held_out(job, self->outputs, error));
        bool is_better = dia_relative_noise(self->outputs, count) < dia_relative_noise(best, count);
        for (size_t i = 0; i < count; i++)
            is_better &=
                self->outputs[i].noise <= untuned[i].noise && self->outputs[i].same_choices >= untuned[i].same_choices;
        if (is_better) {
            copy_best(self, false);
            memcpy(best, self->outputs, count * sizeof *best);
            *best_epoch = epoch;
        }
    }
    return DIA_OK;
}

dia_status dia_tune(dia_quantising *job, const dia_difference *untuned, dia_difference *best, int64_t *best_epoch,
                    dia_error *error) {
    tuner self = {job};
    dia_status status = set_up(&self, error);
    if (status == DIA_OK)
        status = run_epochs(&self, untuned, best, best_epoch, error);
    if (job->net.status == DIA_OK)
        copy_best(&self, true);
    dia_trainer_free(self.trainer);
    dia_close_trial(&self.student);
    dia_close_trial(&self.teacher);
    return status;
}
