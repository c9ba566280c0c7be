#include "common/picture_options.h"

#include "common/message.h"
#include "formats/picture.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { UNSET = INT_MIN };

static struct {
    char *scale, *mean, *std, *out_scale, *out_offset, *fit, *layout, *size, *class_text;
    int bgr, luma, palette, logits, rgba, linear, denormalize, raw, values, cutout, stretch, tile, overlap, depth,
        max_memory;
} given = {.bgr = UNSET,
           .luma = UNSET,
           .palette = UNSET,
           .logits = UNSET,
           .rgba = UNSET,
           .linear = UNSET,
           .denormalize = UNSET,
           .raw = UNSET,
           .values = UNSET,
           .cutout = UNSET,
           .stretch = UNSET,
           .tile = UNSET,
           .overlap = UNSET,
           .depth = UNSET,
           .max_memory = UNSET};

#define OFF (POPT_ARG_VAL | POPT_ARGFLAG_DOC_HIDDEN)

struct poptOption picture_options[] = {
    {"scale", 0, POPT_ARG_STRING, &given.scale, 0, "input = (pixel * scale - mean) / std (default: 1/255)", "X"},
    {"mean", 0, POPT_ARG_STRING, &given.mean, 0, "one number, or one for each channel (default: 0)", "X[,X,X]"},
    {"std", 0, POPT_ARG_STRING, &given.std, 0, "likewise (default: 1)", "X[,X,X]"},
    {"out-scale", 0, POPT_ARG_STRING, &given.out_scale, 0, "pixel = output * out-scale + out-offset (default: 255)",
     "X"},
    {"out-offset", 0, POPT_ARG_STRING, &given.out_offset, 0, "(default: 0)", "X"},
    {"denormalize", 0, POPT_ARG_VAL, &given.denormalize, 1,
     "pixel = (output * std + mean) / scale (default: if the output shows the input so)"},
    {"bgr", 0, POPT_ARG_VAL, &given.bgr, 1, "the model takes and gives blue first"},
    {"luma", 0, POPT_ARG_VAL, &given.luma, 1,
     "keep the colour through a one-channel model (default: if it gives a picture)"},
    {"palette", 0, POPT_ARG_VAL, &given.palette, 1, "three or four output channels are class scores, not colour"},
    {"logits", 0, POPT_ARG_VAL, &given.logits, 1, "one output channel holds logits: draw their sigmoid"},
    {"rgba", 0, POPT_ARG_VAL, &given.rgba, 1, "four output channels are colour and alpha"},
    {"linear", 0, POPT_ARG_VAL, &given.linear, 1, "the model takes and gives linear light, not sRGB"},
    {"raw", 0, POPT_ARG_VAL, &given.raw, 1, "a pixel is its stored value, whatever its type"},
    {"values", 0, POPT_ARG_VAL, &given.values, 1, "write the values of all channels, not the best class"},
    {"cutout", 0, POPT_ARG_VAL, &given.cutout, 1, "write the picture with the mask as its alpha"},
    {"class", 0, POPT_ARG_STRING, &given.class_text, 0, "one class's soft mask, or only its boxes; a number or a name",
     "N"},
    {"stretch", 0, POPT_ARG_VAL, &given.stretch, 1, "draw a map of any range from black to white"},
    {"no-bgr", 0, OFF, &given.bgr, 0},
    {"no-luma", 0, OFF, &given.luma, 0},
    {"no-palette", 0, OFF, &given.palette, 0},
    {"no-logits", 0, OFF, &given.logits, 0},
    {"no-linear", 0, OFF, &given.linear, 0},
    {"fit", 0, POPT_ARG_STRING, &given.fit, 0, "resize, pad, tile, crop or letterbox (default: as suits the model)",
     "HOW"},
    {"size", 0, POPT_ARG_STRING, &given.size, 0, "show whole pictures at this size, to a model of free size", "WxH"},
    {"layout", 0, POPT_ARG_STRING, &given.layout, 0, "channels first or last (default: from the shape)", "WHERE"},
    {"tile", 0, POPT_ARG_INT, &given.tile, 0, "the side of a tile or window (default: 1024 for pictures)", "N"},
    {"overlap", 0, POPT_ARG_INT, &given.overlap, 0, "pixels to discard at a tile's edges (default: the model's reach)",
     "N"},
    {"depth", 0, POPT_ARG_INT, &given.depth, 0, "8 or 16 bits to a channel, or 32 for floats (default: the input's)",
     "N"},
    {"max-memory", 0, POPT_ARG_INT, &given.max_memory, 0,
     "run tiles if it needs more (default: 1024); train stays within it", "MIB"},
    {"max-pixels", 0, POPT_ARG_LONGLONG, &most_pixels, 0, "refuse a larger picture (default: 268435456)", "N"},
    {"first-frame", 0, POPT_ARG_NONE, &takes_first_frame, 0, "take the first frame of a file that has several"},
    POPT_TABLEEND};

/* --max-pixels and --first-frame tell what a file may be, and are none of the library's options. */
static bool is_given(const struct poptOption *option) {
    if (option->argInfo == POPT_ARG_STRING)
        return *(char **)option->arg != NULL;
    if (option->argInfo == POPT_ARG_INT)
        return *(int *)option->arg != UNSET;
    return option->arg != &most_pixels && option->arg != &takes_first_frame && *(int *)option->arg == option->val;
}

