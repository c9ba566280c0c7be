/** @file
 * Pictures: raw pixels to and from tensors, and running a model on a picture of any size.
 *
 * A picture is a tensor of shape [height, width, channels]. Up to four channels are grey; grey and alpha; red, green
 * and blue; or those and alpha. A model that takes two, or more than four, receives them all as they are. A picture may
 * have any strides, so a crop, a flip, a turn or a padded row is only another view. Decoding and encoding files is the
 * caller's.
 *
 * Pixels of uint8 and uint16 are levels from black to white. Those of any other type are measurements.
 */
#ifndef DIABOLO_IMAGE_H
#define DIABOLO_IMAGE_H

#include <diabolo/model.h>
#include <diabolo/region.h>

/** How a picture meets the size that a model takes. */
typedef enum dia_image_fit {
    /** Tile for a model of fixed size that gives a picture or enlarges, and resize for any other of fixed size.
     * Pad for a model of free size, or tile if the whole picture would pass `max_memory`. */
    DIA_FIT_AUTO = 0,
    DIA_FIT_RESIZE = 1, /**< Stretch to the model's size. */
    DIA_FIT_PAD = 2,    /**< Repeat the edges up to the model's size; shrink first, in proportion, if need be. */
    DIA_FIT_TILE = 3,   /**< Run on overlapping parts, and join them. */
    DIA_FIT_CROP = 4,   /**< Resize in proportion to cover the model's size, and cut out the centre. */
    /** Resize in proportion to fit inside it, without smoothing, and centre that on grey of 114, as YOLO's tools do. */
    DIA_FIT_LETTERBOX = 5
} dia_image_fit;

/** Where a model's tensor has its channels. */
typedef enum dia_image_layout {
    DIA_LAYOUT_AUTO = 0, /**< First, unless only the last axis has 1, 3 or 4 positions. */
    DIA_LAYOUT_FIRST = 1,
    DIA_LAYOUT_LAST = 2
} dia_image_layout;

/** The `depth` of the deepest picture among the inputs. */
#define DIA_DEPTH_AUTO (-1)

/** The `class_number` that chooses none. */
#define DIA_NO_CLASS (-1)

/** The most channels that can each have a mean and a std of their own. */
#define DIA_MAX_MEANS 64

/** The rules between pixels and values. Fill it with dia_image_options_init() first.
 *
 * Levels count from 0 to 255 whatever their depth. An input is `(pixel * scale - mean) / std`, and
 * an output pixel is `value * out_scale + out_offset`, rounded and clipped.
 *
 * Measurements enter as they are stored, so `scale` is 1 for them unless it is stated. They give a float32 picture,
 * which is not clipped. It is in the input's units, and a map holds the output's values, unless `out_scale` is stated.
 *
 * Making a picture fails with DIA_ERROR_NUMERIC on NaN or infinity. It also does if the values lie in another range
 * than was assumed, such as 0 to 255 for 0 to 1: that is, unless `clip` is set, or `out_scale` and `out_offset` are
 * other than any default. A session also judges the range by a test pattern, and sets `denormalize` for an output that
 * plainly shows that pattern in the input's units.
 */
typedef struct dia_image_options {
    size_t size;
    double scale;                   /**< Default: 1/255. */
    double mean[4];                 /**< For each channel, in the tensor's order. Default: 0. */
    double std[4];                  /**< Likewise. Default: 1. */
    double out_scale;               /**< Default: 255. */
    double out_offset;              /**< Default: 0. */
    dia_image_fit fit;              /**< Default: DIA_FIT_AUTO. */
    dia_image_layout layout;        /**< Of the model's input. Default: DIA_LAYOUT_AUTO. */
    int tile;                       /**< The largest side of a tile, where the model leaves it free. Default: 1024. */
    int overlap;                    /**< Input pixels to discard at a tile's inner edges. Default: -1, the reach. */
    int depth;                      /**< Of a result: 8, 16, or 32 for float32. Default: DIA_DEPTH_AUTO. */
    bool bgr;                       /**< The model takes and gives blue first. Default: false. */
    bool luma;                      /**< Keep the colour through any one-channel model. Default: false. */
    bool palette;                   /**< Three or four output channels are class scores. Default: false. */
    size_t max_memory;              /**< The working memory beyond which DIA_FIT_AUTO tiles. Default: 1 GiB. */
    const dia_allocator *allocator; /**< For buffers and results; a session copies it. Default: malloc. */
    /** The height and width at which a model of free size is shown whole pictures. Default: DIA_FREE, their own. */
    int64_t input_size[2];
    bool logits; /**< A one-channel output holds logits, so its picture shows their sigmoid. Default: false. */
    bool grey;   /**< Without `luma`, a one-channel picture model does not keep the colour. Default: false. */
    bool rgba;   /**< Four output channels are colour and alpha. Default: false, for a session to find out. */
    bool linear; /**< The model takes and gives linear light, so sRGB's curve is undone and redone. Default: false. */
    bool clip;   /**< Clip values of any range. Setting `out_scale` or `out_offset` as text sets it. Default: false. */
    /** An output is in the input's units: a pixel is `(value * std + mean) / scale`, clipped, whatever `out_scale` and
     * `out_offset` are. Default: false, for a session to find out. */
    bool denormalize;

    double more_mean[DIA_MAX_MEANS - 4]; /**< For the channels after the fourth. */
    double more_std[DIA_MAX_MEANS - 4];
    /** How many channels the two were given for, if that is two or more than four. Default: 0, and then the first
     * number serves the channels after the fourth. */
    int mean_count, std_count;
    /** A pixel is its stored value, whatever its type, and `scale` holds as it is. Default: false. */
    bool raw;
    /** Several output channels keep their values, and are no class scores. Default: false. */
    bool values;
    /** These were stated, even if as their defaults. Setting one as text does that. Default: false. */
    bool has_scale, has_out_scale, has_tile, has_max_memory;

    /* With any of the next three, a resulting picture has the size of the input picture. */

    /** It is the input picture, with the mask as alpha or multiplied into it. Of several classes, the mask is all but
     * class 0. Where it is under 1%, the picture is transparent and white. Default: false. */
    bool cutout;
    bool stretch; /**< One channel is drawn from black at its least value to white at its greatest. Default: false. */
    /** The mask is this class's probability, or with `stretch` this channel. A softmax is applied if the model has
     * none, or with `logits` a sigmoid. A single channel scores class 1. Default: DIA_NO_CLASS. */
    int64_t class_number;
    int64_t class_count; /**< How many classes the output must then have, as there are names. Default: 0, for any. */
} dia_image_options;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_image_options_init(dia_image_options *options, size_t size);

