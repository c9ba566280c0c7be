/** @file
 * Naming a picture and finding objects: a classifier's best classes, and a detector's boxes in the picture's own
 * pixels.
 *
 * The outputs' shapes, names and values, and the metadata of Ultralytics' exports, tell how they are read. Where they
 * leave a doubt, a run fails and names the option that settles it.
 */
#ifndef DIABOLO_VISION_H
#define DIABOLO_VISION_H

#include <diabolo/labels.h>

/** What a model's outputs are. */
typedef enum dia_task {
    DIA_TASK_OTHER = 0,   /**< A picture, a map or anything else. */
    DIA_TASK_CLASSES = 1, /**< A score for each class. */
    DIA_TASK_BOXES = 2    /**< Boxes with scores. */
} dia_task;

/** Finds what a model makes of a picture, by planning it, and where data decides a shape by running it once.
 *
 * Given the name of an `output`, it tells what that one is a part of.
 */
DIA_API dia_status dia_model_find_task(dia_model *model, const char *output, dia_task *task, dia_error *error);

/** Whether a session fills this input itself unless it is bound: a detector's "orig_target_sizes", "im_shape",
 * "scale_factor" or "pixel_mask". */
DIA_API bool dia_vision_fills_input(const dia_tensor_info *input);

/** The `confidence`, `iou` or `top` that suits the model. */
#define DIA_VISION_AUTO (-1)

/** How outputs become findings. Fill it with dia_vision_options_init() first. */
typedef struct dia_vision_options {
    size_t size;
    /** How the picture meets the model; copied. Its `class_number` keeps only that class, and `logits` says that each
     * score takes a sigmoid of its own. Default: NULL, for the defaults with what the model records. */
    const dia_image_options *image;
    const dia_labels *labels; /**< They outlive the session. Default: NULL, for those that the model records. */
    const char *output;       /**< Of a classifier that has several. Default: NULL, for the likeliest. */
    double confidence;        /**< Only higher scores are kept. Default: 0.25 for boxes, and any for classes. */
    /** A box is dropped if a better one of its class overlaps it by more than this share of their union. Default: 0.7
     * for YOLO, 0.3 for other models that score every anchor, and never for those that give a final list. */
    double iou;
    int64_t top; /**< The most findings. Default: 5 classes, 300 of YOLO's boxes, and any number of others. */
    /** The order of a box's numbers: "xyxy", "yxyx", "xywh" or "cxcywh". Default: NULL, to find out. */
    const char *boxes;
    /** Which of a box's class scores stands for no object: "first", "last" or "none". Default: NULL, to find out. */
    const char *background;
} dia_vision_options;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_vision_options_init(dia_vision_options *options, size_t size);

/** A class of the picture, or an object in it. The struct never changes. */
typedef struct dia_finding {
    double box[4]; /**< Left, top, right and bottom, from the picture's corner and within it. Zeros for a class. */
    double score;  /**< A probability. */
    int64_t class_number;
    const char *name; /**< The class's name, or else its number as text. */
} dia_finding;

typedef struct dia_vision_result {
    dia_task task;
    size_t count;
    const dia_finding *findings; /**< The best first. */
    size_t most;                 /**< Of classes: how many there are unless `confidence` leaves some out. */
} dia_vision_result;

/** Runs a classifier or a detector, for one thread at a time: set the inputs, run, and read the result. */
typedef struct dia_vision_session dia_vision_session;

/** `options` is copied, and may be NULL. */
DIA_API dia_vision_session *dia_vision_session_new(dia_model *model, const dia_vision_options *options,
                                                   dia_error *error);
DIA_API void dia_vision_session_free(dia_vision_session *session);

/** These bind an input as the image session's do. A NULL name is the first input that the session does not fill.
 *
 * A classifier may be given tensors alone.
 */
DIA_API dia_status dia_vision_session_set_picture(dia_vision_session *session, const char *name,
                                                  const dia_tensor *picture, dia_error *error);
DIA_API dia_status dia_vision_session_set_source(dia_vision_session *session, const char *name,
                                                 const dia_region_source *source, dia_error *error);
DIA_API dia_status dia_vision_session_set_tensor(dia_vision_session *session, const char *name,
                                                 const dia_tensor *tensor, dia_error *error);

/** Has runs report how far they are, and lets the callback cancel them. NULL ends the reports. */
DIA_API void dia_vision_session_set_progress(dia_vision_session *session, dia_progress_callback *callback, void *user);

/** Why the picture option with this field's name cannot take effect in such a session, or NULL if it can. */
DIA_API const char *dia_vision_obstacle(const char *option);

/** Runs the model once on the whole picture. */
DIA_API dia_status dia_vision_session_run(dia_vision_session *session, dia_error *error);

/** What the latest run found, valid until the next. NULL unless it succeeded. */
DIA_API const dia_vision_result *dia_vision_session_result(const dia_vision_session *session);

/** Sets a line of text, `height` pixels high, as a new uint8 tensor of [height, width] that is 255 where it is inked.
 * The library has no font of its own. */
typedef dia_tensor *dia_lettering_callback(void *user, const char *text, int height, dia_error *error);

/** A new picture in colour, with the depth and the alpha of `picture`, that shows the boxes. Each has its name and its
 * score above it, unless `letter` is NULL. */
DIA_API dia_tensor *dia_draw_boxes(const dia_tensor *picture, const dia_vision_result *result,
                                   dia_lettering_callback *letter, void *user, dia_error *error);

#endif
