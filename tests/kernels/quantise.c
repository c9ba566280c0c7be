#include "harness.h"

#include "tensor/element.h"
#include "tensor/shape.h"

#include <inttypes.h>
#include <math.h>

static void *random_bytes(int64_t count) {
    uint8_t *bytes = guarded_bytes((size_t)count);
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)random_int(0, 255);
    return bytes;
}

typedef struct sheet_case {
    dia_quantised_sheet sheet;
    dia_tensor integers;
    int64_t rows, columns;
    double low, high;
} sheet_case;

static sheet_case random_sheet(int number) {
    static const dia_dtype TYPES[] = {DIA_U8, DIA_I8, DIA_U16, DIA_I16};
    sheet_case c = {{.dtype = TYPES[number % 4]}, .rows = random_int(1, 3), random_int(1, 40)};
    int64_t size = (int64_t)dia_dtype_size(c.sheet.dtype), levels = 1 << 8 * size;
    c.low = dia_is_unsigned(c.sheet.dtype) ? 0 : -0.5 * (double)levels;
    c.high = c.low + (double)levels - 1;
    c.sheet.column_step = number % 5 ? 1 : 3;
    c.sheet.row_step = c.columns * c.sheet.column_step + random_int(0, 1);
    c.sheet.scale = (number % 3 ? 1.3F : 2) / (float)levels;
    c.sheet.zero = (float)random_int((int64_t)c.low, (int64_t)c.high);
    begin_case("%" PRId64 " x %" PRId64 " of %s", c.rows, c.columns, dia_dtype_name(c.sheet.dtype));
    c.sheet.data = random_bytes(size * ((c.rows - 1) * c.sheet.row_step + (c.columns - 1) * c.sheet.column_step + 1));
    c.integers = (dia_tensor){c.sheet.data, c.sheet.dtype};
    return c;
}

static double integer_at(const sheet_case *c, int64_t i) {
    return dia_get_real(&c->integers, i / c->columns * c->sheet.row_step + i % c->columns * c->sheet.column_step);
}

KERNEL_CHECK(quantise) {
    for (int n = 0; n < 200; n++) {
        sheet_case c = random_sheet(n);
        int64_t count = c.rows * c.columns;
        float *x = guarded_floats(count), odd[] = {NAN, INFINITY, -INFINITY, 3e9F};
        for (int64_t i = 0; i < count; i += 2)
            x[i] = i % 7 ? c.sheet.scale * 0.5F * (float)random_int(-9, 9) : odd[random_int(0, 3)];
        kernels->quantise(&c.sheet, x, c.rows, c.columns);
        for (int64_t i = 0; i < count; i++)
            expect_close(integer_at(&c, i), fmin(fmax(nearbyintf(x[i] / c.sheet.scale) + c.sheet.zero, c.low), c.high),
                         0, i);
    }
}

KERNEL_CHECK(dequantise) {
    for (int n = 0; n < 200; n++) {
        sheet_case c = random_sheet(n);
        float *y = guarded_floats(c.rows * c.columns);
        kernels->dequantise(y, &c.sheet, c.rows, c.columns);
        for (int64_t i = 0; i < c.rows * c.columns; i++)
            expect_close(y[i], (float)((integer_at(&c, i) - c.sheet.zero) * c.sheet.scale), 0, i);
    }
}

KERNEL_CHECK(widen_range) {
    for (int count = 1; count < 150; count++) {
        begin_case("%d floats", count);
        float *x = guarded_floats(count), range[] = {0, 0}, least = 0, greatest = 0;
        for (int i = 0; i < count; i++) {
            least = fminf(least, x[i]);
            greatest = fmaxf(greatest, x[i]);
        }
        kernels->widen_range(range, x, count);
        expect_close(range[0], least, 0, 0);
        expect_close(range[1], greatest, 0, 1);
        x[random_int(0, count - 1)] = NAN;
        kernels->widen_range(range, x, count);
        expect_close(range[1], NAN, 0, 1);
    }
}

KERNEL_CHECK(pool_bytes) {
    for (int n = 0; n < 60; n++) {
        dia_pooling_run run = {.pixels = random_int(1, 4), random_int(1, 70)};
        run.x_step = run.channels * random_int(1, 2);
        run.y_step = run.channels + n % 3;
        begin_case("%" PRId64 " pixels of %" PRId64, run.pixels, run.channels);
        int64_t reach = (run.pixels - 1) * run.x_step + run.channels;
        for (int axis = 0; axis < 3; axis++) {
            run.taps[axis] = random_int(1, 3);
            run.tap_steps[axis] = random_int(1, 50);
            reach += (run.taps[axis] - 1) * run.tap_steps[axis];
        }
        dia_tensor x = {random_bytes(reach), n % 2 ? DIA_I8 : DIA_U8};
        dia_tensor y = {random_bytes((run.pixels - 1) * run.y_step + run.channels), x.dtype};
        kernels->pool_bytes(&run, y.data, x.data, x.dtype == DIA_I8);
        for (int64_t i = 0; i < run.pixels * run.channels; i++) {
            int64_t pixel = i / run.channels, channel = i % run.channels, tap[3] = {0};
            double greatest = -INFINITY;
            do
                greatest = fmax(greatest,
                                dia_get_real(&x, pixel * run.x_step + channel + dia_offset_of(tap, run.tap_steps, 3)));
            while (dia_next_index(tap, run.taps, 3));
            expect_close(dia_get_real(&y, pixel * run.y_step + channel), greatest, 0, i);
        }
    }
}

static int64_t difference_at(const dia_byte_depthwise *d, int64_t row, int64_t column, int lane) {
    if (row < 0 || row >= d->in_rows || column < 0 || column >= d->in_columns)
        return 0;
    int sign = d->is_signed ? 128 : 0;
    return (d->x[row * d->row_step + column * d->pixel_step + lane] ^ sign) - (d->zero ^ sign);
}

