/* The trace of one size gives strides, scales and halos. That of a second, a stride larger, shows that they hold for
 * all: a graph may compute its padding, its crops and its scales from the size. */

#include "runtime/patches.h"
#include "tiling/trace.h"

#include <math.h>
#include <string.h>

enum { FEW_TRIES = 16, MOST_RESIDUES = 4096, MOST_SIDE_RESIDUES = 64 };

/* Sides that most strides divide. The later ones serve strides of 7 and 3, and models with a greatest size. */
static const int64_t USUAL_LENGTHS[] = {15360, 28224, 82944, 1024}, USUAL_SIDES[] = {256, 448, 480, 64};

/* What hides from the rules is mostly padding to a power of two. */
static const int64_t HIDDEN_STRIDES[] = {1, 2, 4, 8, 16, 32, 64, 3};

typedef struct survey {
    dia_tiler *tiler;
    dia_arena arena;
    dia_trace first, second;
    bool is_out_of_memory;
} survey;

static survey start_survey(dia_tiler *tiler) {
    survey s = {tiler, dia_arena_make(&tiler->arena.allocator)};
    s.first.outputs = DIA_NEW(&s.arena, dia_traced, 2 * tiler->output_count);
    s.second.outputs = s.first.outputs ? s.first.outputs + tiler->output_count : NULL;
    s.is_out_of_memory = !s.first.outputs;
    return s;
}

static dia_status end_survey(survey *s, dia_error *error) {
    dia_arena_clear(&s->arena);
    return s->is_out_of_memory ? dia_fail_memory(error) : DIA_OK;
}

static bool takes(survey *s, const int64_t *size, dia_trace *trace) {
    dia_status status = s->is_out_of_memory ? DIA_ERROR_MEMORY : dia_trace_size(s->tiler, size, trace);
    s->is_out_of_memory = status == DIA_ERROR_MEMORY;
    return status == DIA_OK;
}

static bool has_free_axis(const dia_tiler *self) {
    for (int axis = 0; axis < self->rank; axis++)
        if (dia_is_free_axis(self, axis))
            return true;
    return false;
}

static const dia_tile_input *lead_of(const dia_tiler *self) {
    const dia_tile_input *input = self->inputs;
    while (!input->is_tiled)
        input++;
    return input;
}

static bool try_base(survey *s, const int64_t *size) {
    dia_tiler *self = s->tiler;
    bool is_known = true;
    for (int axis = 0; axis < self->rank; axis++) {
        self->base[axis] = dia_is_free_axis(self, axis) ? size[axis] : self->fixed[axis];
        is_known &= self->base[axis] > 0;
    }
    return is_known && takes(s, self->base, &s->first);
}

static bool try_side(survey *s, int64_t side) {
    return try_base(s, (int64_t[]){side, side, side});
}

static bool find_base(survey *s, const int64_t *near) {
    dia_tiler *self = s->tiler;
    const int64_t *usual = self->rank == 1 ? USUAL_LENGTHS : USUAL_SIDES;
    bool is_found = try_side(s, usual[0]);
    if (is_found || !has_free_axis(self))
        return is_found;
    /* A U-Net without padding takes only such as 16k + 12. */
    int64_t residues = dia_clamp(s->first.stride[0], MOST_SIDE_RESIDUES, MOST_RESIDUES), declared[DIA_TILE_AXES] = {0};
    const dia_tile_input *lead = lead_of(self);
    const dia_tensor_info *info = dia_model_input(self->model, (size_t)(lead - self->inputs));
    for (int axis = 0; info->rank != DIA_FREE && axis < self->rank; axis++)
        declared[axis] = lead->axes[axis] == DIA_NO_AXIS ? 0 : info->shape[lead->axes[axis]];
    for (int i = 1; !is_found && i < DIA_COUNT_OF(USUAL_SIDES); i++)
        is_found = try_side(s, usual[i]);
    is_found = is_found || try_base(s, declared);
    for (int64_t more = 1; !is_found && more < residues; more++)
        is_found = try_side(s, usual[0] + more);
    int64_t channels, side;
    return is_found || try_base(s, near) ||
           (self->rank == 2 && dia_find_patched_picture(self->model, &channels, &side) && try_side(s, side));
}

/* Where the trace is lost, an output is taken to have its spatial axes where the lead has, or with the channels on
 * their other side. Returns how far they are moved, or INT_MAX if it has none. */
