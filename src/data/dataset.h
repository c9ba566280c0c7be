#ifndef DIA_DATA_DATASET_H
#define DIA_DATA_DATASET_H

#include "base/parts.h"
#include "base/random.h"
#include "data/mask.h"
#include "data/warp.h"
#include "image/session.h"
#include "tensor/element.h"

#include <diabolo/data.h>
#include <stdatomic.h>

/* One source's part of one example. Once it is checked, a target's holds the model's labels. */
typedef struct dia_item {
    dia_tensor *tensor;
    dia_mask_format *format; /* Of a mask, until then; or NULL. */
    int64_t *spots;          /* Of the first target, for oversampling: see spots.c. Or NULL. */
} dia_item;

/* An input or a target. */
typedef struct dia_column {
    dia_source source;
    const dia_tensor_info *info;
    size_t port;
    bool is_target;
    dia_tensor first; /* The shape of example 0 as it was read. */
    dia_tensor batch; /* Dense, and of as many samples as the latest. */
    int64_t capacity;
    dia_image_layout layout;
    int axes[DIA_GRID_AXES + 1]; /* Where the batch has the axes of a grid, or 0 for one that it lacks. */
    int64_t channels;            /* Of the model's tensor, for a column that is gridded. */
    bool is_gridded;             /* It lies on the first input, which is no picture, and is cropped with it. */
    bool resembles;              /* It is a target that shows what that input does. Known only where it matters. */

    dia_tensor output; /* Of a target: the shape of the model's output for one sample. */
    dia_scaling scaling[DIA_GRID_AXES];
    int64_t shift[DIA_GRID_AXES]; /* If it is gridded: how much of what the output loses is lost at the start. */
    int class_axis;
    int64_t classes;          /* 0 for a regression. */
    dia_mask_reading reading; /* Its table is empty unless the target is masks. */
    double *class_counts;     /* Of pixels or examples, for each class and then for those that are ignored. */
    dia_target_info found;
} dia_column;

/* An example's place in the cache. The first thread that reads the example fills it. */
typedef struct dia_cached {
    dia_item *_Atomic items; /* NULL, or a block with an item for each column */
} dia_cached;

/* An example that the cache has no room for, while a run of crops is taken from it. */
typedef struct dia_queued {
    int64_t example;
    dia_item *items; /* or NULL */
} dia_queued;

enum { DIA_QUEUED = 4 };

typedef enum dia_framing { DIA_STRETCHED, DIA_PADDED, DIA_CROPPED } dia_framing;

struct dia_dataset {
    dia_arena arena;
    dia_model *model;
    dia_pool *pool;
    int64_t count;
    dia_dataset_options options;
    dia_loss_options loss;
    dia_image_options image;
    dia_dataset_info info;
    bool is_prepared;
    bool keeps_fractions;       /* Downscaling does not round to 8 bits, as in runs of the first format. */
    dia_mask_table mask_values; /* Those of the options. */
    int64_t *class_numbers;     /* The model's class for each of the options' names. */

    dia_column *columns;
    size_t column_count;
    dia_column *lead;         /* The first input of pictures, or NULL. */
    dia_column *first_target; /* It is what is scored. Or NULL. */

    dia_framing framing;
    bool can_crop;      /* Every target lies on the lead. */
    bool is_spatial;    /* Some output does. */
    bool gives_picture; /* The first target depicts the scene, as a map of depth or a matte does not. */
    bool keeps_scale;   /* The model meets each picture as large as it is. */
    bool is_free;       /* It takes other sizes than the window. */
    int64_t shrink[2];  /* By how much degrading reduces the lead, which the model then enlarges. */
    int64_t border[2];  /* How far a window may reach past a picture's edge: what the outputs lose. */
    int64_t grain;      /* Windows start at multiples of this, where every output has a whole pixel. */