/** @name Options as text
 * A model records its rules in its metadata, under "diabolo." and the name of a field from `scale`
 * to `layout`, or `bgr`, `luma`, `palette`, `logits`, `rgba`, `linear`, `denormalize`, `raw` or `values`. They read
 * "1/255", "0.485,0.456,0.406", "tile", "last" or "true". "diabolo.size" is `input_size`, as "WIDTHxHEIGHT" or "auto".
 * "diabolo.luma" is "auto", "true", or "false" for `grey`.
 * @{ */

/** Room for any value that dia_image_options_get() writes. */
#define DIA_IMAGE_TEXT_SIZE 128

/** One of the metadata keys, such as "diabolo.scale", or NULL for an index past the last. */
DIA_API const char *dia_image_options_key(size_t index);

/** Sets the option that has this metadata key from text. */
DIA_API dia_status dia_image_options_set(dia_image_options *options, const char *key, const char *text,
                                         dia_error *error);

/** Sets any option from text, by its field's name: "scale", "size", "tile", "max_memory" in bytes, "values" and so on.
 *
 * Unlike dia_image_options_set(), it takes a `mean` and a `std` for up to DIA_MAX_MEANS channels.
 */
DIA_API dia_status dia_image_options_state(dia_image_options *options, const char *name, const char *text,
                                           dia_error *error);

/** Writes an option as text that sets it again exactly, for recording in a model. */
DIA_API dia_status dia_image_options_get(const dia_image_options *options, const char *key,
                                         char text[DIA_IMAGE_TEXT_SIZE], dia_error *error);

/** Applies what a model records: ONNX's own "Image.BitmapPixelFormat", "Image.ColorSpaceGamma" and
 * "Image.NominalPixelRange", in any case, and then those keys. A value that it does not know is an error.
 *
 * Before that, a first input of an integer type makes `scale` 1, and a first output of uint8 makes `out_scale` 1.
 * A first input of uint16 makes `scale` 257 instead, and then a first output of uint16 makes `out_scale` 1/257.
 */
DIA_API dia_status dia_image_options_read_model(dia_image_options *options, const dia_model *model, dia_error *error);

/** @} */

/** @name Converting
 * `values` is one example as [height, width, channels], of any type. It is resized, with smoothing,
 * if the picture has another size. `options` may be NULL.
 * @{ */

/** Views example `index` of a model's tensor of rank 4, or a tensor of rank 3, as such `values`. */
DIA_API dia_status dia_image_view(const dia_tensor *tensor, dia_image_layout layout, int64_t index, dia_tensor *values,
                                  dia_error *error);

/** Fills `values`, which has 1 (brightness), 3 or 4 channels or else the picture's, from a picture.
 *
 * Unless `values` takes the alpha too, pixels that are wholly transparent take the nearest visible colours.
 */
DIA_API dia_status dia_image_to_tensor(const dia_tensor *values, const dia_tensor *picture,
                                       const dia_image_options *options, dia_error *error);

/** The classes that `values` scores, or 0 for one channel, with the option `values`, and without `palette` for three,
 * or four with `rgba`. */
DIA_API int64_t dia_image_class_count(const dia_tensor *values, const dia_image_options *options);

/** Fills a picture from `values`.
 *
 * For scores, a picture of one channel receives the number of the best class, and one of three or
 * four receives that class's colour. With `stretch` or `class_number`, it receives a grey.
 */
