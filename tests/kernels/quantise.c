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
        x[random_int(0, count - 1)] = NAN;
        for (int i = 0; i < count; i++) {
            least = fminf(least, x[i]);
            greatest = fmaxf(greatest, x[i]);
        }
        kernels->widen_range(range, x, count);
        expect_close(range[0], least, 0, 0);
        expect_close(range[1], greatest, 0, 1);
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
