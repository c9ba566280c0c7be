/* Which options mean nothing for a session's model, requests and other options. */
#include "image/session.h"

#include <string.h>

/* What the requests hold. */
typedef struct survey {
    bool has_channels[5]; /* Among the spatial outputs; 2 stands for any count that no picture has. */
    bool draws_grey;      /* A picture is made from one channel. */
    bool draws_levels;    /* A picture holds other than class numbers. */
    bool draws_scaled;    /* Likewise, and not from logits. */
    bool draws_color;
    bool draws_matte;
    bool keeps_channels; /* An output is not made into a matte. */
} survey;

static survey survey_of(const dia_image_session *self) {
    survey s = {0};
    EACH_REQUEST (request, self) {
        if (dia_awaits_size(request)) /* It may turn out to be any of these. */
            return (survey){{true, true, true, true, true}, true, true, true, true, true, true};
        if (!request->is_spatial)
            continue;
        s.has_channels[request->channels <= 4 ? request->channels : 2] = true;
        s.keeps_channels |= !dia_is_matte(self, request);
        if (dia_is_matte(self, request)) {
            s.draws_matte = s.draws_levels = true;
            s.draws_grey |= !self->options.stretch;
            s.draws_scaled |= request->channels == 1 && !self->options.stretch && !self->options.logits;
            continue;
        }
        dia_image_options rules = dia_rules_of(self, request);
        if (request->form != DIA_FORM_PICTURE || dia_classes_of(request->channels, &rules))
            continue;
        s.draws_levels = true;
        s.draws_grey |= request->channels == 1;
        s.draws_color |= request->channels > 1;
        s.draws_scaled |= request->channels > 1 || !rules.logits;
    }
    return s;
}

static bool takes_color(const dia_image_session *self) {
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].picture.rank && self->inputs[i].channels > 1)
            return true;
    return false;
}

static const char *obstacle_to_tiling(const dia_image_session *self, const char *name) {
    dia_image_fit fit = dia_choose_fit(self);
    if (fit != DIA_FIT_TILE && !(self->options.fit == DIA_FIT_AUTO && fit == DIA_FIT_PAD && dia_can_tile(self)))
        return fit == DIA_FIT_PAD ? "pictures are padded, not tiled" : "pictures are resized, not tiled";
    const int64_t *fixed = self->lead->fixed;
    bool is_honoured = strcmp(name, "tile") == 0 && self->options.tile >= dia_max(fixed[DIA_Y], fixed[DIA_X]);
    if (strcmp(name, "overlap") == 0 || dia_is_free(self, DIA_Y) || dia_is_free(self, DIA_X) || is_honoured)
        return NULL;
    return "the model fixes the size of its tiles";
}

static const char *obstacle_to(const dia_image_session *self, const char *name) {
    survey s = survey_of(self);
    bool gives_several = s.has_channels[2] || s.has_channels[3] || s.has_channels[4];
    const struct {
        const char *name, *reason;
        bool has_effect;
    } rules[] = {
        {"out_scale", "no output is drawn by scaling its values", s.draws_scaled},
        {"out_offset", "no output is drawn by scaling its values", s.draws_scaled},
        {"denormalize", "no output is drawn by scaling its values", s.draws_scaled},
        {"cutout", "no output is a picture", s.draws_matte},
        {"stretch", "no output is a picture", s.draws_matte},
        {"class", "no output is a picture", s.draws_matte},
        {"values", "only one channel is drawn", s.keeps_channels || !s.draws_matte},
        {"rgba", "only one channel is drawn", s.keeps_channels || !s.draws_matte},
        {"luma", "a mask is drawn, and not a picture", s.keeps_channels || !s.draws_matte},
        {"fit", "the model takes any size: give `input_size` too",
         !dia_centres(self->options.fit) || !dia_is_all_free(self)},
        {"depth", "no output is a grey or colour picture", s.draws_levels},
        {"logits",
         self->options.stretch ? "values are stretched as they are"
                               : "no picture is made from an output of one channel",
         s.draws_grey},
        {"palette", "no output has several channels over a height and a width", gives_several},
        {"values", "no output has several channels over a height and a width", gives_several},
        {"rgba", "no output has four channels over a height and a width", s.has_channels[4]},
        {"bgr", "the model takes and gives no colour", takes_color(self) || s.draws_color},
        {"luma", "`luma` needs an output of one channel, and not logits", s.has_channels[1] && !self->options.logits},
        {"size", "tiles show no picture whole", self->options.input_size[DIA_X] == DIA_FREE || dia_has_size(self)},
    };
    for (int i = 0; i < DIA_COUNT_OF(rules); i++)
        if (strcmp(name, rules[i].name) == 0 && !rules[i].has_effect)
            return rules[i].reason;
    bool is_of_tiles = strcmp(name, "tile") == 0 || strcmp(name, "overlap") == 0 || strcmp(name, "max_memory") == 0;
    return is_of_tiles ? obstacle_to_tiling(self, name) : NULL;
}

dia_status dia_image_session_find_obstacle(dia_image_session *session, const char *option, const char **reason,
                                           dia_error *error) {
    if (!session || !option || !reason)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session, the option and the reason must not be NULL");
    session->tiler.run_count = 0;
    DIA_TRY(dia_select_requested(session, error));
    DIA_TRY(dia_describe_pictures(session, error));
    /* Such an input cannot be filled, not even with a test pattern. */
    if (strcmp(option, "luma") == 0 && session->lead->channels != 1) {
        *reason = "`luma` needs an input of one channel";
        return DIA_OK;
    }
    DIA_TRY(dia_study_model(session, error));
    *reason = obstacle_to(session, option);
    return DIA_OK;
}
