#ifndef DIA_DATA_DATASET_H
#define DIA_DATA_DATASET_H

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
    dia_column *lead;   /* The first input of pictures, or NULL. */
    dia_column *judged; /* The first target, or NULL. */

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

/* Whether the first target is pictures of measurements, which have no black and white. */
static inline bool dia_learns_measurements(const dia_dataset *self) {
    return self->judged && self->judged->source.kind == DIA_SOURCE_PICTURE &&
           !dia_holds_levels(self->judged->first.dtype);
}

static inline const dia_column *dia_first_input(const dia_dataset *self) {
    return self->lead ? self->lead : self->first_array;
}

static inline bool dia_crops_arrays(const dia_dataset *self) {
    return !self->lead && self->framing == DIA_CROPPED;
}

/* The axis of a grid that is size number `index` of an example. */
static inline int dia_grid_axis(const dia_dataset *self, int index) {
    return (index + DIA_Z + DIA_GRID_AXES - self->axis_count) % DIA_GRID_AXES;
}

static inline int64_t dia_window_side(const dia_dataset *self, int axis) {
    return !self->lead ? self->window[axis] : axis == DIA_Z ? 1 : self->info.window[axis];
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

/* array_shapes.c */

/* Finds which columns lie on the first input, and a provisional window. If they cannot be cropped, none is gridded. */
dia_status dia_find_grids(dia_dataset *self, dia_error *error);

/* Once all sizes are known, chooses between whole examples and crops. */
dia_status dia_choose_array_window(dia_dataset *self, dia_error *error);

/* One sample of a gridded input for a window of this size, in the batch that the model declares. It has no data. */
dia_tensor dia_windowed_input(const dia_column *column, const int64_t *window);

/* The same for an input that is not gridded. */
dia_status dia_plain_input(const dia_column *column, dia_tensor *bound, dia_error *error);

/* arrays.c */

/* An item of a column of pictures or of one that is gridded, or else any as a line. Of rank 0 if it does not fit. */
dia_tensor dia_item_grid(const dia_dataset *self, const dia_column *column, const dia_tensor *item);

/* One sample of a tensor that is laid out as the column's batch. */
dia_tensor dia_sample_grid(const dia_column *column, const dia_tensor *batch, int64_t slot);

static inline dia_tensor dia_batch_grid(const dia_column *column, int64_t slot) {
    return dia_sample_grid(column, &column->batch, slot);
}

/* The sizes of the first input as the model meets it, or ones if it is no grid. */
void dia_example_size(const dia_dataset *self, const dia_item *items, int64_t size[DIA_GRID_AXES]);

/* Checks the shape of a gridded item, and gives a sound the model's channels. */
dia_status dia_check_grid(const dia_dataset *self, const dia_column *column, dia_item *items, dia_error *error);

/* How a column's positions lie on the first input's: in the output's scale, with or without what that loses. */
typedef enum dia_relation { DIA_MISFIT, DIA_SCALED, DIA_PRECUT, DIA_LIKE_INPUT } dia_relation;
dia_relation dia_relate(const dia_column *column, int axis, int64_t found, int64_t size);

/* Completes a warp from the column's grid to `count` positions from `first`, which are in the output's scale and count
 * what it loses. The first input has `size`. */
void dia_place_window(const dia_column *column, const dia_tensor *grid, const int64_t *size, const int64_t *first,
                      const int64_t *count, dia_warp *warp);

/* Whether a column that is not pictured follows the formula of the picture options; and adding that to a warp. */
bool dia_is_scaled(const dia_dataset *self, const dia_column *column);
void dia_scale_array(const dia_dataset *self, const dia_column *column, dia_warp *warp);

/* levels.c */

/* What preparing takes of each example, as so many doubles, and what it keeps of those. */
size_t dia_measure_count(const dia_dataset *self);
dia_status dia_measure_example(const dia_dataset *self, const dia_item *items, int64_t example, double *measures,
                               dia_error *error);
dia_status dia_keep_measures(dia_dataset *self, int64_t example, const double *measures, dia_error *error);

/* Finds which targets resemble the input, and normalises if the options say so. */
dia_status dia_settle_levels(dia_dataset *self, dia_error *error);

/* effects.c */

/* Refuses the flips, turns and so on that the examples cannot follow. */
dia_status dia_check_effects(const dia_dataset *self, dia_error *error);

/* Once the window is known, chooses the plane of turns, the repeats and a label for padding. */
dia_status dia_settle_effects(dia_dataset *self, dia_error *error);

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

/* draws.c */

/* Which part of an example a sample shows, and how. */
typedef struct dia_draw {
    int64_t example;
    double place[DIA_GRID_AXES]; /* From 0, for the top or left end, to 1. */
    bool is_transposed;          /* The example is, before all else. */
    bool flip[DIA_GRID_AXES];    /* The window is, after all else. */
    double angle, zoom, gain;
    bool seeks; /* dia_seek_class() is to replace `place`. */
    dia_random_key noise, spot;
} dia_draw;

/* The middle of an example, as it is. */
#define DIA_PLAIN_DRAW ((dia_draw){.place = {0.5, 0.5, 0.5}, .zoom = 1, .gain = 1})

/* The example at a place in the list that has those for training first, and then those held out. */
int64_t dia_listed_example(const dia_dataset *self, int64_t place);

dia_draw dia_draw_sample(const dia_dataset *self, dia_split split, int64_t epoch, int64_t sample);

/* The example's axis that an axis of the window runs along. */
static inline int dia_source_axis(const dia_dataset *self, const dia_draw *draw, int axis) {
    bool is_swapped = draw->is_transposed && (axis == self->plane[0] || axis == self->plane[1]);
    return is_swapped ? self->plane[0] + self->plane[1] - axis : axis;
}

/* The draw's turn, zoom and gain for a column, in positions of the first input. It has no centre yet. */
dia_warp dia_warp_of(const dia_dataset *self, const dia_column *column, const dia_draw *draw);

/* spots.c */

/* Gives the first target's checked item its spots, if they may be needed. */
dia_status dia_find_spots(const dia_dataset *self, dia_item *item, dia_error *error);

dia_status dia_choose_oversampling(dia_dataset *self, dia_error *error);
void dia_seek_class(const dia_dataset *self, const dia_item *items, dia_draw *draw);

/* arrays.c: fills the grid of a dense sample of a column that is not pictured, for a window of that size. */
void dia_fill_array(const dia_dataset *self, const dia_column *column, const dia_item *items, const dia_draw *draw,
                    const int64_t *window, dia_tensor to);

/* warped_pictures.c */

/* Replaces the tensors of `items` by pictures in the arena that are turned, zoomed and brightened as drawn, and
 * `*window` by the same window on those. False when memory runs out. */
bool dia_warp_pictures(const dia_dataset *self, const dia_draw *draw, dia_arena *arena, dia_item *items,
                       dia_region *window);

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

/* Fills sample `slot` of each column of pictures or masks. */
dia_status dia_fill_pictures(const dia_dataset *self, const dia_item *items, const dia_draw *draw, int64_t slot,
                             dia_error *error);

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
float dia_even_odds(const dia_trainer *trainer, const dia_dataset *self);

#endif
