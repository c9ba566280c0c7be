#include "harness.h"

#include <string.h>

enum { MOST = 3 };

static double plain_sum(const dia_outer_products *job, int64_t group, int64_t row, int64_t column) {
    const float *a = job->a + job->a_groups[group] + row;
    const float *b = job->b + column / DIA_OUTER_BLOCK * job->b_block + column % DIA_OUTER_BLOCK;
    double sum = 0;
    for (int64_t s = 0; s < job->segments; s++)
        for (int64_t k = 0; k < job->depth; k++)
            sum += (double)a[job->a_segments[s] + k * job->a_step] * b[job->b_segments[s] + k * job->b_step];
    return sum;
}

KERNEL_CHECK(outer_products) {
    for (int64_t rows = 1; rows < 28; rows++) {
        if (!dia_fills_outer_tiles(rows))
            continue;
        int64_t a_groups[MOST], a_segments[MOST], b_segments[MOST];
        dia_outer_products job = {
            .groups = random_int(1, MOST), .rows = 16, .last_rows = rows, .b_step = DIA_OUTER_BLOCK};
        job.columns = kernels->lanes * (rows % 8 ? rows % 7 + 1 : rows / 4 + 1);
        job.segments = random_int(1, MOST);
        job.depth = random_int(1, 4);
        job.accumulates = rows % 2;
        begin_case("%d groups, the last of %d rows, by %d", (int)job.groups, (int)rows, (int)job.columns);
        int64_t all_rows = (job.groups - 1) * job.rows + rows, length = job.segments * job.depth;
        for (int64_t i = 0; i < MOST; i++) {
            a_groups[i] = i * job.rows;
            a_segments[i] = (job.segments - 1 - i) * job.depth * all_rows;
            b_segments[i] = i * job.depth * job.b_step;
        }
        job.a_groups = a_groups;
        job.a_segments = a_segments;
        job.b_segments = b_segments;
        job.a_step = all_rows;
        job.b_block = job.a_ahead = job.b_ahead = length * job.b_step;
        job.c_row = job.columns;
        job.c_group = job.rows * job.columns;
        job.a = guarded_floats(length * all_rows);
        job.b = guarded_floats(dia_ceil_div(job.columns, DIA_OUTER_BLOCK) * job.b_block);
        int64_t count = all_rows * job.columns;
        job.c = guarded_floats(count);
        const float *before = memcpy(guarded_floats(count), job.c, (size_t)count * sizeof(float));
        kernels->outer_products(&job);
        for (int64_t i = 0; i < count; i++) {
            int64_t row = i / job.columns, group = dia_min(row / job.rows, job.groups - 1);
            double sum = plain_sum(&job, group, row - group * job.rows, i % job.columns);
            expect_close(job.c[i], sum + (job.accumulates ? before[i] : 0), 1e-5, i);
        }
    }
}