    /* The first input as a grid. Its sizes are over all examples, as the model meets them. */
    int axis_count; /* 2 for pictures, and 0 if it is no grid */
    int plane[2];   /* The axes that turn into each other. */
    int64_t smallest[DIA_GRID_AXES], largest[DIA_GRID_AXES];
    double mean_size[DIA_GRID_AXES];
    int64_t window[DIA_GRID_AXES]; /* Of arrays. That of pictures is in `info`. */
    int64_t grains[DIA_GRID_AXES]; /* Likewise. */
    int64_t grid[DIA_GRID_AXES];   /* Validation windows on an example. */

    dia_column *first_array; /* The model's first input, if there is no lead. */
    const char *obstacle;    /* Why that cannot be cropped, or NULL. */
    int64_t commonest;       /* The first target's largest class. */
    double *measures;        /* See levels.c. */

    /* The shape of each input and then each output as it is trained, with DIA_FREE where it follows a picture's size.
     */
    dia_tensor *shapes;

    uint64_t *strata; /* For each example, what its first target holds: see split.c. NULL if that does not matter. */
    int64_t *order;   /* The examples for training and then those held out, or NULL if the seed alone says so. */

    /* The first examples. Epochs are shuffled, so no other choice would hit more often. */
    dia_cached *cache;
    int64_t cached_count;
    dia_queued queue[DIA_QUEUED];
    uint64_t queued_count;
    int64_t run_length;   /* The samples that one visit to an example gives. It divides the repeats. */
    double largest_bytes; /* Of an example, as it is read and as it is kept together. */

    dia_batch batch;
    dia_named_tensor *named;
};

static inline bool dia_has_lead(const dia_dataset *self) {
    return !DIA_TAKES_ARRAYS || self->lead;
}

static inline bool dia_is_gridded(const dia_column *column) {
    return DIA_TAKES_ARRAYS && column->is_gridded;
}

static inline bool dia_is_pictured(const dia_column *column) {
    return column->source.kind == DIA_SOURCE_PICTURE || column->source.kind == DIA_SOURCE_MASK;
}

/* Whether its checked items are masks, with DIA_IGNORED for what does not count. */
static inline bool dia_is_mask(const dia_column *column) {
    return column->source.kind == DIA_SOURCE_MASK || column->reading.table.count;
}

/* Whether its values mean nothing between each other, as classes and tokens do. */
static inline bool dia_holds_labels(const dia_column *column) {
    return dia_is_mask(column) || (!dia_is_pictured(column) && column->classes) ||
           !(dia_is_float(column->batch.dtype) || dia_is_narrow(column->batch.dtype));
}

/* A model that takes two channels takes both as data. */
static inline bool dia_has_alpha(const dia_column *column, const dia_tensor *picture) {
    int64_t given = picture->shape[DIA_C];
    return !column->source.is_multiband &&
           (given == 4 || (given == 2 && dia_first_example(&column->batch, column->layout).shape[DIA_C] != 2));
}

/* Whether a target is pictures with a value for each of the output's channels, which are not colours. */
static inline bool dia_holds_bands(const dia_column *column) {
    int64_t given = column->first.shape[DIA_C];
    bool is_data = column->source.is_multiband || !dia_holds_levels(column->first.dtype);
    return column->source.kind == DIA_SOURCE_PICTURE && given == column->output.shape[column->class_axis] &&
           (given > 4 || (given == 2 && is_data) || (given == 4 && column->source.is_multiband));
}

/* Whether the first target is pictures of measurements, which have no black and white. */
static inline bool dia_learns_measurements(const dia_dataset *self) {
    return self->first_target && self->first_target->source.kind == DIA_SOURCE_PICTURE &&
           !dia_holds_levels(self->first_target->first.dtype);
}

static inline const dia_column *dia_first_input(const dia_dataset *self) {
    return dia_has_lead(self) ? self->lead : self->first_array;
}

static inline bool dia_crops_arrays(const dia_dataset *self) {
    return !dia_has_lead(self) && self->framing == DIA_CROPPED;
}

/* The axis of a grid that is size number `index` of an example. */
static inline int dia_grid_axis(const dia_dataset *self, int index) {
    return (index + DIA_Z + DIA_GRID_AXES - self->axis_count) % DIA_GRID_AXES;
}

static inline int64_t dia_window_side(const dia_dataset *self, int axis) {
    return !dia_has_lead(self) ? self->window[axis] : axis == DIA_Z ? 1 : self->info.window[axis];
}

