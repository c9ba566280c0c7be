/* The passes of norm.h, for both precisions. The file that includes this defines:
 *   real, reals, mask, WIDTH      a number, a vector of WIDTH of them, and the result of comparing two
 *   NATIVE                        the dia_dtype of `real`
 *   multiply_add(a, b, c), lesser(a, b), greater(a, b), sum_of(v)
 *   load(p, dtype), store(p, v, dtype), load_part(p, n), store_part(p, v, n)      the last two of `real`
 *   store_result(p, v, dtype)     as store(), where x and dy have that type too
 *
 * A run that is not whole vectors ends with one that overlaps the one before, which costs no more in
 * 16-bit types than in others. Only a run shorter than one vector needs a partial load.
 */

/* The constants that a loop is compiled for. A `dtype` of 0 takes types and rectifier from the sheet. */
typedef struct variant {
    dia_norm_pass pass;
    dia_dtype dtype;
    bool rectifies;
} variant;

/* From this many elements, aligning a run pays for the one more vector that it takes. */
enum { LONG_RUN = 10 * WIDTH };

/* Processors prefetch well for loads, but not for stores. */
enum { STORES_AHEAD = 1024 }; /* bytes */

/* The sheet in registers, where stores cannot be taken to change it. */
typedef struct cursor {
    char *data[DIA_SHEET_OPERANDS];
    int64_t row_bytes[DIA_SHEET_OPERANDS];

    dia_dtype dtypes[DIA_SHEET_OPERANDS];
    bool rectifies;
    reals slope, low, high;
} cursor;

typedef struct terms {
    reals of[DIA_TERMS];
} terms;

typedef struct pair {
    reals first, second;
} pair;

INLINE reals splat(real value) {
    return value - (reals){0};
}

INLINE reals choose(mask condition, reals if_true, reals if_false) {
    return (reals)(((mask)if_true & condition) | ((mask)if_false & ~condition));
}

/* True in the lanes from `first` on. */
INLINE mask lanes_from(int64_t first) {
    static const real NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(NUMBERS, NATIVE) >= (real)first;
}

INLINE int64_t size_of(dia_dtype dtype) {
    return dtype == DIA_F64 ? 8 : dtype == DIA_F32 ? 4 : 2;
}

INLINE cursor cursor_of(const variant v, const dia_norm_sheet *sheet) {
    cursor at = {.rectifies = v.dtype ? v.rectifies : sheet->rectifier != NULL};
    UNROLLED (int i = 0; i < DIA_SHEET_OPERANDS; i++) {
        at.data[i] = sheet->data[i];
        at.dtypes[i] = v.dtype ? v.dtype : sheet->dtypes[i];

        at.row_bytes[i] = sheet->row_steps[i] * size_of(at.dtypes[i]);
    }
    if (at.rectifies) {
        at.slope = splat((real)sheet->rectifier->slope);
        at.low = splat((real)sheet->rectifier->low);
        at.high = splat((real)sheet->rectifier->high);
    }
    return at;
}

INLINE char *place(const cursor *at, int operand, int64_t row, int64_t column) {
    return at->data[operand] + row * at->row_bytes[operand] + column * size_of(at->dtypes[operand]);
}

/* What is rare stays a call, which keeps the loops small: mixed types, and parts of converted vectors. */
__attribute__((noinline)) static reals load_any(const void *from, int count, dia_dtype dtype) {
    reals whole = {0};
    return load(count == WIDTH ? from : memcpy(&whole, from, (size_t)(count * size_of(dtype))), dtype);
}

__attribute__((noinline)) static void store_any(void *to, reals value, int count, dia_dtype dtype) {
    reals whole;
    store(count == WIDTH ? to : &whole, value, dtype);
    if (count != WIDTH)
        memcpy(to, &whole, (size_t)(count * size_of(dtype)));
}

INLINE reals fetch(const variant v, const cursor *at, int operand, int64_t row, int64_t column, int count) {
    const void *from = place(at, operand, row, column);
    if (v.dtype && count == WIDTH)
        return load(from, v.dtype);
    return v.dtype == NATIVE ? load_part(from, count) : load_any(from, count, at->dtypes[operand]);
}

