#include "harness.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const dia_rectifier RECTIFIERS[] = {{1, 0, INFINITY}, {1, -0.5, 0.25}, {0.125, -INFINITY, INFINITY}};

/* A random sheet, with its operands and terms as tensors for the twin to read. */
typedef struct sample {
    dia_norm_sheet sheet;
    dia_tensor operands[DIA_SHEET_OPERANDS], terms;
    int64_t places;
} sample;

/* Eighths are exact in every type, so the kernel and its twin agree on which side of a bound a value is. */
static dia_tensor random_eighths(dia_dtype dtype, int64_t count) {
    dia_tensor tensor = dia_tensor_dense(dtype, 1, &count, guarded_bytes((size_t)count * dia_dtype_size(dtype)));
    for (int64_t i = 0; i < count; i++)
        dia_set_real(&tensor, i, (double)random_int(-12, 12) / 8);
    return tensor;
}

static sample random_sample(const dia_dtype *dtypes, int dtype_count, bool is_sum) {
    sample s = {{.rows = random_int(1, random_int(0, 7) ? 11 : 30),
                 .is_by_row = random_int(0, 1),
                 .is_streaming = random_int(0, 1)}};
    dia_norm_sheet *sheet = &s.sheet;
    sheet->columns = random_int(1, random_int(0, 3) ? 70 : 400);
    if (!random_int(0, 3))
        sheet->columns = 16 * random_int(1, 3);
    sheet->is_layered = is_sum && sheet->is_by_row && sheet->columns >= 16 && random_int(0, 1);
    sheet->is_periodic = !sheet->is_by_row && random_int(0, 1);
    sheet->rectifier = random_int(0, 1) ? &RECTIFIERS[random_int(0, DIA_COUNT_OF(RECTIFIERS) - 1)] : NULL;
    begin_case("%" PRId64 " x %" PRId64 ", by %s", sheet->rows, sheet->columns, sheet->is_by_row ? "row" : "column");
    bool is_mixed = !random_int(0, 3);
    for (int i = 0; i < DIA_SHEET_OPERANDS; i++) {
        sheet->dtypes[i] = i && !is_mixed ? sheet->dtypes[0] : dtypes[random_int(0, dtype_count - 1)];
        sheet->row_steps[i] = sheet->columns + (sheet->is_periodic ? 0 : random_int(0, 3));
        int64_t count = (sheet->rows - 1) * sheet->row_steps[i] + sheet->columns;
        sheet->layer_steps[i] = sheet->is_layered ? count + i : 0;
        s.operands[i] = random_eighths(sheet->dtypes[i], count + (DIA_NORM_BAND - 1) * sheet->layer_steps[i]);
        sheet->data[i] = s.operands[i].data;
    }
    s.places = sheet->is_by_row ? sheet->rows : sheet->columns;
    s.terms = random_eighths(dtypes[0], (int64_t)DIA_TERMS * DIA_NORM_PITCH);
    for (int64_t start = 0; sheet->is_periodic && start < s.terms.shape[0]; start += DIA_NORM_PITCH)
        for (int64_t i = start; i < start + DIA_NORM_MARGIN; i++)
            dia_set_real(&s.terms, i + s.places, dia_get_real(&s.terms, i));
    sheet->terms = s.terms.data;
    size_t bytes = sizeof(double) * 2 * DIA_NORM_SUM_PITCH;
    sheet->sums = memset(guarded_bytes(bytes), 0, bytes);
    sheet->totals = memset(guarded_bytes(bytes), 0, bytes);
    return s;
}

