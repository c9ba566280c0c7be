#include "cpu/conv/staging.h"

#include <string.h>

enum { LINE = 16 }; /* floats in a cache line */

/* A tap joins the piece whose positions it continues. Until placed, `taps` holds piece numbers. */
static void find_pieces(dia_staged_axis *staged, const dia_grid_axis *axis, int64_t largest) {
    int64_t length = (largest - 1) * staged->spread + 1;
    for (int64_t t = 0; t < axis->taps; t++) {
        int64_t shift = dia_tap_shift(axis, t), p = staged->piece_count - 1;
        int64_t oldest = dia_max(staged->piece_count - staged->skip, 0);
        while (p >= oldest && (shift - staged->pieces[p].shift) % staged->skip)
            p--;
        if (p < oldest || (shift - staged->pieces[p].shift) / staged->skip > length + staged->pieces[p].extra) {
            p = staged->piece_count++;
            staged->pieces[p].shift = shift;
        }
        staged->pieces[p].extra = (shift - staged->pieces[p].shift) / staged->skip;
        staged->taps[t] = p;
    }
}

static int64_t piece_length(const dia_staged_axis *staged, const dia_piece *piece, int64_t positions) {
    return (positions - 1) * staged->spread + 1 + piece->extra;
}

/* Lays the pieces end to end, or `apart` floats apart, and returns the floats that they take. */
static int64_t place_pieces(dia_staged_axis *staged, const dia_grid_axis *axis, int64_t largest, int64_t unit,
                            int64_t apart) {
    int64_t end = 0;
    staged->unit = unit;
    for (dia_piece *piece = staged->pieces; piece < staged->pieces + staged->piece_count; piece++) {
        piece->offset = end;
        end = dia_min(end + dia_min(apart ? apart : dia_saturating_mul(piece_length(staged, piece, largest), unit),
                                    DIA_MAX_BYTES),
                      DIA_MAX_BYTES);
    }
    for (int64_t t = 0; end < DIA_MAX_BYTES && t < axis->taps; t++) {
        const dia_piece *piece = &staged->pieces[staged->taps[t]];
        staged->taps[t] = piece->offset + (dia_tap_shift(axis, t) - piece->shift) / staged->skip * unit;
    }
    return end;
}

static void lay_out_planes(dia_staging *staging, const dia_grid *grid, const int64_t *largest, int64_t channels) {
    dia_staged_axis *x = &staging->axes[DIA_GRID_X];
    int64_t size = 0;
    for (int64_t p = 0; p < x->piece_count; p++)
        size = dia_max(size, piece_length(x, &x->pieces[p], largest[DIA_GRID_X]));
    for (int i = DIA_GRID_X - 1; i >= 0; i--)
        size = place_pieces(&staging->axes[i], &grid->axes[i], largest[i], size, 0);
    /* Each piece along x has a plane of its own, which keeps rows short. */
    staging->channel_step = dia_odd_lines(place_pieces(x, &grid->axes[DIA_GRID_X], largest[DIA_GRID_X], 1, size));
    staging->floats = dia_min(dia_saturating_mul(staging->channel_step, channels), DIA_MAX_BYTES) + LINE;
}

static void lay_out_pixels(dia_staging *staging, const dia_grid *grid, const int64_t *largest, int64_t channels) {
    int64_t size = channels % (8 * LINE) ? channels : dia_odd_lines(channels);
    for (int i = DIA_GRID_X; i >= 0; i--)
        size = place_pieces(&staging->axes[i], &grid->axes[i], largest[i], size, 0);
    staging->channel_step = 1;
    staging->floats = dia_round_up(size, LINE) + LINE;
}

bool dia_plan_staging(dia_lowering *lowering, dia_staging *staging, const dia_grid *grid, const int64_t *largest,
                      const dia_tensor *input, int64_t channels, dia_staged_layout layout) {
    bool stays = (layout == DIA_STAGE_IF_NEEDED ? !dia_grid_is_padded(grid) : layout == DIA_STAGE_UNLESS_LAST) &&
                 (input->strides[DIA_CHANNEL] == 1 || input->shape[DIA_CHANNEL] == 1);
    *staging = (dia_staging){.channel_step = 1};
    memcpy(staging->source, input->strides, sizeof staging->source);
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &grid->axes[i];
        dia_staged_axis *staged = &staging->axes[i];
        /* With channels last, whole rows are copied, so that neighbouring taps read one run. */
        bool is_whole = stays || (i == DIA_GRID_X && layout != DIA_STAGE_PLANES && axis->step <= axis->taps);
        staged->skip = is_whole ? 1 : axis->step;
        staged->spread = is_whole ? axis->step : 1;
        staged->unit = input->strides[dia_tensor_axis(i)];
        staged->taps = dia_lower_alloc(lowering, axis->taps, sizeof *staged->taps);
        staged->pieces = dia_lower_alloc(lowering, stays ? 0 : axis->taps, sizeof *staged->pieces);
        if (!staged->taps || !staged->pieces)
            return false;
        for (int64_t t = 0; stays && t < axis->taps; t++)
            staged->taps[t] = dia_tap_shift(axis, t) * staged->unit;
        if (!stays)
            find_pieces(staged, axis, largest[i]);
    }
    if (layout == DIA_STAGE_PLANES)
        lay_out_planes(staging, grid, largest, channels);
    else if (!stays)
        lay_out_pixels(staging, grid, largest, channels);
    for (int i = 0; i < DIA_GRID_AXES; i++)
        staging->steps[i] = grid->axes[i].size > 1 ? staging->axes[i].spread * staging->axes[i].unit : 0;
    return true;
}