static inline int64_t dia_asked_side(const dia_dataset_options *options, int axis) {
    return axis == DIA_Z ? options->crop_depth : options->crop[axis];
}

/* Whether samples are resampled, and so may show what lies beyond an example's edges. */
static inline bool dia_warps(const dia_dataset_options *options) {
    return options->rotation > 0 || options->zoom > 0 || options->brightness > 0;
}

/* Sample `index` of a batch of pictures, as [height, width, channels]. */
static inline dia_tensor dia_sample_values(const dia_tensor *batch, dia_image_layout layout, int64_t index) {
    dia_tensor one = *batch;
    dia_narrow(&one, 0, index, 1, 1);
    return dia_first_example(&one, layout);
}

static inline bool dia_is_ignored(const dia_dataset *self, double label) {
    return self->loss.has_ignored_label && label == (double)self->loss.ignored_label;
}

/* The label of pixel `at` of a mask that has been checked: a class, a probability, or the ignored label. */
static inline float dia_label_at(const dia_dataset *self, const dia_tensor *labels, int64_t at) {
    float label =
        labels->dtype == DIA_I16 ? (float)((const int16_t *)labels->data)[at] : (float)dia_get_real(labels, at);
    return label == DIA_IGNORED ? (float)self->loss.ignored_label : label;
}

/* The values that a target has for each position: 1 for a label. */
static inline int64_t dia_given_classes(const dia_column *column) {
    return column->class_axis ? column->batch.shape[column->class_axis] : 1;
}

/* Masks have two classes for an output of one channel. */
static inline int64_t dia_class_count(const dia_column *column) {
    return column->classes ? dia_max(column->classes, 2) : 0;
}

/* dataset.c */

/* Runs `task` for each index below `count` on the model's threads. The error is that of the lowest index. */
typedef dia_status dia_example_task(dia_dataset *self, const void *context, int64_t index, dia_error *error);
dia_status dia_for_each_example(dia_dataset *self, int64_t count, dia_example_task *task, const void *context,
                                dia_error *error);

/* Reads a column's part of an example into a zeroed item, as a mask if `is_mask`. */
dia_status dia_read_item(const dia_dataset *self, const dia_column *column, int64_t example, bool is_mask,
                         dia_item *item, dia_error *error);

/* Fills a zeroed item for each column, unchecked. The caller frees them, also after a failure. */
dia_status dia_read_example(const dia_dataset *self, int64_t example, dia_item *items, dia_error *error);
void dia_free_items(dia_item *items, size_t count);

/* The same for a block of items from dia_alloc(), which may be NULL, and the block too. */
void dia_free_example(const dia_dataset *self, dia_item *items);

/* Reads and checks an example into a new block, which the caller frees also after a failure. */
dia_status dia_fetch_example(const dia_dataset *self, int64_t example, dia_item **items, dia_error *error);

/* The column's own item, or the lead's if it has no reader. */
const dia_item *dia_item_of(const dia_dataset *self, const dia_item *items, const dia_column *column);

typedef struct dia_example_name {
    char text[400];
} dia_example_name;

dia_example_name dia_name_example(const dia_column *column, int64_t example);

dia_status dia_check_prepared(const dia_dataset *self, dia_error *error);

/* prepare.c */

/* What the items take in the cache. */
double dia_example_bytes(const dia_dataset *self, const dia_item *items);

/* shapes.c */

/* Plans for the first example, which gives the window and the shape of each output. Those of crops are provisional. */
dia_status dia_find_window(dia_dataset *self, dia_image_session *planner, const dia_item *items, dia_error *error);

/* Finds the framing and the shapes of the targets' batches, once it is known which of them are masks. */
dia_status dia_shape_targets(dia_dataset *self, const dia_image_session *planner, dia_error *error);

/* Chooses the size of crops, once `smallest` is known. */
dia_status dia_choose_crop(dia_dataset *self, dia_image_session *planner, dia_error *error);

/* mask_survey.c */

/* Whether preparing reads a target's examples beforehand, to find what their values stand for. */
bool dia_may_be_mask(const dia_dataset *self, const dia_column *column);

