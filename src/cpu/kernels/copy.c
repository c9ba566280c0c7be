#include "cpu/kernels/transpose.h"

/* Detectors slice their boxes into pairs, for which masked moves would take several times as long. */
static void copy_pairs(dia_sheet to, dia_sheet from, int64_t rows) {
    for (int64_t r = 0; r < rows; r++)
        memcpy(to.data + r * to.row_step, from.data + r * from.row_step, 2 * sizeof(float));
}

static void copy_runs(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns) {
    int64_t whole = columns - columns % LANES;
    int rest = (int)(columns - whole);
    for (int64_t r = 0; r < rows; r++) {
        float *out = to.data + r * to.row_step;
        const float *in = from.data + r * from.row_step;
        for (int64_t c = 0; c < whole; c += LANES)
            vec_store(out + c, vec_load(in + c));
        if (rest)
            vec_store_part(out + whole, vec_load_part(in + whole, rest), rest);
    }
}

static void fill_runs(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        vec value = vec_splat(from.data[r * from.row_step]);
        for (int64_t c = 0; c < columns; c += LANES)
            vec_store_upto(to.data + r * to.row_step + c, value, columns - c);
    }
}

static void copy_scalars(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c++)
            memcpy(&to.data[r * to.row_step + c * to.column_step], &from.data[r * from.row_step + c * from.column_step],
                   sizeof(float));
}

/* A row shorter than a vector, such as a broadcast pair, to a dense run. Each store's excess is overwritten by the
 * next. */
static void repeat_row(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns) {
    float row[LANES] = {0};
    copy_scalars((dia_sheet){row, 0, 1}, from, 1, columns);
    vec v = vec_load(row);
    for (int64_t at = 0, end = rows * columns; at < end; at += columns)
        vec_store_upto(to.data + at, v, end - at);
}

static void gather_evens(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        float *out = to.data + r * to.row_step;
        const float *in = from.data + r * from.row_step;
        int64_t c = 0;
        for (; c + LANES < columns; c += LANES)
            vec_store(out + c, vec_evens(vec_load(in + 2 * c), vec_load(in + 2 * c + LANES)));
        for (; c < columns; c++)
            memcpy(out + c, in + 2 * c, sizeof(float));
    }
}

/* Each round of perfect shuffles moves one bit of an element's index from the vector to the lane. */
INLINE void interleave(vec *v, const int count) {
    UNROLLED (int round = 1; round < count; round *= 2) {
        vec mixed[LANES];
        UNROLLED (int i = 0; i < count / 2; i++) {
            mixed[2 * i] = vec_zip_low(v[i], v[i + count / 2]);
            mixed[2 * i + 1] = vec_zip_high(v[i], v[i + count / 2]);
        }
        UNROLLED (int i = 0; i < count; i++)
            v[i] = mixed[i];
    }
}

INLINE void deinterleave(vec *v, const int count) {
    UNROLLED (int round = 1; round < count; round *= 2) {
        vec parted[LANES];
        UNROLLED (int i = 0; i < count / 2; i++) {
            parted[i] = vec_evens(v[2 * i], v[2 * i + 1]);
            parted[i + count / 2] = vec_odds(v[2 * i], v[2 * i + 1]);
        }
        UNROLLED (int i = 0; i < count; i++)
            v[i] = parted[i];
    }
}

/* Three is no power of two, but it is the channels of a colour picture. Element e of the three woven vectors is
 * lane e / 3 of plane e % 3. Each result takes two shuffles: one of the first two sources, and one with the third. */
#define ELEMENT(i) (PART * LANES + (i))
#define WOVEN_PAIR(i) (ELEMENT(i) / 3 + ELEMENT(i) % 3 % 2 * LANES)
#define WOVEN_THIRD(i) (ELEMENT(i) % 3 == 2 ? LANES + ELEMENT(i) / 3 : (i))
#define PLANE_PAIR(i) ((3 * (i) + PART) % (2 * LANES))
#define PLANE_THIRD(i) (3 * (i) + PART >= 2 * LANES ? 3 * (i) + PART - LANES : (i))
#define SHUFFLE_THREE(part, pair, third)                                                                               \
    do {                                                                                                               \
        enum { PART = (part) };                                                                                        \
        v[PART] = __builtin_shufflevector(__builtin_shufflevector(a, b, EACH_LANE(pair)), c, EACH_LANE(third));        \
    } while (0)