INLINE void put(const variant v, const cursor *at, int64_t row, int64_t column, int count, reals value) {
    void *to = place(at, DIA_SHEET_OUT, row, column);
    if (v.dtype && count == WIDTH)
        store_result(to, value, v.dtype);
    else if (v.dtype == NATIVE)
        store_part(to, value, count);
    else
        store_any(to, value, count, at->dtypes[DIA_SHEET_OUT]);
}

/* The compiler drops the terms that a pass does not use. */
INLINE terms terms_at(const real *all, int64_t index, const bool is_by_row) {
    terms t;
    UNROLLED (int i = 0; i < DIA_TERMS; i++) {
        const real *term = all + (int64_t)i * DIA_NORM_PITCH + index;
        t.of[i] = is_by_row ? splat(*term) : load(term, NATIVE);
    }
    return t;
}

/* g and d, or d twice in a forward pass. */
INLINE pair factors(const variant v, const cursor *at, const terms *t, int64_t row, int64_t column, int count) {

    reals d = fetch(v, at, DIA_SHEET_X, row, column, count) - t->of[DIA_TERM_CENTRE];
    if (v.pass == DIA_PASS_MOMENTS || v.pass == DIA_PASS_NORMALISE)
        return (pair){d, d};
    reals g = fetch(v, at, DIA_SHEET_DY, row, column, count);
    if (at->rectifies) {
        reals y = multiply_add(d, t->of[DIA_TERM_SCALE], t->of[DIA_TERM_SHIFT]);
        g = choose((y <= at->low) | (y >= at->high), splat(0), choose(y <= 0, g * at->slope, g));
    }
    return (pair){g, d};
}

INLINE reals result(const variant v, const cursor *at, const terms *t, int64_t row, int64_t column, int count) {
    pair f = factors(v, at, t, row, column, count);
    if (v.pass == DIA_PASS_GRADIENT)
        return multiply_add(-f.second, t->of[DIA_TERM_TILT], f.first - t->of[DIA_TERM_DRIFT]) * t->of[DIA_TERM_SCALE];
    reals y = multiply_add(f.second, t->of[DIA_TERM_SCALE], t->of[DIA_TERM_SHIFT]);
    return at->rectifies ? lesser(at->high, greater(at->low, choose(y < 0, y * at->slope, y))) : y;
}

/* The rows of a band lie far apart, so that each is a long stream to the prefetcher, and an odd number of rows, so that
 * they seldom share a cache set. There are as many bands as that distance. */
INLINE int64_t band_gap(int64_t rows) {
    return (rows / DIA_NORM_BAND - 1) | 1;
}

/* Fetching each column's terms takes longer than moving x, unless rows share them. Goes from `column` through at most
 * `rows` periods, and returns how many. */
INLINE int64_t map_bands(const variant v, cursor at, const real *all, int64_t column, int64_t period, int64_t rows) {
    int64_t top = 0;
    for (int64_t gap; rows - top >= DIA_NORM_BAND; top += DIA_NORM_BAND * gap) {
        gap = band_gap(rows - top);
        UNROLLED (int i = 0; i < DIA_SHEET_OPERANDS; i++)
            at.row_bytes[i] = gap * period * size_of(v.dtype);
        for (int64_t origin = top * period; origin < (top + gap) * period; origin += period)
            for (int64_t own = column; own < column + period; own += WIDTH) {
                const terms t = terms_at(all, own, false);
                reals values[DIA_NORM_BAND];
                UNROLLED (int i = 0; i < DIA_NORM_BAND; i++)
                    values[i] = result(v, &at, &t, i, origin + own, WIDTH);
                UNROLLED (int i = 0; i < DIA_NORM_BAND; i++)
                    put(v, &at, i, origin + own, WIDTH, values[i]);
            }
    }
    return top;
}

/* Part of a row. Its terms are `of_row`, or else those of columns counted from `origin`. */
typedef struct stretch {
    const terms *of_row;
    const real *of_columns;
    int64_t row, origin, end;
} stretch;

