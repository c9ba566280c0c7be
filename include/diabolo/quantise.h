/** @file
 * Quantising: from a float model and examples of its inputs to a standard ONNX file whose products run in 8 bits.
 *
 * Make a calibration, and for each example set the inputs and add it. dia_quantise() then makes the file, and compares
 * it with the model on examples that it has held out. The model itself does not change.
 */
#ifndef DIABOLO_QUANTISE_H
#define DIABOLO_QUANTISE_H

#include <diabolo/image.h>

/** The fewest different examples that can be quantised with. */
#define DIA_FEWEST_EXAMPLES 4

/** Examples of a model's inputs, for one thread at a time.
 *
 * It keeps at most 1,024 samples of them, in about 256 MiB, and chooses those by their content and not by their order.
 * A sample is what one run receives: a tensor, a resized picture, or a part of a picture, a volume or a sound.
 */
typedef struct dia_calibration dia_calibration;

/** The model outlives the calibration. `image` is copied. NULL stands for the defaults with what the model records. */
DIA_API dia_calibration *dia_calibration_new(dia_model *model, const dia_image_options *image, dia_error *error);
DIA_API void dia_calibration_free(dia_calibration *calibration);

/** @name The next example
 * Each binds an input until it is bound again. The view is copied, and the elements must stay valid meanwhile.
 * Beside tensors, an example may have pictures, volumes or sounds, but only one of those kinds.
 * @{ */

/** A tensor of the input's type. It may lack the input's first axis, the batch. */
DIA_API dia_status dia_calibration_set_tensor(dia_calibration *calibration, const char *name, const dia_tensor *tensor,
                                              dia_error *error);

/** A picture of any size, which meets the model as in a dia_image_session. */
DIA_API dia_status dia_calibration_set_picture(dia_calibration *calibration, const char *name,
                                               const dia_tensor *picture, dia_error *error);

/** A volume of any size, which meets the model as in a dia_volume_session. */
DIA_API dia_status dia_calibration_set_volume(dia_calibration *calibration, const char *name, const dia_tensor *volume,
                                              dia_error *error);

/** A sound of any length, which meets the model as in a dia_sound_session. */
DIA_API dia_status dia_calibration_set_sound(dia_calibration *calibration, const char *name, const dia_tensor *sound,
                                             int sample_rate, dia_error *error);

/** Adds the bound inputs as an example. NaN or infinity in one is DIA_ERROR_NUMERIC. */
DIA_API dia_status dia_calibration_add(dia_calibration *calibration, dia_error *error);

/** @} */

/** Fill it with dia_quantise_options_init() first. */
typedef struct dia_quantise_options {
    size_t size;
    /** Passes over the examples in which the integer weights learn to follow the float model. The result is never
     * further from it on the held-out examples than with none. Default: 0. */
    int64_t epochs;
    /** Keep layers in float32 until each output has this signal-to-noise ratio on the held-out examples, in decibels,
     * whatever that costs in speed and size. Default: minus infinity, to weigh each layer's error against its work. */
    double min_snr;
    /** Layers to keep in float in any case: names of nodes or weights, or globs as for fnmatch(). One that matches
     * nothing is an error. Default: none. */
    const char *const *keep_float;
    size_t keep_float_count;
    dia_progress_callback *on_progress; /**< Default: none. */
    void *progress_user;                /**< Passed to `on_progress`. */
} dia_quantise_options;

/** A layer with weights. */
typedef struct dia_quantised_layer {
    const char *name;      /**< Of its node. */
    const char *op;        /**< Such as "Conv". */
    bool is_integer;       /**< It multiplies 8-bit values by 8-bit weights. Otherwise it computes in float32. */
    dia_dtype weight_type; /**< In the file: int8, float16 or float32. */
    double work;           /**< Its share of the estimated time of all layers in float, from 0 to 1. */
    double snr;            /**< Of the outputs, had only this layer been quantised; or NaN if that was not measured. */
} dia_quantised_layer;

/** An output of the quantised model beside the float model's, on the held-out examples. */
typedef struct dia_quantised_output {
    const char *name;
    /** The variance of the float values over the mean square of the differences, in decibels. 40 is an error of 1%. */
    double snr;
    double untuned_snr;   /**< The same before tuning. */
    double largest_error; /**< The largest difference. */
    double largest_value; /**< The largest magnitude of a float value. */
    /** The share of the rows of scores that keep their best class, or of the integers that are the same. NaN for any
     * other output. */
    double agreement;
    int64_t reshaped; /**< The samples for which data gave the output another shape. Each counts as wholly wrong. */
} dia_quantised_output;

/** The result of quantising. */
typedef struct dia_quantised {
    const dia_tensor *file; /**< The bytes of the ONNX file, as uint8, for dia_model_load_memory(). */
    int64_t float_bytes;    /**< The size of the model's own file, with its external data. */
    int64_t examples;       /**< All that were added. */
    int64_t calibration_examples, calibration_samples; /**< Those that decided the ranges and the weights. */
    int64_t held_out_examples, held_out_samples;       /**< Those on which the outputs were compared. */
    int64_t best_epoch;                                /**< Whose weights the file has, or 0 for the untuned ones. */
    const dia_quantised_layer *const *layers;
    const dia_quantised_output *const *outputs; /**< Those of the model that are tensors. */
    size_t layer_count, output_count;
} dia_quantised;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_quantise_options_init(dia_quantise_options *options, size_t size);

/** Quantises the calibration's model, on its threads. `options` may be NULL. Warnings go to the model's callback.
 *
 * The file keeps the model's inputs, outputs and metadata, and records the picture options if the examples had
 * pictures. Its bytes are the same on any number of threads.
 */
DIA_API dia_quantised *dia_quantise(dia_calibration *calibration, const dia_quantise_options *options,
                                    dia_error *error);
DIA_API void dia_quantised_free(dia_quantised *quantised);

/** Writes the file whole and then renames it, so a failure leaves an earlier one as it was. */
DIA_API dia_status dia_quantised_save(const dia_quantised *quantised, const char *path, dia_error *error);

#endif