INLINE void interleave_three(vec *v) {
    const vec a = v[0], b = v[1], c = v[2];
    SHUFFLE_THREE(0, WOVEN_PAIR, WOVEN_THIRD);
    SHUFFLE_THREE(1, WOVEN_PAIR, WOVEN_THIRD);
    SHUFFLE_THREE(2, WOVEN_PAIR, WOVEN_THIRD);
}

INLINE void deinterleave_three(vec *v) {
    const vec a = v[0], b = v[1], c = v[2];
    SHUFFLE_THREE(0, PLANE_PAIR, PLANE_THIRD);
    SHUFFLE_THREE(1, PLANE_PAIR, PLANE_THIRD);
    SHUFFLE_THREE(2, PLANE_PAIR, PLANE_THIRD);
}

/* Below, `to` runs along columns and `from` along rows. */

/* Shuffles within groups of four lanes are the cheapest, so these turn each 4 x 4 square, and then move whole squares.
 * SWAPPED trades the odd runs of SPAN lanes in one vector for the even runs in another. */
#define PAIRED(i) ((i) / 4 * 4 + (i) % 4 / 2 + (i) % 2 * LANES + HALF * 2)
#define JOINED(i) ((i) / 4 * 4 + (i) % 2 + (i) % 4 / 2 * LANES + HALF * 2)
#define SWAPPED(i) ((i) / SPAN % 2 ? LANES + (i)-SPAN + HALF * SPAN : (i) + HALF * SPAN)
#define SHUFFLE_PAIR(low, high, a, b, pattern, span)                                                                   \
    do {                                                                                                               \
        enum { SPAN = (span) };                                                                                        \
        const vec first = (a), second = (b);                                                                           \
        {                                                                                                              \
            enum { HALF = 0 };                                                                                         \
            (low) = __builtin_shufflevector(first, second, EACH_LANE(pattern));                                        \
        }                                                                                                              \
        {                                                                                                              \
            enum { HALF = 1 };                                                                                         \
            (high) = __builtin_shufflevector(first, second, EACH_LANE(pattern));                                       \
        }                                                                                                              \
    } while (0)

INLINE void transpose_vectors(vec *v) {
    UNROLLED (int i = 0; i < LANES; i += 4) {
        vec pairs[4];
        SHUFFLE_PAIR(pairs[0], pairs[1], v[i], v[i + 1], PAIRED, 1);
        SHUFFLE_PAIR(pairs[2], pairs[3], v[i + 2], v[i + 3], PAIRED, 1);
        SHUFFLE_PAIR(v[i], v[i + 1], pairs[0], pairs[2], JOINED, 2);
        SHUFFLE_PAIR(v[i + 2], v[i + 3], pairs[1], pairs[3], JOINED, 2);
    }
#if LANES >= 8
    UNROLLED (int i = 0; i < LANES; i++)
        if (!(i & 4))
            SHUFFLE_PAIR(v[i], v[i + 4], v[i], v[i + 4], SWAPPED, 4);
#endif
#if LANES == 16
    UNROLLED (int i = 0; i < 8; i++)
        SHUFFLE_PAIR(v[i], v[i + 8], v[i], v[i + 8], SWAPPED, 8);
#endif
}

INLINE void transpose_block(float *out, int64_t out_step, const float *in, int64_t in_step, int rows, int columns) {
    vec v[LANES];
    UNROLLED (int c = 0; c < LANES; c++)
        v[c] = c < columns ? vec_load_upto(in + c * in_step, rows) : vec_splat(0);
    transpose_vectors(v);
    UNROLLED (int r = 0; r < LANES; r++)
        if (r < rows)
            vec_store_upto(out + r * out_step, v[r], columns);
}

/* For a sheet that is too thin for the next function. */
static void transpose_parts(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r += LANES)
        for (int64_t c = 0; c < columns; c += LANES)
            transpose_block(to.data + r * to.row_step + c, to.row_step, from.data + c * from.column_step + r,
                            from.column_step, rows - r < LANES ? (int)(rows - r) : LANES,
                            columns - c < LANES ? (int)(columns - c) : LANES);
}

/* Goes through strips of `height` rows, where the last block on each axis overlaps the one before. */
INLINE void transpose_strips(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns, const int height) {
    for (int64_t top = 0; top < rows; top += height) {
        int64_t r = top + height <= rows ? top : rows - height;
        for (int64_t left = 0; left < columns; left += LANES) {
            int64_t c = left + LANES <= columns ? left : columns - LANES;
            UNROLLED (int i = 0; i < height; i += QUAD)
                transpose_quads(to.data + (r + i) * to.row_step + c, to.row_step,
                                from.data + c * from.column_step + r + i, from.column_step);
        }
    }
}

