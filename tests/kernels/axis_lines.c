#include "harness.h"

#include <inttypes.h>
#include <math.h>

static dia_sheet random_lines(int64_t length, int64_t count, bool is_along) {
    dia_sheet sheet = {NULL, is_along ? 1 : count + 1, is_along ? length + 2 : 1};
    sheet.data = guarded_floats((length - 1) * sheet.row_step + (count - 1) * sheet.column_step + 1);
    return sheet;
}

static float *element(const dia_sheet *sheet, int64_t row, int64_t column) {
    return sheet->data + row * sheet->row_step + column * sheet->column_step;
}

/* The first of several lines holds a NaN. No `results` means a line of them. */
static dia_line_block random_block(int64_t results, bool is_along, dia_line_options options) {
    int64_t length = random_int(1, random_int(0, 1) ? 9 : 150), count = random_int(1, is_along ? 4 : 90);
    begin_case("%" PRId64 " lines of %" PRId64 ", %s, fold %d", count, length, is_along ? "along" : "across",
               options.fold);
    dia_line_block b = {.length = length, .count = count, .is_along = is_along, .options = options};
    b.to = random_lines(results ? results : length, count, is_along);
    b.from = random_lines(length, count, is_along);
    if (count > 1)
        *element(&b.from, random_int(0, length - 1), 0) = NAN;
    return b;
}

static double plain_fold(const dia_line_block *b, int64_t line, dia_fold_kind kind) {
    double total = kind == DIA_FOLD_MAX       ? -INFINITY
                   : kind == DIA_FOLD_MIN     ? INFINITY
                   : kind == DIA_FOLD_PRODUCT ? 1.0
                                              : 0.0;
    for (int64_t i = 0; i < b->length; i++) {
        double x = *element(&b->from, i, line);
        const double results[] = {total + x, total + fabs(x), total + x * x, total * x, fmax(total, x), fmin(total, x)};
        if (isnan(x))
            return x;
        total = results[kind];
    }
    return total;
}

KERNEL_CHECK(reduce_lines) {
    for (int i = 0; i < 240; i++) {
        dia_fold_kind kind = (dia_fold_kind)(i / 2 % 6);
        dia_line_block b = random_block(1, i % 2, (dia_line_options){kind, 4, .takes_root = kind == DIA_FOLD_SQUARES});
        kernels->reduce_lines(&b);
        for (int64_t line = 0; line < b.count; line++) {
            double total = plain_fold(&b, line, kind) / 4;
            expect_close(*element(&b.to, 0, line), b.options.takes_root ? sqrt(total) : total,
                         kind >= DIA_FOLD_MAX ? 0 : 1e-7 * (double)b.length, line);
        }
    }
}

KERNEL_CHECK(locate_lines) {
    for (int i = 0; i < 80; i++) {
        dia_line_block b =
            random_block(2, false, (dia_line_options){i % 2 ? DIA_FOLD_MAX : DIA_FOLD_MIN, .prefers_last = i & 2});
        /* Ties, between the two zeros too. */
        for (int64_t n = 0; n < b.length * b.count; n++)
            *element(&b.from, n / b.count, n % b.count) = roundf(*element(&b.from, n / b.count, n % b.count));
        kernels->locate_lines(&b);
        for (int64_t line = 0; line < b.count; line++) {
            double extreme = plain_fold(&b, line, b.options.fold);
            int32_t expected = -1;
            for (int32_t n = 0; n < b.length; n++)
                if ((isnan(*element(&b.from, n, line)) || *element(&b.from, n, line) == extreme) &&
                    (expected < 0 || b.options.prefers_last))
                    expected = n;
            expect_same_bytes(element(&b.to, 0, line), &expected, sizeof expected);
            expect_same_bytes(element(&b.to, 1, line), &(int32_t){0}, sizeof expected);
        }
    }
}

KERNEL_CHECK(softmax_lines) {
    for (int i = 0; i < 80; i++) {
        dia_line_block b = random_block(0, i % 2, (dia_line_options){.takes_log = i & 2});
        for (int64_t n = 0; n < b.length; n++)
            *element(&b.from, n, b.count - 1) += n == 1 ? -INFINITY : i & 4 ? 1000 : -1000;
        kernels->softmax_lines(&b);
        for (int64_t line = 0; line < b.count; line++) {
            double largest = plain_fold(&b, line, DIA_FOLD_MAX), sum = 0;
            for (int64_t n = 0; n < b.length; n++)
                sum += exp(*element(&b.from, n, line) - largest);
            for (int64_t n = 0; n < b.length; n++) {
                double logarithm = *element(&b.from, n, line) - largest - log(sum);
                expect_close(*element(&b.to, n, line), b.options.takes_log ? logarithm : exp(logarithm),
                             b.options.takes_log ? 2e-6 : 2e-7, n);
            }
        }
    }
}
