#include "cpu/kernels/winograd_lines.h"

/* The rows of G: a point's powers over its Lagrange denominator. */
#define POWERS(p, denominator)                                                                                         \
    { 1 / (denominator), (p) / (denominator), (p) * (p) / (denominator), (p) * (p) * (p) / (denominator) }
#define OF_PAIR(p, other) (2 * (p) * (p) * ((p) * (p) - (other) * (other)))
#define FOLDED_POWERS(p, other) POWERS(p, OF_PAIR(p, other) * ((p)-DIA_FOLDED_ODD))
#define OFF_PAIRS(p) (((p) * (p)-DIA_FOLDED_NEAR * DIA_FOLDED_NEAR) * ((p) * (p)-DIA_FOLDED_FAR * DIA_FOLDED_FAR))

static const float FACTORS[POINTS][FOLDED_TAPS] = {{AT_ZERO},
                                                   POWERS(DIA_NEAR, OF_PAIR(DIA_NEAR, DIA_FAR)),
                                                   POWERS(-DIA_NEAR, OF_PAIR(DIA_NEAR, DIA_FAR)),
                                                   POWERS(DIA_FAR, OF_PAIR(DIA_FAR, DIA_NEAR)),
                                                   POWERS(-DIA_FAR, OF_PAIR(DIA_FAR, DIA_NEAR)),
                                                   {0, 0, 1}};
static const float FOLDED_FACTORS[FOLDED_POINTS][FOLDED_TAPS] = {
    {-1 / (DIA_FOLDED_ODD * OFF_PAIRS(0))},
    FOLDED_POWERS(DIA_FOLDED_NEAR, DIA_FOLDED_FAR),
    FOLDED_POWERS(-DIA_FOLDED_NEAR, DIA_FOLDED_FAR),
    FOLDED_POWERS(DIA_FOLDED_FAR, DIA_FOLDED_NEAR),
    FOLDED_POWERS(-DIA_FOLDED_FAR, DIA_FOLDED_NEAR),
    {0, 0, 0, 1},
    POWERS(DIA_FOLDED_ODD, DIA_FOLDED_ODD *OFF_PAIRS(DIA_FOLDED_ODD))};
static const int16_t INTEGER_FACTORS[POINTS][TAPS] = {{1, 0, 0}, {1, 1, 1},  {1, -1, 1},
                                                      {1, 2, 4}, {1, -2, 4}, {0, 0, 1}};

/* The rows of taps that count towards a row of points. */
typedef struct terms {
    int count;
    int64_t offsets[FOLDED_TAPS];
    vec factors[FOLDED_TAPS];
} terms;

/* The columns of taps that a filter has, as bits. */
enum { ANY_COLUMNS, FIRST_COLUMNS = 3, LAST_COLUMNS = 6, ALL_COLUMNS = 7 };

INLINE vec combine(const char *column, const intptr_t *rows, const vec *factors, const int count,
                   const bool is_integer) {
    vec sum = vec_splat(0);
    UNROLLED (int i = 0; i < count; i++) {
        vec tap = vec_load((const void *)(column + rows[i]));
        sum = is_integer ? (vec)((pair_vec)sum + (pair_vec)tap * (pair_vec)factors[i])
              : i        ? light_fma(factors[i], tap, sum)
                         : tap * factors[i];
    }
    return sum;
}

