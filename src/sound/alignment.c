/* Shapes tell how much the borders lose together, but not at which end. A causal model loses or adds all at one. */
#include "base/memory.h"
#include "sound/session.h"
#include "tensor/element.h"

#include <math.h>

/* Output samples that are compared with the input, and the fewest among which chance makes no match. */
enum { COMPARED = 512, LEAST_COMPARED = 32 };

/* The correlation of an output that plainly repeats the input. */
#define PLAIN 0.9

typedef struct trial {
    dia_tensor signal;
    double *heard; /* The output's first channel. */
    int64_t count;
} trial;

/* White noise matches itself at one lag only. The generator is Knuth's. */
static void fill_with_noise(float *samples, int64_t count) {
    uint64_t state = 1;
    for (int64_t i = 0; i < count; i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        samples[i] = ldexpf((float)(state >> 40), -25) - 0.25f;
    }
}

/* Runs on the signal, and replaces `heard` with the output's difference from it. */
static dia_status listen(dia_sound_session *self, const dia_sound_request *request, const trial *t, dia_error *error) {
    DIA_TRY(dia_run_window(self, 0, t->signal.shape[DIA_FRAME], DIA_ALL_CHANNELS, &t->signal, error));
    dia_tensor output = dia_as_sound(dia_session_output(self->session, request->output), request->timing.axis);
    for (int64_t i = 0; i < dia_min(t->count, output.shape[DIA_FRAME]); i++)
        t->heard[i] = dia_get_real(&output, i * output.strides[DIA_FRAME]) - t->heard[i];
    return DIA_OK;
}

static double correlation_at(const trial *t, const dia_timing *timing, int64_t shift) {
    int64_t first = dia_max((t->count - COMPARED) / 2, 0), end = dia_min(first + COMPARED, t->count);
    double count = 0, sums[2] = {0}, squares[2] = {0}, products = 0;
    for (int64_t i = first; i < end; i++) {
        int64_t at = dia_floor_div(i * timing->down + shift, timing->up);
        if (at < 0 || at >= t->signal.shape[DIA_FRAME])
            continue;
        const double pair[2] = {((const float *)t->signal.data)[at], t->heard[i]};
        for (int k = 0; k < 2; k++) {
            sums[k] += pair[k];
            squares[k] += pair[k] * pair[k];
        }
        products += pair[0] * pair[1];
        count++;
    }
    double spread = (count * squares[0] - sums[0] * sums[0]) * (count * squares[1] - sums[1] * sums[1]);
    return count >= LEAST_COMPARED && spread > 0 ? fabs(count * products - sums[0] * sums[1]) / sqrt(spread) : 0;
}

/* Finds the shift at which the output repeats the input, if there is one. */
static bool find_match(const trial *t, const dia_timing *timing, int64_t *shift) {
    double best = PLAIN;
    for (int64_t tried = dia_min(timing->lost, 0); tried <= dia_max(timing->lost, 0); tried++) {
        double correlation = correlation_at(t, timing, tried);
        if (correlation > best) {
            best = correlation;
            *shift = tried;
        }
    }
    return best > PLAIN;
}

/* `heard` is what a click changed. Equal borders stand unless they put it outside of that, and then the middle does. */
static int64_t shift_by_reach(const trial *t, const dia_timing *timing, int64_t click) {
    int64_t first = 0, last = t->count - 1;
    while (first <= last && t->heard[first] == 0)
        first++;
    while (last > first && t->heard[last] == 0)
        last--;
    int64_t least = click * timing->up - last * timing->down, most = click * timing->up - first * timing->down;
    if (first > last || (timing->shift >= least && timing->shift <= most))
        return timing->shift;
    return dia_clamp((least + most) / 2, dia_min(timing->lost, 0), dia_max(timing->lost, 0));
}

static dia_status try_signal(dia_sound_session *self, dia_sound_request *request, const trial *t, dia_error *error) {
    dia_timing *timing = &request->timing;
    int64_t shift = timing->shift, click = t->signal.shape[DIA_FRAME] / 2;
    fill_with_noise(t->signal.data, t->signal.shape[DIA_FRAME]);
    DIA_TRY(listen(self, request, t, error));
    if (!find_match(t, timing, &shift)) {
        ((float *)t->signal.data)[click] += 0.5f;
        DIA_TRY(listen(self, request, t, error));
        shift = shift_by_reach(t, timing, click);
    }
    /* Less than a sample of the slower side is only where a filter has its centre. */
    if (dia_abs(shift - timing->shift) >= dia_max(timing->up, timing->down))
        timing->shift = shift;
    timing->is_aligned = true;
    return DIA_OK;
}

dia_status dia_measure_shift(dia_sound_session *self, dia_sound_request *request, dia_error *error) {
    const dia_timing *timing = &request->timing;
    if (timing->is_aligned || !timing->lost || !timing->is_sound)
        return DIA_OK;
    int64_t length, least = (2 * dia_abs(timing->lost) + COMPARED * timing->down) / timing->up + COMPARED;
    dia_tensor piece;
    dia_status status = dia_find_length(self, request, least, 1, &length, &piece);
    if (status != DIA_OK)
        return status == DIA_ERROR_MEMORY ? dia_fail_memory(error) : DIA_OK;
    const dia_allocator *allocator = self->options.allocator;
    trial t = {dia_tensor_dense(DIA_F32, 2, (int64_t[]){length, 1}, NULL), .count = piece.shape[timing->axis]};
    t.signal.data = dia_alloc(allocator, dia_tensor_bytes(&t.signal));
    t.heard = dia_alloc_zeroed(allocator, (size_t)t.count * sizeof *t.heard);
    status = t.signal.data && t.heard ? try_signal(self, request, &t, error) : dia_fail_memory(error);
    dia_free(t.signal.data);
    dia_free(t.heard);
    return status;
}
