/** @file
 * The loop over epochs, and validation.
 *
 * With a trainer that has ranks, both are collective. A batch size is that of all ranks together, and each reads only
 * its share. All hear the same reports, and any can cancel.
 */
#ifndef DIABOLO_LOOP_H
#define DIABOLO_LOOP_H

#include <diabolo/train.h>

/** See data.h. */
typedef struct dia_dataset dia_dataset;

/** Where training stands, after a step or at the end of an epoch. */
typedef struct dia_loop_report {
    int64_t epoch;            /**< Counted from 1. */
    int64_t step, step_count; /**< Over all epochs. */
    double loss;              /**< The mean over this epoch's samples so far. */
    double validation_loss;   /**< NaN except at the end of an epoch with validation. */
    double metric;            /**< Likewise. */
    int64_t best_epoch;       /**< That of the highest metric, then the lowest validation loss; or 0. */
    bool ends_epoch;
} dia_loop_report;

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
} dia_loop_options;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_loop_options_init(dia_loop_options *options, size_t size);

/** Trains, and validates after each epoch. However it ends, the trainer can be saved and resumed. */
DIA_API dia_status dia_trainer_run_epochs(dia_trainer *trainer, dia_dataset *dataset, const dia_loop_options *options,
                                          dia_error *error);

/** The loss and the metric of the validation split. */
DIA_API dia_status dia_trainer_validate(dia_trainer *trainer, dia_dataset *dataset, int64_t batch_size, double *loss,
                                        double *metric, dia_error *error);

/** A new picture with a row of input, output and target for a few samples, held out if any are.
 *
 * DIA_ERROR_UNSUPPORTED if the first target is not a picture or a mask.
 */
DIA_API dia_tensor *dia_trainer_preview(dia_trainer *trainer, dia_dataset *dataset, dia_error *error);

#endif