/* `length` words of each tap, from `first` on, to the points' from `at` on. */
INLINE void transform_run(const dia_filter_row *r, const terms *t, int64_t first, int64_t at, int64_t length,
                          const int count, const bool is_integer, const int columns) {
    const char *taps[TAPS];
    float *to[POINTS];
    intptr_t rows[FOLDED_TAPS];
    vec factors[FOLDED_TAPS];
    bool has[TAPS];
    UNROLLED (int j = 0; j < TAPS; j++) {
        has[j] = columns == ANY_COLUMNS ? r->columns[j] != DIA_OUTSIDE : columns >> j & 1;
        taps[j] = (const char *)(r->taps + (has[j] ? first + r->columns[j] : 0));
    }
    UNROLLED (int j = 0; j < POINTS; j++)
        to[j] = r->points[j];
    UNROLLED (int i = 0; i < count; i++) {
        rows[i] = t->offsets[i] * (intptr_t)sizeof(float);
        factors[i] = t->factors[i];
    }
    for (intptr_t k = at; k < at + length; k += LANES) {
        vec line[TAPS], points[POINTS];
        UNROLLED (int j = 0; j < TAPS; j++)
            line[j] = has[j] ? combine(taps[j], rows, factors, count, is_integer) : vec_splat(0);
        transform_taps(is_integer, points, line, columns == ANY_COLUMNS || has[0], columns == ANY_COLUMNS || has[2]);
        UNROLLED (int j = 0; j < POINTS; j++)
            if (j == 0 ? has[0] : j < POINTS - 1 || has[TAPS - 1])
                vec_store(to[j] + k, points[j]);
        UNROLLED (int i = 0; i < count; i++) {
            rows[i] += sizeof(vec);
            __asm__("" : "+r"(rows[i])); /* gcc would keep a pointer for each tap, and spill them */
        }
    }
}

typedef void run_function(const dia_filter_row *r, const terms *t, int64_t first, int64_t at, int64_t length);

/* clang-format off */
#define EACH_RUN_OF(X, is_integer) \
    X(is_integer, 1, ALL_COLUMNS) X(is_integer, 3, ALL_COLUMNS) \
    X(is_integer, 1, FIRST_COLUMNS) X(is_integer, 2, FIRST_COLUMNS) \
    X(is_integer, 1, LAST_COLUMNS) X(is_integer, 2, LAST_COLUMNS) \
    X(is_integer, 1, ANY_COLUMNS) X(is_integer, 2, ANY_COLUMNS) X(is_integer, 3, ANY_COLUMNS)
#define EACH_RUN(X) EACH_RUN_OF(X, 0) EACH_RUN_OF(X, 1) X(0, 4, FIRST_COLUMNS) X(0, 4, ANY_COLUMNS)

#define DEFINE_RUN(is_integer, count, columns) \
    static void run_##is_integer##_##count##_##columns(const dia_filter_row *r, const terms *t, int64_t first, \
                                                       int64_t at, int64_t length) { \
        transform_run(r, t, first, at, length, count, is_integer, columns); \
    }
#define LIST_RUN(is_integer, count, columns) [is_integer][count][columns] = run_##is_integer##_##count##_##columns,
/* clang-format on */

EACH_RUN(DEFINE_RUN)

static run_function *const RUNS[2][FOLDED_TAPS + 1][ALL_COLUMNS + 1] = {EACH_RUN(LIST_RUN)};

void KERNEL(tile_weights)(const dia_filter_row *row) {
    terms t;
    t.count = 0;
    const float *factors = row->is_folded ? FOLDED_FACTORS[row->row] : FACTORS[row->row];
    for (int i = 0; i < TAPS + row->is_folded; i++)
        if (row->rows[i] != DIA_OUTSIDE && factors[i] != 0) {
            t.offsets[t.count] = row->rows[i];
            t.factors[t.count++] =
                row->is_integer ? (vec)((pair_vec){0} + (uint16_t)INTEGER_FACTORS[row->row][i]) : vec_splat(factors[i]);
        }
    int columns = 0;
    for (int j = 0; j < TAPS; j++)
        columns |= (row->columns[j] != DIA_OUTSIDE) << j;
    run_function *const *runs = RUNS[row->is_integer][t.count];
    run_function *run = runs[columns] ? runs[columns] : runs[ANY_COLUMNS];
    if (!run)
        return;
    const int64_t width = (int64_t)row->vectors * LANES;
    if (row->step == width)
        run(row, &t, 0, 0, row->depth * width);
    for (int64_t k = 0; row->step != width && k < row->depth; k++)
        run(row, &t, k * row->step, k * width, width);
}
