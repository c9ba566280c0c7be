#ifndef DIA_QUANTISE_JOB_H
#define DIA_QUANTISE_JOB_H

/* What the steps of dia_quantise() share. Their `error` is never NULL. */

#include "quantise/calibration.h"
#include "quantise/network.h"

#include <diabolo/session.h>

/* Activations are uint8 with a zero point, and weights are int8 without. */
enum { DIA_TOP_ACTIVATION = 255, DIA_TOP_WEIGHT = 127 };

enum { DIA_PEAKS = 3 };

/* A tensor that layers read. */
typedef struct dia_activation {
    char *name;
    bool is_spatial; /* convolutions read it, so its channels are on axis 1 and not last */
    int64_t channels;
    struct dia_channel {
        float low, high;
        double sum, squares, nonzeros;
        float reach[2]; /* the largest magnitude in each half of the examples */
    } * statistics;
    double count; /* of the elements seen in each channel */

    struct dia_activation *leader; /* one whose scale it shares, or NULL */
    float low, high;
    double *histogram;         /* of the values other than 0, from `low` to `high` */
    float peaks[2][DIA_PEAKS]; /* below and above 0: the magnitudes that the furthest samples reach, in falling order */
    float scale;
    uint8_t zero;
} dia_activation;

/* A node that multiplies by a layer's weights. */
typedef struct dia_layer_use {
    dia_file_node *node;
    struct dia_layer *layer;
    dia_activation *input;
    char *result;    /* after the bias, which for a MatMul is an Add of its own */
    dia_tensor bias; /* without data if it has none */
    char *bias_name, *stored_bias_name;
    float *corrected_bias; /* which makes up for the mean error of the int8 weights */
} dia_layer_use;

/* Weights are seen as [groups, rows, channels, taps]. A row gives one channel of the result, and its columns are its
 * channels and taps. */
typedef struct dia_layer {
    const char *name, *op;
    dia_layer_use **uses; /* none for a table, which is any other large constant */
    int use_count;
    bool is_convolution, is_shared;

    dia_tensor weights; /* float32 */
    char *weight_name, *stored_name;
    int64_t groups, rows, channels, taps;
    int64_t group_step, row_step, channel_step;
    int axis;                 /* along which the scale varies */
    bool groups_share_scales; /* that axis holds the rows of one group */

    double cost; /* of a sample, in floating-point operations or their like */
    struct dia_patch_moments *moments;
    int8_t *levels; /* laid out as the weights */
    float *scales;

    bool is_integer, is_kept_float;
    dia_dtype weight_type;
    double damage;      /* the noise that it alone adds to the outputs, over their variance; or NaN */
    double work, price; /* its share of all the costs, and what keeping it in float counts as */
} dia_layer;

typedef struct dia_sample_list {
    const dia_sample **items;
    int count;
} dia_sample_list;

typedef struct dia_trial_model {
    dia_model *model;
    dia_session *session;
} dia_trial_model;

typedef struct dia_quantising {
    dia_calibration *calibration;
    dia_quantise_options options;
    dia_model_options model_options; /* for the models that are tried */
    dia_network net;                 /* in float32; the rest lives in its arena */
    dia_trial_model original;        /* the caller's model with those options, once it is needed */
    int64_t float_bytes;
    dia_sample_list training, held_out;
    double cost; /* of one run */

    dia_layer **layers;
    dia_activation **activations;
    int layer_count, activation_count;
    dia_map uses_by_output, activations_by_name;

    char **judged; /* the values by which the damage is measured */
    size_t judged_count;
    double progress_start, progress_span; /* of the step at hand, within 0 to 1 */
} dia_quantising;

static inline int64_t dia_columns_of(const dia_layer *layer) {
    return layer->channels * layer->taps;
}

static inline int64_t dia_outputs_of(const dia_layer *layer) {
    return layer->groups * layer->rows;
}

/* Where the weights of an output begin, and how far from there a column lies. */
static inline int64_t dia_row_start(const dia_layer *layer, int64_t output) {
    return output / layer->rows * layer->group_step + output % layer->rows * layer->row_step;
}

static inline int64_t dia_column_offset(const dia_layer *layer, int64_t column) {
    return layer->taps == 1 ? column * layer->channel_step
                            : column / layer->taps * layer->channel_step + column % layer->taps;
}

static inline float *dia_scale_of(const dia_layer *layer, int64_t output) {
    return &layer->scales[layer->groups_share_scales ? output % layer->rows : output];
}

/* NULL unless the node is a layer's. */
static inline dia_layer_use *dia_use_at(const dia_quantising *job, const dia_file_node *node) {
    return dia_map_get(&job->uses_by_output, node->output[0], strlen(node->output[0]));
}

static inline dia_activation *dia_activation_named(const dia_quantising *job, const char *name) {
    return dia_map_get(&job->activations_by_name, name, strlen(name));
}

static inline dia_activation *dia_leader_among(dia_activation *activation) {
    while (activation->leader)
        activation = activation->leader;
    return activation;
}

/* trial.c: running forks of the network. */

/* Loads a file, and frees it. NULL is a failure that `error` holds already. The caller closes the trial in any case. */
dia_status dia_load_trial(const dia_quantising *job, dia_tensor *file, dia_trial_model *trial, dia_error *error);

/* The same for a fork, which it closes. */
dia_status dia_open_trial(const dia_quantising *job, dia_network *fork, dia_trial_model *trial, dia_error *error);

/* The float network, with these values for its outputs. */
dia_status dia_open_probe(const dia_quantising *job, char *const *names, size_t count, dia_trial_model *trial,
                          dia_error *error);
