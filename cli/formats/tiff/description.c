/* TIFF itself knows only pages. Programs say what those are in the first page's description: ImageJ as lines of
 * KEY=VALUE, tifffile as JSON, and OME as XML. */
#include "common/message.h"
#include "common/text.h"
#include "formats/tiff/tiff_file.h"
#include "os/os.h"

#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_AXES = 16 };
#define MOST_PAGES 0x1p31

/* The axes along which pages follow each other, slowest first, without those of size 1. */
typedef struct stack {
    int count;
    char names[MOST_AXES];
    int64_t sizes[MOST_AXES];
    double pages;
    bool is_unsure;
} stack;

static void add_axis(stack *self, char name, double size) {
    if (size >= 2 && self->count < MOST_AXES && self->pages * size < MOST_PAGES) {
        self->names[self->count] = name;
        self->pages *= (double)(self->sizes[self->count++] = (int64_t)size);
    }
}

/* What follows `key` where that starts a line or an attribute, or "". */
static const char *after(const char *text, const char *key) {
    for (const char *at = text; *at && (at = strstr(at + 1, key));)
        if (isspace((unsigned char)at[-1]))
            return at + strlen(key);
    return "";
}

static double positive(double number) {
    return isfinite(number) ? fabs(number) : 0;
}

static double number_after(const char *text, const char *key) {
    return positive(strtod(after(text, key), NULL));
}

