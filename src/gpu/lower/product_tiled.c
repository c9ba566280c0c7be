/* A workgroup makes a tile of y. At each turn it brings DEPTH terms of the tile's rows and columns to workgroup memory,
 * from which each thread makes a few rows of four columns. The next turn's loads are under way meanwhile.
 *
 * The vectors of a run along the terms or along the rows, whichever are closer together in memory. */

#include "gpu/lower/product_parts.h"

#include <math.h>

enum {
    DEPTH = 16,
    PITCH = DEPTH / 4 + 1,   /* vectors from one row to the next: an odd number spreads them over the banks */
    WANTED_WORKGROUPS = 128, /* to occupy a GPU of middling size */
    LEAST_PART = 256,
    LOAD_COST = 16, /* of a float, in multiply-adds */
    PART_COST = 64  /* of a partial sum */
};

typedef struct tile {
    int rows, columns, thread_rows;
} tile;

static int threads_of(tile t) {
    return t.rows / t.thread_rows * t.columns / 4;
}

static int64_t tile_count(const dia_gpu_product *p, tile t) {
    return p->indices[DIA_BATCH].count * dia_ceil_div(p->indices[DIA_ROWS].count, t.rows) *
           dia_ceil_div(p->indices[DIA_COLUMNS].count, t.columns);
}

static int64_t wanted_parts(const dia_gpu_product *p, tile t) {
    return dia_clamp(2 * WANTED_WORKGROUPS / tile_count(p, t), 1,
                     dia_max(p->indices[DIA_SUMMED].count / LEAST_PART, 1));
}

/* Large tiles load least, and small ones waste least and make more workgroups. */
static tile choose_tile(const dia_gpu_abilities *abilities, const dia_gpu_product *p) {
    static const tile TILES[] = {{32, 16, 4}, {64, 16, 4}, {32, 32, 4},  {64, 32, 4},
                                 {32, 64, 4}, {64, 64, 8}, {128, 32, 8}, {128, 64, 8}};
    tile best = TILES[0];
    double least = INFINITY;
    for (const tile *t = TILES; t < TILES + DIA_COUNT_OF(TILES); t++) {
        int64_t parts = wanted_parts(p, *t);
        double sums = t->rows * t->columns, terms = (double)p->indices[DIA_SUMMED].count / (double)parts;
        double term = sums * (1 + 2. / t->thread_rows) + LOAD_COST * (t->rows + t->columns);
        double cost = (double)dia_max(tile_count(p, *t) * parts, WANTED_WORKGROUPS) *
                      (terms * term + (parts > 1) * sums * PART_COST);
        if (cost < least && threads_of(*t) <= abilities->workgroup_size &&
            16 * PITCH * t->rows + 4 * DEPTH * t->columns <= abilities->workgroup_bytes) {
            least = cost;
            best = *t;
        }
    }
    return best;
}

static bool runs_along_terms(const dia_gpu_product *p) {
    return dia_abs(dia_fastest_axis(p, DIA_SUMMED)->steps[DIA_A_ADDRESS]) <=
           dia_abs(dia_fastest_axis(p, DIA_ROWS)->steps[DIA_A_ADDRESS]);
}

/* Declares the places of the rows that the thread loads, and returns the statements that load a0, a1... The elements
 * of a vector are neighbours on the minor axis, and the thread's vectors lie `gap` apart on the major one. */
static const char *loading_a(dia_shader *s, const dia_gpu_product *p, tile t, bool is_along_terms, int loads) {
    int across = is_along_terms ? DEPTH / 4 : t.rows / 4, gap = threads_of(t) / across;
    int fetches = dia_product_has_vectors(p, DIA_A_ADDRESS, is_along_terms ? DIA_SUMMED : DIA_ROWS) ? 1 : 4;
    dia_product_declare_factors(s, p, fetches == 1);
    const char *row = dia_product_place(s, p, 1 << DIA_BATCH | 1 << DIA_ROWS);
    const char *term = dia_product_place(s, p, 1 << DIA_SUMMED), *text = "";
    dia_shader_add(s, "let minor = thread %% %d * 4; let major = thread / %d;\n", across, across);
    for (int i = 0; i < (is_along_terms ? loads : fetches); i++)
        dia_shader_add(s, "seek_m(min(top + %s + %d, height - %d)); let row%d = %s;\n",
                       is_along_terms ? "major" : "minor", is_along_terms ? i * gap : i,
                       fetches == 1 && !is_along_terms ? 4 : 1, i, row);
    for (int i = 0; i < (is_along_terms ? fetches : loads); i++)
        text = dia_shader_format(s, "%slet index%d = next + %s + %d; seek_k(index%d); let term%d = %s;\n", text, i,
                                 is_along_terms ? "minor" : "major", is_along_terms ? i : i * gap, i, i, term);
    for (int i = 0; i < loads; i++) {
        text = dia_shader_format(s, "%slet a%d = vec4f(", text, i);
        for (int e = 0; e < fetches; e++)
            text = dia_shader_format(s, "%sfetch(row%d + term%d, limits, index%d < end), ", text,
                                     is_along_terms ? i : e, is_along_terms ? e : i, is_along_terms ? e : i);
        text = dia_shader_format(s, "%s);\n", text);
    }
    return text;
}

