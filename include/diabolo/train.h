/** @file
 * Trainers: they change a model's variables in place, while sessions go on seeing whole versions.
 *
 * - Axis 0 of the inputs is the batch, and may have any size, whatever the file declares.
 * - Arithmetic is float32 or wider. Outputs and gradients are float32, and a float16 input may be too.
 * - A call that fails, for a NaN or any other reason, leaves the model and the optimiser as they were.
 * - One thread at a time uses a trainer, except that any number may use dia_trainer_forward(), their
 *   own tapes, dia_trainer_update() and dia_trainer_clear_gradients() at once.
 * - A pattern is a name, or a glob as for fnmatch(). One that matches nothing is an error.
 *
 * With ranks, each gives its shard of a batch, which may be empty, and all get the loss and the model of the whole:
 * the shards in the order of the ranks. Step, accumulate, profile, observe, forward, backward, update and load are
 * then collective, and fail on all ranks or on none. The first of them checks that the ranks have the same variables
 * and options; later changes to those must be the same on all.
 */
#ifndef DIABOLO_TRAIN_H
#define DIABOLO_TRAIN_H

#include <diabolo/loss.h>
#include <diabolo/optimizer.h>
#include <diabolo/ranks.h>
#include <diabolo/session.h>

typedef struct dia_trainer dia_trainer;

/** Fill it with dia_trainer_options_init() first. */
typedef struct dia_trainer_options {
    size_t size;
    /** Copied. A final Sigmoid, Softmax or LogSoftmax is taken into account. Default: NULL, for MSE. */
    const dia_loss_options *loss;
    uint64_t seed; /**< For Dropout. Default: 0. */
    /** Each BatchNorm keeps the mode that its node has, without a warning. Default: false, which
     * switches those of an inference file to batch statistics. */
    bool keep_modes;
    dia_ranks *ranks; /**< They outlive the trainer. Default: NULL, for none. */
    /** Each rank normalises with its own shard's statistics. Default: false, for the whole batch's. */
    bool local_statistics;
    /** The decay of a moving average of the weights, such as 0.999, for dia_trainer_use_average(). Update n, counted
     * from 1, has a decay of at most n / (n + 9). Default: 0, for none. */
    double ema;
    /** The bytes that the model, the optimiser and a step may hold together. A step that would need more recomputes
     * activations, which gives the same weights. Failing that it splits the batch, which changes only the rounding,
     * unless a BatchNorm needs all of it. Failing that too it gives DIA_ERROR_LIMIT, and names the least that would do.
     * Default: SIZE_MAX. */
    size_t max_memory;
    /** Patterns, as for thawing. If there are any, all that none of them matches starts frozen, but for a head that
     * dia_model_set_classes() has drawn. Default: none. */
    const char *const *only;
    size_t only_count;
    /** The rank of LoRA. The weights of convolutions and matrix products then learn through adapters, which runs,
     * saves and reads of the model see merged. Patterns choose among these weights. A fresh head, and a weight with no
     * more rows or columns than the rank, learn whole. All else, BatchNorm's statistics too, is frozen, unless a
     * pattern that matches no such weight thaws it. Default: 0, for none. */
    int64_t lora_rank;
} dia_trainer_options;

/** An input, a target or an output's gradient, with any strides. The struct never changes. */
typedef struct dia_named_tensor {
    const char *name; /**< NULL for the input or output whose index is this entry's in its list. */
    dia_tensor tensor;
} dia_named_tensor;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_trainer_options_init(dia_trainer_options *options, size_t size);

/** The model and the optimiser outlive the trainer. Without an optimiser it can do all but update.
 *
 * `options` may be NULL. Warnings go to the model's callback, at the first batch.
 */
DIA_API dia_trainer *dia_trainer_new(dia_model *model, dia_optimizer *optimizer, const dia_trainer_options *options,
                                     dia_error *error);

/** Frees a trainer, after its tapes. */
DIA_API void dia_trainer_free(dia_trainer *trainer);

/** Replaces the loss, as a data set may ask. `loss` is copied, as that of the options is. */
DIA_API dia_status dia_trainer_set_loss(dia_trainer *trainer, const dia_loss_options *loss, dia_error *error);