static int guess_axes(const dia_tiler *self, const dia_tensor *like, const int64_t *size) {
    const dia_tile_input *lead = lead_of(self);
    int fallback = INT_MAX;
    for (int i = 0; i < 3; i++) {
        int moved = i < 2 ? -i : 1;
        double least = INFINITY, most = 0;
        int64_t longest = 0;
        for (int axis = 0; axis < self->rank; axis++) {
            int own = lead->axes[axis] + moved;
            int64_t count = own >= 0 && own < like->rank ? like->shape[own] : 0;
            least = fmin(least, (double)count / (double)size[axis]);
            most = fmax(most, (double)count / (double)size[axis]);
            longest = dia_max(longest, count);
        }
        if (least > 0 && longest > 2 && most <= 1.02 * least && (self->rank > 1 || least * 16 >= 1 || !moved))
            return moved;
        if (least > 0 && longest > 2 && !moved && like->rank == lead->tensor.rank)
            fallback = 0;
    }
    return fallback;
}

/* One pair of sizes does not tell scale from crop. This is the reading that loses least. */
static bool guess_scale(dia_axis_mapping *mapping, int64_t in, int64_t out) {
    int64_t down = (in + out / 2) / out;
    if (out >= in) /* Transposed convolutions may add a rim. */
        mapping->up = out % in <= in / 16 ? out / in : out / in + 1;
    else if (down > 1 && dia_abs(in - down * out) < down)
        mapping->down = down;
    else
        return 2 * out > in;
    return true;
}

/* Sets `lost`, `shift` and the halo from the rest. */
static void place_course(dia_axis_mapping *mapping, const dia_track *track, int64_t in, int64_t out) {
    int64_t lost = mapping->lost = dia_ceil_div(dia_saturating_mul(in, mapping->up), mapping->down) - out;
    double scale = (double)mapping->up / (double)mapping->down;
    mapping->origin = track ? track->origin : (double)lost / 2 / scale;
    double shift = fmin(fmax(mapping->origin * scale, fmin((double)lost, 0)), fmax((double)lost, 0));
    /* Less than a position is only where a kernel has its centre. */
    mapping->shift = fabs(shift - (double)lost / 2) < 0.75 ? lost / 2 : (int64_t)round(shift);
    if (track && mapping->is_bounded) {
        mapping->wraps = track->wraps;
        mapping->halo[0] = track->begin;
        mapping->halo[1] = out - track->end;
    }
}

typedef enum verdict { NOT_SPATIAL, IRREGULAR, UNSETTLED, SETTLED } verdict;

/* Finds the mappings of a request from the first trace at `size`, and the second at `growth` more. */
static verdict find_courses(const survey *s, size_t request, const int64_t *size, const int64_t *growth,
                            dia_axis_mapping *mappings) {
    const dia_tiler *self = s->tiler;
    const dia_traced *first = &s->first.outputs[request], *second = growth ? &s->second.outputs[request] : first;
    if (first->like.rank == DIA_FREE || !dia_tensor_count(&first->like))
        return NOT_SPATIAL;
    unsigned axes = 0;
    bool is_placed = true;
    for (int axis = 0; axis < self->rank; axis++) {
        const dia_track *track = &first->tracks[axis];
        is_placed = is_placed && track->state == DIA_TRACK_PLACED && !(axes >> track->axis & 1);
        axes |= 1U << track->axis;
    }
    int moved = is_placed ? 0 : guess_axes(self, &first->like, size);
    if (moved == INT_MAX)
        return NOT_SPATIAL;
    verdict found = SETTLED;
    dia_tensor rest = second->like;
    for (int axis = 0; axis < self->rank; axis++) {
        const dia_track *track = &first->tracks[axis], *other = &second->tracks[axis];
        dia_axis_mapping *mapping = &mappings[axis];
        int own = is_placed ? track->axis : lead_of(self)->axes[axis] + moved;
        track = track->state == DIA_TRACK_PLACED && track->axis == own ? track : NULL;
        *mapping = (dia_axis_mapping){own, track ? track->up : 1, track ? track->down : 1};
        int64_t out = first->like.shape[own], more = growth ? growth[axis] : 0, gain = rest.shape[own] - out;
        rest.shape[own] = out;
        if (!more && !track && !guess_scale(mapping, size[axis], out))
            return NOT_SPATIAL;
        if (more ? gain <= 0 || gain > DIA_MOST_STRIDE : gain != 0)
            return IRREGULAR;
        if (more && gain * mapping->down != more * mapping->up) {
            mapping->up = gain / dia_common_divisor(gain, more);
            mapping->down = more / dia_common_divisor(gain, more);
            track = NULL;
        }
        mapping->is_bounded = track && !track->is_unbounded;
        if (mapping->is_bounded && growth &&
            (s->first.digest[axis] != s->second.digest[axis] || other->is_unbounded || other->begin != track->begin ||
             other->end != track->end + gain || other->origin != track->origin)) {
            mapping->is_bounded = false;
            found = UNSETTLED;
        }
        place_course(mapping, track, size[axis], out);
        if (more && !track && 2 * dia_abs(mapping->lost) > out) /* A size that is rounded up mimics a large scale. */
            return IRREGULAR;
    }
    return dia_same_shape(&rest, &first->like) ? found : IRREGULAR;
}

