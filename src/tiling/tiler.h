#ifndef DIA_TILING_TILER_H
#define DIA_TILING_TILER_H

/* Runs a model in windows along one to three spatial axes, and joins their outputs.
 *
 * Bind the inputs, request outputs, find the geometry, lay out the windows for a size, and run them. Sizes and
 * positions are those of the leading input, by spatial axis, unless they are said to be an output's. */

#include "base/arena.h"
#include "graph/axes.h"
#include "runtime/reserve.h"

#include <diabolo/session.h>

enum { DIA_TILE_AXES = 3 };

typedef struct dia_tile_input {
    dia_tensor tensor; /* As it was last bound. */
    bool is_tiled;
    int axes[DIA_TILE_AXES];                        /* Its own for each spatial axis, or DIA_NO_AXIS. */
    int64_t up[DIA_TILE_AXES], down[DIA_TILE_AXES]; /* Its size is the lead's times up / down. */
} dia_tile_input;

/* How an output follows one spatial axis. A size n that keeps the stride gives ceil(n * up / down) - lost positions. */
typedef struct dia_axis_mapping {
    int axis; /* The output's own. */
    int64_t up, down;
    int64_t lost;  /* By both borders together, or if negative gained. */
    int64_t shift; /* Of those, at the start. */
    /* Where in the input position 0 begins, by the centres of the kernels on the path that sees least. It is in input
     * positions, and `shift` is this in the output's, rounded and kept between 0 and `lost`. */
    double origin;
    bool is_bounded;
    bool wraps;      /* Near one end it may also see the other, as through a roll. No window can show it that. */
    int64_t halo[2]; /* If bounded: its positions at the start and at the end of a window that feel the edge. */
} dia_axis_mapping;

typedef struct dia_tile_output {
    size_t index;    /* Among the model's. */
    dia_tensor like; /* Its type and shape at the geometry's base. The rank is DIA_FREE if data decides that. */
    bool follows;    /* It has a mapping along every spatial axis. */
    bool is_guessed; /* The rules were lost, and the size is fixed, so only its shape suggests those. */
    dia_axis_mapping mappings[DIA_TILE_AXES];
    /* It holds integers that may be averaged. Other integers, such as class numbers, are cut in the middle. */
    bool holds_levels;

    /* Set by dia_lay_out_tiles(). The result is `size` positions from `first` of one run on the padded input. */
    dia_axis_mapping laid[DIA_TILE_AXES]; /* Its mappings at that input's size, which may not keep the stride. */
    int64_t first[DIA_TILE_AXES], size[DIA_TILE_AXES];
    int64_t count[DIA_TILE_AXES], cut[DIA_TILE_AXES]; /* A window gives `count`, and takes over after `cut` of them. */
} dia_tile_output;

/* The windows along one axis. All have one size, so that they share one plan. */
typedef struct dia_windowing {
    int64_t before, extent; /* The padding before the input, and its size with all padding. */
    int64_t window, step, count;
} dia_windowing;

typedef struct dia_tiler {
    dia_arena arena;
    dia_model *model;
    dia_session *session;
    dia_tile_input *inputs; /* One for each of the model's. */
    size_t input_count;
    dia_tile_output *outputs; /* One for each request. */
    const char **names;
    size_t output_count;
    int64_t available_memory; /* When the tiler was made. */

    /* The caller sets these before it asks for the geometry. */
    int rank;
    int64_t fixed[DIA_TILE_AXES]; /* The only size that windows may have, or DIA_FREE. */
    bool lifts_sizes;             /* The sizes that the file declares do not count, as with `free_shapes`. */

    /* The geometry. The model takes `base`, and on a free axis that plus any multiple of `stride`, down to some least
     * size. Windows whose corners are multiples of `stride` apart keep their strided layers in step. */
    bool has_geometry;
    bool has_base; /* Otherwise no size was found that it takes, and no output follows. */
    bool is_rigid; /* An axis is declared free, but the graph takes only `base`. */
    int64_t base[DIA_TILE_AXES], stride[DIA_TILE_AXES];
    int64_t asked[DIA_TILE_AXES], accepted[DIA_TILE_AXES]; /* The latest answer of dia_accept_size(). */

    /* The layout. */
    dia_windowing windows[DIA_TILE_AXES];
    bool is_blended;
    bool is_exact; /* The windows join to what one run would give, on the size that dia_accept_size() chooses. */
    float least_weight;
    int64_t lane; /* During a run, for the client's callbacks. */

    dia_progress_callback *on_progress;
    void *progress_user;
    size_t runs_done, run_count; /* Each run is an equal share of the progress. While the count is 0, none is. */
} dia_tiler;

#define DIA_EACH_TILE_OUTPUT(output, tiler)                                                                            \
    for (dia_tile_output *output = (tiler)->outputs; output < (tiler)->outputs + (tiler)->output_count; output++)

static inline int64_t dia_common_divisor(int64_t a, int64_t b) {
    return b ? dia_common_divisor(b, a % b) : a;
}

static inline int64_t dia_common_multiple(int64_t a, int64_t b) {
    return dia_saturating_mul(a / dia_common_divisor(a, b), b);
}

/* Whether windows may have any size along an axis. */
static inline bool dia_is_free_axis(const dia_tiler *self, int axis) {
    return self->fixed[axis] == DIA_FREE && !self->is_rigid;
}

/* tiler.c */

