#include "cpu/kernels/transpose.h"

enum { INPUTS_AHEAD = 8, LINE_FLOATS = DIA_LINE_BYTES / sizeof(float) };

void KERNEL(pack_taps)(const dia_pack_taps *given) {
    const dia_pack_taps job = *given;
    const int64_t ahead = INPUTS_AHEAD * job.input_step * (int64_t)sizeof(float);
    for (int64_t i = 0; i < job.inputs; i++) {
        const float *from = job.from + i * job.input_step;
        for (int64_t t = 0; t < job.taps; t += LINE_FLOATS)
            for (int64_t o = 0; o < job.outputs; o++)
                dia_prefetch_near(from + o * job.output_step + t, ahead);
        for (int64_t next = 0; next < job.taps; next += QUAD) {
            int64_t t = next + QUAD <= job.taps ? next : job.taps - QUAD;
            for (int64_t o = 0; o < job.outputs; o += LANES)
                transpose_quads(job.to + t * job.tap_step + i * job.width + o, job.tap_step,
                                from + o * job.output_step + t, job.output_step);
        }
    }
}
