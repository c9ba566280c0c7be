/* Runs the model on one pattern at two offsets. Wherever both tiles could be used, their outputs
 * must agree: that gives the scale, the offsets that keep strided layers in step, and how far from
 * an edge the padding is felt. */
#include "image/session.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

enum { LONGEST_SHIFT = 64, LARGEST_SCALE = 8, DISAGREES = -1 };

typedef struct probe {
    dia_tensor pattern;
    dia_tensor *unshifted; /* Each request's values, as dense floats. */
    dia_tensor *shifted;
} probe;

static uint8_t noise_at(int64_t y, int64_t x, int64_t channel) {
    uint64_t hash = ((uint64_t)y << 36 ^ (uint64_t)x << 8 ^ (uint64_t)channel) * UINT64_C(0x9E3779B97F4A7C15);
    return (uint8_t)((hash ^ hash >> 32) * UINT64_C(0xD6E8FEB86659FD93) >> 56);
}

/* Blocks of several sizes, as coarse detail carries further than fine noise, on a slope that moves any global mean. */
static bool make_pattern(dia_arena *arena, const int64_t tile[2], int64_t shift, dia_tensor *pattern) {
    int64_t shape[3] = {tile[DIA_Y] + shift, tile[DIA_X] + shift, 3}, at[3] = {0};
    uint8_t *pixel = dia_arena_alloc(arena, (size_t)shape[DIA_Y], (size_t)shape[DIA_X] * 3);
    *pattern = dia_tensor_dense(DIA_U8, 3, shape, pixel);
    for (bool more = pixel != NULL; more; more = dia_next_index(at, shape, 3)) {
        int64_t y = at[DIA_Y], x = at[DIA_X], slope = 256 * (y + x) / (shape[DIA_Y] + shape[DIA_X]);
        *pixel++ = (uint8_t)((noise_at(y, x, at[DIA_C]) + noise_at(y / 5, x / 5, at[DIA_C] + 3) +
                              noise_at(y / 23, x / 23, 6) + slope) /
                             4);
    }
    return pixel != NULL;
}

static dia_status run_shifted(dia_image_session *self, dia_arena *arena, const probe *p, int64_t shift,
                              dia_error *error) {
    const int64_t *tile = self->reach.tile, *whole = p->pattern.shape;
    dia_region region = {{whole[DIA_Y], whole[DIA_X]}, {shift, shift}, {tile[DIA_Y], tile[DIA_X]}};
    DIA_TRY(dia_run_region(self, &region, &p->pattern, error));
    EACH_REQUEST (request, self) {
        dia_tensor values = dia_values_of(self, request);
        DIA_TRY(dia_output_part(self, request, (int64_t[]){0, 0}, values.shape, &values, error));
        dia_tensor *copy = &(shift ? p->shifted : p->unshifted)[request - self->requests];
        if (!copy->data) {
            *copy = dia_tensor_dense(DIA_F32, 3, values.shape, NULL);
            copy->data = dia_arena_buffer(arena, dia_tensor_bytes(copy));
        }
        if (!copy->data)
            return dia_fail_memory(error);
        dia_convert(copy, &values);
    }
    return DIA_OK;
}

static float range_of(const dia_tensor *values) {
    const float *value = values->data;
    float low = INFINITY, high = -INFINITY;
    for (int64_t i = 0, count = dia_tensor_count(values); i < count; i++) {
        low = value[i] < low ? value[i] : low;
        high = value[i] > high ? value[i] : high;
    }
    return high - low;
}

/* How deep into the part that both outputs cover they differ, in output pixels; or DISAGREES, if nearly throughout. */
static int64_t disagreement(const dia_tensor *first, const dia_tensor *second, const int64_t shift[2],
                            float tolerance) {
    int64_t height = first->shape[DIA_Y] - shift[DIA_Y], width = first->shape[DIA_X] - shift[DIA_X];
    int64_t channels = first->shape[DIA_C], depth = 0, deepest = dia_min(height, width) * 3 / 8;
    for (int64_t y = 0; y < height && depth <= deepest; y++)
        for (int64_t x = 0; x < width; x++) {
            int64_t inset = dia_min(dia_min(y + 1, height - y), dia_min(x + 1, width - x));
            const float *a =
                (float *)first->data + ((y + shift[DIA_Y]) * first->shape[DIA_X] + x + shift[DIA_X]) * channels;
            const float *b = (float *)second->data + (y * first->shape[DIA_X] + x) * channels;
            for (int64_t c = 0; inset > depth && c < channels; c++)
                if (!(fabsf(a[c] - b[c]) <= tolerance))
                    depth = inset;
        }
    return deepest > 0 && depth <= deepest ? depth : DISAGREES;
}

