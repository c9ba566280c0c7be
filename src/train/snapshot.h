#ifndef DIA_TRAIN_SNAPSHOT_H
#define DIA_TRAIN_SNAPSHOT_H

/* Versions of the variables that the epoch loop keeps. They share the model's blocks, which are copied only when
 * training next changes them. */

#include <diabolo/train.h>

typedef struct dia_kept_variable {
    void *best;           /* in the variable's own type */
    void *latest;         /* likewise */
    float *latest_master; /* NULL unless it trains in float32 and has another type */
} dia_kept_variable;

typedef struct dia_snapshots {
    dia_kept_variable *variables;
    bool has_best, has_latest;
    bool shows_average; /* by the caller's wish, and so `latest` stays where training stands */
    uint64_t version;   /* of the model, after which `latest` is no longer where training stands */
} dia_snapshots;

void dia_keep_best(dia_trainer *trainer);
void dia_keep_latest(dia_trainer *trainer);
void dia_forget_snapshots(dia_trainer *trainer);

/* Follows dia_keep_latest(): gives the model the best variables if `shows_best`, and otherwise leaves it as it is.
 * Until it next changes, checkpoints and dia_restore_latest() go back to the latest. */
void dia_set_latest_aside(dia_trainer *trainer, bool shows_best);

void dia_restore_latest(dia_trainer *trainer);

/* With the lock held: makes these blocks, which it retains, a variable's values and its master, which may be NULL. */
void dia_put_variable(dia_trainer *trainer, int variable, void *block, float *master);

/* Gives the model the values of those variables of `from` that have the same name and shape. */
dia_status dia_copy_variables(dia_trainer *trainer, dia_model *from, dia_error *error);

/* With the lock held, for checkpoints: a variable where training stands, in float32 if it has a master. */
dia_tensor dia_latest_values(const dia_trainer *trainer, int variable);

/* Likewise the best, without data unless there is one that differs from the latest. */
dia_tensor dia_best_values(const dia_trainer *trainer, int variable);

#endif
