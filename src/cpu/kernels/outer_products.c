#include "cpu/kernels/kernels.h"

enum { MOST_ROWS = 6, MOST_VECTORS = 4, WIDE = REGISTERS >= 32 ? 4 : 2 };

typedef struct tile {
    const float *a, *b;
    float *c;
    uintptr_t a_ahead, b_ahead; /* bytes */
} tile;

INLINE int64_t offset_in_b(const dia_outer_products *job, int64_t column) {
    return column / DIA_OUTER_BLOCK * job->b_block + column % DIA_OUTER_BLOCK;
}

INLINE void look_ahead(const float *from, uintptr_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)from + bytes), 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* c is wanted only at the end, so its lines have the whole sum's time to arrive. */
INLINE void multiply(const dia_outer_products *job, const tile *t, const int rows, const int vectors) {
    const intptr_t a_step = job->a_step, b_step = job->b_step, c_row = job->c_row;
    vec sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED (int v = 0; v < vectors; v++)
        UNROLLED (int r = 0; r < rows; r++) {
            sums[r][v] = vec_splat(0);
            if (v * LANES % DIA_OUTER_BLOCK == 0)
                __builtin_prefetch(t->c + r * c_row + (int64_t)v * LANES);
        }
    int64_t segment = 0;
    do {
        const float *a = t->a + job->a_segments[segment], *b = t->b + job->b_segments[segment];
        for (intptr_t left = job->depth;; a += a_step, b += b_step) {
            vec columns[MOST_VECTORS];
            UNROLLED (int v = 0; v < vectors; v++)
                columns[v] = vec_load(b + offset_in_b(job, (int64_t)v * LANES));
            if (t->a_ahead | t->b_ahead) {
                look_ahead(a, t->a_ahead);
                look_ahead(b, t->b_ahead);
            }
            UNROLLED (int r = 0; r < rows; r++) {
                vec value = vec_splat(a[r]);
                UNROLLED (int v = 0; v < vectors; v++)
                    sums[r][v] = vec_fma(value, columns[v], sums[r][v]);
            }
            if (!--left)
                break;
        }
    } while (++segment < job->segments);
    if (job->accumulates)
        UNROLLED (int r = 0; r < rows; r++)
            UNROLLED (int v = 0; v < vectors; v++)
                sums[r][v] += vec_load(t->c + r * c_row + (int64_t)v * LANES);
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int v = 0; v < vectors; v++)
            vec_store(t->c + r * c_row + (int64_t)v * LANES, sums[r][v]);
}

static __attribute__((noinline)) void prefetch_some(dia_prefetch *prefetch) {
    dia_prefetch_some(prefetch);
}

/* A tile of four rows barely hides the latency of its sums, so rows are shared out evenly. */
INLINE int height_of(int64_t left) {
    static const uint8_t HEIGHTS[] = {0, 0, 0, 0, 4, 5, 6, 0, 4, 5, 5, 6, 6, 5, 5, 5, 6, 6, 6, 5, 5};
    return left < (int64_t)sizeof HEIGHTS ? HEIGHTS[left] : MOST_ROWS;
}

/* One tile asks for each line of the next operands: the first of a group for a's, and the second of a panel for b's. */
INLINE void multiply_panel(const dia_outer_products *job, int64_t column, const int vectors) {
    tile t = {.b = job->b + offset_in_b(job, column)};
    for (int64_t group = 0; group < job->groups; group++) {
        t.a = job->a + job->a_groups[group];
        t.c = job->c + group * job->c_group + column;
        for (int64_t left = group + 1 < job->groups ? job->rows : job->last_rows, index = 0; left; index++) {
            int height = vectors == 3 ? 4 : height_of(left);
            t.a_ahead = !column && !index ? (uintptr_t)job->a_ahead * sizeof(float) : 0;
            t.b_ahead = !group && index == 1 ? (uintptr_t)job->b_ahead * sizeof(float) : 0;
            if (job->prefetch)
                prefetch_some(job->prefetch);
            if (height == MOST_ROWS)
                multiply(job, &t, MOST_ROWS, vectors);
            else if (height == MOST_ROWS - 1)
                multiply(job, &t, MOST_ROWS - 1, vectors);
            else
                multiply(job, &t, MOST_ROWS - 2, vectors);
            left -= height;
            t.a += left ? height : 0;
            t.c += left ? height * job->c_row : 0;
        }
    }
}

void KERNEL(outer_products)(const dia_outer_products *job) {
    for (int64_t column = 0, vectors; column < job->columns; column += vectors * LANES) {
        vectors = (job->columns - column) / LANES;
        /* A last panel of one vector would wait for its sums, so it joins the one before where it can. */
        bool takes_three = vectors == 3 && (job->rows | job->last_rows) % 4 == 0 && column % DIA_OUTER_BLOCK == 0;
        vectors = takes_three ? 3 : vectors >= WIDE ? WIDE : vectors >= 2 ? 2 : 1;
        if (vectors == WIDE)
            multiply_panel(job, column, WIDE);
        else if (vectors == 3)
            multiply_panel(job, column, 3);
        else if (vectors == 2)
            multiply_panel(job, column, 2);
        else
            multiply_panel(job, column, 1);
    }
}