/* A tall strip finishes each cache line that it reads. Its rows would evict each other if they shared a cache set. */
static void transpose(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns) {
    enum { LINE = 16, SET_FLOATS = 512 };
    if (rows < QUAD || columns < LANES)
        transpose_parts(to, from, rows, columns);
    else if (rows >= LINE && (to.row_step % SET_FLOATS || from.column_step % SET_FLOATS == 0))
        transpose_strips(to, from, rows, columns, LINE);
    else
        transpose_strips(to, from, rows, columns, QUAD);
}

/* A few planes to one dense run, and back. They return the rows or columns that they did. */
INLINE int64_t weave(dia_sheet to, dia_sheet from, int64_t rows, const int columns) {
    int64_t r = 0;
    for (; r + LANES <= rows; r += LANES) {
        vec v[LANES];
        UNROLLED (int c = 0; c < columns; c++)
            v[c] = vec_load(from.data + c * from.column_step + r);
        if (columns == 3)
            interleave_three(v);
        else
            interleave(v, columns);
        UNROLLED (int c = 0; c < columns; c++)
            vec_store(to.data + r * columns + (int64_t)c * LANES, v[c]);
    }
    return r;
}

INLINE int64_t unweave(dia_sheet to, dia_sheet from, const int rows, int64_t columns) {
    int64_t c = 0;
    for (; c + LANES <= columns; c += LANES) {
        vec v[LANES];
        UNROLLED (int r = 0; r < rows; r++)
            v[r] = vec_load(from.data + c * rows + (int64_t)r * LANES);
        if (rows == 3)
            deinterleave_three(v);
        else
            deinterleave(v, rows);
        UNROLLED (int r = 0; r < rows; r++)
            vec_store(to.data + r * to.row_step + c, v[r]);
    }
    return c;
}

static dia_sheet flipped(dia_sheet sheet) {
    return (dia_sheet){sheet.data, sheet.column_step, sheet.row_step};
}

static void copy_across(dia_sheet to, dia_sheet from, int64_t rows, int64_t columns) {
    int64_t done_rows = 0, done_columns = 0;
    UNROLLED (int few = 2; few < LANES; few *= 2) {
        if (columns == few && to.row_step == few)
            done_rows = weave(to, from, rows, few);
        else if (rows == few && from.column_step == few)
            done_columns = unweave(to, from, few, columns);
    }
    if (columns == 3 && to.row_step == 3)
        done_rows = weave(to, from, rows, 3);
    else if (rows == 3 && from.column_step == 3)
        done_columns = unweave(to, from, 3, columns);
    rows -= done_rows;
    columns -= done_columns;
    if (!rows || !columns)
        return;
    to.data += done_rows * to.row_step + done_columns;
    from.data += done_rows + done_columns * from.column_step;
    if (rows > LANES / 4 && columns > LANES / 4)
        transpose(to, from, rows, columns);
    else if (rows < columns)
        copy_scalars(to, from, rows, columns);
    else
        copy_scalars(flipped(to), flipped(from), columns, rows);
}

void KERNEL(copy_sheet)(const dia_sheet *to, const dia_sheet *from, int64_t rows, int64_t columns) {
    dia_sheet out = *to, in = *from;
    if (out.column_step != 1 && out.row_step == 1) {
        int64_t width = rows;
        rows = columns;
        columns = width;
        out = flipped(out);
        in = flipped(in);
    }
    bool writes_runs = out.column_step == 1;
    if (writes_runs && !in.row_step && columns < LANES && out.row_step == columns)
        repeat_row(out, in, rows, columns);
    else if (writes_runs && in.column_step == 1 && columns == 2)
        copy_pairs(out, in, rows);
    else if (writes_runs && in.column_step == 1)
        copy_runs(out, in, rows, columns);
    else if (writes_runs && in.column_step == 0)
        fill_runs(out, in, rows, columns);
    else if (writes_runs && in.row_step == 1 && rows > 1)
        copy_across(out, in, rows, columns);
    else if (writes_runs && in.column_step == 2)
        gather_evens(out, in, rows, columns);
    else
        copy_scalars(out, in, rows, columns);
}
