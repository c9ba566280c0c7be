/* How the pictures of a run are read, whole or in excerpts, and what becomes of their hidden colours. */
#include "image/sampler.h"
#include "image/session.h"

enum { EXCERPT_BYTES = 16 << 20 };

/* A source is read whole if it takes no more than this share of `max_memory`. */
enum { HELD_SHARE = 16 };

#define EACH_PICTURE(input, self)                                                                                      \
    for (dia_image_input *input = (self)->inputs; input < (self)->inputs + (self)->input_count; input++)               \
        if (input->picture.rank)

static bool may_have_alpha(const dia_image_input *input) {
    bool is_data = input->channels == 4 && !dia_holds_levels(input->picture.dtype);
    return input->picture.shape[DIA_C] % 2 == 0 && !dia_has_bands(input) && !is_data;
}

static dia_status read_part(const dia_image_session *self, dia_image_input *input, const int64_t start[2],
                            const int64_t size[2], dia_tensor *part, dia_error *error) {
    dia_region_source source = input->source;
    source.tensor = input->picture;
    return dia_source_box(&source, (int64_t[]){start[DIA_Y], start[DIA_X], 0},
                          (int64_t[]){size[DIA_Y], size[DIA_X], source.tensor.shape[DIA_C]}, self->options.allocator,
                          &input->held, part, error);
}

static dia_status survey(const dia_image_session *self, dia_image_input *input, dia_error *error) {
    const int64_t *shape = input->source.tensor.shape;
    dia_tensor part;
    if (!input->picture.data && dia_tensor_bytes(&input->picture) <= self->options.max_memory / HELD_SHARE) {
        DIA_TRY(read_part(self, input, (int64_t[]){0, 0}, shape, &part, error));
        input->picture = part;
    }
    dia_region whole = dia_whole_region(shape);
    double lightness = 0;
    input->is_transparent = false;
    for (int64_t y = 0, most = dia_rows_at_once(input, &whole); may_have_alpha(input) && y < shape[DIA_Y]; y += most) {
        DIA_TRY(read_part(self, input, (int64_t[]){y, 0}, (int64_t[]){dia_min(most, shape[DIA_Y] - y), shape[DIA_X]},
                          &part, error));
        input->is_transparent = input->is_transparent || dia_has_transparency(&part);
        lightness += input->is_transparent || most < shape[DIA_Y] ? dia_lightness(&part) : 0;
    }
    input->is_light = lightness > 0;
    input->is_surveyed = true;
    return DIA_OK;
}

dia_status dia_survey_inputs(dia_image_session *self, dia_error *error) {
    EACH_PICTURE (input, self) {
        if (!input->is_surveyed)
            DIA_TRY(survey(self, input, error));
    }
    return DIA_OK;
}

bool dia_has_hidden_colors(const dia_image_session *self) {
    EACH_PICTURE (input, self) {
        if (input->is_transparent)
            return true;
    }
    return false;
}

static dia_status cover(const dia_image_session *self, dia_image_input *input, const dia_tensor *picture,
                        dia_error *error) {
    dia_free(input->covered.data);
    input->covered.data = NULL;
    return input->is_covered ? dia_cover_hidden(picture, input->cover, self->options.allocator, &input->covered, error)
                             : DIA_OK;
}

dia_status dia_cover_inputs(dia_image_session *self, dia_error *error) {
    bool gives_picture = false, draws = false;
    EACH_REQUEST (request, self) {
        gives_picture = gives_picture || request->kind == DIA_KIND_PICTURE || dia_awaits_size(request);
        draws = draws || request->form == DIA_FORM_PICTURE;
    }
    EACH_PICTURE (input, self) {
        bool takes_alpha = input->channels == 4; /* Where nothing is drawn, all four are data. */
        bool spreads = gives_picture || takes_alpha || !dia_holds_levels(input->picture.dtype);
        input->is_covered = input->is_transparent && (draws || !takes_alpha);
        input->cover = spreads ? DIA_SPREAD : input->is_light ? DIA_ON_BLACK : DIA_ON_WHITE;
        if (input->picture.data)
            DIA_TRY(cover(self, input, &input->picture, error));
    }
    return DIA_OK;
}

void dia_uncover_inputs(dia_image_session *self) {
    EACH_PICTURE (input, self) {
        dia_free(input->covered.data);
        input->covered.data = NULL;
        input->picture = input->source.tensor;
        input->is_surveyed = input->is_covered = false;
    }
}

int64_t dia_rows_at_once(const dia_image_input *input, const dia_region *region) {
    if (input->picture.data)
        return region->size[DIA_Y];
    double bytes = (double)dia_tensor_bytes(&input->picture) / (double)region->whole[DIA_Y];
    bytes *= (double)dia_min(region->size[DIA_X], region->whole[DIA_X]) / (double)region->whole[DIA_X];
    return dia_clamp((int64_t)(EXCERPT_BYTES / bytes), 1, region->size[DIA_Y]);
}

dia_status dia_fetch_original(const dia_image_session *self, dia_image_input *input, const dia_region *region,
                              dia_resized_crop *crop, dia_error *error) {
    *crop = (dia_resized_crop){input->picture, *region};
    if (!input->picture.data) {
        int64_t size[2];
        for (int axis = 0; axis < 2; axis++)
            crop->region.picture[axis] = input->picture.shape[axis];
        dia_find_footprint(region, input->picture.shape, crop->region.corner, size);
        DIA_TRY(read_part(self, input, crop->region.corner, size, &crop->tensor, error));
    }
    return DIA_OK;
}

dia_status dia_fetch(const dia_image_session *self, dia_image_input *input, const dia_region *region,
                     dia_resized_crop *crop, dia_error *error) {
    DIA_TRY(dia_fetch_original(self, input, region, crop, error));
    if (!input->picture.data)
        DIA_TRY(cover(self, input, &crop->tensor, error));
    crop->tensor = input->covered.data ? input->covered : crop->tensor;
    return DIA_OK;
}
