#include "epilogue.h"

#include <math.h>

enum { MOST_PHASES = 5, MARGIN = 96 };

static double plain_output(const dia_overlap_add *job, int64_t channel, int64_t row, int64_t at) {
    const dia_phase_taps *taps = &job->taps[at % job->phases];
    double sum = 0;
    for (int64_t j = 0; j < taps->count; j++) {
        int64_t i = job->first + at / job->phases + taps->shift + j * job->gap;
        if (i >= 0 && i < job->width)
            sum += job->shares[(channel * job->tap_count + taps->tap + j * job->phases) * job->plane +
                               row * job->pitch + i];
    }
    return plain_epilogue(job->epilogue, sum, job->channel + channel, 0);
}

KERNEL_CHECK(overlap_add) {
    for (int i = 0; i < 120; i++) {
        dia_phase_taps taps[MOST_PHASES];
        dia_overlap_add job = {.channels = random_int(1, 2), .rows = random_int(1, 2), .taps = taps, .channel = 1};
        job.phases = i % 2 ? 2 : (int32_t)random_int(1, MOST_PHASES);
        job.tap_count = (int32_t)random_int(1, 7);
        job.gap = (int32_t)random_int(1, 2);
        job.first = (int32_t)random_int(-5, 1);
        job.width = (int32_t)random_int(1, 35);
        job.length = random_int(1, (int64_t)(job.width + 4) * job.phases);
        begin_case("%d taps in %d phases, %d inputs", job.tap_count, job.phases, job.width);
        for (int32_t p = 0; p < job.phases; p++)
            taps[(p + i / 2) % job.phases] =
                (dia_phase_taps){p, (job.tap_count - p + job.phases - 1) / job.phases, (int32_t)random_int(0, 1)};
        job.pitch = job.width + random_int(0, 2);
        job.plane = job.rows * job.pitch;
        int64_t planes = job.channels * job.tap_count;
        float *shares = (float *)guarded_bytes((size_t)(planes * job.plane + MARGIN + MARGIN) * sizeof(float)) + MARGIN;
        for (int64_t k = 0; k < planes * job.plane; k++)
            shares[k] = k % job.pitch < job.width ? (float)random_real(-1, 1) : NAN;
        dia_epilogue epilogue = random_epilogue(job.channel + job.channels, false);
        epilogue.count = (int)dia_min(epilogue.count, i % 3 ? random_int(0, 1) : DIA_MAX_STAGES);
        job.epilogue = &epilogue;
        job.shares = shares;
        job.out_row = job.length;
        job.out_channel = job.rows * job.length;
        job.out = guarded_floats(job.channels * job.out_channel);
        kernels->overlap_add(&job);
        for (int64_t k = 0; k < job.channels * job.out_channel; k++)
            expect_close(job.out[k], plain_output(&job, k / job.out_channel, k / job.length % job.rows, k % job.length),
                         1e-5, k);
    }
}