/* It is written again as text of ImageJ's or in JSON, so it keeps only what is safe in both. */
static void set_unit(world_place *place, const char *text) {
    snprintf(place->unit, sizeof place->unit, "%.*s", (int)strcspn(text, "\r\n\""), text);
    if (metres_in(place->unit) == 1e-6 && !isalpha((unsigned char)*text))
        snprintf(place->unit, sizeof place->unit, "micron");
    for (char *letter = place->unit; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
}

/* `order` names the fastest axis first. Some programs count a pixel's samples among the channels. */
static void add_axes(stack *self, const char *order, double channels, double slices, double frames, int samples) {
    for (int i = 2; i >= 0; i--) {
        char name = (char)toupper((unsigned char)order[i]);
        add_axis(self, name,
                 name == 'Z'               ? slices
                 : name == 'T'             ? frames
                 : fmod(channels, samples) ? channels
                                           : channels / samples);
    }
}

static void read_imagej(const char *text, const page_form *form, stack *self, world_place *place) {
    const char *order = after(text, "order=");
    double channels = number_after(text, "channels="), slices = number_after(text, "slices=");
    double frames = number_after(text, "frames="), images = number_after(text, "images=");
    bool has_pages = images == fmax(channels, 1) * fmax(slices, 1) * fmax(frames, 1) && form->planes == 1;
    add_axes(self, strspn(order, "czt") == 3 ? order : "czt", channels, slices, frames, has_pages ? 1 : form->samples);
    if (!self->count && form->planes == 1)
        add_axis(self, 'Z', images);
    set_unit(place, after(text, "unit="));
    place->spacing[0] = number_after(text, "spacing=");
}

static void read_ome(const char *pixels, const page_form *form, stack *self, world_place *place) {
    char *text = copy_text(pixels, strcspn(pixels, ">"));
    const char *order = after(text, "DimensionOrder=\"XY");
    add_axes(self, strspn(order, "CZT") == 3 ? order : "CZT", number_after(text, "SizeC=\""),
             number_after(text, "SizeZ=\""), number_after(text, "SizeT=\""), form->samples);
    for (int axis = 0; axis < 3; axis++) {
        char key[32];
        snprintf(key, sizeof key, "PhysicalSize%cUnit=\"", "ZYX"[axis]);
        set_unit(place, after(text, key));
        double microns = *place->unit ? metres_in(place->unit) * 1e6 : 1;
        snprintf(key, sizeof key, "PhysicalSize%c=\"", "ZYX"[axis]);
        place->spacing[axis] = number_after(text, key) * microns;
    }
    set_unit(place, place->spacing[2] ? "micron" : "");
    free(text);
}

/* The shape ends with that of a page. Of two axes without names, the first is the channels, as in a model's input. */
static bool read_shaped(const char *text, const page_form *form, stack *self, world_place *place) {
    json_t *root = json_loads(text, 0, NULL), *shape = json_object_get(root, "shape");
    const char *names = json_string_value(json_object_get(root, "axes"));
    size_t rank = json_array_size(shape), leading = rank;
    for (double in_page = 1; leading > 0 && in_page < (double)form->height * form->width * form->samples;)
        in_page *= json_number_value(json_array_get(shape, --leading));
    bool has_names = names && strlen(names) == rank;
    for (size_t i = 0; i < leading; i++)
        add_axis(self, *(has_names ? &names[i] : "Z"), json_number_value(json_array_get(shape, i)));
    if ((self->is_unsure = !has_names && self->count == 2))
        self->names[0] = 'C';
    const char *unit = json_string_value(json_object_get(root, "unit"));
    set_unit(place, unit ? unit : "");
    place->spacing[0] = positive(json_number_value(json_object_get(root, "spacing")));
    json_decref(root);
    return rank > 0;
}

static bool is_imagej(const char *text) {
    return strncmp(text, "ImageJ=", 7) == 0 || strncmp(text, "SCIFIO=", 7) == 0;
}

bool is_structural(const char *text) {
    return is_imagej(text) || strstr(text, "<OME") || strncmp(text, "{\"shape\"", 8) == 0 ||
           strncmp(text, "Aperio", 6) == 0;
}

/* One axis may be the channels, and one the slices. Of any other there is room for only the first position. */
static bool assign_axes(const stack *self, page_axes *axes, dia_error *error) {
    int64_t step = 1, frames = 1;
    for (int i = self->count; i-- > 0; step *= self->sizes[i]) {
        bool yields = self->names[i] != 'Z' && memchr(self->names, 'Z', (size_t)self->count);
        if ((self->names[i] == 'C' || self->names[i] == 'S') && axes->channels == 1) {
            axes->channels = self->sizes[i];
            axes->channel_step = step;
        } else if (axes->slices == 1 && !yields) {
            axes->slices = self->sizes[i];
            axes->slice_step = step;
        } else {
            frames *= self->sizes[i];
        }
    }
    axes->promised = step;
    axes->is_unsure = self->is_unsure;
    return frames == 1 || takes_first_frame ||
           fail(error,
                "it holds %" PRId64 " frames, each a stack: save each as a file of its own, or give --first-frame",
                frames);
}

bool read_description(const char *text, int64_t page_count, const page_form *form, page_axes *axes, world_place *place,
                      dia_error *error) {
    stack self = {.pages = 1};
    const char *pixels = strstr(text, "<OME") ? strstr(text, "Pixels ") : NULL;
    *axes = (page_axes){1, 1, .is_described = true, .is_imagej = is_imagej(text)};
    if (axes->is_imagej)
        read_imagej(text, form, &self, place);
    else if (pixels)
        read_ome(pixels, form, &self, place);
    else
        axes->is_described = *text == '{' && read_shaped(text, form, &self, place);
    /* Pages that were appended one by one each describe only themselves. */
    if (self.pages < (double)page_count && !self.count)
        add_axis(&self, 'Z', (double)page_count);
    if (self.pages < (double)page_count && !takes_first_frame)
        return fail(error,
                    "it holds %" PRId64 " pages, of which its first series has %.0f: save each series as a file of "
                    "its own, or give --first-frame",
                    page_count, self.pages);
    return assign_axes(&self, axes, error);
}

char *make_description(const media *item, int64_t channels) {
    const dia_tensor *view = &item->view;
    const world_place *place = item->notes ? &item->notes->place : &(world_place){0};
    bool is_volume = item->kind == MEDIA_VOLUME;
    if (!is_volume && (!*place->unit || place->is_metric))
        return NULL;
    int64_t slices = is_volume ? view->shape[0] : 1, samples = view->shape[view->rank - 1] / channels;
    bool suits_imagej = samples == 1 ? view->dtype == DIA_U8 || view->dtype == DIA_U16 || view->dtype == DIA_I16 ||
                                           view->dtype == DIA_F32
                                     : samples == 3 && view->dtype == DIA_U8;
    memory_stream memory;
    FILE *stream = open_memory(&memory);
    if (suits_imagej) {
        fprintf(stream, "ImageJ=1.11a\nimages=%" PRId64 "\n", slices * channels);
        if (channels > 1)
            fprintf(stream, "channels=%" PRId64 "\nhyperstack=true\nmode=grayscale\n", channels);
        if (is_volume)
            fprintf(stream, "slices=%" PRId64 "\n", slices);
        if (is_volume && place->spacing[0])
            fprintf(stream, "spacing=%.15g\n", place->spacing[0]);
        if (*place->unit)
            fprintf(stream, "unit=%s\n", place->unit);
    } else {
        json_t *shape = json_array();
        const int64_t sizes[] = {slices, channels, view->shape[view->rank - 3], view->shape[view->rank - 2], samples};
        char names[sizeof "ZCYXS"] = "";
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            if (sizes[i] > 1 || i == 2 || i == 3 || (i == 0 && is_volume)) {
                names[json_array_size(shape)] = "ZCYXS"[i];
                json_array_append_new(shape, json_integer(sizes[i]));
            }
        json_t *root = checked(json_pack("{s:o, s:s}", "shape", shape, "axes", names));
        if (is_volume && place->spacing[0])
            json_object_set_new(root, "spacing", json_real(place->spacing[0]));
        if (*place->unit)
            json_object_set_new(root, "unit", json_string(place->unit));
        json_dumpf(root, stream, 0);
        json_decref(root);
    }
    return close_memory(&memory);
}