/* A request's margin in input pixels under this scaling, or DISAGREES. A flat output proves nothing. */
static int64_t margin_under(const dia_image_session *self, const probe *p, const dia_image_request *request,
                            const dia_scaling scaling[2], int64_t shift) {
    const dia_tensor *first = &p->unshifted[request - self->requests], *second = &p->shifted[request - self->requests];
    /* An eighth of a grey level, or a few units in the last place of a half float. */
    float tolerance = range_of(first) * (dia_is_half(dia_output_of(self, request)->dtype) ? 4e-3f : 5e-4f);
    int64_t moved[2] = {dia_scaled(scaling[DIA_Y], shift), dia_scaled(scaling[DIA_X], shift)};
    int64_t depth = tolerance > 0 ? disagreement(first, second, moved, tolerance) : DISAGREES;
    if (depth == DISAGREES)
        return DISAGREES;
    return dia_max(dia_ceil_div(depth * scaling[DIA_Y].down, scaling[DIA_Y].up),
                   dia_ceil_div(depth * scaling[DIA_X].down, scaling[DIA_X].up));
}

/* With a fixed size the scaling was a guess. If the outputs deny it, another may fit them. */
static int64_t find_margin(const dia_image_session *self, const probe *p, dia_image_request *request, int64_t shift) {
    int64_t margin = margin_under(self, p, request, request->scaling, shift);
    const int64_t *in = self->reach.tile, *out = p->unshifted[request - self->requests].shape;
    bool is_guess = !dia_is_free(self, DIA_Y) && !dia_is_free(self, DIA_X);
    for (int64_t halves = 2; is_guess && margin == DISAGREES && halves <= 2 * LARGEST_SCALE; halves++) {
        int64_t down = 1 + halves % 2, up = halves * down / 2;
        if (shift % down)
            continue;
        dia_scaling other[2] = {{up, down}, {up, down}};
        for (int axis = 0; axis < 2; axis++)
            other[axis].lost = dia_scaled(other[axis], in[axis]) - out[axis];
        margin = margin_under(self, p, request, other, shift);
        if (margin != DISAGREES)
            memcpy(request->scaling, other, sizeof other);
    }
    return margin;
}

static int64_t widest_margin(dia_image_session *self, const probe *p, int64_t shift) {
    int64_t widest = 0;
    EACH_REQUEST (request, self) {
        int64_t margin = find_margin(self, p, request, shift);
        if (margin == DISAGREES)
            return DISAGREES;
        widest = dia_max(widest, margin);
    }
    return widest;
}

/* What is left of a tile's shorter side after the model's own cropping. */
static int64_t inner_side(const dia_image_session *self) {
    const int64_t *tile = self->reach.tile;
    return dia_max(dia_min(tile[DIA_Y] - 2 * dia_border(self, DIA_Y), tile[DIA_X] - 2 * dia_border(self, DIA_X)), 1);
}

/* The grain, doubled as often as `most` allows. */
static int64_t largest_shift(const dia_image_session *self, int64_t most) {
    int64_t shift = dia_grain(self);
    while (2 * shift <= dia_min(most, LONGEST_SHIFT))
        shift *= 2;
    return shift;
}

/* Tiles that agree at the largest shift may do so at a smaller one, which wastes less. */
static dia_status refine_alignment(dia_image_session *self, dia_arena *arena, const probe *p, dia_error *error) {
    for (int64_t shift = dia_grain(self); shift < self->reach.alignment; shift *= 2) {
        DIA_TRY(run_shifted(self, arena, p, shift, error));
        int64_t margin = widest_margin(self, p, shift);
        if (margin != DISAGREES) {
            self->reach.alignment = shift;
            self->reach.margin = dia_max(self->reach.margin, margin);
        }
    }
    return DIA_OK;
}

static dia_status measure(dia_image_session *self, dia_arena *arena, dia_error *error) {
    dia_reach *reach = &self->reach;
    reach->alignment = largest_shift(self, inner_side(self) / 4);
    probe p = {.unshifted = DIA_NEW(arena, dia_tensor, self->request_count),
               .shifted = DIA_NEW(arena, dia_tensor, self->request_count)};
    if (!p.unshifted || !p.shifted || !make_pattern(arena, reach->tile, reach->alignment, &p.pattern))
        return dia_fail_memory(error);
    DIA_TRY(run_shifted(self, arena, &p, 0, error));
    DIA_TRY(run_shifted(self, arena, &p, reach->alignment, error));
    reach->margin = widest_margin(self, &p, reach->alignment);
    int64_t side = inner_side(self);
    if (reach->margin == DISAGREES) {
        reach->alignment = largest_shift(self, side / 8);
        reach->margin = reach->fade = side / 8;
        return DIA_OK;
    }
    DIA_TRY(refine_alignment(self, arena, &p, error));
    /* Another picture may carry a little further than the pattern did. */
    int64_t wider = reach->margin + dia_ceil_div(reach->margin, 4);
    reach->margin = dia_max(reach->margin, dia_min(wider, (side - reach->alignment) * 3 / 8));
    return DIA_OK;
}

dia_status dia_measure_reach(dia_image_session *self, const int64_t tile[2], dia_error *error) {
    if (memcmp(self->reach.tile, tile, sizeof self->reach.tile) == 0)
        return DIA_OK;
    self->reach = (dia_reach){{tile[DIA_Y], tile[DIA_X]}};
    dia_arena arena = dia_arena_make(self->options.allocator);
    dia_status status = measure(self, &arena, error);
    dia_arena_clear(&arena);
    if (status != DIA_OK)
        self->reach = (dia_reach){0};
    else if (self->options.overlap >= 0)
        self->reach.margin = self->options.overlap;
    return status;
}
