/** @file
 * Data sets, which stream examples from callbacks into a model's batches.
 *
 * Make a data set, add its inputs and targets, prepare it, record it in the model, and give it to
 * dia_trainer_run_epochs(). Order, crops and all else that is random are functions of the seed, the epoch and the
 * examples alone.
 */
#ifndef DIABOLO_DATA_H
#define DIABOLO_DATA_H

#include <diabolo/image.h>
#include <diabolo/loop.h>
#include <diabolo/mask.h>
#include <diabolo/train.h>

/** One thread at a time uses a data set. It reads examples on all the model's threads. */
typedef struct dia_dataset dia_dataset;

typedef enum dia_source_kind {
    /** Values or labels, without a batch axis. A label for each pixel is read as in a mask.
     *
     * Beside an input of pictures they have one shape. No picture that has such a target is cropped, or flipped
     * unless the target is its class.
     *
     * Otherwise they may differ in up to three sizes, with any channels first or last. They are then cropped, and
     * padded with zeros, or for classes with the ignored label. So are those that the model does not take whole. */
    DIA_SOURCE_TENSOR = 1,
    /** Pictures. An input follows the picture options, and a target is `(pixel - out_offset) / out_scale`. */
    DIA_SOURCE_PICTURE = 2,
    /** Pictures, or [height, width, 1] whole numbers of any type, whose levels or colours stand for classes. The
     * greys between black and white are probabilities for one class. Other blends go to the nearest class. */
    DIA_SOURCE_MASK = 3,
    /** As tensors, with three sizes. Large ones are cropped, and an input follows `scale`, `mean` and `std` where they
     * are not the defaults. A target of a few whole numbers is a mask. */
    DIA_SOURCE_VOLUME = 4,
    /** As tensors, with one size. Long ones are cropped, and channels are mixed or repeated to fit. */
    DIA_SOURCE_SOUND = 5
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
    /** Is called rather than `read` for a mask, and also fills in `format`, which starts zeroed. Default: NULL. */
    dia_tensor *(*read_mask)(void *user, int64_t index, dia_mask_format *format, dia_error *error);
    bool is_multiband; /**< The channels of its pictures are all data, and none is alpha. Default: false. */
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
    /** Times that an epoch visits each example. With DIA_FREE, the crops of a volume, a sound or an array about cover
     * it, up to 512 in an epoch. Default: 1. */
    int64_t repeats;
    /** Height and width of the model's input. A length is a width. Default: DIA_FREE, to choose. */
    int64_t crop[2];
    size_t cache_bytes;          /**< For examples that need not be read again. Default: 32 MiB. */
    double noise;                /**< The deviation of DIA_DEGRADE_NOISE, in levels of 255. Default: 25. */
    dia_degradation degradation; /**< Of the first input picture. Default: none. */
    bool flip[2];                /**< Top to bottom, and left to right, at random. Default: neither. */
    bool shuffle;                /**< Default: true. */
    bool hold_out_last;          /**< Validate on the last examples. Default: false, for some drawn by the seed. */
    /** They outlive the data set, and share the work of preparing it. Default: NULL, for none. */
    dia_ranks *ranks;
    /** The class of each value in masks, as in mask.h; copied. Default: NULL, for what the model records if that
     * covers the masks, and otherwise for their one clear reading. */
    const char *mask_values;
    /** What the labels of the first target stand for; copied. They are renumbered to match the names that the model
     * records, and must otherwise be as many as its classes. Default: NULL, for labels that are the model's own. */
    const char *const *class_names;
    size_t class_name_count;
    bool has_fresh_classes; /**< The names and mask values that the model records no longer hold. Default: false. */
    /** Look at all the targets. If they are masks, or tensors of an integer type, read them so and make the loss
     * cross-entropy. If they could be either, fail. Default: false. */
    bool finds_masks;
    bool stratify; /**< Hold out the same share of each class, and leave some of each to train on. Default: true. */
    int64_t crop_depth; /**< As `crop`, for the first of three sizes. */
    /** The share of the crops that are placed on a pixel of some class other than the commonest. With DIA_FREE it is
     * a third, if a class has under a tenth of the pixels. Default: 0. */
    double oversampling;
    double rotation; /**< Turn by up to so many degrees either way, in the plane of `turns`. Default: 0. */
    double zoom;     /**< Enlarge or shrink by a factor of up to 1 + `zoom`. Default: 0. */
    /** Multiply the first input, and the targets that resemble it, by up to 1 + or - `brightness`. Default: 0. */
    double brightness;
    bool flip_depth; /**< As `flip`, for the first of three sizes if there are three. Default: false. */
    /** Make quarter turns at random. A volume turns in the plane of its two most equal sizes. Default: false. */
    bool turns;
    /** Make the picture options `raw`, so that the first input's percentiles 0.5 and 99.5 are what black and white
     * were. Nothing is clipped. A target that resembles the input is in its units. Default: false. */
    bool normalises;
} dia_dataset_options;

/** What validation measures on the first target. More is better. */
typedef enum dia_metric {
    DIA_METRIC_PSNR = 1,    /**< In decibels. The peak is white for pictures, and 1 for tensors. */
    DIA_METRIC_IOU = 2,     /**< Of `scored_class` if there are two, or else the mean over those that occur. */
    DIA_METRIC_ACCURACY = 3 /**< The share of examples whose best class is right. */
} dia_metric;