/** Before the first update, these replace the options of the trainer's optimiser, which keeps its kind; and its `ema`.
 */
DIA_API dia_status dia_trainer_set_optimizer(dia_trainer *trainer, const dia_optimizer_options *options,
                                             dia_error *error);
DIA_API dia_status dia_trainer_set_ema(dia_trainer *trainer, double decay, dia_error *error);

/** The loss in use, valid until it is replaced. */
DIA_API const dia_loss_options *dia_trainer_loss(const dia_trainer *trainer);

/** @name What changes
 * @{ */

/** Freezes, or thaws, the variables whose names match, and those of the nodes whose names or module paths match.
 *
 * Thawing makes a fixed variable learn if the pattern is its name, or matches only fixed ones. It is an error if
 * that variable cannot learn.
 * A BatchNorm whose running statistics are frozen normalises with them.
 */
DIA_API dia_status dia_trainer_freeze(dia_trainer *trainer, const char *pattern, bool is_frozen, dia_error *error);

typedef enum dia_batch_norm_switch {
    DIA_SWITCH_USE_BATCH = 1, /**< Normalise with the batch's statistics, not the stored ones. */
    DIA_SWITCH_UPDATE = 2,    /**< Move the stored statistics towards the batch's. */
    DIA_SWITCH_LEARN = 4      /**< Learn gamma and beta. */
} dia_batch_norm_switch;

/** Sets the three switches, or-ed together, of the BatchNorm nodes that match. NULL is all, if any. */
DIA_API dia_status dia_trainer_set_batch_norm(dia_trainer *trainer, const char *pattern, unsigned switches,
                                              dia_error *error);

/** Counts the variables that a pattern matches and that learn. */
DIA_API dia_status dia_trainer_count_learning(dia_trainer *trainer, const char *pattern, size_t *count,
                                              dia_error *error);

/** Gives what a pattern matches, as for freezing, a learning rate of its own. It follows the optimiser's schedule
 * in proportion. Where patterns overlap, the later holds. */
DIA_API dia_status dia_trainer_set_rate(dia_trainer *trainer, const char *pattern, double rate, dia_error *error);

/** Gives the model the moving average of its weights, to run or save, or else takes that back.
 *
 * Checkpoints, and the next call that trains, go on from the model as it was before. */
DIA_API dia_status dia_trainer_use_average(dia_trainer *trainer, bool is_used, dia_error *error);

/** Whether Dropout nodes that train in the file drop. It starts as true. */
DIA_API void dia_trainer_set_dropout(dia_trainer *trainer, bool drops);

/** The model's variables, and then with LoRA the factors NAME.lora_A and NAME.lora_B of each weight that may be
 * adapted. They live as long as the trainer. NULL past the end. */
DIA_API const dia_tensor_info *dia_trainer_variable(const dia_trainer *trainer, size_t index);

/** Whether the optimiser may change the variable that dia_trainer_variable() gives for `index`. */
DIA_API bool dia_trainer_learns(const dia_trainer *trainer, size_t index);

/** The elements of a model's variables, by what training does to them. */
typedef struct dia_parameter_info {
    size_t size;
    int64_t learned;
    int64_t frozen;         /**< They would learn, but for a pattern or a switch. */
    int64_t fixed;          /**< Constants, such as the input's mean or a filterbank. */
    int64_t statistics;     /**< BatchNorm's running means and variances. */
    int64_t untied_tensors; /**< Variables, not elements: copies of a fresh weight that the file stores once. */
} dia_parameter_info;

/** Counts what a new trainer would do. `size` is `sizeof *counts`. */
DIA_API void dia_model_count_parameters(const dia_model *model, dia_parameter_info *counts, size_t size);

/** Counts what this trainer does now. `size` is `sizeof *counts`. */
DIA_API void dia_trainer_count_parameters(const dia_trainer *trainer, dia_parameter_info *counts, size_t size);

/** @} */
/** @name Batches
 * The losses of the outputs that have a target add up. `loss` may be NULL.
 * @{ */

/** Gives the loss, and then updates the model with its gradients and any that have accumulated. */
DIA_API dia_status dia_trainer_step(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                    const dia_named_tensor *targets, size_t target_count, double *loss,
                                    dia_error *error);

