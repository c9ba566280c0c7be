#include "train/first_examples.h"

#include "common/message.h"
#include "common/picture_options.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

void sample_as_at_first(const examples *self, dia_dataset_options *options, dia_image_options *image) {
    options->stratify = options->finds_masks = false;
    options->class_name_count = 0;
    image->clip = true; /* The output's range was never questioned. */
    for (size_t i = self->input_count; i < self->feed_count; i++)
        if (self->feeds[i].kind == DIA_SOURCE_TENSOR)
            options->flip[0] = options->flip[1] = false;
    if (self->was_resized && image->fit != DIA_FIT_PAD)
        image->fit = DIA_FIT_RESIZE;
}

static bool is_channel_count(int64_t size) {
    return size == 1 || size == 3 || size == 4;
}

static bool declares_width(const dia_tensor_info *input, dia_image_layout layout) {
    if (input->rank < 3)
        return false;
    int64_t first = input->shape[input->rank - 3], last = input->shape[input->rank - 1];
    bool is_last =
        layout == DIA_LAYOUT_AUTO ? !is_channel_count(first) && is_channel_count(last) : layout == DIA_LAYOUT_LAST;
    return input->shape[input->rank - 1 - is_last] != DIA_FREE;
}

static bool record_picture_options(const examples *self, dia_model *model, dia_error *error) {
    dia_image_options used, recorded;
    dia_image_options_init(&recorded, sizeof recorded);
    bool ok =
        read_picture_options(model, &used, error) && dia_image_options_read_model(&recorded, model, error) == DIA_OK;
    const feed *lead = self->feeds, *target = &self->feeds[self->input_count];
    while (lead < target && lead->kind == DIA_SOURCE_TENSOR)
        lead++;
    if (ok && self->info->is_cropped && used.fit == DIA_FIT_AUTO && declares_width(lead->port, used.layout))
        used.fit = DIA_FIT_TILE;
    if (target->kind != DIA_SOURCE_TENSOR)
        used.palette = target->kind == DIA_SOURCE_MASK && self->info->classes == 3;
    const char *key;
    for (size_t i = 0; ok && (key = dia_image_options_key(i)); i++) {
        char before[DIA_IMAGE_TEXT_SIZE], now[DIA_IMAGE_TEXT_SIZE];
        ok = dia_image_options_get(&recorded, key, before, error) == DIA_OK &&
             dia_image_options_get(&used, key, now, error) == DIA_OK &&
             (strcmp(before, now) == 0 || dia_model_set_metadata(model, key, now, error) == DIA_OK);
    }
    return ok;
}

static bool record_classes(dia_model *model, const listing *names, dia_error *error) {
    json_t *list = checked(json_array());
    for (size_t i = 0; i < names->count; i++)
        json_array_append_new(list, checked(json_string(names->paths[i])));
    char *text = checked(json_dumps(list, 0));
    bool ok = dia_model_set_metadata(model, "diabolo.classes", text, error) == DIA_OK;
    free(text);
    json_decref(list);
    return ok;
}

bool record_as_at_first(const examples *self, dia_model *model, const listing *class_names, dia_error *error) {
    return record_picture_options(self, model, error) &&
           (!class_names->count || record_classes(model, class_names, error));
}