/* Whole vectors from `column`, `ways` at a time, while the last of them starts before the end. */
INLINE int64_t map_vectors(const variant v, const cursor *at, const stretch *s, int64_t column, const int ways,
                           const bool streams) {
    for (; column + (ways - 1) * WIDTH < s->end; column += ways * WIDTH) {
        if (ways > 1)
            dia_prefetch_near(place(at, DIA_SHEET_OUT, s->row, column), STORES_AHEAD);
        UNROLLED (int i = 0; i < ways; i++) {
            int64_t own = column + i * WIDTH;
            const terms t = s->of_row ? *s->of_row : terms_at(s->of_columns, own - s->origin, false);
            reals value = result(v, at, &t, s->row, own, WIDTH);
            if (streams)
                vec_stream((float *)place(at, DIA_SHEET_OUT, s->row, own), (vec)value);
            else
                put(v, at, s->row, own, WIDTH, value);
        }
    }
    return column;
}

/* Both ends of a run are read before its middle is written, so it can be done in place. The middle
 * of a long run is aligned. */
INLINE void map_runs(const variant v, const dia_norm_sheet *sheet, int64_t rows, int64_t length, const bool is_by_row,
                     const bool is_long) {
    const cursor at = cursor_of(v, sheet);
    const real *all = sheet->terms;
    const int64_t period = sheet->columns, last = length - WIDTH;
    const bool streams = is_long && v.dtype == NATIVE && sheet->is_streaming && length >= LONG_RUN;
    for (int64_t row = 0; row < rows; row++) {
        const terms first = terms_at(all, is_by_row ? row : 0, is_by_row);
        const terms final = is_by_row ? first : terms_at(all, period - WIDTH, false);
        reals head = result(v, &at, &first, row, 0, WIDTH), tail = result(v, &at, &final, row, last, WIDTH);
        uintptr_t start = (uintptr_t)place(&at, DIA_SHEET_OUT, row, 0) / (uintptr_t)size_of(v.dtype);
        int64_t column = WIDTH - (is_long ? (int64_t)(start % WIDTH) : 0);
        stretch s = {is_by_row ? &first : NULL, all, row};
        if (!is_by_row && v.dtype == NATIVE && sheet->is_periodic && period % WIDTH == 0 && !streams) {
            s.origin = period * map_bands(v, at, all, column, period, sheet->rows - 1);
            column += s.origin;
        }
        do {
            s.end = is_by_row || last < s.origin + period ? last : s.origin + period;
            if (streams)
                column = map_vectors(v, &at, &s, column, 1, true);
            if (v.dtype == NATIVE)
                column = map_vectors(v, &at, &s, column, 2, false);
            column = map_vectors(v, &at, &s, column, 1, false);
            s.origin += period;
        } while (!is_by_row && column < last);
        put(v, &at, row, 0, WIDTH, head);
        put(v, &at, row, last, WIDTH, tail);
    }
    if (streams)
        vec_stream_fence();
}

INLINE void map_parts(const variant v, const dia_norm_sheet *sheet) {
    const cursor at = cursor_of(v, sheet);
    const int count = (int)sheet->columns;
    for (int64_t row = 0; row < sheet->rows; row++) {
        const terms t = sheet->is_by_row ? terms_at(sheet->terms, row, true) : terms_at(sheet->terms, 0, false);
        put(v, &at, row, 0, count, result(v, &at, &t, row, 0, count));
    }
}

INLINE void map(const variant v, const dia_norm_sheet *sheet) {
    int64_t rows = sheet->rows, columns = sheet->columns, joined_rows = sheet->is_periodic ? rows : 1;
    if (columns < WIDTH)
        map_parts(v, sheet);
    else if (!sheet->is_by_row)
        map_runs(v, sheet, sheet->is_periodic ? 1 : rows, joined_rows * columns, false, v.dtype != 0);
    else if (v.dtype == NATIVE && columns >= LONG_RUN)
        map_runs(v, sheet, rows, columns, true, true);
    else
        map_runs(v, sheet, rows, columns, true, false);
}

INLINE pair tally(pair sums, pair f) {
    return (pair){sums.first + f.first, multiply_add(f.first, f.second, sums.second)};
}

INLINE pair joined(pair a, pair b) {
    return (pair){a.first + b.first, a.second + b.second};
}

