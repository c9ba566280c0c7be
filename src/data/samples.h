#ifndef DIA_DATA_SAMPLES_H
#define DIA_DATA_SAMPLES_H

/* How samples are made of examples: seen as grids, drawn at random, and cropped, turned and scaled. */

#include "data/dataset.h"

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

/* augmentation.c */

/* Refuses the flips, turns and so on that the examples cannot follow. */
dia_status dia_check_augmentation(const dia_dataset *self, dia_error *error);

/* Once the window is known, chooses the plane of turns, the repeats and a label for padding. */
dia_status dia_settle_augmentation(dia_dataset *self, dia_error *error);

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

/* Fills sample `slot` of each column of pictures or masks. */
dia_status dia_fill_pictures(const dia_dataset *self, const dia_item *items, const dia_draw *draw, int64_t slot,
                             dia_error *error);

#endif
