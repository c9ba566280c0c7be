#include "ops/stft.h"
#include "cpu/fourier.h"
#include "cpu/lower/lowerings.h"

#include <math.h>
#include <string.h>

/* A batch is one frame for each lane. */
typedef struct stft {
    dia_stft_shape shape;
    int64_t batches; /* of one signal */
    dia_fourier fourier;
} stft;

enum { SIGNAL, WINDOW, TABLE, SPECTRA };

/* Exporters spell atan2(y, x) as atan(y / x), plus pi if x < 0 < y, or minus pi if x < 0 otherwise. Where y is exactly
 * zero, as in the first and the last bin, that is -pi or NaN, but networks learned with atan2's pi and 0. So such zeros
 * become positive, by far less than the rounding errors. A silent frame stays zero. */
static void keep_phases(float *spectrum, int64_t bins) {
    const float share = 0x1p-48F, *end = spectrum + 2 * bins;
    float least = 0;
    for (float *bin = spectrum; bin < end; bin += 2) {
        if (bin[1] != 0)
            continue;
        for (const float *part = bin[0] != 0 || least > 0 ? end : spectrum; part < end; part++)
            least += fabsf(*part) * share;
        float real = bin[0] != 0 ? bin[0] : least;
        if (real == 0 || !isfinite(real))
            return;
        bin[0] = real;
        bin[1] = fabsf(real) * share;
    }
}

static dia_status transform(const dia_cpu_task *task) {
    const stft *p = task->params;
    const dia_stft_shape *s = &p->shape;
    int64_t lanes = task->kernels->lanes, parts = s->is_complex ? 2 : 1, floats = 2 * s->length * lanes,
            total = s->batch * p->batches;
    float *points = task->scratch;
    for (int64_t batch = dia_task_begin(task, total); batch < dia_task_end(task, total); batch++) {
        int64_t signal = batch / p->batches, first = batch % p->batches * lanes,
                count = dia_min(lanes, s->frames - first);
        dia_sheet frames = {(float *)task->data[SIGNAL] + (signal * s->samples + first * s->step) * parts, 1,
                            dia_min(s->step, s->samples) * parts};
        dia_sheet spectra = {(float *)task->data[SPECTRA] + (signal * s->frames + first) * s->bins * 2, 1, s->bins * 2};
        memset(points, 0, (size_t)floats * sizeof *points);
        task->kernels->copy_sheet(&(dia_sheet){points, 2 * lanes / parts, 1}, &frames, s->length * parts, count);
        float *result = dia_fourier_run(task, &p->fourier, task->data[TABLE], task->data[WINDOW]);
        task->kernels->copy_sheet(&spectra, &(dia_sheet){result, lanes, 1}, 2 * s->bins, count);
        for (int64_t frame = 0; frame < count; frame++)
            keep_phases(spectra.data + frame * spectra.column_step, s->bins);
    }
    return DIA_OK;
}

bool dia_lower_stft(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_input(node, 0)->dtype != DIA_F32)
        return false;
    int64_t lanes = dia_lowering_kernels(lowering)->lanes;
    dia_stft_shape shape = dia_stft_shape_of(node);
    stft p = {shape, dia_ceil_div(shape.frames, lanes), dia_fourier_of(shape.length)};
    dia_cpu_view views[] = {dia_lower_dense_input(lowering, node->inputs[0], NULL),
                            dia_lower_dense_input(lowering, dia_node_input(node, 2) ? node->inputs[2] : NULL, NULL),
                            dia_lower_fourier_table(lowering, &p.fourier),
                            dia_lower_dense_output(lowering, node->outputs[0], NULL)};
    dia_lower_step(
        lowering, &(dia_step_request){"fast Fourier transform", transform, &p, sizeof p, views, 3, 1,
                                      dia_lower_task_count(lowering, dia_node_flops(node) / 4, shape.batch * p.batches),
                                      .scratch = dia_fourier_scratch(lowering, &p.fourier)});
    return true;
}