static bool takes_more(survey *s, const int64_t *size, const int64_t *stride, int64_t factor, int64_t *growth) {
    int64_t larger[DIA_TILE_AXES] = {0};
    for (int axis = 0; axis < s->tiler->rank; axis++) {
        growth[axis] = dia_is_free_axis(s->tiler, axis) ? stride[axis] * factor : 0;
        larger[axis] = size[axis] + growth[axis];
        if (growth[axis] > DIA_MOST_STRIDE)
            return false;
    }
    return takes(s, larger, &s->second);
}

static void adopt(const survey *s, const int64_t *growth) {
    dia_tiler *self = s->tiler;
    for (int axis = 0; axis < self->rank; axis++)
        self->stride[axis] = growth && growth[axis] ? growth[axis] : s->first.stride[axis];
    DIA_EACH_TILE_OUTPUT (output, self) {
        size_t request = (size_t)(output - self->outputs);
        output->like = s->first.outputs[request].like;
        output->follows = find_courses(s, request, self->base, growth, output->mappings) >= UNSETTLED;
        output->is_guessed = !growth && s->first.outputs[request].tracks[0].state != DIA_TRACK_PLACED;
        for (int axis = 0; output->follows && axis < self->rank; axis++)
            self->stride[axis] = dia_common_multiple(self->stride[axis], output->mappings[axis].down);
    }
}

/* Takes the least stride at which the outputs agree best. */
static void find_stride(survey *s) {
    dia_tiler *self = s->tiler;
    int best = -1;
    for (int i = 0; has_free_axis(self) && best < SETTLED && i < DIA_COUNT_OF(HIDDEN_STRIDES); i++) {
        int64_t growth[DIA_TILE_AXES] = {0};
        if (!takes_more(s, self->base, s->first.stride, HIDDEN_STRIDES[i], growth))
            continue;
        int worst = SETTLED;
        for (size_t request = 0; request < self->output_count; request++) {
            verdict found = find_courses(s, request, self->base, growth, self->outputs[request].laid);
            worst = found == NOT_SPATIAL ? worst : (int)dia_min(worst, found);
        }
        if (worst > best)
            adopt(s, growth);
        best = (int)dia_max(best, worst);
    }
    if (best >= 0)
        return;
    self->is_rigid = has_free_axis(self);
    adopt(s, NULL);
}

dia_status dia_find_tile_geometry(dia_tiler *self, const int64_t *near, dia_error *error) {
    if (self->has_geometry)
        return DIA_OK;
    self->is_rigid = false;
    for (int axis = 0; axis < DIA_TILE_AXES; axis++) {
        self->stride[axis] = 1;
        self->asked[axis] = DIA_FREE;
    }
    DIA_EACH_TILE_OUTPUT (output, self) {
        output->like = (dia_tensor){0};
        output->follows = false;
    }
    survey s = start_survey(self);
    if ((self->has_base = find_base(&s, near)))
        find_stride(&s);
    /* The next size at hand may be one that it takes. */
    self->has_geometry = !s.is_out_of_memory && self->has_base;
    return end_survey(&s, error);
}

int64_t dia_tile_grain(const dia_tiler *self, int axis) {
    int64_t grain = 1;
    DIA_EACH_TILE_OUTPUT (output, self)
        grain = output->follows ? dia_common_multiple(grain, output->mappings[axis].down) : grain;
    for (const dia_tile_input *input = self->inputs; input < self->inputs + self->input_count; input++)
        grain = input->is_tiled ? dia_common_multiple(grain, input->down[axis]) : grain;
    return grain;
}

int64_t dia_tile_border(const dia_tiler *self, int axis) {
    int64_t border = 0;
    DIA_EACH_TILE_OUTPUT (output, self) {
        const dia_axis_mapping *mapping = &output->mappings[axis];
        if (!output->follows)
            continue;
        int64_t lost = dia_max(mapping->shift, mapping->lost - mapping->shift);
        border = dia_max(border, dia_ceil_div(dia_saturating_mul(lost, mapping->down), mapping->up));
    }
    return dia_round_up(dia_min(border, DIA_MAX_BYTES), dia_tile_grain(self, axis));
}

/* The size that is no more than a stride past the base, and that the model treats as it does `size`. */
static void reduce(const dia_tiler *self, const int64_t *size, int64_t *reduced) {
    for (int axis = 0; axis < self->rank; axis++)
        reduced[axis] =
            size[axis] - dia_max(size[axis] - self->base[axis], 0) / self->stride[axis] * self->stride[axis];
}

