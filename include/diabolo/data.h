/** @file
 * Data sets, which stream examples from callbacks into a model's batches.
 *
 * Make a data set, add its inputs and targets, prepare it, and give it to dia_trainer_run_epochs().
 * Order, crops, flips and noise are functions of the seed, the epoch and the example alone.
 */
#ifndef DIABOLO_DATA_H
#define DIABOLO_DATA_H

#include <diabolo/image.h>
#include <diabolo/loop.h>
#include <diabolo/train.h>

/** One thread at a time uses a data set. It reads examples on all the model's threads. */
typedef struct dia_dataset dia_dataset;

typedef enum dia_source_kind {
    /** Values or labels, of one shape and without a batch axis. No example of a data set that has
     * such a target is cropped or flipped. */
    DIA_SOURCE_TENSOR = 1,
    /** Pictures. An input follows the picture options, and a target is `(pixel - out_offset) / out_scale`. */
    DIA_SOURCE_PICTURE = 2,
    /** Grey pictures of class numbers. For one or two classes they may also run from black to white:
     * the greys between are probabilities for one, and go to the nearer end for two. */
    DIA_SOURCE_MASK = 3
} dia_source_kind;

/** Where one input or target comes from. Fill it with dia_source_init() first. */
typedef struct dia_source {
    size_t size;
    dia_source_kind kind;
    /** Gives the example, made by dia_tensor_new(), to the data set; or fills `error` and returns NULL.
     * Several threads call it at once. For a target, NULL stands for the first input picture, not degraded. */
    dia_tensor *(*read)(void *user, int64_t index, dia_error *error);
    /** Writes what messages call the example, such as its file's name. Default: NULL, for its number. */
    void (*describe)(void *user, int64_t index, char *text, size_t size);
    void *user;
} dia_source;

typedef enum dia_degradation {
    DIA_DEGRADE_NONE = 0,
    DIA_DEGRADE_NOISE = 1, /**< Gaussian, clipped to the range of pixels. */
    /** Bicubic, by the model's enlargement. For a model that has none, to half the size and back. */
    DIA_DEGRADE_DOWNSCALE = 2
} dia_degradation;

/** Fill it with dia_dataset_options_init() first. */
typedef struct dia_dataset_options {
    size_t size;
    /** Copied. Pictures are cropped where dia_image_session would tile them or pad them for a free size,
     * and otherwise fitted as there. Default: NULL, for what the model records. */
    const dia_image_options *image;
    const dia_loss_options *loss; /**< The trainer's, to check targets and choose the metric. Default: NULL, for MSE. */
    uint64_t seed;                /**< Default: 0. */
    int64_t validation_count;     /**< Examples to hold out of training. Default: 0. */
    int64_t repeats;              /**< Times that an epoch visits each example. Default: 1. */
    int64_t crop[2];              /**< Height and width of the model's input. Default: DIA_FREE, to choose. */
    size_t cache_bytes;           /**< For examples that need not be read again. Default: 32 MiB. */
    double noise;                 /**< The deviation of DIA_DEGRADE_NOISE, in levels of 255. Default: 25. */
    dia_degradation degradation;  /**< Of the first input picture. Default: none. */
    bool flip[2];                 /**< Top to bottom, and left to right, at random. Default: only the second. */
    bool shuffle;                 /**< Default: true. */
    bool hold_out_last;           /**< Validate on the last examples. Default: false, for some drawn by the seed. */
    /** They outlive the data set, and share the work of preparing it. Default: NULL, for none. */
    dia_ranks *ranks;
} dia_dataset_options;

/** What validation measures on the first target. More is better. */
typedef enum dia_metric {
    DIA_METRIC_PSNR = 1,    /**< In decibels. The peak is white for pictures, and 1 for tensors. */
    DIA_METRIC_IOU = 2,     /**< Of class 1 if there are two, and otherwise the mean over the classes that occur. */
    DIA_METRIC_ACCURACY = 3 /**< The share of examples whose best class is right. */
} dia_metric;

typedef enum dia_split {
    DIA_SPLIT_TRAINING = 0,
    DIA_SPLIT_VALIDATION = 1 /**< Never flipped, and the same in each epoch. Crops lie on a grid over each picture. */
} dia_split;

typedef struct dia_dataset_info {
    int64_t samples[2]; /**< In an epoch, for each dia_split. */
    int64_t window[2];  /**< Height and width of the first input picture in a batch, or 0. */
    int64_t classes;    /**< Channels of the first target's output, if the loss is about classes; or 0. */
    uint64_t digest;    /**< Of the content of all examples. */
    dia_metric metric;  /**< Fits the first target. */
    bool is_cropped;    /**< The window is a part of a picture, and not the whole resized. */
} dia_dataset_info;

/** Dense tensors, as a trainer takes them. */
typedef struct dia_batch {
    const dia_named_tensor *inputs, *targets;
    size_t input_count, target_count;
} dia_batch;

/** Set the defaults. `size` is that of the struct. */
DIA_API void dia_source_init(dia_source *source, size_t size, dia_source_kind kind);
DIA_API void dia_dataset_options_init(dia_dataset_options *options, size_t size);

/** Makes a data set of `count` examples. The model outlives it. `options` may be NULL. */
DIA_API dia_dataset *dia_dataset_new(dia_model *model, int64_t count, const dia_dataset_options *options,
                                     dia_error *error);
DIA_API void dia_dataset_free(dia_dataset *dataset);

/** Give each input, and any of the outputs, a source, which is copied. A NULL name is the model's first. */
DIA_API dia_status dia_dataset_add_input(dia_dataset *dataset, const char *name, const dia_source *source,
                                         dia_error *error);
DIA_API dia_status dia_dataset_add_target(dia_dataset *dataset, const char *name, const dia_source *source,
                                          dia_error *error);

/** Reads each example once, checks its sizes, labels and values, and chooses the window. `callback` may be NULL.
 *
 * With ranks it is collective. All read example 0, which they compare, as they do the options. Each other example is
 * read by one of them, so it is for the caller to know that their sources are the same.
 */
DIA_API dia_status dia_dataset_prepare(dia_dataset *dataset, dia_progress_callback *callback, void *user,
                                       dia_error *error);

/** What preparing found, or NULL before that. */
DIA_API const dia_dataset_info *dia_dataset_describe(const dia_dataset *dataset);

/** After preparing, fills `options`, of `size` bytes, with the rules under which the trained model should run. */
DIA_API dia_status dia_dataset_read_image_options(const dia_dataset *dataset, dia_image_options *options, size_t size,
                                                  dia_error *error);

/** Samples `first` to `first + count - 1` of an epoch, valid until the next batch. Only those are read. */
DIA_API const dia_batch *dia_dataset_batch(dia_dataset *dataset, dia_split split, int64_t epoch, int64_t first,
                                           int64_t count, dia_error *error);

#endif
