#ifndef DIA_DATA_SCORE_H
#define DIA_DATA_SCORE_H

/* Scoring: the loss comes from the trainer, and the metric from a copy of the model as it would be saved. */

#include "data/dataset.h"

#include <diabolo/volume.h>

typedef struct dia_score {
    double loss, metric; /* NaN where the model's results were not numbers */
    int64_t examples;
    bool is_held_out;
} dia_score;

typedef struct dia_class_counts {
    double predicted, actual, both;
} dia_class_counts;

/* All doubles, which add up over the ranks. */
typedef struct dia_tally {
    double squared_error, elements; /* in units of the peak */
    dia_class_counts counts[];
} dia_tally;

/* validate.c */

typedef struct dia_validator {
    dia_trainer *trainer;
    dia_dataset *dataset;
    int64_t batch_size;
    dia_progress_callback *on_progress; /* may be NULL */
    void *user;
    const dia_image_options *image; /* NULL for the data set's, clipping any range as the recorded options do */
    size_t memory; /* for running the model; SIZE_MAX for what a plain `run` takes; 0 without a budget */
} dia_validator;

static inline void dia_limit_scoring(const dia_validator *validator, dia_image_options *options) {
    if (!validator->memory)
        return;
    options->has_max_memory = validator->memory != SIZE_MAX;
    options->max_memory = options->has_max_memory ? validator->memory : DIA_USUAL_MEMORY;
}

dia_status dia_fit_statistics(const dia_validator *validator, dia_error *error);

/* As dia_trainer_validate(). What was found before a failure stays in `score`. */
dia_status dia_score_model(const dia_validator *validator, dia_score *score, dia_error *error);

/* budget.c */

/* If there is a budget, lowers the trainer's `max_memory` and shrinks the cache to their shares of it, and gives that
 * of a scorer's session. */
dia_status dia_share_memory(dia_trainer *trainer, dia_dataset *dataset, const dia_loop_options *options,
                            size_t *scoring, dia_error *error);

/* score_memory.c */

/* The least memory in which the largest example gives the result of a plain `run`, or 0 if no windows are chosen.
 * `*may_shrink` says that windows may be chosen for any larger amount. If not, `run`'s own must be kept. */
dia_status dia_find_least_scoring(dia_dataset *self, double *least, bool *may_shrink, dia_error *error);

/* start_range.c */

/* Makes the picture options denormalise if `run` would, so that the targets are in the output's units. */
dia_status dia_find_output_units(dia_dataset *self, dia_error *error);

/* Fails if the starting model, which scored `metric`, was made for another range of output than is assumed. */
dia_status dia_check_start_range(const dia_validator *validator, double metric, dia_error *error);

/* score_examples.c */

/* A saved and reloaded model, with the session that `run` would use. It starts zeroed. */
typedef struct dia_scorer {
    const dia_dataset *dataset;
    dia_model *model;
    dia_image_session *pictures; /* if the data set has a lead */
    dia_volume_session *volumes; /* if arrays are cropped, and the first target lies on them */
    dia_session *tensors;        /* otherwise */
    float threshold;
} dia_scorer;

/* The caller closes it also after a failure. */
dia_status dia_open_scorer(dia_scorer *self, const dia_validator *validator, float threshold, dia_error *error);
void dia_close_scorer(dia_scorer *self);

/* Binds an example's inputs to the scorer's session of pictures. */
dia_status dia_bind_pictures(const dia_scorer *self, const dia_item *items, int64_t example, dia_arena *arena,
                             dia_error *error);

dia_status dia_score_example(const dia_scorer *self, int64_t example, dia_tally *sums, dia_error *error);

/* score_arrays.c */

dia_status dia_open_volume_scorer(dia_scorer *self, const dia_validator *validator, dia_error *error);

/* Binds an input that is not pictured to the scorer's session, for a window of that size. */
dia_status dia_bind_array(const dia_scorer *self, const dia_column *column, const dia_item *items,
                          const int64_t *window, dia_arena *arena, dia_error *error);

/* Binds an example's inputs to its session of volumes. */
dia_status dia_bind_volumes(const dia_scorer *self, const dia_item *items, dia_arena *arena, dia_error *error);

/* Runs the model on an example that has no pictures. In windows, it also tallies the result. */
dia_status dia_run_arrays(const dia_scorer *self, const dia_item *items, dia_arena *arena, dia_tally *sums,
                          dia_error *error);

/* tally.c */

size_t dia_tally_bytes(const dia_dataset *self);

/* Both are dense float32, of the shapes that the first target's output and batch have for one sample. */
void dia_tally_values(const dia_dataset *self, const float *output, const float *target, float threshold,
                      dia_tally *sums);

/* The same for `count` positions, whose channels lie that far apart. A NaN in the target does not count. */
void dia_tally_line(const dia_dataset *self, const float *output, const float *target, int64_t count, float threshold,
                    dia_tally *sums);

/* Compares the `region` of a drawn picture with a target of that size: a picture, or the float labels of a mask. */
dia_status dia_tally_picture(const dia_dataset *self, const dia_image_result *drawn, const dia_region *region,
                             const dia_tensor *target, dia_tally *sums, dia_error *error);

/* NaN if there was nothing to find: no label, or for IoU only the background. */
double dia_metric_of(const dia_dataset *self, const dia_tally *sums);

#endif