/* Two rows of two pairs of taps. */
KERNEL_CHECK(depthwise_bytes) {
    enum { PAIRS = 4 };
    int64_t lanes = kernels->lanes;
    for (int n = 0; n < 100; n++) {
        dia_byte_depthwise d = {
            .in_rows = random_int(1, 4), .is_signed = n % 2, .stride = n % 3 ? 1 : 2, .pairs = PAIRS};
        d.in_columns = random_int(1, 24);
        d.pixel_step = d.weight_step = d.sums_step = lanes + random_int(0, 3);
        d.row_step = d.in_columns * d.pixel_step;
        d.zero = (int)random_int(0, 255);
        d.first_row = random_int(-2, 1);
        d.first_column = random_int(-4, 3);
        d.dilation = random_int(1, 3);
        d.rows = random_int(1, 3);
        d.pixels = random_int(1, 22);
        d.lines = d.rows + 1;
        int64_t next = 2 * d.dilation / d.stride;
        d.row_words = d.words = d.pixels + next;
        begin_case("%" PRId64 " rows of %" PRId64 ", stride %" PRId64, d.rows, d.pixels, d.stride);
        const int64_t offsets[PAIRS] = {0, next, d.words, d.words + next};
        int16_t *weights = guarded_bytes((size_t)(PAIRS * d.weight_step) * sizeof(int32_t));
        for (int64_t i = 0; i < d.weight_step * 2 * PAIRS; i++)
            weights[i] = (int16_t)random_int(-255, 255);
        d.offsets = offsets;
        d.weights = (const int32_t *)weights;
        d.x = random_bytes(d.in_rows * d.row_step - d.pixel_step + lanes);
        d.staged = guarded_bytes((size_t)((d.lines * d.words + DIA_BYTE_TILE) * lanes) * sizeof(int32_t));
        d.sums = guarded_floats((d.rows * d.pixels + DIA_BYTE_TILE) * d.sums_step);
        kernels->depthwise_bytes(&d);
        for (int64_t i = 0; i < d.rows * d.pixels * lanes; i++) {
            int64_t pixel = i / lanes, column = d.first_column + pixel % d.pixels * d.stride, sum = 0;
            int lane = (int)(i % lanes);
            for (int tap = 0; tap < 2 * PAIRS; tap++)
                sum += weights[2 * (tap / 2 * d.weight_step + lane) + tap % 2] *
                       difference_at(&d, d.first_row + pixel / d.pixels + tap / 4, column + tap % 4 * d.dilation, lane);
            expect_close(d.sums[pixel * d.sums_step + lane], (double)sum, 0, i);
        }
    }
}

/* Letters stand for stages: a pair of quantisers, slope, hard swish and residual. */
static dia_epilogue epilogue_of(const char *letters, int64_t channels, int number) {
    dia_epilogue e = {1, {{DIA_STAGE_AFFINE, 2.5F, 0.3F, -1}}};
    e.stages[0].factor = number % 3 ? guarded_floats(channels) : NULL;
    e.stages[0].term = number % 5 ? guarded_floats(channels) : NULL;
    for (; *letters; letters++)
        if (*letters == 'p') {
            e.stages[e.count++] = (dia_stage){DIA_STAGE_ROUND, 97, 0};
            e.stages[e.count++] = (dia_stage){DIA_STAGE_CLIP, -100, 155};
            e.stages[e.count++] = (dia_stage){DIA_STAGE_AFFINE, 0.01F, -0.0F, 1};
        } else {
            e.stages[e.count++] =
                *letters == 'r' ? (dia_stage){DIA_STAGE_RESIDUAL, 0.007F, 21}
                                : (dia_stage){*letters == 's' ? DIA_STAGE_SLOPE : DIA_STAGE_HARD_SWISH, 0.2F, 0.5F};
        }
    e.stages[e.count++] = (dia_stage){DIA_STAGE_ROUND, 131, (float)random_int(0, 127)};
    return e;
}

/* Its twin is the general kernel, with which it must agree bit for bit. */
KERNEL_CHECK(requantise) {
    static const char *const FORMS[] = {"", "r", "p", "pr", "ph", "ps", "pspr", "rs"};
    for (int n = 0; n < 160; n++) {
        const char *letters = FORMS[n / 4 % DIA_COUNT_OF(FORMS)];
        int64_t rows = random_int(4, 10), columns = random_int(kernels->lanes, 3L * kernels->lanes),
                count = rows * columns;
        begin_case("\"%s\" on %" PRId64 " x %" PRId64, letters, rows, columns);
        dia_epilogue epilogue = epilogue_of(letters, columns + 2, n);
        float *sums = guarded_floats(count), odd[] = {NAN, INFINITY, -INFINITY, 3e9F, -3e9F, -1e5F};
        for (int i = 0; i < DIA_COUNT_OF(odd); i++)
            sums[random_int(0, count - 1)] = odd[i];
        dia_finish f = {rows,
                        columns,
                        2,
                        &epilogue,
                        sums,
                        random_bytes(count),
                        random_bytes(count),
                        columns,
                        columns,
                        columns,
                        n & 1 ? DIA_I8 : DIA_U8,
                        n & 2 ? DIA_I8 : DIA_U8};
        dia_finish general = f;
        general.out = random_bytes(count);
        kernels->finish(&general);
        bool is_done = kernels->requantise(&f);
        if (expect(is_done == (letters != FORMS[DIA_COUNT_OF(FORMS) - 1]), "the form is misjudged") && is_done)
            expect_same_bytes(f.out, general.out, (size_t)count);
    }
}