DIA_API dia_status dia_image_from_tensor(const dia_tensor *picture, const dia_tensor *values,
                                         const dia_image_options *options, dia_error *error);

/** Lays a picture on a background of 0xRRGGBB. `to` has its height and width, and any depth and channels. */
DIA_API dia_status dia_image_flatten(const dia_tensor *to, const dia_tensor *picture, uint32_t background,
                                     dia_error *error);

/** The colour of a class as 0xRRGGBB, in the palette of PASCAL VOC. Class 0 is black. */
DIA_API uint32_t dia_image_class_color(uint32_t index);

/** @} */

/** Runs a model on whole pictures, for one thread at a time: set the inputs, request outputs, run, and read them. */
typedef struct dia_image_session dia_image_session;

/** What to make of an output. */
typedef enum dia_image_form {
    /** A picture that covers the input picture: of its size, times the model's enlargement. A model that
     * gives a picture keeps the input's transparency. Class scores give class numbers. */
    DIA_FORM_PICTURE = 0,
    /** The model's values, in its type and layout. Tiles are joined and padding is cut off. If only
     * values are requested, and the model takes the picture as it is, they are a plain run's. */
    DIA_FORM_VALUES = 1
} dia_image_form;

typedef struct dia_image_result {
    dia_tensor tensor; /**< Dense. */
    int64_t classes;   /**< If not 0, the picture holds class numbers below this: uint8, or uint16 past 256. */
    /** The picture tells of the scene, as classes, odds or depths do, and does not depict it. So the input's colour
     * profile does not apply. */
    bool is_mask;
    bool is_multiband; /**< Its channels are all data, and none is alpha. */
    bool is_matte;     /**< It was made by `cutout`, `stretch` or `class_number`, so dia_mask_draw() leaves it. */
} dia_image_result;

/** `options` is copied. NULL stands for the defaults with what the model records. */
DIA_API dia_image_session *dia_image_session_new(dia_model *model, const dia_image_options *options, dia_error *error);
DIA_API void dia_image_session_free(dia_image_session *session);

/** Binds a picture to an input. Its pixels must stay valid for each run.
 *
 * If several inputs have pictures, the model's first of them leads, and the rest are resized to match it.
 * No result depends on the colours that hide under transparency, but for the values of a model that takes the alpha.
 */
DIA_API dia_status dia_image_session_set_picture(dia_image_session *session, const char *name,
                                                 const dia_tensor *picture, dia_error *error);

/** The same for a picture that is read in pieces, or that has no alpha. `source` is copied.
 *
 * Unless the options choose another fit, one of more than 2^25 pixels that is not in memory is always tiled if it can
 * be, and in a quarter of the default `max_memory`.
 */
DIA_API dia_status dia_image_session_set_source(dia_image_session *session, const char *name,
                                                const dia_region_source *source, dia_error *error);

/** Binds an input that is not a picture, as dia_session_set_input() does. Each tile receives it whole. */
DIA_API dia_status dia_image_session_set_tensor(dia_image_session *session, const char *name, const dia_tensor *tensor,
                                                dia_error *error);

/** Asks every later run for an output. */
DIA_API dia_status dia_image_session_request(dia_image_session *session, const char *name, dia_image_form form,
                                             dia_error *error);

/** Has runs give the result of request number `index` to a sink, which is copied. NULL returns to keeping it. */
DIA_API dia_status dia_image_session_set_sink(dia_image_session *session, size_t index, const dia_region_sink *sink,
                                              dia_error *error);

/** Has runs report how far they are, and lets the callback cancel them. NULL ends the reports. */
DIA_API void dia_image_session_set_progress(dia_image_session *session, dia_progress_callback *callback, void *user);

/** Finds why an option cannot take effect with these inputs and requests, so that a front can refuse it.
 *
 * `option` is a field's name, such as "tile", or "size". `*reason` becomes a lasting text, or NULL if it can.
 */
DIA_API dia_status dia_image_session_find_obstacle(dia_image_session *session, const char *option, const char **reason,
                                                   dia_error *error);

/** Runs the model. At first it may also run it on a test pattern, to find what it gives. */
DIA_API dia_status dia_image_session_run(dia_image_session *session, dia_error *error);

/** The result of request number `index`, valid until the next request or run. NULL unless a run has made it.
 *
 * One that went to a sink has no data.
 */
DIA_API const dia_image_result *dia_image_session_result(const dia_image_session *session, size_t index);

/** What coordinates in that result, such as boxes, refer to: a `frame` of input pixels, in which the leading picture
 * was stretched to `size` and begins at `corner`. The rest is padding, and the corner of a picture that was cropped is
 * negative. Each has the vertical axis first.
 *
 * Returns false if there is no such result.
 */
DIA_API bool dia_image_session_frame(const dia_image_session *session, size_t index, int64_t frame[2],
                                     int64_t corner[2], int64_t size[2]);

#endif