/* The tiler must not move afterwards, and must be cleared even if this fails. */
dia_status dia_tiler_init(dia_tiler *self, dia_model *model, const dia_allocator *allocator, dia_error *error);
void dia_tiler_clear(dia_tiler *self);

/* The index of an input or an output. */
dia_status dia_tiler_find_port(const dia_tiler *self, bool is_input, const char *name, size_t *index, dia_error *error);

/* These three forget the geometry. Each window receives a plain tensor whole. Of `like` only the type and the sizes
 * on other axes than `axes` count, and it has the lead's scale until the caller sets another. */
dia_status dia_tiler_set_tensor(dia_tiler *self, size_t input, const dia_tensor *tensor, dia_error *error);
void dia_tiler_set_tiled(dia_tiler *self, size_t input, const dia_tensor *like, const int axes[DIA_TILE_AXES]);
dia_status dia_tiler_request(dia_tiler *self, const char *name, dia_error *error);

void dia_tiler_set_progress(dia_tiler *self, dia_progress_callback *callback, void *user);

/* A tiled input for windows of this size: dense, and without data. */
dia_tensor dia_tiled_input(const dia_tiler *self, size_t input, const int64_t *size);

/* Binds the tiled inputs at this size without data, selects the requested outputs, and plans. */
dia_status dia_tiler_plan(dia_tiler *self, const int64_t *size, dia_error *error);

/* Binds one of them with its data, for the next run. */
dia_status dia_tiler_bind(dia_tiler *self, size_t input, const dia_tensor *tensor, dia_error *error);

/* The bytes of the tiled inputs, as they are bound. */
double dia_tiled_bytes(const dia_tiler *self);

/* Whether the latest plan needs no more than `most` bytes, and leaves the machine room for inputs and results. */
bool dia_tiler_is_within(const dia_tiler *self, size_t most);

/* geometry.c */

/* Finds the geometry unless it is known, from the operators' axis rules. It runs nothing, and only memory makes it
 * fail. `near` is the size at hand, for a model that takes none of the usual ones. */
dia_status dia_find_tile_geometry(dia_tiler *self, const int64_t *near, dia_error *error);

/* The least distance that is a whole number of positions in every input and output. */
int64_t dia_tile_grain(const dia_tiler *self, int axis);

/* The input positions to add on each side of an axis so that no output loses its border. */
int64_t dia_tile_border(const dia_tiler *self, int axis);

/* Grows `size` to the nearest that the model takes, and at which no stride drops or adds positions in an output. Fixed
 * axes get their size. If there is none, the plan for the result says why. Only memory makes it fail. */
dia_status dia_accept_size(dia_tiler *self, int64_t *size, dia_error *error);

/* layout.c */

typedef struct dia_tile_options {
    int64_t size[DIA_TILE_AXES]; /* Of the input. */
    int64_t tile[DIA_TILE_AXES]; /* The largest window, on a free axis. */
    bool is_tile_stated;         /* Otherwise windows grow past it, if they then hold the model's reach. */
    int64_t overlap;             /* Input positions to discard at inner edges in the place of the halo, or -1. */
    /* Windows shrink until a run, its inputs and the blending need no more than the first. They may need the second,
     * if only then they hold the model's reach. */
    size_t memory, most_memory;
    bool
        keeps_shape; /* If the model takes the size as it is, results are that run's. Otherwise they cover the input. */
    /* Blend just as MONAI does: windows keep their size and step, and the last moves back; a smaller input lies in the
     * middle of its padding; and no weight is below 1e-3. Otherwise they spread evenly and keep the stride, padding
     * comes last, and weights have no floor, which would show as seams. */
    bool as_monai;
} dia_tile_options;

/* Chooses the windows, for outputs that all follow, and plans for them. They join exactly where the reach is bounded
 * and leaves a quarter of a window. Otherwise they overlap by a quarter, and are blended with Gaussian weights. */
dia_status dia_lay_out_tiles(dia_tiler *self, const dia_tile_options *tiling, dia_error *error);

/* Tiles that cost more than this are worth it only where memory must be saved. */
enum { DIA_MOST_TILE_COST = 2 };

/* The number of windows, and how many times they hold the padded input. */
double dia_tile_cost(const dia_tiler *self);
int64_t dia_tile_count(const dia_tiler *self);

/* The bytes that running the latest layout takes. */
double dia_tile_memory(const dia_tiler *self);

/* run.c */

typedef struct dia_tile_client {
    /* Binds each tiled input for the window of `size` at `start`, which may reach into padding of its own choice. */
    dia_status (*show)(void *user, const int64_t *start, const int64_t *size, dia_error *error);
    /* Takes the part of a request's result that begins at `start`, by spatial axis. `values` has the output's axes and
     * any strides. It is float32 if it was blended. Parts come in reading order, and cover the result once. */
    dia_status (*take)(void *user, size_t request, const int64_t *start, const dia_tensor *values, dia_error *error);
    void *user;
    int64_t lanes; /* Each window runs this many times, as for the channels of a sound, and each joins its own. Or 0. */
} dia_tile_client;

/* Runs the windows of the latest layout, and counts them in `runs_done`. The caller sets `run_count`. It may be called
 * again, as for the next channel or slice. */
dia_status dia_tiler_run(dia_tiler *self, const dia_tile_client *client, dia_error *error);

/* The bytes that blending takes under the latest layout. */
double dia_blending_bytes(const dia_tiler *self);

#endif