/* Collective: finds that reading, and makes the column and the loss follow if the examples are masks. */
dia_status dia_survey_masks(dia_dataset *self, dia_column *column, int64_t round, dia_progress_callback *callback,
                            void *user, dia_error *error);

/* A mask, or labels for each pixel of any rank, as [height, width, channels]. */
dia_tensor dia_mask_view(const dia_column *column, const dia_tensor *tensor);

/* checks.c */

/* Checks an example against the shapes and the classes, and replaces its masks and labels by the model's labels. */
dia_status dia_check_example(const dia_dataset *self, int64_t example, dia_item *items, dia_error *error);

/* class_names.c */

/* Numbers the options' names as the model does, and lists the names of all the first target's classes. */
dia_status dia_match_class_names(dia_dataset *self, dia_error *error);

/* split.c */

/* Adds a checked item's pixels, or its one label, to a count for each class and one for what is ignored. */
void dia_count_classes(const dia_dataset *self, const dia_column *column, const dia_item *item, double *counts);

/* What matters of those counts for holding the example out. */
uint64_t dia_stratum_of(const dia_dataset *self, const double *counts);

/* Finds each target's shares, and refuses those of one class. */
dia_status dia_find_shares(dia_dataset *self, dia_error *error);

/* Fills in `order` from `strata`. */
dia_status dia_stratify(dia_dataset *self, dia_error *error);

/* record.c */

/* Whether an output ends in a Sigmoid or the like, and so gives probabilities itself; and whether that is a Softmax. */
bool dia_is_squashed(const dia_dataset *self, const dia_column *column, bool *is_softmax);

/* Fills in `shapes`, once the window is final. The planner's plan is then another. */
dia_status dia_find_trained_shapes(dia_dataset *self, dia_image_session *planner, dia_error *error);

/* Sets the picture options under which the trained model sees and shows pictures as it did here. */
dia_status dia_settle_image_options(dia_dataset *self, const dia_image_session *planner, dia_error *error);

/* pictures.c */

/* The size of the lead's picture as the model meets it, after any downscaling. */
void dia_input_size(const dia_dataset *self, const dia_item *items, int64_t size[2]);

/* Whether a target lacks the border that the model loses, as the output for its whole input would. */
bool dia_is_precut(const dia_dataset *self, const dia_item *items, const dia_column *column);

/* Drops the last rows and columns that downscaling has no whole pixel for, so that both sides stay in register. */
dia_tensor dia_trimmed(const dia_dataset *self, const dia_tensor *picture);

/* Replaces the lead's trimmed picture by a degraded region of it, of 16 bits in the arena. False when memory runs out.
 */
bool dia_degrade(const dia_dataset *self, dia_arena *arena, dia_tensor *picture, const dia_region *window,
                 int64_t channels, dia_random_key noise);

/* batch.c */

/* The example's checked items if they are in memory, or else NULL. */
const dia_item *dia_held_example(const dia_dataset *self, int64_t example);
void dia_empty_queue(dia_dataset *self);

/* As dia_dataset_batch(), into `self->batch`. */
dia_status dia_load_batch(dia_dataset *self, dia_split split, int64_t epoch, int64_t first, int64_t count,
                          dia_error *error);

/* loop.c */

/* Lays the caller's options over the defaults, and checks them against the data set. */
dia_status dia_read_loop_options(const dia_dataset *dataset, const dia_loop_options *given, dia_loop_options *options,
                                 dia_error *error);

/* validate.c */

/* Loads and evaluates a batch, and checks the shape of the first target's output. */
dia_status dia_evaluate_samples(dia_trainer *trainer, dia_dataset *self, dia_split split, int64_t first, int64_t count,
                                double *loss, dia_error *error);

/* The class at one position: the best of `count` scores that lie `stride` apart, or whether one passes `threshold`. */
int64_t dia_best_class(const float *scores, int64_t count, int64_t stride, float threshold);

/* After evaluating, the value of that output that stands for a probability of one half. */
float dia_class_threshold(const dia_trainer *trainer, const dia_dataset *self);

#endif