/** As dia_trainer_step(), but only adds to the gradients, and updates the running statistics. */
DIA_API dia_status dia_trainer_accumulate(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                          const dia_named_tensor *targets, size_t target_count, double *loss,
                                          dia_error *error);

/** Multiplies the gradients of later batches, and not the losses that they report. With 1 / n, the n batches of one
 * update give their mean. It starts as 1. */
DIA_API dia_status dia_trainer_weigh(dia_trainer *trainer, double weight, dia_error *error);

/** The bytes that the model, the optimiser and the last step hold together, as `max_memory` counts them. */
DIA_API size_t dia_trainer_memory(const dia_trainer *trainer);

/** Runs with stored statistics and without Dropout, and changes nothing. There may be no targets.
 * Other ranks take no part. */
DIA_API dia_status dia_trainer_evaluate(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                        const dia_named_tensor *targets, size_t target_count, double *loss,
                                        dia_error *error);

/** A dense output of dia_trainer_evaluate(), valid until the next batch. Otherwise NULL. */
DIA_API const dia_tensor *dia_trainer_output(const dia_trainer *trainer, size_t index);

/** As dia_trainer_step(), and records the time that each of its parts takes. */
DIA_API dia_status dia_trainer_profile(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                       const dia_named_tensor *targets, size_t target_count, double *loss,
                                       dia_error *error);

/** The parts of dia_trainer_profile(), valid until the next batch. NULL past the end. */
DIA_API const dia_step_info *dia_trainer_profile_step(const dia_trainer *trainer, size_t index);

/** Adds a batch to what dia_trainer_recalibrate() will use, and changes nothing yet. */
DIA_API dia_status dia_trainer_observe(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                       dia_error *error);

/** Replaces the running statistics by the mean and variance of all that was observed, and forgets that. */
DIA_API dia_status dia_trainer_recalibrate(dia_trainer *trainer, dia_error *error);

/** @} */
/** @name Hand-written loops
 * @{ */

/** One forward pass, with all that its backward pass needs, the variables as they stood included. */
typedef struct dia_tape dia_tape;

typedef enum dia_gradient_kind { DIA_GRADIENT_VARIABLES = 1, DIA_GRADIENT_INPUTS = 2 } dia_gradient_kind;

/** Runs the model as in training, and updates the running statistics. The inputs are copied.
 *
 * `gradients` are the kinds, or-ed together, that dia_tape_backward() will compute.
 */
DIA_API dia_tape *dia_trainer_forward(dia_trainer *trainer, const dia_named_tensor *inputs, size_t input_count,
                                      unsigned gradients, dia_error *error);

/** A dense output, to be read only, in the order of dia_model_output(). NULL past the end. */
DIA_API const dia_tensor *dia_tape_output(const dia_tape *tape, size_t index);

/** From the gradients of some outputs, adds to those of the variables. It runs once for a tape.
 *
 * The gradients of all ranks add up, so each gives those of the whole batch's loss.
 */
DIA_API dia_status dia_tape_backward(dia_tape *tape, const dia_named_tensor *gradients, size_t count, dia_error *error);

/** After dia_tape_backward(), the dense gradient of a float input, if those were asked for. Otherwise NULL. */
DIA_API const dia_tensor *dia_tape_input_gradient(const dia_tape *tape, size_t index);

/** Frees a tape. Its trainer keeps the memory for the next. */
DIA_API void dia_tape_free(dia_tape *tape);

/** Copies the gradient that has accumulated for a variable, or zeros, into `to`, which has its shape. */
DIA_API dia_status dia_trainer_read_gradient(dia_trainer *trainer, const char *name, const dia_tensor *to,
                                             dia_error *error);

/** Lets the optimiser update the variables that have a gradient, and clears the gradients. */
DIA_API dia_status dia_trainer_update(dia_trainer *trainer, dia_error *error);

DIA_API void dia_trainer_clear_gradients(dia_trainer *trainer);

/** @} */
/** @name Checkpoints
 * A safetensors file with the variables, the optimiser's state and the notes. A trainer that is set up
 * alike and loads it goes on to the same bytes, on any number of threads.
 * @{ */

