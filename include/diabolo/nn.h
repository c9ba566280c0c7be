/** @file
 * Modules: layers, and networks built of them. They hold float32 variables, and compute in float32.
 *
 * - A layer has one state, however many networks, models and threads use it.
 * - A module lives as long as any network that holds it, so each may be freed in any order.
 * - Any number of threads may use a module at once, except to set its mode or its options.
 */
#ifndef DIABOLO_NN_H
#define DIABOLO_NN_H

#include <diabolo/layers.h>
#include <diabolo/train.h>

typedef struct dia_module dia_module;

/** Makes a layer in training mode. Its values are drawn from `seed` when they are first needed, so
 * none are drawn for a layer that is then loaded from a record. */
DIA_API dia_module *dia_layer_new(const dia_layer_config *config, uint64_t seed, dia_error *error);

/** Chains modules, which are named "0", "1" and so on. */
DIA_API dia_module *dia_sequential_new(dia_module *const *modules, size_t count, dia_error *error);

/** A module of the same structure in inference mode, with variables of its own as these now stand. */
DIA_API dia_module *dia_module_inference_copy(dia_module *module, dia_error *error);

/** Lets go of a module, after its tapes. */
DIA_API void dia_module_free(dia_module *module);

/** @name Networks
 * A builder keeps its first error, and dia_builder_finish() reports it. Until then nothing needs a
 * check, not even for a NULL builder. Names are copied.
 * @{ */

typedef struct dia_builder dia_builder;

/** A tensor within the network that is being built. It is 0 after an error. */
typedef int32_t dia_symbol;

/** The most inputs, and the most outputs, that a module may have. */
#define DIA_MAX_PORTS 32

/** `type` heads the network's display. Each layer that the builder makes has its own stream of `seed`. */
DIA_API dia_builder *dia_builder_new(const char *type, uint64_t seed);

DIA_API dia_symbol dia_builder_input(dia_builder *builder, const char *name);
DIA_API void dia_builder_output(dia_builder *builder, const char *name, dia_symbol symbol);

/** Applies a module, and gives its first output; the others have the following numbers.
 *
 * The module becomes the child `name`, which may hold dots, or is numbered if that is NULL. Applying it
 * again shares its variables, which keep their first names.
 */
DIA_API dia_symbol dia_builder_call(dia_builder *builder, const char *name, dia_module *module,
                                    const dia_symbol *inputs, size_t count);

/** Makes a layer and applies it. */
DIA_API dia_symbol dia_builder_layer(dia_builder *builder, const char *name, const dia_layer_config *config,
                                     const dia_symbol *inputs, size_t count);

/** Frees the builder, and gives the network, or NULL with the first error. */
DIA_API dia_module *dia_builder_finish(dia_builder *builder, dia_error *error);

/** Shorthand for a new layer with one input. */
static inline dia_symbol dia_apply(dia_builder *builder, const char *name, dia_layer_config config, dia_symbol x) {
    return dia_builder_layer(builder, name, &config, &x, 1);
}

/** Shorthand for DIA_LAYER_ADD, DIA_LAYER_CONCAT and the others with two inputs. */
static inline dia_symbol dia_join(dia_builder *builder, dia_layer_kind kind, dia_symbol a, dia_symbol b) {
    dia_layer_config config = dia_config(kind, 0);
    dia_symbol inputs[] = {a, b};
    return dia_builder_layer(builder, NULL, &config, inputs, 2);
}

/** @} */
/** @name Description
 * What these return lives as long as the module. An index past the end gives NULL.
 * @{ */

/** One line for a layer, and a tree for a network, with the count of parameters and running statistics. */
DIA_API const char *dia_module_display(const dia_module *module);

/** Fills `config`, of `size` bytes, with a layer's. A network has none, which is an error. */
DIA_API dia_status dia_module_read_config(const dia_module *module, dia_layer_config *config, size_t size,
                                          dia_error *error);

