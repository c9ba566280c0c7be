/** @file
 * The loop over epochs, and scoring.
 *
 * With a trainer that has ranks, all but the preview are collective. A batch size is that of all ranks together, and
 * each reads only its share. All hear the same reports, and any can cancel.
 */
#ifndef DIABOLO_LOOP_H
#define DIABOLO_LOOP_H

#include <diabolo/train.h>

/** See data.h. */
typedef struct dia_dataset dia_dataset;

/** Where training stands, after a batch or at the end of an epoch. */
typedef struct dia_loop_report {
    int64_t epoch;            /**< Counted from 1. The starting model is epoch 0, of which only `on_start` hears. */
    int64_t step, step_count; /**< Updates, over all epochs. */
    double loss;              /**< The mean over this epoch's samples so far. */
    double validation_loss;   /**< NaN except at the end of an epoch that is scored on held-out examples. */
    double metric;            /**< NaN except at the end of an epoch, and for a model whose results are not numbers. */
    int64_t best_epoch;       /**< That of the highest metric, then the lowest loss; but see `is_judged_by_loss`. */
    bool ends_epoch;
    int64_t pending; /**< Batches whose gradients await the next update. It is 0 after an update. */
} dia_loop_report;

/** The model that the loop leaves, beside the one that it started from. */
typedef struct dia_loop_result {
    double start_metric, metric; /**< NaN for a model that has no score. */
    int64_t epoch;               /**< Of that model: 0 if none was better than the start. */
    int64_t examples;            /**< How many the metrics are of. */
    bool is_held_out;            /**< Whether those are held out, and not a sample of the training examples. */
    bool ends_epoch;             /**< False if it is from the step, within `epoch`, at which training stopped. */
    int64_t last_epoch;          /**< The epochs that have ended. They are fewer than asked if patience ran out. */
    double start_loss, loss;     /**< On the same examples. */
    /** The loss, and not the metric, chose the model. It does for SSIM, the spectral loss and a model as the loss of
     * values, which aim at what PSNR does not measure. */
    bool is_judged_by_loss;
} dia_loop_result;

/** Fill it with dia_loop_options_init() first. */
typedef struct dia_loop_options {
    size_t size;
    int64_t epochs;     /**< Default: 10. */
    int64_t batch_size; /**< An epoch's last batch may be smaller. Default: 8. */
    /** May save the trainer or the model, and make a preview. Returning false cancels. Default: none. */
    bool (*on_report)(void *user, const dia_loop_report *report);
    void *user;
    /** Go on from the place that the trainer's notes hold, if any, which a checkpoint keeps. It is an
     * error if the examples or the batch size have changed. Default: false. */
    bool resume;
    /** As `on_report`, for the score of the starting model. A resumed run does not repeat it. Default: none. */
    bool (*on_start)(void *user, const dia_loop_report *report);
    /** Hears what the loop leaves, however it ends once the start has been scored. Default: none. */
    void (*on_end)(void *user, const dia_loop_result *result);
    /** Hears how far the current picture or pass is, while a model is scored. Returning false cancels, and that
     * model does not compete. Default: none. */
    dia_progress_callback *on_progress;
    /** A checkpoint of format version 1 holds neither the starting model nor the best so far. Those given here
     * compete when one is resumed, through their variables of the same names. Default: NULL. */
    dia_model *start_model, *best_model;
    int64_t patience; /**< Stop after this many epochs that do not beat the best model. Default: 0, for never. */
    /** Update after this many batches, and after an epoch's last, with the mean gradient of their samples.
     * Default: 1, for which 0 stands too. */
    int64_t accumulate;
    /** The bytes that the loop may hold in all: the trainer's, the examples, the best model and scoring. If they are
     * too few it fails at once with DIA_ERROR_LIMIT, and names the least that would do. Default: 0, for the
     * trainer's own `max_memory`. */
    size_t max_memory;
    size_t reserved_memory; /**< The part of that which the caller takes for itself. Default: 0. */
    bool has_checkpoints;   /**< It must also suffice to load one beside the model and the data set. Default: false. */
} dia_loop_options;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_loop_options_init(dia_loop_options *options, size_t size);

/** The updates of an epoch over a prepared data set, in which an optimiser's schedule counts; or 0. */
DIA_API int64_t dia_loop_updates(const dia_dataset *dataset, const dia_loop_options *options);

/** Fits an optimiser's options to epochs of so many `updates`, as the command does.
 *
 * Unless `suited` is NULL, that is dia_optimizer_options_suit() for that model, whose result it returns. LoRA's
 * adapters get at least 0.3 of the given rate. Unless `decay_epochs` is 0, the rate then falls to `final_rate` over
 * that many epochs, of which a warm-up takes at most half.
 */
DIA_API bool dia_loop_schedule(dia_optimizer_options *options, dia_model *suited, bool has_adapters, int64_t updates,
                               int64_t decay_epochs);

/** Notes in the trainer all settings that decide where training leads, so that its checkpoints hold them.
 *
 * If `options` resume and the trainer has such notes, it compares them instead, and fails for one that differs.
 */
DIA_API dia_status dia_trainer_agree(dia_trainer *trainer, const dia_dataset *dataset, const dia_loop_options *options,
                                     dia_error *error);

/** Does dia_trainer_load() and that comparison. If the settings or the examples have changed, it loads nothing. */
DIA_API dia_status dia_trainer_resume(dia_trainer *trainer, const char *path, const dia_dataset *dataset,
                                      const dia_loop_options *options, dia_error *error);

/** Trains, and leaves the model that scored best, which may be the one that it started from.
 *
 * It calls dia_dataset_record() and scores the start. It then fits the statistics and scores after each epoch, and
 * where it is cancelled or fails. If the trainer keeps a moving average, that is the model that is scored, shown to
 * `on_report` at the end of an epoch, and left.
 *
 * However it ends, the trainer can be saved and resumed: it remembers the latest weights until the model next changes.
 */
DIA_API dia_status dia_trainer_run_epochs(dia_trainer *trainer, dia_dataset *dataset, const dia_loop_options *options,
                                          dia_error *error);

/** Calls dia_dataset_record(), and scores the model as its saved file would run, on whole examples.
 *
 * The examples are those held out. If there are none, or their masks hold no object, they are a fixed sample of the
 * training examples. The loss is the trainer's, on batches of them. DIA_ERROR_NUMERIC if the results are not numbers.
 */
DIA_API dia_status dia_trainer_validate(dia_trainer *trainer, dia_dataset *dataset, int64_t batch_size, double *loss,
                                        double *metric, dia_error *error);

/** Replaces the stored statistics that training moves, if any, by those of a fixed sample of the training examples. */
DIA_API dia_status dia_trainer_fit_statistics(dia_trainer *trainer, dia_dataset *dataset, int64_t batch_size,
                                              dia_error *error);

/** A new picture with a row of input, output and target for a few fixed samples, held out if any are.
 *
 * DIA_ERROR_UNSUPPORTED if the first target is not a picture or a mask.
 */
DIA_API dia_tensor *dia_trainer_preview(dia_trainer *trainer, dia_dataset *dataset, dia_error *error);

#endif
