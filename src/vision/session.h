#ifndef DIA_VISION_SESSION_H
#define DIA_VISION_SESSION_H

#include "image/session.h"

#include <diabolo/vision.h>

/* In the order of their names in the options. */
typedef enum dia_box_order { DIA_ORDER_AUTO, DIA_XYXY, DIA_YXYX, DIA_XYWH, DIA_CXCYWH } dia_box_order;
typedef enum dia_background {
    DIA_BACKGROUND_AUTO,
    DIA_NO_BACKGROUND,
    DIA_BACKGROUND_FIRST,
    DIA_BACKGROUND_LAST
} dia_background;

/* What the metadata of an export by Ultralytics says. All is zeros for any other model. */
typedef struct dia_export {
    int64_t stride, size[2];
    dia_task task;
    bool is_known;
    bool has_extras; /* Numbers for a mask or for keypoints follow a box's scores. */
    bool is_rotated;
    bool is_final; /* It gives a list, and no longer a row for each anchor. */
    bool is_detr;
} dia_export;

/* Some columns of an output, as float32, with a row for each box. */
typedef struct dia_columns {
    const float *data;
    int64_t count, row_step, step;
} dia_columns;

static inline float dia_cell(const dia_columns *columns, int64_t row, int64_t column) {
    return columns->data[row * columns->row_step + column * columns->step];
}

static inline dia_columns dia_some_columns(dia_columns all, int64_t first, int64_t count) {
    return (dia_columns){all.data + first * all.step, count, all.row_step, all.step};
}

/* A detector's outputs, whatever their layout. */
typedef struct dia_detector {
    size_t output; /* That holds the boxes. */
    int64_t rows;
    dia_columns boxes, scores;      /* The second has a column for each class, or else one. */
    dia_columns labels, objectness; /* Either may have no column. */
    dia_box_order order;
    dia_background background;
    dia_score_kind score_kind;
    int64_t classes; /* With any background; 0 if the outputs do not tell. */
    bool is_yolo;
    bool is_dense;     /* Several rows find one object. */
    bool is_exclusive; /* A row gives only its best class. */
} dia_detector;

struct dia_vision_session {
    dia_image_session *image; /* It binds the inputs and shows them the picture. */
    dia_model *model;
    dia_vision_options options;
    dia_box_order order;
    dia_background background;
    dia_export exported;
    dia_labels *recorded;
    size_t output;  /* The one that the options name, or SIZE_MAX. */
    bool *is_bound; /* For each input: by the caller. */
    /* For each output: of the latest plan or run, or as it is declared. One that is left out has the rank DIA_FREE. */
    dia_tensor *outputs;

    dia_arena arena; /* Of one run. */
    dia_region frame;
    bool is_told_size; /* The model was given the frame's size, so its boxes are in pixels. */
    dia_finding *findings;
    dia_vision_result result;
};

static inline const char *dia_output_name(const dia_vision_session *self, size_t output) {
    return dia_model_output(self->model, output)->name;
}

/* The names in use. */
static inline const dia_labels *dia_names_of(const dia_vision_session *self) {
    return self->options.labels ? self->options.labels : self->recorded;
}

/* exports.c */

dia_export dia_read_export(const dia_model *model);

/* frames.c */

/* Finds the frame, fills the inputs, and runs. A `stand_in` takes the picture's place. */
dia_status dia_run_frame(dia_vision_session *self, const dia_tensor *stand_in, dia_error *error);

/* Only finds the frame, and plans for it. */
dia_status dia_plan_frame(dia_vision_session *self, dia_error *error);

/* outputs.c */

/* Whether an output's name holds a word, in any case. */
bool dia_output_says(const dia_vision_session *self, size_t output, const char *word);

/* An output's shape without its batch and its other axes of one position, or -1 if more than two axes are left. Sizes
 * that are lacking are 1, and come first. */
int dia_plain_shape(const dia_vision_session *self, size_t output, int64_t shape[2]);

/* The first example of an output of the latest run, or NULL if memory ran out. */
const float *dia_output_floats(dia_vision_session *self, size_t output, int64_t count);

/* Whether all cells lie from 0 to 1, but for rounding. The second asks for whole numbers from 0 to below `end`. */
bool dia_are_probabilities(const dia_columns *columns, int64_t rows);
bool dia_are_numbers(const dia_columns *columns, int64_t rows, int64_t end);

/* findings.c */

dia_status dia_add_finding(dia_vision_session *self, dia_finding finding, dia_error *error);

/* Puts the best first, and keeps the order of equals. */
dia_status dia_sort_findings(dia_vision_session *self, dia_error *error);

/* Checks the names and the class that is asked for against this many classes, or 0 for any. `*wanted` becomes the
 * number of the class to keep, or DIA_NO_CLASS. */
dia_status dia_match_classes(const dia_vision_session *self, size_t output, int64_t classes, dia_background background,
                             int64_t *wanted, dia_error *error);
dia_status dia_name_findings(dia_vision_session *self, int64_t classes, dia_background background, dia_error *error);

/* classes.c */

/* The output that scores the classes, or SIZE_MAX. */
size_t dia_find_scores(const dia_vision_session *self);
dia_status dia_rank_classes(dia_vision_session *self, size_t output, dia_error *error);

/* tables.c: one output holds all. lists.c: boxes, scores and labels are apart. The first of each pair tells from shapes
 * alone which output has the boxes, or gives SIZE_MAX. */

size_t dia_find_table(const dia_vision_session *self);
dia_status dia_read_table(dia_vision_session *self, dia_detector *head, dia_error *error);

size_t dia_find_list(const dia_vision_session *self);
dia_status dia_read_lists(dia_vision_session *self, dia_detector *head, dia_error *error);

/* boxes.c */

dia_status dia_find_boxes(dia_vision_session *self, dia_detector *head, dia_error *error);

#endif