/** A layer has "x" or "a" and "b", and "y". */
DIA_API const char *dia_module_input_name(const dia_module *module, size_t index);
DIA_API const char *dia_module_output_name(const dia_module *module, size_t index);

/** Variables have dotted names, such as "encoder.0.weight". */
DIA_API const dia_tensor_info *dia_module_variable(const dia_module *module, size_t index);

/** @} */
/** @name Variables and records
 * @{ */

/** As dia_model_read_variable() and dia_model_write_variable(). */
DIA_API dia_status dia_module_read_variable(dia_module *module, const char *name, const dia_tensor *to,
                                            dia_error *error);
DIA_API dia_status dia_module_write_variable(dia_module *module, const char *name, const dia_tensor *from,
                                             dia_error *error);

typedef enum dia_naming {
    DIA_NAMING_DIABOLO = 0,
    /** `weight` and `bias` for gamma and beta, Linear's weight as [out, in], and `num_batches_tracked`,
     * which is ignored when read and is written as 0. */
    DIA_NAMING_PYTORCH = 1
} dia_naming;

/** Writes all variables as a safetensors file, whole and then renamed. */
DIA_API dia_status dia_module_save_record(dia_module *module, const char *path, dia_naming naming, dia_error *error);

/** Loads all variables, from any float type, or none. The error lists each missing, extra or misshapen tensor. */
DIA_API dia_status dia_module_load_record(dia_module *module, const char *path, dia_naming naming, dia_error *error);

/** @} */
/** @name Running and hand-written loops
 * These follow each layer's mode. Plans are kept, and gradients accumulate in the module that ran forward.
 * @{ */

/** Sets the mode of all layers in the module. In training, BatchNorm uses and tracks the batch's
 * statistics, and Dropout drops. */
DIA_API void dia_module_set_training(dia_module *module, bool is_training);

/** Chooses the threads and the back end for these calls, before the first of them. */
DIA_API dia_status dia_module_set_options(dia_module *module, const dia_model_options *options, dia_error *error);

/** Runs without gradients, and gives a new tensor for each of the module's outputs. */
DIA_API dia_status dia_module_run(dia_module *module, const dia_tensor *inputs, size_t input_count,
                                  dia_tensor **outputs, size_t output_count, dia_error *error);

/** As dia_trainer_forward(). dia_tape_backward() follows. */
DIA_API dia_tape *dia_module_forward(dia_module *module, const dia_tensor *inputs, size_t input_count,
                                     unsigned gradients, dia_error *error);

/** As dia_trainer_read_gradient(). */
DIA_API dia_status dia_module_read_gradient(dia_module *module, const char *name, const dia_tensor *to,
                                            dia_error *error);

/** Lets the optimiser, which serves this module alone, use up the gradients. */
DIA_API dia_status dia_module_update(dia_module *module, dia_optimizer *optimizer, dia_error *error);

DIA_API void dia_module_clear_gradients(dia_module *module);

/** @} */
/** @name Models
 * @{ */

/** The shape that a model declares for an input. The struct never changes. */
typedef struct dia_input_shape {
    int rank;
    int64_t shape[DIA_MAX_RANK]; /**< A shape that the module accepts. */
    unsigned free_axes;          /**< Bit i: axis i may have any other size too. */
} dia_input_shape;

/** Makes a model whose variables are the module's, for sessions, trainers and dia_model_save().
 *
 * It behaves as one that was loaded, whatever the layers' modes: sessions infer, and trainers train, with
 * Dropout. `inputs` has a shape for each input, or `count` is 0 to declare none. `options` may be NULL.
 */
DIA_API dia_model *dia_model_from_module(dia_module *module, const dia_input_shape *inputs, size_t count,
                                         const dia_model_options *options, dia_error *error);

/** Writes an ONNX file of opset 21, for inference, with BatchNorm kept so that it can be trained again. */
DIA_API dia_status dia_module_export(dia_module *module, const char *path, const dia_input_shape *inputs, size_t count,
                                     dia_error *error);

/** @} */

#endif