typedef enum dia_split {
    DIA_SPLIT_TRAINING = 0,
    DIA_SPLIT_VALIDATION = 1 /**< Never flipped, and the same in each epoch. Crops lie on a grid over each picture. */
} dia_split;

typedef struct dia_dataset_info {
    int64_t samples[2]; /**< In an epoch, for each dia_split. */
    int64_t window[2];  /**< Height and width of the first input picture, or of a crop, in a batch; or 0. */
    int64_t classes;    /**< Channels of the first target's output, if the loss is about classes; or 0. */
    uint64_t digest;    /**< Of the content of all examples. */
    dia_metric metric;  /**< Fits the first target. */
    bool is_cropped;    /**< The window is a part of a picture, and not the whole resized. */
    /** For the trainer: the loss of the options, as `finds_masks` chose it, and with a label for ignored pixels. */
    const dia_loss_options *loss;
    /** Of two classes, the one whose IoU is the metric: 1, unless that has over 60% of the labelled pixels. */
    int64_t scored_class;
    int64_t depth;       /**< Of the window, if it has three sizes; or 0. */
    int64_t repeats;     /**< As in the options, once chosen. */
    double oversampling; /**< Likewise. */
    int64_t batch_size;  /**< One that suits the window: 2 for volumes, and otherwise 8. */
    int window_rank;     /**< How many sizes the window has, or 0 if there is none. One alone is the width. */
    bool is_padded;      /**< Some volumes, sounds or arrays are smaller than the window. */
} dia_dataset_info;

/** What preparing found in one target. */
typedef struct dia_target_info {
    const char *name;               /**< Of the output. */
    int64_t classes;                /**< 2 for an output of one channel, and 0 if the loss is not about classes. */
    const double *shares;           /**< Of the pixels or the examples, for each class. The rest are ignored. */
    const char *const *class_names; /**< For each class, or NULL unless the options have names. */
    const char *mask_values;        /**< As in mask.h, or NULL unless the target is masks. */
    bool is_blended;                /**< The masks also hold values between those, as at smooth edges. */
    bool is_numbered;               /**< The names of the options were taken for the numbers of classes. */
} dia_target_info;

/** Dense tensors, as a trainer takes them. */
typedef struct dia_batch {
    const dia_named_tensor *inputs, *targets;
    size_t input_count, target_count;
} dia_batch;

/** Set the defaults. `size` is that of the struct. */
DIA_API void dia_source_init(dia_source *source, size_t size, dia_source_kind kind);
DIA_API void dia_dataset_options_init(dia_dataset_options *options, size_t size);

/** @name Choosing as the command does
 * @{ */

/** The kind of source for an input whose examples are arrays like this one. Bytes in the shape of a picture are
 * pictures for an input of floats, and dia_array_as_picture() then lays each out. */
DIA_API dia_source_kind dia_choose_input_kind(const dia_tensor_info *input, const dia_tensor *example);

/** The same for a target, beside a first input of kind `input`. `loss` is NULL unless the user has chosen one. */
DIA_API dia_source_kind dia_choose_target_kind(const dia_tensor_info *output, const dia_tensor *example,
                                               dia_source_kind input, const dia_loss_options *loss);

/** Views [height, width], or an array with 1, 3 or 4 channels first or last, as a picture. False for other shapes. */
DIA_API bool dia_array_as_picture(dia_tensor *array);

/** How many to hold out: a tenth of 20 examples or more, or of 5 volumes or more. It grows to the number of `classes`,
 * which may be 0, if they have four examples each. */
DIA_API int64_t dia_choose_validation_count(int64_t count, dia_source_kind input, size_t classes);

/** @} */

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

/** The same for each target, in the order in which they were added. NULL past the last. */
DIA_API const dia_target_info *dia_dataset_describe_target(const dia_dataset *dataset, size_t index);

/** The number by which the sources know example `index` of a split, or -1 past its last or before preparing. */
DIA_API int64_t dia_dataset_example(const dia_dataset *dataset, dia_split split, int64_t index);

/** After preparing, records in the model all that the data set assumed, so that the saved file runs as it was trained.
 *
 * That is the picture options, with the size and whether the output holds logits; the mask values; and the names of
 * the classes. A model that was loaded with `free_shapes` also declares the shapes that it is trained on. No other
 * thread may use the model meanwhile.
 */
DIA_API dia_status dia_dataset_record(const dia_dataset *dataset, dia_error *error);

/** After preparing, fills `options`, of `size` bytes, with the rules under which the trained model should run. */
DIA_API dia_status dia_dataset_read_image_options(const dia_dataset *dataset, dia_image_options *options, size_t size,
                                                  dia_error *error);

/** Samples `first` to `first + count - 1` of an epoch, valid until the next batch. Only those are read. */
DIA_API const dia_batch *dia_dataset_batch(dia_dataset *dataset, dia_split split, int64_t epoch, int64_t first,
                                           int64_t count, dia_error *error);

/** The names that a model records for its classes, in their order, as a new uint8 tensor of strings that each end in 0.
 *
 * They are those of "diabolo.classes", or else of a key that exporters write: "names", "id2label", "class_names",
 * "classes" or "labels". The tensor is empty if there are none.
 */
DIA_API dia_tensor *dia_model_class_names(const dia_model *model, dia_error *error);

#endif
