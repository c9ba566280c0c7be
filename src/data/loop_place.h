#ifndef DIA_DATA_LOOP_PLACE_H
#define DIA_DATA_LOOP_PLACE_H

/* The place in the epochs. It lies in the trainer's notes, so that any checkpoint can resume it. */

#include <diabolo/data.h>

/* Each field has 64 bits. */
typedef struct dia_loop_place {
    uint64_t digest;
    int64_t samples, batch_size;
    int64_t epoch, done; /* The epochs that have ended, and the samples of the next that have been learned. */
    int64_t best_epoch;
    double loss_sum, best_metric, best_loss;

    /* A checkpoint of format version 1 lacks these, and leaves them 0. */
    double start_metric, start_loss;
    int64_t scored_examples, is_held_out;
    int64_t further_batches; /* in an update, after its first */
} dia_loop_place;

/* Before the first step. */
dia_loop_place dia_first_place(const dia_dataset *dataset, const dia_loop_options *options);

dia_status dia_write_place(dia_trainer *trainer, const dia_loop_place *place, dia_error *error);

/* Replaces the place of a new run by the trainer's, if it has one, which must be in the same data and `epochs`. */
dia_status dia_read_place(const dia_trainer *trainer, int64_t epochs, dia_loop_place *place, dia_error *error);

#endif