static bool keeps_scales(survey *s, const int64_t *size) {
    const dia_tiler *self = s->tiler;
    int64_t at[DIA_TILE_AXES] = {0};
    reduce(self, size, at);
    if (memcmp(at, self->base, (size_t)self->rank * sizeof *at) == 0)
        return true;
    bool keeps = takes(s, at, &s->first);
    DIA_EACH_TILE_OUTPUT (output, self)
        for (int axis = 0; keeps && output->follows && axis < self->rank; axis++) {
            const dia_axis_mapping *mapping = &output->mappings[axis];
            int64_t gain =
                s->first.outputs[output - self->outputs].like.shape[mapping->axis] - output->like.shape[mapping->axis];
            keeps = dia_saturating_mul(gain, mapping->down) == (at[axis] - self->base[axis]) * mapping->up;
        }
    return keeps;
}

/* Some models take sizes between those that keep the stride, so this rounds up to ever larger divisors of it. */
static bool round_up(survey *s, const int64_t *wanted, int64_t *size) {
    const dia_tiler *self = s->tiler;
    int64_t grain[DIA_TILE_AXES] = {1, 1, 1};
    for (bool is_first = true, is_last = false; !is_last; is_first = false) {
        bool is_new = is_first;
        is_last = true;
        for (int axis = 0; axis < self->rank; axis++) {
            int64_t base = self->base[axis], rest = self->stride[axis] / grain[axis], factor = 2;
            int64_t rounded =
                dia_is_free_axis(self, axis) ? base + dia_round_up(wanted[axis] - base, grain[axis]) : base;
            is_new = is_new || rounded != size[axis];
            size[axis] = rounded;
            while (rest > 1 && rest % factor)
                factor++;
            grain[axis] *= rest > 1 ? factor : 1;
            is_last &= rest == 1;
        }
        if (is_new && keeps_scales(s, size))
            return true;
    }
    return false;
}

dia_status dia_accept_size(dia_tiler *self, int64_t *size, dia_error *error) {
    size_t bytes = (size_t)self->rank * sizeof *size;
    if (!self->has_base)
        return DIA_OK;
    if (memcmp(size, self->asked, bytes) != 0) {
        survey s = start_survey(self);
        int64_t *found = self->accepted;
        self->asked[0] = DIA_FREE;
        /* Layers that pool or crop have a least size as well, which is no more than the base. */
        bool is_taken = round_up(&s, size, found);
        for (int64_t tries = 0, leap = 1; !is_taken && !s.is_out_of_memory; leap *= ++tries < FEW_TRIES ? 1 : 2) {
            int axis = 0;
            for (int other = 1; other < self->rank; other++)
                axis = self->base[other] - found[other] > self->base[axis] - found[axis] ? other : axis;
            found[axis] = dia_min(found[axis] + leap * self->stride[axis], self->base[axis]);
            is_taken = keeps_scales(&s, found);
        }
        DIA_TRY(end_survey(&s, error));
        memcpy(self->asked, size, bytes);
    }
    memcpy(size, self->accepted, bytes);
    return DIA_OK;
}

dia_status dia_find_courses_at(dia_tiler *self, const int64_t *size, bool *is_taken, dia_error *error) {
    int64_t at[DIA_TILE_AXES] = {0}, growth[DIA_TILE_AXES] = {0};
    bool is_small = false, is_usual = true;
    reduce(self, size, at);
    for (int axis = 0; axis < self->rank; axis++)
        is_small |= at[axis] < self->base[axis];
    survey s = start_survey(self);
    *is_taken = !is_small || takes(&s, at, &s.first);
    for (int axis = 0; axis < self->rank; axis++) {
        at[axis] += dia_round_up(dia_max(self->base[axis] - at[axis], 0), self->stride[axis]);
        is_usual &= at[axis] == self->base[axis];
    }
    DIA_EACH_TILE_OUTPUT (output, self)
        memcpy(output->laid, output->mappings, sizeof output->laid);
    if (is_usual)
        return end_survey(&s, error);
    *is_taken = *is_taken && takes(&s, at, &s.first) && takes_more(&s, at, self->stride, 1, growth);
    DIA_EACH_TILE_OUTPUT (output, self) {
        dia_axis_mapping found[DIA_TILE_AXES];
        *is_taken = *is_taken && find_courses(&s, (size_t)(output - self->outputs), at, growth, found) >= UNSETTLED;
        for (int axis = 0; *is_taken && axis < self->rank; axis++) {
            dia_axis_mapping *laid = &output->laid[axis];
            *is_taken = found[axis].axis == laid->axis && found[axis].up == laid->up && found[axis].down == laid->down;
            *laid = found[axis];
            laid->is_bounded &= self->stride[axis] % s.first.stride[axis] == 0;
        }
    }
    return end_survey(&s, error);
}