INLINE void deposit(real *sums, pair amount) {
    store(sums, load(sums, NATIVE) + amount.first, NATIVE);
    store(sums + DIA_NORM_SUM_PITCH, load(sums + DIA_NORM_SUM_PITCH, NATIVE) + amount.second, NATIVE);
}

/* The vector that holds what whole vectors leave of a row, and which of its lanes do. */
typedef struct ending {
    int64_t column;
    int count;
    mask counts;
} ending;

INLINE ending ending_of(int64_t columns) {
    if (columns < WIDTH)
        return (ending){0, (int)columns, ~lanes_from(columns)};
    return (ending){columns - WIDTH, WIDTH, lanes_from(WIDTH - columns % WIDTH)};
}

INLINE pair tally_ending(const variant v, const cursor *at, const terms *t, int64_t row, const ending *end, pair sums) {
    pair f = factors(v, at, t, row, end->column, end->count);
    return tally(sums, (pair){choose(end->counts, f.first, splat(0)), f.second});
}

enum { WAYS = 4 }; /* independent sums */

INLINE void sum_rows(const variant v, const dia_norm_sheet *sheet) {
    const cursor at = cursor_of(v, sheet);
    const int64_t rows = sheet->rows, columns = sheet->columns;
    const ending end = ending_of(columns);
    const real *all = sheet->terms;
    real *sums = sheet->sums;
    for (int64_t row = 0; row < rows; row++) {
        const terms t = terms_at(all, row, true);
        pair sum = {{0}};
        int64_t column = 0;
        if (v.dtype && columns >= WAYS * WIDTH) {
            pair ways[WAYS] = {{{0}}};
            for (; column + WAYS * WIDTH <= columns; column += WAYS * WIDTH)
                UNROLLED (int i = 0; i < WAYS; i++)
                    ways[i] = tally(ways[i], factors(v, &at, &t, row, column + i * WIDTH, WIDTH));
            sum = joined(joined(ways[0], ways[1]), joined(ways[2], ways[3]));
        }
        for (; column + WIDTH <= columns; column += WIDTH)
            sum = tally(sum, factors(v, &at, &t, row, column, WIDTH));
        if (column < columns)
            sum = tally_ending(v, &at, &t, row, &end, sum);
        deposit(sums + row * WIDTH, sum);
    }
}

/* The cursor's rows are the layers here. */
INLINE void sum_layers(const variant v, const dia_norm_sheet *sheet) {
    const cursor whole = cursor_of(v, sheet);
    const int64_t rows = sheet->rows, columns = sheet->columns;
    const ending end = ending_of(columns);
    const real *all = sheet->terms;
    real *sums = sheet->sums;
    cursor at = whole;
    UNROLLED (int i = 0; i < DIA_SHEET_OPERANDS; i++)
        at.row_bytes[i] = sheet->layer_steps[i] * size_of(at.dtypes[i]);
    for (int64_t row = 0; row < rows; row++) {
        const terms t = terms_at(all, row, true);
        pair layers[DIA_NORM_BAND] = {{{0}}};
        at.data[DIA_SHEET_X] = place(&whole, DIA_SHEET_X, row, 0);
        if (v.pass == DIA_PASS_GRADIENT_SUMS)
            at.data[DIA_SHEET_DY] = place(&whole, DIA_SHEET_DY, row, 0);
        for (int64_t column = 0; column + WIDTH <= columns; column += WIDTH)
            UNROLLED (int i = 0; i < DIA_NORM_BAND; i++)
                layers[i] = tally(layers[i], factors(v, &at, &t, i, column, WIDTH));
        if (columns % WIDTH)
            UNROLLED (int i = 0; i < DIA_NORM_BAND; i++)
                layers[i] = tally_ending(v, &at, &t, i, &(ending){end.column, WIDTH, end.counts}, layers[i]);
        deposit(sums + row * WIDTH, joined(joined(layers[0], layers[1]), joined(layers[2], layers[3])));
    }
}

