#ifndef DIA_IMAGE_SESSION_H
#define DIA_IMAGE_SESSION_H

#include "image/convert.h"
#include "image/matte.h"
#include "image/options.h"
#include "image/range.h"
#include "image/transparency.h"
#include "runtime/model.h"
#include "tiling/region.h"
#include "tiling/tiler.h"

typedef struct dia_image_input {
    const dia_tensor_info *info;
    dia_region_source source;
    dia_tensor
        picture; /* The source's, of rank 0 if the input is not a picture. A small one is read whole for a run. */
    bool is_surveyed, is_transparent, is_light; /* For a run. The last says that it would be lost on white. */
    bool is_covered;                            /* Its hidden colours are replaced, */
    dia_alpha_fill cover;                       /* in this way. */
    dia_tensor covered;                         /* A copy with that done: of the whole, or of the latest excerpt. */
    dia_reserve held;                           /* What has been read of the source. */
    dia_image_layout layout;
    int64_t batch, channels;
    int64_t fixed[2]; /* The height and width that the model takes, or DIA_FREE. */
    dia_tensor bound;
    dia_reserve buffer;
} dia_image_input;

/* Along one axis, an input of n pixels gives n * up / down - lost, of which `shift` go at the start. */
typedef struct dia_scaling {
    int64_t up, down, lost, shift;
} dia_scaling;

/* A map holds scores, depths or the like: it can be stretched, and has no colour or transparency to keep. */
typedef enum dia_output_kind { DIA_KIND_UNKNOWN, DIA_KIND_PICTURE, DIA_KIND_MAP } dia_output_kind;

typedef struct dia_image_request {
    size_t output;
    dia_image_form form;
    dia_tensor like;   /* The output from which the layout was found. */
    bool is_spatial;   /* It has a height and a width that follow the input's. */
    bool is_undecided; /* Data decides its shape, so a plan shows none, and it is no more spatial than a list is. */
    bool is_cut;       /* It is undecided, and the latest run's does not cover the picture. */
    dia_image_layout layout;
    dia_scaling scaling[2];
    int64_t channels;
    bool enlarges, shrinks;
    dia_output_kind kind; /* It may stay unknown where it makes no difference. */
    bool binarizes;       /* It is a map that draws the input in black and white. */
    bool denormalizes;    /* It shows the input in the input's own units. */
    dia_range misfit;     /* Of the test pattern's values, if they lie in another range than is assumed. */
    dia_range range;      /* Of the values painted so far. */
    dia_region frame;     /* What the result covers of the picture, as the model saw it. */
    dia_region covered;   /* Where a resulting picture lies in the input picture, once that is enlarged as it is. */
    dia_matte matte;
    dia_canvas canvas;
    bool has_original; /* The leading picture lends the result its alpha or its colour. */
    /* Where tiles are stretched: the latest with a rim of its neighbours, the one before, and the rows above both. */
    dia_tensor crop;
    dia_reserve patches[2], rim;
} dia_image_request;

/* The input sizes that the model surely takes: `base + k * period`, or only `base` on a fixed axis. */
typedef struct dia_geometry {
    bool is_known;
    int64_t base[2], period;
} dia_geometry;

struct dia_image_session {
    dia_tiler tiler;
    dia_image_options options;
    dia_model *model;
    dia_session *session; /* The tiler's. */
    dia_image_input *inputs;
    size_t input_count;
    dia_image_input *lead; /* The first input with a picture. */
    dia_image_request *requests;
    size_t request_count;
    bool selects; /* Plans and runs leave out the outputs that were not requested. */
    bool has_results;
    bool is_measuring; /* Patches only show their range, and are not painted. */
    dia_geometry geometry;
};

/* Loops over a session's requests. */
#define EACH_REQUEST(request, self)                                                                                    \
    for (dia_image_request *request = (self)->requests; request < (self)->requests + (self)->request_count; request++)

static inline int64_t dia_scaled_size(dia_scaling scaling, int64_t size) {
    return dia_ceil_div(size * scaling.up, scaling.down);
}

/* Where in the output the input's pixel `position` begins. */
static inline int64_t dia_output_position(dia_scaling scaling, int64_t position) {
    return dia_scaled_size(scaling, position) - scaling.shift;
}

static inline dia_pool *dia_pool_of(const dia_image_session *self) {
    return self->model->options.pool;
}

/* A model of free size almost surely takes a side that halves many times. */
enum { DIA_USUAL_SIDE = 256 };

static inline bool dia_is_free(const dia_image_session *self, int axis) {
    return self->lead->fixed[axis] == DIA_FREE;
}

static inline bool dia_is_all_free(const dia_image_session *self) {
    return dia_is_free(self, DIA_Y) && dia_is_free(self, DIA_X);
}

