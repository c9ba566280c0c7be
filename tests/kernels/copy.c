#include "harness.h"

#include <inttypes.h>
#include <string.h>

typedef enum layout {
    ROWS,
    PADDED_ROWS,
    COLUMNS,
    PADDED_COLUMNS,
    EVENS,
    THIRDS,
    REVERSED,
    ONE_PER_ROW,
    ONE_ROW,
    LAYOUTS
} layout;

static const char *const NAMES[] = {"rows",   "padded rows", "columns",     "padded columns", "evens",
                                    "thirds", "reversed",    "one per row", "one row"};

typedef struct buffer {
    dia_sheet sheet;
    float *first;
    size_t bytes;
} buffer;

/* Random bits, NaNs and denormals among them, in exactly the memory that the sheet spans. */
static buffer random_sheet(layout kind, int64_t rows, int64_t columns) {
    const int64_t steps[LAYOUTS][2] = {{columns, 1},     {columns + 3, 1}, {1, rows}, {1, rows + 5}, {2 * columns, 2},
                                       {3 * columns, 3}, {-columns, -1},   {1, 0},    {0, 1}};
    int64_t last = (rows - 1) * steps[kind][0] + (columns - 1) * steps[kind][1], count = dia_abs(last) + 1;
    uint32_t *bits = guarded_bytes((size_t)count * sizeof *bits);
    for (int64_t i = 0; i < count; i++)
        bits[i] = (uint32_t)random_int(0, UINT32_MAX);
    float *first = (void *)bits;
    return (buffer){{first - dia_min(last, 0), steps[kind][0], steps[kind][1]}, first, (size_t)count * sizeof *bits};
}

static void check_copy(const dia_kernels *kernels, layout to_kind, layout from_kind, int64_t rows, int64_t columns,
                       bool times) {
    begin_case("%" PRId64 " x %" PRId64 ", %s to %s", rows, columns, NAMES[from_kind], NAMES[to_kind]);
    buffer to = random_sheet(to_kind, rows, columns), from = random_sheet(from_kind, rows, columns);
    float *expected = memcpy(guarded_bytes(to.bytes), to.first, to.bytes),
          *origin = expected + (to.sheet.data - to.first);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c++)
            memcpy(origin + r * to.sheet.row_step + c * to.sheet.column_step,
                   from.sheet.data + r * from.sheet.row_step + c * from.sheet.column_step, sizeof(float));
    kernels->copy_sheet(&to.sheet, &from.sheet, rows, columns);
    expect_same_bytes(to.first, expected, to.bytes);
    if (times)
        TIME(rows * columns, "element", kernels->copy_sheet(&to.sheet, &from.sheet, rows, columns));
}

KERNEL_CHECK(copy_sheet) {
    for (layout to = 0; to < ONE_PER_ROW; to++)
        for (layout from = 0; from < LAYOUTS; from++)
            for (int i = 0; i < 4; i++) {
                int64_t rows = random_int(1, 40);
                check_copy(kernels, to, from, rows, random_int(1, 40), false);
            }
    for (int few = 1; few <= 17; few++)
        for (int many = 16; many <= 50; many += 17) {
            check_copy(kernels, ROWS, COLUMNS, few, many, false);
            check_copy(kernels, ROWS, COLUMNS, many, few, false);
            check_copy(kernels, COLUMNS, ROWS, many, few, false);
        }
    if (!is_timing())
        return;
    for (layout from = 0; from < LAYOUTS; from++)
        check_copy(kernels, ROWS, from, 64, 64, true);
    for (int few = 2; few <= 4; few++) {
        check_copy(kernels, ROWS, COLUMNS, 1024, few, true);
        check_copy(kernels, ROWS, COLUMNS, few, 1024, true);
    }
}

KERNEL_CHECK(pack_taps) {
    for (int i = 0; i < 24; i++) {
        dia_pack_taps job = {.outputs = kernels->lanes * random_int(1, 3), random_int(1, 5), DIA_LEAST_PACKED_TAPS + i};
        begin_case("%" PRId64 " outputs, %" PRId64 " inputs, %" PRId64 " taps", job.outputs, job.inputs, job.taps);
        int64_t tap_floats = job.outputs * job.inputs;
        job.width = job.outputs;
        job.output_step = job.taps * (i & 1 ? 1 : job.inputs);
        job.input_step = job.taps * (i & 1 ? job.outputs : 1);
        job.tap_step = i & 2 ? -tap_floats : tap_floats;
        job.from = guarded_floats(job.taps * tap_floats);
        job.to = guarded_floats(job.taps * tap_floats) + (i & 2 ? (job.taps - 1) * tap_floats : 0);
        kernels->pack_taps(&job);
        for (int64_t t = 0; t < job.taps; t++)
            for (int64_t k = 0; k < tap_floats; k++)
                expect_close(job.to[t * job.tap_step + k],
                             job.from[k % job.width * job.output_step + k / job.width * job.input_step + t], 0, k);
    }
}