INLINE void sum_band(const variant v, const cursor *at, const dia_norm_sheet *sheet, int64_t top, int64_t gap,
                     const int height) {
    const real *all = sheet->terms;
    real *sums = sheet->sums;
    for (int64_t column = 0, last = sheet->columns - WIDTH; column <= last; column += WIDTH) {
        const terms t = terms_at(all, column, false);
        pair sum = factors(v, at, &t, top, column, WIDTH);
        sum.second *= sum.first;
        UNROLLED (int i = 1; i < height; i++)
            sum = tally(sum, factors(v, at, &t, top + i * gap, column, WIDTH));
        deposit(sums + column, sum);
    }
}

INLINE void sum_columns(const variant v, const dia_norm_sheet *sheet) {
    const cursor at = cursor_of(v, sheet);
    int64_t row = 0;
    for (int64_t gap; v.dtype && sheet->rows - row >= DIA_NORM_BAND; row += DIA_NORM_BAND * gap) {
        gap = band_gap(sheet->rows - row);
        for (int64_t top = row; top < row + gap; top++)
            sum_band(v, &at, sheet, top, gap, DIA_NORM_BAND);
    }
    for (; row < sheet->rows; row++)
        sum_band(v, &at, sheet, row, 0, 1);
    if (sheet->columns % WIDTH == 0)
        return;
    const ending end = ending_of(sheet->columns);
    const terms t = terms_at(sheet->terms, end.column, false);
    pair sum = {{0}};
    for (row = 0; row < sheet->rows; row++)
        sum = tally(sum, factors(v, &at, &t, row, end.column, end.count));
    sum = (pair){choose(end.counts, sum.first, splat(0)), choose(end.counts, sum.second, splat(0))};
    deposit((real *)sheet->sums + end.column, sum);
}

INLINE void run_pass(const variant v, const dia_norm_sheet *sheet) {
    bool is_sum = v.pass == DIA_PASS_MOMENTS || v.pass == DIA_PASS_GRADIENT_SUMS;
    if (is_sum && sheet->is_layered)
        sum_layers(v, sheet);
    else if (is_sum && sheet->is_by_row)
        sum_rows(v, sheet);
    else if (is_sum)
        sum_columns(v, sheet);
    else
        map(v, sheet);
}

INLINE void run_variant(dia_norm_pass pass, const dia_norm_sheet *sheet, const dia_dtype dtype, const bool rectifies) {
    if (DIA_TRAINS && pass == DIA_PASS_GRADIENT_SUMS)
        run_pass((variant){DIA_PASS_GRADIENT_SUMS, dtype, rectifies}, sheet);
    else if (pass == DIA_PASS_NORMALISE)
        run_pass((variant){DIA_PASS_NORMALISE, dtype, rectifies}, sheet);
    else if (DIA_TRAINS && pass == DIA_PASS_GRADIENT)
        run_pass((variant){DIA_PASS_GRADIENT, dtype, rectifies}, sheet);
    else if (!rectifies)
        run_pass((variant){DIA_PASS_MOMENTS, dtype, false}, sheet);
}

/* Whole vectors of columns are drained, so up to a margin of totals past the last gain zeros. */
static void drain(const dia_norm_sheet *sheet) {
    for (int64_t half = 0; half < 2; half++) {
        real *restrict sums = (real *)sheet->sums + half * DIA_NORM_SUM_PITCH;
        double *restrict totals = sheet->totals + half * DIA_NORM_PITCH;
        for (int64_t i = 0, end = sheet->is_by_row ? sheet->rows * WIDTH : sheet->columns; i < end; i += WIDTH) {
            reals lanes = load(sums + i, NATIVE);
            store(sums + i, splat(0), NATIVE);
            if (sheet->is_by_row)
                totals[i / WIDTH] += sum_of(lanes);
            else
                for (int lane = 0; lane < WIDTH; lane++)
                    totals[i + lane] += lanes[lane];
        }
    }
}

/* The type that all operands share, or 0. */
static dia_dtype shared_dtype(const dia_norm_sheet *sheet) {
    const dia_dtype *dtypes = sheet->dtypes;
    return dtypes[DIA_SHEET_X] == dtypes[DIA_SHEET_DY] && dtypes[DIA_SHEET_X] == dtypes[DIA_SHEET_OUT] ? dtypes[0] : 0;
}
