#ifndef DIA_IMAGE_SESSION_H
#define DIA_IMAGE_SESSION_H

#include "base/arena.h"
#include "image/convert.h"
#include "image/range.h"

#include <diabolo/session.h>

typedef struct dia_image_input {
    const dia_tensor_info *info;
    dia_tensor picture; /* Of rank 0 if the input is not a picture. */
    dia_tensor covered; /* During a run, a copy without hidden colours. It has no data if the picture has none. */
    dia_image_layout layout;
    int64_t batch, channels;
    int64_t fixed[2]; /* The height and width that the model takes, or DIA_FREE. */
    dia_tensor bound;
    void *buffer;
    size_t capacity;
} dia_image_input;

/* Along one axis, an input of n pixels gives n * up / down - lost, which is cut evenly from both ends. */
typedef struct dia_scaling {
    int64_t up, down, lost;
} dia_scaling;

/* A map holds scores, depths or the like: it can be stretched, and has no colour or transparency to keep. */
typedef enum dia_output_kind { DIA_KIND_UNKNOWN, DIA_KIND_PICTURE, DIA_KIND_MAP } dia_output_kind;

typedef struct dia_image_request {
    size_t output;
    dia_image_form form;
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
    dia_tensor joined;    /* Tiles of a picture that is smaller than the input join here, to be stretched as one. */
    dia_region frame;     /* What the result covers of the picture, as the model saw it. */
    dia_image_result result;
    const dia_tensor *original; /* As in dia_patch. */
} dia_image_request;

/* The input sizes that the model takes: `base + k * period`, or only `base` on a fixed axis. */
typedef struct dia_geometry {
    bool is_known;
    int64_t base[2], period;
} dia_geometry;

/* What tiles of one size need in order to join without a seam, in input pixels. */
typedef struct dia_reach {
    int64_t tile[2];
    int64_t alignment; /* Tiles start at multiples of this, so that strided layers stay in step. */
    int64_t margin;    /* How far from a tile's edge its padding is felt. */
    int64_t fade;      /* Not 0 for a model that sees further than any margin: neighbours are blended. */
} dia_reach;

struct dia_image_session {
    dia_arena arena;
    dia_image_options options;
    dia_model *model;
    dia_session *session;
    dia_image_input *inputs;
    size_t input_count;
    dia_image_input *lead; /* The first input with a picture. */
    dia_image_request *requests;
    const char **requested; /* The name of each one's output. */
    size_t request_count;
    bool has_results;
    int64_t available_memory; /* When the session was made. */
    dia_geometry geometry;
    dia_reach reach;
    dia_progress_callback *on_progress;
    void *progress_user;
    size_t runs_done, run_count;
};

/* Loops over a session's requests. */
#define EACH_REQUEST(request, self)                                                                                    \
    for (dia_image_request *request = (self)->requests; request < (self)->requests + (self)->request_count; request++)

static inline int64_t dia_scaled(dia_scaling scaling, int64_t size) {
    return dia_ceil_div(size * scaling.up, scaling.down);
}

/* Where in the output the input's pixel `position` begins. */
static inline int64_t dia_output_position(dia_scaling scaling, int64_t position) {
    return dia_scaled(scaling, position) - scaling.lost / 2;
}

/* A model of free size almost surely takes a side that halves many times. */
enum { DIA_USUAL_SIDE = 256 };

static inline bool dia_is_free(const dia_image_session *self, int axis) {
    return self->lead->fixed[axis] == DIA_FREE;
}

static inline bool dia_is_all_free(const dia_image_session *self) {
    return dia_is_free(self, DIA_Y) && dia_is_free(self, DIA_X);
}

/* The picture from which an input is filled. */
static inline const dia_tensor *dia_shown(const dia_image_input *input) {
    return input->covered.data ? &input->covered : &input->picture;
}

/* Tiles show no picture whole, so the options' size means nothing to them. */
static inline bool dia_has_size(const dia_image_session *self) {
    return self->options.input_size[DIA_X] != DIA_FREE && self->options.fit != DIA_FIT_TILE;
}

/* A request's output of the latest plan or run. */
static inline const dia_tensor *dia_output_of(const dia_image_session *self, const dia_image_request *request) {
    return dia_session_output(self->session, request->output);
}