/* The library's name for an option: "out_scale" for --out-scale, and "bgr" for --no-bgr. */
static char *field_name(const struct poptOption *option) {
    char *name = format_text("%s", option->longName + (option->argInfo == OFF ? strlen("no-") : 0));
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    return name;
}

static bool apply_text(const struct poptOption *option, dia_image_options *options, dia_error *error) {
    const char *text = option->argInfo == POPT_ARG_STRING ? *(char **)option->arg : option->val ? "true" : "false";
    char *key = field_name(option);
    bool ok = dia_image_options_state(options, key, text, error) == DIA_OK;
    free(key);
    return ok || fail(error, "--%s: %s", option->longName, error->message);
}

static int given_or(int value, int otherwise) {
    return value == UNSET ? otherwise : value;
}

bool read_picture_options(const dia_model *model, dia_image_options *options, dia_error *error) {
    dia_image_options_init(options, sizeof *options);
    if (model && dia_image_options_read_model(options, model, error) != DIA_OK)
        return false;
    for (const struct poptOption *option = picture_options; option->longName; option++)
        if (option->argInfo != POPT_ARG_INT && option->arg != &given.class_text && is_given(option) &&
            !apply_text(option, options, error))
            return false;
    if (given.denormalize != UNSET && (given.out_scale || given.out_offset))
        return fail(error, "--denormalize contradicts --out-scale and --out-offset");
    options->tile = given_or(given.tile, options->tile);
    options->has_tile = given.tile != UNSET;
    options->has_max_memory = given.max_memory != UNSET;
    options->overlap = given_or(given.overlap, options->overlap);
    options->depth = given_or(given.depth, options->depth);
    if (given.depth == DIA_DEPTH_AUTO)
        return fail(error, "depth must be 8 or 16, or 32 for floats, not %d", given.depth);
    if (given_or(given.max_memory, 1) < 1 || most_pixels < 1)
        return fail(error, "--max-memory and --max-pixels must be at least 1");
    if (given.max_memory != UNSET)
        options->max_memory = (size_t)given.max_memory << 20;
    /* Reading any option checks them all. */
    return dia_image_options_get(options, dia_image_options_key(0), (char[DIA_IMAGE_TEXT_SIZE]){0}, error) == DIA_OK;
}

const char *stated_class(void) {
    return given.class_text;
}

int64_t stated_max_memory(void) {
    return (int64_t)given_or(given.max_memory, 0) * (1 << 20);
}

static bool may_have_channels(const dia_model *model, int count) {
    const dia_tensor_info *info;
    for (size_t i = 0; count && (info = dia_model_input(model, i)); i++)
        for (int axis = 0; axis < info->rank || info->rank == DIA_FREE; axis++)
            if (info->rank == DIA_FREE || info->shape[axis] == count || (axis == 1 && info->shape[axis] == DIA_FREE))
                return true;
    return !count;
}

bool check_stated_means(const dia_model *model, dia_error *error) {
    dia_image_options options;
    if (!read_picture_options(NULL, &options, error))
        return false;
    bool has_means = may_have_channels(model, options.mean_count);
    return (has_means && may_have_channels(model, options.std_count)) ||
           fail(error, "--%s: expected one number, or one for each of the model's channels",
                has_means ? "std" : "mean");
}

/* Why an option cannot take effect, or NULL. */
static const char *obstacle(const struct poptOption *option, picture_use use) {
    const void *field = option->arg;
    if (use.trains && (option->argInfo == POPT_ARG_INT || field == &given.values))
        return field == &given.max_memory ? NULL : "it is an option of run";
    if (field == &given.cutout || field == &given.class_text || field == &given.stretch)
        return use.trains                             ? "it is an option of run"
               : !use.draws                           ? "no output is a picture"
               : field == &given.cutout && !use.reads ? "no input is a picture"
                                                      : NULL;
    if (field == &given.max_memory && use.hears)
        return NULL;
    if (field == &given.bgr || field == &given.layout || field == &given.linear)
        return use.reads || use.draws ? NULL : "no input or output is a picture";
    if (field == &given.palette || field == &given.rgba) /* They also tell how to fit a picture. */
        return use.reads || use.draws ? NULL : "no output is a picture";
    if (field == &given.out_scale || field == &given.out_offset || field == &given.denormalize ||
        field == &given.logits || field == &given.depth || field == &given.values)
        return use.draws ? NULL : "no output is a picture";
    return use.reads ? NULL : "no input is a picture";
}

bool check_picture_options(picture_use use, dia_error *error) {
    for (const struct poptOption *option = picture_options; option->longName; option++)
        if (is_given(option) && obstacle(option, use))
            return fail(error, "--%s cannot take effect: %s", option->longName, obstacle(option, use));
    if (takes_first_frame && !use.reads && !(use.trains && use.draws))
        return fail(error, "--first-frame cannot take effect: no input is a picture");
    return true;
}

bool check_picture_session(obstacle_finder *find, void *session, picture_use later, dia_error *error) {
    for (const struct poptOption *option = picture_options; option->longName; option++) {
        if (!is_given(option) || option->argInfo == OFF || (later.draws && !obstacle(option, later)))
            continue;
        char *name = field_name(option);
        const char *reason;
        dia_status status = find(session, name, &reason, error);
        free(name);
        if (status != DIA_OK)
            return false;
        if (reason)
            return fail(error, "--%s cannot take effect: %s", option->longName, reason);
    }
    return true;
}
