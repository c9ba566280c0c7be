#ifndef CLI_TRAIN_TRAINING_H
#define CLI_TRAIN_TRAINING_H

#include "progress.h"
#include "train/examples.h"
#include "train/reports.h"
#include "train/traffic.h"

/* One run of `train`. It starts zeroed. */
typedef struct training {
    dia_model *model;
    examples data;
    dia_optimizer_options rule;
    dia_optimizer *optimizer;
    dia_trainer *trainer;
    reports files;
    char *state_path, *best_path; /* In the checkpoint's folder, or NULL. */

    bytes best; /* The ONNX file of the best epoch so far. */
    progress bar;
    int64_t first_step;
    double epoch_start, next_checkpoint, next_log, next_preview;
    traffic_meter traffic;
    bool has_failed; /* While reporting, for the reason in `failure`. */
    dia_error failure;
} training;

/* Notes of the trainer, which a checkpoint keeps. */
#define LOG_NOTE "log"
#define BEST_NOTE "best epoch"

/* checkpoint.c: these do nothing without --checkpoint. */

/* Makes the folder, and refuses to replace a checkpoint that is not to be resumed. */
bool claim_checkpoint(training *self, dia_error *error);

/* Loads the checkpoint if there is one, and notes the options, which must be the checkpoint's. It fails on all
 * ranks or on none. */
bool resume_checkpoint(training *self, dia_error *error);

bool save_checkpoint(training *self, dia_error *error);

/* epochs.c */

/* Trains, shows how it goes, and keeps what there is to keep however it ends. */
bool run_training(training *self, dia_error *error);

#endif