static inline dia_tensor dia_values_of(const dia_image_session *self, const dia_image_request *request) {
    const dia_tensor *output = dia_output_of(self, request);
    /* A model may compute its output's rank from the input's size. */
    return output->rank == 3 || output->rank == 4 ? dia_first_example(output, request->layout) : (dia_tensor){0};
}

/* Whether that output has more items than were fed, as a detector's masks have. A fixed batch is fed copies. */
static inline bool dia_has_more_items(const dia_image_session *self, const dia_image_request *request) {
    const dia_tensor *output = dia_output_of(self, request);
    return output->rank == 4 && output->shape[0] > dia_max(self->lead->batch, 1);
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

bool dia_has_hidden_colors(const dia_image_session *self);

/* Gives each input that has transparency its `covered` copy, as suits the requests' kinds. */
dia_status dia_cover_inputs(dia_image_session *self, dia_error *error);
void dia_uncover_inputs(dia_image_session *self);

/* Plans for pictures of this size. */
dia_status dia_plan_size(dia_image_session *self, const int64_t size[2], dia_error *error);

/* Fills the inputs from a region of the pictures, or of `stand_in` in the place of each. The second then runs. */
dia_status dia_show_region(dia_image_session *self, const dia_region *region, const dia_tensor *stand_in,
                           dia_error *error);
dia_status dia_run_region(dia_image_session *self, const dia_region *region, const dia_tensor *stand_in,
                          dia_error *error);

/* geometry.c */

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

/* Finds the geometry and each request's scaling, by planning. `period` is 0 if the sizes follow no rule. */
dia_status dia_find_geometry(dia_image_session *self, dia_error *error);

/* The input pixels to add on each side of an axis so that no output loses its border. */
int64_t dia_border(const dia_image_session *self, int axis);

/* A distance in input pixels that is a whole number of periods, and of pixels in every output. */
int64_t dia_grain(const dia_image_session *self);

/* Grows each free axis of `size` to the nearest that the model takes, and plans for it. */
dia_status dia_grow_to_accepted(dia_image_session *self, int64_t size[2], dia_error *error);

/* kinds.c */

/* Finds each request's layout and kind, by planning for this size and perhaps by running. */
dia_status dia_find_kinds(dia_image_session *self, const int64_t size[2], dia_error *error);

/* And then its kind, from that run. */
void dia_settle_kind(const dia_image_session *self, dia_image_request *request);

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

/* reach.c */

/* Finds the reach for tiles of this size, by running. For a fixed size, it also corrects the scalings. */
dia_status dia_measure_reach(dia_image_session *self, const int64_t tile[2], dia_error *error);

/* results.c */

void dia_free_results(dia_image_session *self);

/* Stretches `values`, which the model made from `seen` input pixels, over a new result that covers the picture. */
dia_status dia_put_whole(dia_image_session *self, dia_image_request *request, const dia_tensor *values,
                         const int64_t seen[2], dia_error *error);

/* These two go before and after the patches that tiles put. */
dia_status dia_start_joining(dia_image_session *self, dia_image_request *request, dia_error *error);
dia_status dia_finish_joining(dia_image_session *self, dia_image_request *request, dia_error *error);

/* Puts `values` into a patch of the result. */
dia_status dia_put_patch(const dia_image_session *self, dia_image_request *request, dia_patch patch,
                         const dia_tensor *values, dia_error *error);

/* After the last patch: fails if a picture was drawn by a rule that does not suit its values. */
dia_status dia_check_results(const dia_image_session *self, dia_error *error);

/* Where patches go, as [height, width, channels]. */
dia_tensor dia_canvas_of(const dia_image_request *request);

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

/* Whether the latest plan needs no more than `most` bytes, and leaves the machine room for pictures and results. */
bool dia_is_within(const dia_image_session *self, size_t most);

dia_status dia_fit_and_run(dia_image_session *self, dia_error *error);

/* Covers the inputs, and finds what a run would show the model. Where tiles would do as well, that is the first tile,
 * whose free sides are about `side` at most. */
dia_status dia_choose_frame(dia_image_session *self, int64_t side, dia_region *region, dia_error *error);

/* Measures whether the tiles that dia_run_tiles() would use join to what one run gives. */
dia_status dia_tiles_are_exact(dia_image_session *self, bool *are_exact, dia_error *error);
dia_status dia_run_tiles(dia_image_session *self, dia_error *error);

#endif
