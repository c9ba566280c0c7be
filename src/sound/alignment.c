/* The graph tells how much the borders lose together, and where its kernels have their centres. But a causal model
 * without padding has the same graph as a centred one: only its weights put all the loss at one end. */
#include "sound/session.h"

#include <math.h>

/* Output samples that are compared with the input, and the fewest among which chance makes no match. */
enum { COMPARED = 512, LEAST_COMPARED = 32 };

/* The correlation of an output that plainly repeats the input. */
#define PLAIN 0.9

/* White noise matches itself at one lag only. The generator is Knuth's. */
static void fill_with_noise(float *samples, int64_t count) {
    uint64_t state = 1;
    for (int64_t i = 0; i < count; i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        samples[i] = ldexpf((float)(state >> 40), -25) - 0.25f;
    }
}

static double correlation_at(const dia_tensor *noise, const dia_tensor *heard, const dia_axis_mapping *mapping,
                             int64_t delay) {
    int64_t first = dia_max((heard->shape[DIA_FRAME] - COMPARED) / 2, 0);
    double count = 0, sums[2] = {0}, squares[2] = {0}, products = 0;
    for (int64_t i = first; i < dia_min(first + COMPARED, heard->shape[DIA_FRAME]); i++) {
        int64_t at = dia_floor_div(i * mapping->down + delay, mapping->up);
        if (at < 0 || at >= noise->shape[DIA_FRAME])
            continue;
        const double pair[2] = {dia_sample_at(noise, at, 0), dia_sample_at(heard, i, 0)};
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

static dia_status listen(dia_sound_session *self, const dia_tile_output *output, const dia_tensor *noise,
                         dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    EACH_SOUND(input, self) {
        size_t index = (size_t)(input - self->inputs);
        if (!tiler->inputs[index].is_tiled)
            continue;
        dia_tensor window = dia_waveform_of_length(&input->port, noise->shape[DIA_FRAME], NULL);
        if (!(window.data = dia_arena_buffer(&self->scratch, dia_tensor_bytes(&window))))
            return dia_fail_memory(error);
        dia_fill_waveform(&window, input->port.time, noise, 0, DIA_ALL_CHANNELS);
        DIA_TRY(dia_tiler_bind(tiler, index, &window, error));
    }
    DIA_TRY(dia_session_select_outputs(tiler->session, &tiler->names[output - tiler->outputs], 1, error));
    return dia_session_run(tiler->session, error);
}

dia_status dia_measure_delay(dia_sound_session *self, const dia_tile_output *output, int64_t least, int64_t most,
                             int64_t *delay, dia_error *error) {
    const dia_axis_mapping *mapping = output->mappings;
    int64_t size[DIA_TILE_AXES] = {(2 * (most - least) + COMPARED * mapping->down) / mapping->up + COMPARED};
    DIA_TRY(dia_accept_size(&self->tiler, size, error));
    dia_tensor noise = dia_new_planes(&self->scratch, size[0], 1);
    if (!noise.data)
        return dia_fail_memory(error);
    fill_with_noise(noise.data, size[0]);
    DIA_TRY(listen(self, output, &noise, error));
    dia_tensor heard = dia_as_sound(dia_session_output(self->tiler.session, output->index), mapping->axis);
    double best = PLAIN;
    int64_t found = *delay;
    for (int64_t tried = least; tried <= most; tried++) {
        double correlation = correlation_at(&noise, &heard, mapping, tried);
        found = correlation > best ? tried : found;
        best = fmax(best, correlation);
    }
    /* Less than a sample of the slower side is only where a filter has its centre. */
    if (dia_abs(found - *delay) >= dia_max(mapping->up, mapping->down))
        *delay = found;
    return DIA_OK;
}