/* Whether a picture's channels are data in some number that no colours have, or with a last one that is not alpha. */
static inline bool dia_has_bands(const dia_image_input *input) {
    int64_t given = input->picture.shape[DIA_C];
    return given > 4 || (given % 2 == 0 && (input->source.is_multiband || (given == 2 && input->channels == 2)));
}

/* Whether the leading picture is a slide or a map, which no run should see whole, and not a photo. */
static inline bool dia_is_vast(const dia_image_session *self) {
    const dia_tensor *whole = &self->lead->source.tensor;
    return !whole->data && whole->shape[DIA_Y] * whole->shape[DIA_X] > 1 << 25;
}

/* Tiles show no picture whole, so the options' size means nothing to them. */
static inline bool dia_has_size(const dia_image_session *self) {
    return self->options.input_size[DIA_X] != DIA_FREE && self->options.fit != DIA_FIT_TILE;
}

/* A request's output of the latest plan or run. */
static inline const dia_tensor *dia_image_output_of(const dia_image_session *self, const dia_image_request *request) {
    return dia_session_output(self->session, request->output);
}

static inline bool dia_is_matte(const dia_image_session *self, const dia_image_request *request) {
    return request->form == DIA_FORM_PICTURE && dia_wants_matte(&self->options);
}

/* Whether an output of this rank can have a height and a width. Only a map may lack its channels too. */
static inline bool dia_has_sides(const dia_image_session *self, const dia_image_request *request, int rank) {
    return rank == 3 || rank == 4 || (rank == 2 && dia_is_matte(self, request));
}

static inline dia_tensor dia_values_of(const dia_image_session *self, const dia_image_request *request) {
    const dia_tensor *output = dia_image_output_of(self, request);
    /* A model may compute its output's rank from the input's size. */
    return dia_has_sides(self, request, output->rank) ? dia_first_example(output, request->layout) : (dia_tensor){0};
}

/* Whether it is to become a picture, of a size that only the run will show. */
static inline bool dia_awaits_size(const dia_image_request *request) {
    return request->is_undecided && request->form == DIA_FORM_PICTURE;
}

/* session.c */

/* Has plans and runs leave out the outputs that were not requested. */
dia_status dia_select_requested(dia_image_session *session, dia_error *error);

/* Finds the lead, and describes each input that has a picture. */
dia_status dia_describe_pictures(dia_image_session *session, dia_error *error);

/* inputs.c */

/* Finds an input's layout, channels and fixed sizes. */
dia_status dia_describe_input(dia_image_session *self, dia_image_input *input, dia_error *error);

/* Tells the tiler which inputs have pictures, and along which axes. */
void dia_inform_tiler(dia_image_session *self);

/* Plans for pictures of this size. */
dia_status dia_plan_size(dia_image_session *self, const int64_t size[2], dia_error *error);

/* Fills the inputs from a region of the pictures, or of `stand_in` in the place of each. The second then runs. */
dia_status dia_show_region(dia_image_session *self, const dia_region *region, const dia_tensor *stand_in,
                           dia_error *error);
dia_status dia_run_region(dia_image_session *self, const dia_region *region, const dia_tensor *stand_in,
                          dia_error *error);

/* sources.c */

/* Reads the sources that are small, and finds which pictures have transparency. */
dia_status dia_survey_inputs(dia_image_session *self, dia_error *error);
bool dia_has_hidden_colors(const dia_image_session *self);

/* Has the hidden colours replaced, as suits the requests' kinds. The second ends a run. */
dia_status dia_cover_inputs(dia_image_session *self, dia_error *error);
void dia_uncover_inputs(dia_image_session *self);

/* How many rows of a region to take at a time, so that their excerpt stays small. */
int64_t dia_rows_at_once(const dia_image_input *input, const dia_region *region);

/* What a region of an input's picture draws on, valid until the next call. The first keeps its hidden colours. */
dia_status dia_fetch_original(const dia_image_session *self, dia_image_input *input, const dia_region *region,
                              dia_resized_crop *crop, dia_error *error);
dia_status dia_fetch(const dia_image_session *self, dia_image_input *input, const dia_region *region,
                     dia_resized_crop *crop, dia_error *error);

/* layouts.c */

/* Plans for this size, and finds each request's layout. Those to become pictures must have one. */
dia_status dia_find_layouts(dia_image_session *self, const int64_t size[2], dia_error *error);

/* After a run on this size, finds the layout and the scaling of a picture whose size was awaited. */
dia_status dia_settle_layout(const dia_image_session *self, dia_image_request *request, const int64_t size[2],
                             dia_error *error);

/* Reports an output that has no height and width, and the problem that this is. */
dia_status dia_fail_not_spatial(const dia_image_session *self, const dia_image_request *request, const char *problem,
                                dia_error *error);

/* Fails for an output of which all items but the first would be lost. */
dia_status dia_check_one_item(const dia_image_session *self, const dia_image_request *request, const char *remedy,
                              dia_error *error);

/* Finds the geometry and each request's layout and scaling. `period` is 0 if the sizes follow no rule. */
dia_status dia_find_geometry(dia_image_session *self, dia_error *error);