int64_t dia_staged_tap(const dia_staging *staging, const dia_grid *grid, int64_t flat) {
    int64_t taps[DIA_GRID_AXES], offset = 0;
    dia_split_tap(grid, flat, taps);
    for (int i = 1; i < DIA_GRID_AXES; i++)
        offset += staging->axes[i].taps[taps[i]];
    return offset;
}

typedef struct stager {
    const dia_kernels *kernels;
    const dia_staging *staging;
    const dia_grid *grid;
    const dia_box *box;
    int64_t channels;             /* floats of a staged pixel */
    int64_t size;                 /* of an element of the input */
    const dia_word_source *words; /* or NULL for floats */
    bool has_infinity;
} stager;

static void pack_pixels(stager *s, float *to, const char *from, int64_t count) {
    const dia_word_source *source = s->words;
    const dia_channel_runs *runs = source->runs;
    const dia_staged_axis *x = &s->staging->axes[DIA_GRID_X];
    const int64_t *strides = s->staging->source;
    for (int64_t first = 0; first < source->channels; first += runs->values, to += dia_row_run_words(runs))
        s->has_infinity |= runs->type->pack_rows(
            &(dia_run_packing){to, x->unit, runs->words, from + first * strides[DIA_CHANNEL] * s->size, source->dtype,
                               count, dia_min(runs->values, source->channels - first),
                               count > 1 ? x->skip * strides[DIA_WIDTH] : 0, strides[DIA_CHANNEL], source->zero});
}

/* Copies `count` pixels, or pads if `from` is NULL. */
static void move_pixels(stager *s, float *to, const char *from, int64_t count) {
    static const float ZERO = 0;
    if (count <= 0)
        return;
    if (s->words && from) {
        pack_pixels(s, to, from, count);
        return;
    }
    const dia_staging *staging = s->staging;
    const dia_staged_axis *x = &staging->axes[DIA_GRID_X];
    int64_t unit = x->unit, step = from && count > 1 ? x->skip * staging->source[DIA_WIDTH] : 0;
    int64_t channel_step = from ? staging->source[DIA_CHANNEL] : 0, channels = s->channels;
    float *source = (float *)(from ? (const void *)from : s->words ? &s->words->padding : &ZERO);
    if (unit == 1)
        s->kernels->copy_sheet(&(dia_sheet){to, staging->channel_step, 1}, &(dia_sheet){source, channel_step, step},
                               channels, count);
    else if (unit == channels && step == channels * channel_step)
        s->kernels->copy_sheet(&(dia_sheet){to, 0, 1}, &(dia_sheet){source, 0, channel_step}, 1, count * channels);
    else
        s->kernels->copy_sheet(&(dia_sheet){to, unit, 1}, &(dia_sheet){source, step, channel_step}, count, channels);
}

static void stage_row(stager *s, float *to, const char *from) {
    const dia_staged_axis *x = &s->staging->axes[DIA_GRID_X];
    const dia_grid_axis *axis = &s->grid->axes[DIA_GRID_X];
    for (const dia_piece *piece = x->pieces; piece < x->pieces + x->piece_count; piece++) {
        int64_t first = s->box->start[DIA_GRID_X] * axis->step + piece->shift;
        int64_t count = piece_length(x, piece, s->box->count[DIA_GRID_X]);
        int64_t begin = !from ? count : dia_clamp(x->skip == 1 ? -first : dia_ceil_div(-first, x->skip), 0, count);
        int64_t end =
            dia_clamp(x->skip == 1 ? axis->in - first : dia_ceil_div(axis->in - first, x->skip), begin, count);
        float *start = to + piece->offset;
        move_pixels(s, start, NULL, begin);
        if (begin < end)
            move_pixels(s, start + begin * x->unit,
                        from + (first + begin * x->skip) * s->staging->source[DIA_WIDTH] * s->size, end - begin);
        move_pixels(s, start + end * x->unit, NULL, count - end);
    }
}

/* `from` is NULL within the padding. It recurses once for each axis. */
static void stage_axis(stager *s, int i, float *to, const char *from) {
    if (i == DIA_GRID_X) {
        stage_row(s, to, from);
        return;
    }
    const dia_staged_axis *staged = &s->staging->axes[i];
    const dia_grid_axis *axis = &s->grid->axes[i];
    for (const dia_piece *piece = staged->pieces; piece < staged->pieces + staged->piece_count; piece++) {
        int64_t at = s->box->start[i] * axis->step + piece->shift,
                count = piece_length(staged, piece, s->box->count[i]);
        for (int64_t k = 0; k < count; k++, at += staged->skip)
            stage_axis(s, i + 1, to + piece->offset + k * staged->unit,
                       from && at >= 0 && at < axis->in ? from + at * s->staging->source[dia_tensor_axis(i)] * s->size
                                                        : NULL);
    }
}

const float *dia_stage_box(const dia_kernels *kernels, const dia_staging *staging, const dia_grid *grid,
                           const dia_box *box, const float *input, int64_t channels, float *scratch) {
    if (!staging->floats)
        return input + dia_offset_of(box->start, staging->steps, DIA_GRID_AXES);
    stage_axis(&(stager){kernels, staging, grid, box, channels, sizeof(float)}, 0, scratch, (const char *)input);
    return scratch;
}

bool dia_stage_words(const dia_kernels *kernels, const dia_staging *staging, const dia_grid *grid, const dia_box *box,
                     const dia_word_source *source, float *scratch) {
    stager s = {kernels,
                staging,
                grid,
                box,
                source->runs->count * dia_row_run_words(source->runs),
                (int64_t)dia_dtype_size(source->dtype),
                source};
    stage_axis(&s, 0, scratch, source->data);
    return s.has_infinity;
}