dia_status dia_run_trial(const dia_trial_model *trial, const dia_sample *sample, dia_error *error);
void dia_close_trial(dia_trial_model *trial);

/* The first part of each comes before all other parts, in the order of the digests. */
int64_t dia_examples_among(dia_sample_list samples);

/* The first samples of a list: as many as `budget` operations pay for, within these bounds. */
dia_sample_list dia_affordable(const dia_quantising *job, dia_sample_list list, double budget, int fewest, int most);

/* Fails if the caller cancels. */
dia_status dia_report_progress(const dia_quantising *job, double done, double total, dia_error *error);

/* constants.c: gives a `value` to each computed constant that a layer may take in. */
dia_status dia_evaluate_constants(dia_quantising *job, dia_error *error);

/* layers.c: finds the layers, and folds into each the BatchNorm, scales and shifts that follow it. */
dia_status dia_find_layers(dia_quantising *job, dia_error *error);
void dia_name_activation(dia_quantising *job, char *name, dia_activation *activation);
void dia_scale_output(const dia_layer_use *use, int64_t output, double factor);

/* observe.c */

/* The samples that both of these look at. */
dia_sample_list dia_observed_samples(const dia_quantising *job);

/* Finds the costs, and the statistics of each channel. */
dia_status dia_observe_channels(dia_quantising *job, dia_error *error);

/* Fills the histograms, the peaks and the moments of the patches. */
dia_status dia_observe_values(dia_quantising *job, dia_error *error);

/* equalise.c: moves differences between an activation's channels into the weights, where that lessens the error. */
dia_status dia_equalise(dia_quantising *job, dia_error *error);

/* placement.c */

/* Gives one scale to the activations that only moves such as MaxPool and Concat divide. */
dia_status dia_share_scales(dia_quantising *job, dia_error *error);

/* Marks the wires of which only the 8-bit form is read, for the layers as they are now. */
void dia_find_narrow_wires(const dia_quantising *job);

/* After that, whether a node of the float network is to read the 8-bit form of an input. */
bool dia_reads_narrow(const dia_quantising *job, const dia_file_node *node, size_t input);

/* ranges.c */
enum { DIA_HISTOGRAM_BINS = 2048 };
dia_status dia_choose_ranges(dia_quantising *job, dia_error *error);

/* patches.c: the first and second moments of what a layer's rows are multiplied by. The second are kept only between
 * the columns of one block. */

enum { DIA_STRIP = 8, DIA_WIDEST_BLOCK = 144 };

typedef struct dia_patch_moments {
    int64_t width, blocks; /* a multiple of DIA_STRIP, and how many a group has */
    float *sums;           /* [groups, blocks, width] */
    float *products;       /* [groups, blocks, width, width], of which the lower triangles count */
    int64_t count, per_sample;
    int64_t *offsets; /* room for [per_sample, taps] */
} dia_patch_moments;

void dia_start_moments(dia_quantising *job, dia_layer *layer, int samples);
void dia_add_patches(const dia_layer_use *use, const dia_tensor *input, uint64_t seed);
double dia_cost_of_use(const dia_layer_use *use, const dia_tensor *input);

/* y += a x, over `count` elements and on to the end of their last strip. */
static inline void dia_add_multiple(float *restrict y, float a, const float *restrict x, int64_t count) {
    for (int64_t i = 0; i < count; i += DIA_STRIP)
        for (int k = 0; k < DIA_STRIP; k++)
            y[i + k] += a * x[i + k];
}

/* rounding.c */

/* Finds each layer's scales, levels and corrected biases. */
dia_status dia_round_weights(dia_quantising *job, dia_error *error);

/* The level nearest to `wanted` that a column may have, given the others of its row. */
int8_t dia_allowed_level(const dia_layer *layer, const int8_t *row, int64_t column, float wanted);

/* write.c */

/* Forks the network, with the layers as they are now. */
void dia_write_quantised(const dia_quantising *job, dia_network *fork);

/* Whether the bias is stored as int32, and then those integers. */
bool dia_has_integer_bias(const dia_layer_use *use);
void dia_round_bias(const dia_layer_use *use, int32_t *levels);

/* compare.c */

/* Sums over the samples, for one output. It starts zeroed. */
typedef struct dia_difference {
    double noise, sum, squares, count;
    double largest_error, largest_value;
    double choices, same_choices;
    int64_t reshaped;
} dia_difference;

dia_status dia_find_judged(dia_quantising *job, dia_error *error);
void dia_add_difference(dia_difference *difference, const dia_tensor *wanted, const dia_tensor *found);
double dia_variance_of(const dia_difference *difference);

/* The noise over the variance, as a mean over outputs. */
double dia_relative_noise(const dia_difference *differences, size_t count);

/* Sets a difference for each output of the model itself, from the layers as they are now on the held-out samples. */
dia_status dia_compare_held_out(dia_quantising *job, dia_difference *differences, dia_error *error);
dia_sample_list dia_compared_samples(const dia_quantising *job);

/* choose.c: decides which layers stay in float, and how their weights are stored. */
dia_status dia_mark_kept_layers(dia_quantising *job, dia_error *error);
dia_status dia_choose_layers(dia_quantising *job, dia_error *error);

/* tune.c: leaves the layers with the best weights, also if it fails. `best` comes as a copy of `untuned`. */
dia_status dia_tune(dia_quantising *job, const dia_difference *untuned, dia_difference *best, int64_t *best_epoch,
                    dia_error *error);

#endif