/* Whether a request's tiles can be joined. */
bool dia_follows(const dia_image_session *self, const dia_image_request *request);

/* Likewise, and they need not shrink to the result, for which each would need more of its neighbours. */
static inline bool dia_can_join(const dia_image_session *self, const dia_image_request *request) {
    const dia_scaling *s = request->scaling;
    return dia_follows(self, request) && !(dia_is_matte(self, request) && (s[0].up > s[0].down || s[1].up > s[1].down));
}

/* The input pixels to add on each side of an axis so that no output loses its border. */
int64_t dia_border(const dia_image_session *self, int axis);

/* Grows each free axis of `size` to the nearest that the model takes, and plans for it. */
dia_status dia_grow_to_accepted(dia_image_session *self, int64_t size[2], dia_error *error);

/* kinds.c */

/* Finds each request's kind, perhaps by running. `size` serves a model whose sizes follow no rule. */
dia_status dia_find_kinds(dia_image_session *self, const int64_t size[2], dia_error *error);

/* And then its kind, from that run. */
void dia_settle_kind(const dia_image_session *self, dia_image_request *request);

/* The type of a resulting picture that holds no class numbers. */
dia_dtype dia_result_type(const dia_image_session *self);

/* The session's options, with what the request's kind implies. */
dia_image_options dia_rules_of(const dia_image_session *self, const dia_image_request *request);

/* pattern.c */

/* A smooth picture, which no denoiser would remove. */
dia_tensor dia_test_pattern(void);

dia_origin dia_request_origin(const dia_image_session *self, const dia_image_request *request,
                              const dia_tensor *picture);

/* These two tell from the latest run, whose output has this scaling. The second needs a run on the test pattern. */
void dia_judge_kind(const dia_image_session *self, dia_image_request *request, const dia_scaling scaling[2]);
void dia_judge_range(const dia_image_session *self, dia_image_request *request, const dia_scaling scaling[2]);

/* results.c */

void dia_free_results(dia_image_session *self);

/* Stretches `values`, which the model made from `seen` input pixels, over a new result that covers the picture. */
dia_status dia_put_whole(dia_image_session *self, dia_image_request *request, const dia_tensor *values,
                         const int64_t seen[2], dia_error *error);

/* Describes and begins the result for `size` values with the latest plan's channels, made from `seen` input pixels. */
dia_status dia_begin_result(dia_image_session *self, dia_image_request *request, const int64_t size[2],
                            const int64_t seen[2], dia_error *error);

/* Notes the range of values that will be painted. */
dia_status dia_note_range(const dia_image_session *self, dia_image_request *request, const dia_tensor *values,
                          dia_error *error);

/* Paints a region of the resulting picture. */
dia_status dia_put_crop(dia_image_session *self, dia_image_request *request, const dia_resized_crop *values,
                        dia_error *error);

/* Puts values, as [height, width, channels], into a result that has the model's layout. */
dia_status dia_put_values(dia_image_session *self, dia_image_request *request, const int64_t start[2],
                          const dia_tensor *values, dia_error *error);

/* After the last crop: fails if a picture was drawn by a rule that does not suit its values. */
dia_status dia_check_results(const dia_image_session *self, dia_error *error);

/* The part of the latest run's output that starts at `start`, after checking that the model gave that much. */
dia_status dia_output_part(const dia_image_session *self, const dia_image_request *request, const int64_t start[2],
                           const int64_t size[2], dia_tensor *part, dia_error *error);

/* Makes the result a copy of the latest run's output. */
dia_status dia_keep_output(dia_image_session *self, dia_image_request *request, dia_error *error);

/* fit.c and tiles.c */

/* Finds the geometry and the kinds, on which the choice of a fit rests. */
dia_status dia_study_model(dia_image_session *self, dia_error *error);

/* Resolves DIA_FIT_AUTO. Where that gives DIA_FIT_PAD, a picture that needs too much memory is tiled if it can be. */
dia_image_fit dia_choose_fit(const dia_image_session *self);
bool dia_can_tile(const dia_image_session *self);

/* The fixed sizes, and on a free axis what keeps the picture's proportions. */
void dia_proportional_size(const dia_image_session *self, int64_t size[2]);

dia_status dia_fit_and_run(dia_image_session *self, dia_error *error);

/* Covers the inputs, and finds what a run would show the model. Where tiles would do as well, that is the first tile,
 * whose free sides are about `side` at most. */
dia_status dia_choose_frame(dia_image_session *self, int64_t side, dia_region *region, dia_error *error);

/* What the options ask of the tiles of the leading picture. */
dia_tile_options dia_picture_tiling(const dia_image_session *self);

/* Lays out the tiles, and then runs them. */
dia_status dia_choose_tiles(dia_image_session *self, dia_error *error);
dia_status dia_run_tiles(dia_image_session *self, dia_error *error);

#endif