/* What one element gives: its two addends, or its output as the first. */
static void twin(const sample *s, dia_norm_pass pass, int64_t layer, int64_t row, int64_t column, double *results) {
    double t[DIA_TERMS];
    for (int64_t i = 0; i < DIA_TERMS; i++)
        t[i] = dia_get_real(&s->terms, i * DIA_NORM_PITCH + (s->sheet.is_by_row ? row : column));
    dia_rectifier r = s->sheet.rectifier ? *s->sheet.rectifier : (dia_rectifier){1, -INFINITY, INFINITY};
    double read[DIA_SHEET_OUT];
    for (int i = 0; i < DIA_SHEET_OUT; i++)
        read[i] = dia_get_real(&s->operands[i], layer * s->sheet.layer_steps[i] + row * s->sheet.row_steps[i] + column);
    double x = read[DIA_SHEET_X], dy = read[DIA_SHEET_DY];
    double d = x - t[DIA_TERM_CENTRE], v = d * t[DIA_TERM_SCALE] + t[DIA_TERM_SHIFT];
    double g = v <= r.low || v >= r.high ? 0 : v <= 0 ? r.slope * dy : dy;
    results[0] = pass == DIA_PASS_MOMENTS ? d : g;
    results[1] = results[0] * d;
    if (pass == DIA_PASS_NORMALISE)
        results[0] = fmin(fmax(v < 0 ? r.slope * v : v, r.low), r.high);
    if (pass == DIA_PASS_GRADIENT)
        results[0] = (g - t[DIA_TERM_DRIFT] - d * t[DIA_TERM_TILT]) * t[DIA_TERM_SCALE];
}

static void check_sums(dia_norm_narrow_kernel *kernel, const sample *s, dia_norm_pass pass) {
    const dia_norm_sheet *sheet = &s->sheet;
    for (int round = 0; round < 2; round++) {
        kernel(pass, sheet);
        kernel(DIA_PASS_DRAIN, sheet);
    }
    for (int64_t place = 0; place < s->places; place++) {
        double totals[2] = {0}, addends[2];
        int64_t length = sheet->is_by_row ? sheet->columns : sheet->rows;
        for (int64_t k = 0; k < length * (sheet->is_layered ? DIA_NORM_BAND : 1); k++) {
            int64_t i = k % length;
            twin(s, pass, k / length, sheet->is_by_row ? place : i, sheet->is_by_row ? i : place, addends);
            totals[0] += addends[0];
            totals[1] += addends[1];
        }
        for (int64_t half = 0; half < 2; half++)
            expect_close(sheet->totals[half * DIA_NORM_PITCH + place], 2 * totals[half], 0, place);
    }
}

static void check_map(dia_norm_narrow_kernel *kernel, const sample *s, dia_norm_pass pass) {
    const dia_tensor *out = &s->operands[DIA_SHEET_OUT];
    dia_tensor expected = *out;
    expected.data = memcpy(guarded_bytes(dia_tensor_bytes(out)), out->data, dia_tensor_bytes(out));
    for (int64_t row = 0; row < s->sheet.rows; row++)
        for (int64_t column = 0; column < s->sheet.columns; column++) {
            double results[2];
            twin(s, pass, 0, row, column, results);
            dia_set_real(&expected, row * s->sheet.row_steps[DIA_SHEET_OUT] + column, results[0]);
        }
    kernel(pass, &s->sheet);
    for (int64_t i = 0; i < out->shape[0]; i++)
        expect_close(dia_get_real(out, i), dia_get_real(&expected, i), 0, i);
}

/* The first of `dtypes` is the one that the kernel computes in. */
static void check_passes(dia_norm_narrow_kernel *kernel, const dia_dtype *dtypes, int dtype_count) {
    for (int i = 0; i < 150; i++)
        for (dia_norm_pass pass = 0; pass < DIA_PASS_DRAIN; pass++) {
            sample s = random_sample(dtypes, dtype_count, pass < DIA_PASS_NORMALISE);
            (pass < DIA_PASS_NORMALISE ? check_sums : check_map)(kernel, &s, pass);
        }
}

KERNEL_CHECK(norm_narrow) {
    check_passes(kernels->norm_narrow, (const dia_dtype[]){DIA_F32, DIA_F16, DIA_BF16}, 3);
}

KERNEL_CHECK(norm_wide) {
    check_passes(kernels->norm_wide, (const dia_dtype[]){DIA_F64, DIA_F32}, 2);
}