/** Adds or replaces a note, such as the caller's place in the data. Both texts are copied. */
DIA_API dia_status dia_trainer_set_note(dia_trainer *trainer, const char *key, const char *value, dia_error *error);

/** The note under `key`, or NULL. It is valid until the notes next change. */
DIA_API const char *dia_trainer_note(const dia_trainer *trainer, const char *key);

/** Writes the file whole and then renames it, so a failure leaves an earlier one as it was. */
DIA_API dia_status dia_trainer_save(dia_trainer *trainer, const char *path, dia_error *error);

/** Loads all of a checkpoint, or nothing. The error lists each missing, extra or misshapen tensor.
 *
 * The run goes on with the roles with which it began, and what was one variable then moves as one.
 * With ranks, rank 0 reads it for all. Any number of them may have written it, through one dia_trainer_save().
 */
DIA_API dia_status dia_trainer_load(dia_trainer *trainer, const char *path, dia_error *error);

/** What a checkpoint says of itself, for a program that needs it to set up its trainer. */
typedef struct dia_checkpoint dia_checkpoint;

/** Reads a checkpoint's version and notes. Other ranks take no part. */
DIA_API dia_checkpoint *dia_checkpoint_read(const char *path, dia_error *error);

/** The version of its format: that of the release with which its run began. */
DIA_API int dia_checkpoint_version(const dia_checkpoint *checkpoint);

/** The note under `key`, or NULL. It lives as long as `checkpoint`. */
DIA_API const char *dia_checkpoint_note(const dia_checkpoint *checkpoint, const char *key);

DIA_API void dia_checkpoint_free(dia_checkpoint *checkpoint);

/** Gives a model that was just loaded the variables and roles that it has in checkpoints of `version`, so that
 * reinitialising and saving it give the bytes that they gave when such a run began. dia_trainer_load() does not
 * need this. The model must have no session or trainer yet. */
DIA_API dia_status dia_model_match_checkpoint(dia_model *model, int version, dia_error *error);

/** @} */
/** @name Starting afresh
 * @{ */

/** Draws fresh values for all that has the role of learning, and resets the running statistics. */
DIA_API dia_status dia_model_reinitialize(dia_model *model, uint64_t seed, dia_error *error);

/** What has a class. */
typedef enum dia_head_kind {
    DIA_HEAD_ANY = 0,         /**< As the model's own head has it, or else each example. */
    DIA_HEAD_PER_EXAMPLE = 1, /**< A new head averages maps or tokens, and gives [batch, classes]. */
    DIA_HEAD_PER_POSITION = 2 /**< A new head scores each token, or each pixel at the size of the input. */
} dia_head_kind;

/** Makes `output` give scores for `classes` classes. A head that it has gets fresh weights. If it gives features, a
 * new layer, "head.weight" and "head.bias", reads them, and its scores take the output's name.
 *
 * NULL is each output that has a head, or else the first. Shapes and the lists of variables and nodes change, so the
 * model must have no session or trainer yet. */
DIA_API dia_status dia_model_set_head(dia_model *model, const char *output, int64_t classes, dia_head_kind kind,
                                      uint64_t seed, dia_error *error);

/** dia_model_set_head() with DIA_HEAD_ANY. */
DIA_API dia_status dia_model_set_classes(dia_model *model, const char *output, int64_t classes, uint64_t seed,
                                         dia_error *error);

/** @} */
/** @name Variables that another framework trains
 * @{ */

/** Brings `variable`, or all if that is NULL, up to date with dia_model_write_variable(). That calls it again, and it
 * must then do nothing. */
typedef dia_status dia_keeper(void *user, const char *variable, dia_error *error);

/** Has `keeper` called, on the thread in question, before each run, save, batch, read and write of the model's
 * variables. NULL is none. No other thread may use the model meanwhile. */
DIA_API void dia_model_set_keeper(dia_model *model, dia_keeper *keeper, void *user);

/** A number that changes whenever the model's variables do, and so tells a keeper of others' changes. */
DIA_API uint64_t dia_model_revision(dia_model *model);

/** @} */

#endif