static void add_loading_b(dia_shader *s, int downs) {
    for (int i = 0; i < DEPTH; i += downs)
        dia_shader_add(s,
                       "let b_row%d = next + down + %d;\n"
                       "let b%d = select(vec4f(), b(b_start + min(b_row%d, end - 1) * b_step), b_row%d < end);\n",
                       i, i, i, i, i);
}

static void add_products(dia_shader *s, tile t, bool is_along_terms) {
    dia_shader_add(s, "for (var j = 0; j < %d; j++) {\n", DEPTH / 4);
    for (int i = 0; is_along_terms && i < t.thread_rows; i++)
        dia_shader_add(s, "let v%d = a_tile[(down + %d) * %d + j];\n", i, i * t.rows / t.thread_rows, PITCH);
    for (int e = 0; e < 4; e++) {
        dia_shader_add(s, "{ let w = vec4f(b_tile[(4 * j + %d) * %d + across]);\n", e, t.columns / 4);
        for (int i = 0; !is_along_terms && i < t.thread_rows / 4; i++)
            dia_shader_add(s, "let v%d = a_tile[(4 * j + %d) * %d + down * %d + %d];\n", i, e, t.rows / 4,
                           t.thread_rows / 4, i);
        for (int i = 0; i < t.thread_rows; i++)
            dia_shader_add(s, "c%d_0 += v%d[%d] * w; ", i, is_along_terms ? i : i / 4, is_along_terms ? e : i % 4);
        dia_shader_add(s, "}\n");
    }
    dia_shader_add(s, "}");
}

/* Workgroups go along the columns, then the rows, the batch and the parts. */
static void add_position(dia_shader *s, const dia_gpu_product *p, tile t) {
    const char *sizes[DIA_PRODUCT_ROLES];
    for (dia_product_role role = 0; role < DIA_PRODUCT_ROLES; role++) {
        sizes[role] = dia_shader_int(s, p->indices[role].count);
        if (role != DIA_COLUMNS)
            dia_product_declare_seek(s, p, role, dia_fastest_axis(p, role)->size);
    }
    dia_shader_add(
        s,
        "let height = %s; let width = %s; let high = (height - 1) / %d + 1; let wide = (width - 1) / %d + 1;\n"
        "let across = thread %% %d; let down = thread / %d;\n"
        "let column = group %% wide * %d + 4 * across; let top = group / wide %% high * %d;\n"
        "let layer = group / (wide * high); let part = layer / %s; seek_g(layer - part * %s);\n",
        sizes[DIA_ROWS], sizes[DIA_COLUMNS], t.rows, t.columns, t.columns / 4, t.columns / 4, t.columns, t.rows,
        sizes[DIA_BATCH], sizes[DIA_BATCH]);
    const char *size = dia_shader_int(s, p->part_size);
    dia_shader_add(s, "let first = part * %s; let end = min(first + %s, %s);\n", size, size, sizes[DIA_SUMMED]);
}

void dia_lower_tiled_product(dia_lowering *lowering, dia_gpu_product *p) {
    tile t = choose_tile(dia_gpu_abilities_of(lowering), p);
    dia_product_split(lowering, p, wanted_parts(p, t), DEPTH);
    bool is_along_terms = runs_along_terms(p);
    int threads = threads_of(t), downs = t.rows / t.thread_rows, a_loads = t.rows * DEPTH / 4 / threads;
    const char *b_type = p->has_halves ? "vec4h" : "vec4f";
    dia_shader *s = dia_shader_begin(lowering);
    if (p->has_halves)
        dia_shader_enable_f16(s);
    dia_shader_declare(s, "var<workgroup> a_tile: array<vec4f, %d>; var<workgroup> b_tile: array<%s, %d>;\n",
                       t.rows * (is_along_terms ? PITCH : DEPTH / 4), b_type, DEPTH * t.columns / 4);
    add_position(s, p, t);
    const char *loading = loading_a(s, p, t, is_along_terms, a_loads);
    dia_shader_add(s, "let b_start = b_column(column); let b_step = %s;\n",
                   dia_shader_int(s, dia_fastest_axis(p, DIA_SUMMED)->steps[DIA_B_ADDRESS]));
    dia_product_add_sums(s, t.thread_rows, 1);
    dia_shader_add(s, "for (var next = first; ; next += %d) {\n%s", DEPTH, loading);
    add_loading_b(s, downs);
    dia_shader_add(s, "if (next > first) { ");
    add_products(s, t, is_along_terms);
    dia_shader_add(s, " }\nif (next >= end) { break; }\nworkgroupBarrier();\n");
    for (int i = 0; i < a_loads; i++)
        if (is_along_terms)
            dia_shader_add(s, "a_tile[(major + %d) * %d + minor / 4] = a%d;\n", i * threads / (DEPTH / 4), PITCH, i);
        else
            dia_shader_add(s, "a_tile[thread + %d] = a%d;\n", i * threads, i);
    for (int i = 0; i < DEPTH; i += downs)
        dia_shader_add(s, "b_tile[thread + %d] = %s(b%d);\n", i * t.columns / 4, b_type, i);
    dia_shader_add(s, "workgroupBarrier(); }\n");
    dia_product_add_stores(s, p, t.thread_rows, 1,
                           dia_shader_format(s, "let row = top + down * %d + i * %d; seek_m(row);",
                                             is_along_terms ? 1 : t.thread_rows, is_along_terms ? downs : 1),
                           "row < height");
    dia_shader_end(s, p->has_halves ? "tiled product, float16" : "tiled product", tile_count(p, t) * p->parts, threads,
                   dia_product_work(p));
}
