/* Products without workgroup memory: depthwise layers, those with few rows or columns, and all on a software adapter,
 * where workgroup memory is no faster than any other.
 *
 * A thread makes a strip of rows along their fastest axis, by some vectors of columns. One turn of its loop takes
 * several terms along one axis. If that is the axis of the taps that slide along the strip, its rows share their loads.
 * Where there are few columns, four lanes of a subgroup take turns at a strip's terms, so that their loads are
 * neighbours. */

#include "gpu/lower/product_parts.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_ROWS = 16, MOST_TERMS = 12, TEAM = 4 };

typedef struct block {
    int rows, vectors;
    int axis, terms; /* of one turn */
    int64_t spacing; /* of the strip's rows */
    int shift;       /* row i + 1 at term j loads what row i does at term j + shift; `terms` if they share nothing */
    bool shares_columns; /* all threads of a workgroup load the same of b */
    int lanes;           /* that share the terms: 1 or TEAM */
} block;

/* What a kind of adapter takes for each float of a thread, in multiply-adds, and how many threads keep it busy. */
typedef struct costs {
    double load, far_load, shared_load; /* beside the next thread's, far from it, and the same for the workgroup */
    double turn, statement;             /* to keep a sum for a turn; to compile, spread over some hundred runs */
    int threads, most_sums, most_vectors, wanted_threads, least_part;
} costs;

/* A software adapter gathers each load lane by lane, unless it knows that all lanes have one address. */
static const costs HARDWARE = {4, 128, 4, 0, 0, 64, 32, 2, 32768, 64};
static const costs SOFTWARE = {24, 24, 6, 1, 30000, 8, 128, 8, 64, 512};

static int64_t strips_in_line(const dia_gpu_product *p, const block *b) {
    return dia_ceil_div(dia_fastest_axis(p, DIA_ROWS)->size, b->rows * b->spacing) * b->spacing;
}

static int64_t strip_count(const dia_gpu_product *p, const block *b) {
    return p->indices[DIA_ROWS].count / dia_fastest_axis(p, DIA_ROWS)->size * strips_in_line(p, b);
}

/* For one part of the terms. */
static int64_t thread_count(const dia_gpu_product *p, const block *b, const costs *c) {
    return p->indices[DIA_BATCH].count * dia_round_up(strip_count(p, b), b->shares_columns ? c->threads : 1) *
           dia_ceil_div(dia_column_vectors(p), b->vectors) * b->lanes;
}

static int64_t wanted_parts(const dia_gpu_product *p, const block *b, const costs *c) {
    return dia_clamp(c->wanted_threads / thread_count(p, b, c), 1,
                     dia_max(p->indices[DIA_SUMMED].count / c->least_part, 1));
}

static bool fetches_vectors(const dia_gpu_product *p, const block *b) {
    return p->is_depthwise ? dia_product_has_vectors(p, DIA_A_ADDRESS, DIA_COLUMNS)
                           : b->terms == 4 && b->shift == 4 && b->axis == p->indices[DIA_SUMMED].rank - 1 &&
                                 dia_product_has_vectors(p, DIA_A_ADDRESS, DIA_SUMMED);
}

/* Threads that are neighbours take the same strip if there are columns for several. */
static double cost_of_fetch(const dia_gpu_product *p, const block *b, const costs *c) {
    int64_t gap = dia_abs(dia_fastest_axis(p, DIA_ROWS)->steps[DIA_A_ADDRESS]) * b->rows;
    double sharers = (double)(dia_ceil_div(dia_column_vectors(p), b->vectors) * b->lanes);
    double far = fmin(c->far_load, c->load * (double)gap) / sharers / (fetches_vectors(p, b) ? 4 : 1);
    return fmax(c->load, far);
}

static double cost_of(const dia_gpu_product *p, const block *b, const costs *c) {
    int sums = 4 * b->rows * b->vectors, b_loads = 4 * b->vectors * b->terms;
    int a_loads = ((b->rows - 1) * abs(b->shift) + b->terms) * (p->is_depthwise ? 4 : 1);
    double turn = a_loads * cost_of_fetch(p, b, c) + b_loads * (b->shares_columns ? c->shared_load : c->load) +
                  sums * (b->terms + c->turn) + c->load;
    int64_t parts = wanted_parts(p, b, c), threads = dia_max(thread_count(p, b, c) * parts, c->wanted_threads);
    double turns = (double)p->indices[DIA_SUMMED].count / (double)(b->terms * b->lanes * parts);
    double ends = sums * (c->load * (parts > 1 ? 3 : 1) + b->rows + b->vectors) + 10 * c->load;
    int statements = 8 * a_loads + b_loads * (b->shares_columns ? 1 : 8) + sums * (b->terms + 2);
    return (turn * turns + ends) * (double)threads + c->statement * statements;
}

/* Sets the spacing and the shift at which rows share loads. False if there are none. */
static bool slide(const dia_gpu_product *p, block *b) {
    const int64_t *row = dia_fastest_axis(p, DIA_ROWS)->steps, *term = p->indices[DIA_SUMMED].axes[b->axis].steps;
    if (!row[DIA_A_ADDRESS] || !term[DIA_A_ADDRESS])
        return false;
    b->spacing = dia_max(dia_abs(term[DIA_A_ADDRESS] / row[DIA_A_ADDRESS]), 1);
    int64_t shift = row[DIA_A_ADDRESS] * b->spacing / term[DIA_A_ADDRESS];
    bool slides = dia_abs(shift) < b->terms && b->spacing < dia_fastest_axis(p, DIA_ROWS)->size;
    for (int form = 0; slides && form <= DIA_A_ADDRESS; form++)
        slides = row[form] * b->spacing == term[form] * shift;
    b->shift = slides ? (int)shift : 0;
    return slides;
}

static void try_sizes(const dia_gpu_product *p, block b, const costs *c, block *best, double *least) {
    /* A thread on hardware takes all the columns or one vector, so that its neighbour takes the next. */
    int64_t vectors = dia_column_vectors(p), most_vectors = dia_min(vectors, c->most_vectors);
    most_vectors = p->is_depthwise || (c == &HARDWARE && vectors > most_vectors) ? 1 : most_vectors;
    for (b.rows = 1; b.rows <= dia_min(dia_fastest_axis(p, DIA_ROWS)->size, MOST_ROWS); b.rows++)
        for (b.vectors = 1; b.vectors <= most_vectors && 4 * b.rows * b.vectors <= c->most_sums; b.vectors++)
            for (int shares = 0; shares <= (c != &HARDWARE); shares++) {
                b.shares_columns = shares;
                double cost = cost_of(p, &b, c);
                *best = cost < *least ? b : *best;
                *least = fmin(cost, *least);
            }
}

static block choose_block(const dia_gpu_product *p, const costs *c, bool has_teams) {
    const dia_product_index *terms = &p->indices[DIA_SUMMED];
    block best = {1, 1, 0, 1, 1, 1, .lanes = 1};
    double least = INFINITY;
    for (int axis = terms->rank - 1; axis >= 0; axis--)
        for (int count = 1; count <= MOST_TERMS; count++) {
            block b = {.axis = axis, count, 1, count, .lanes = 1}, team = b;
            if (terms->axes[axis].size % count)
                continue;
            if (axis == terms->rank - 1 && count <= 4)
                try_sizes(p, b, c, &best, &least);
            team.lanes = TEAM;
            if (has_teams && fetches_vectors(p, &b) && terms->axes[axis].size % (count * TEAM) == 0)
                try_sizes(p, team, c, &best, &least);
            if (slide(p, &b))
                try_sizes(p, b, c, &best, &least);
        }
    return best;
}

/* Threads go along the columns, then the strips, the batch and the parts. Those that share columns take a strip each.
 */
static void add_position(dia_shader *s, const dia_gpu_product *p, const block *b, int threads) {
    int last = p->indices[DIA_ROWS].rank - 1;
    int64_t strips = strip_count(p, b);
    const int64_t sizes[] = {dia_ceil_div(dia_column_vectors(p), b->vectors),
                             dia_ceil_div(strips, b->shares_columns ? threads : 1), p->indices[DIA_BATCH].count};
    if (b->shares_columns)
        dia_shader_add(s, "var rest = u32(group);\n");
    else
        dia_shader_add(s, "var rest = u32(group * %d + thread) / %d;\n", threads, b->lanes);
    for (int i = 0; i < DIA_COUNT_OF(sizes); i++)
        dia_shader_add(s, "let size%d = u32(%s); let i%d = i32(rest %% size%d); rest /= size%d;\n", i,
                       dia_shader_int(s, sizes[i]), i, i, i);
    dia_shader_add(s, "let part = i32(rest); let column = %d * i0;\n", 4 * b->vectors);
    if (b->shares_columns)
        dia_shader_add(s, "let strip = i1 * %d + thread; let is_used = strip < %s;\n", threads,
                       dia_shader_int(s, strips));
    else
        dia_shader_add(s, "let strip = i1; let is_used = part < %s;\n", dia_shader_int(s, p->parts));
    /* A spare team has no turns to take, but all lanes must reach the exchange. */
    dia_shader_add(s, b->lanes > 1 ? "let member = lane & %d;\n" : "if (!is_used) { return; } let member = 0;\n",
                   TEAM - 1);
    dia_product_declare_seek(s, p, DIA_BATCH, dia_fastest_axis(p, DIA_BATCH)->size);
    dia_product_declare_seek(s, p, DIA_ROWS, strips_in_line(p, b));
    dia_shader_add(s, "seek_g(i2); seek_m(strip); let spacing = %s;\n",
                   b->spacing > 1 ? dia_shader_int(s, b->spacing) : "1");
    dia_shader_add(s, "let top = m%d + m%d / spacing * spacing * %d; let room = %s - top;\n", last, last, b->rows - 1,
                   dia_shader_int(s, dia_fastest_axis(p, DIA_ROWS)->size));
}

/* The number of the load that serves a row at a term. */
static int load_of(const block *b, int row, int term) {
    return (b->shift > 0 ? row : row + 1 - b->rows) * b->shift + term;
}

/* Declares each load's place at the first turn, and returns the statements that make a0, a1... */
static const char *loading_a(dia_shader *s, const dia_gpu_product *p, const block *b, const int64_t *term,
                             bool are_vectors) {
    int last = p->indices[DIA_ROWS].rank - 1;
    bool has_tail = dia_fastest_axis(p, DIA_ROWS)->size % (b->rows * b->spacing);
    const char *row = dia_product_place(s, p, 1 << DIA_BATCH | 1 << DIA_ROWS), *text = "";
    dia_shader_add(s, "let term_step = vec4i(");
    for (int form = 0; form <= DIA_A_ADDRESS; form++)
        dia_shader_add(s, "%s, ", term[form] ? dia_shader_int(s, term[form]) : "0");
    dia_shader_add(s, ");\n");
    int width = p->is_depthwise && !are_vectors ? 4 : 1;
    for (int e = 0; p->is_depthwise && e < width; e++) {
        const char *step = dia_shader_int(s, dia_fastest_axis(p, DIA_COLUMNS)->steps[DIA_A_ADDRESS]);
        dia_shader_add(s, "let channel%d = vec4i(0, 0, 0, min(column + %d, %s - 1) * %s);\n", e, e,
                       dia_shader_int(s, p->indices[DIA_COLUMNS].count), step);
    }
    for (int i = 0; i < b->rows; i++) {
        dia_shader_add(s, "m%d = top + %d * spacing; let row%d = %s + %d * member * term_step;\n", last, i, i, row,
                       b->terms);
        for (int j = 0; j < (are_vectors && !p->is_depthwise ? 1 : b->terms); j++) {
            /* A row that exists has none before it that does not. */
            if (i && j + b->shift >= 0 && j + b->shift < b->terms)
                continue;
            int load = load_of(b, i, j);
            dia_shader_add(s, "let place%d = row%d + %d * term_step;\n", load, i, j);
            text = dia_shader_format(s, "%slet a%d = %s(", text, load, width > 1 ? "vec4f" : "");
            for (int e = 0; e < width; e++)
                text = dia_shader_format(s, "%s%sfetch(place%d + term%s, limits, %s)", text, e ? ", " : "", load,
                                         p->is_depthwise ? dia_shader_format(s, " + channel%d", e) : "",
                                         has_tail ? dia_shader_format(s, "%d * spacing < room", i) : "true");
            text = dia_shader_format(s, "%s);\n", text);
        }
    }
    return text;
}

static void add_products(dia_shader *s, const block *b, bool is_along_terms) {
    for (int v = 0; v < b->vectors; v++) {
        for (int j = 0; j < b->terms; j++)
            dia_shader_add(s, "let b%d_%d = b(b_term + b_place%d_%d); ", j, v, j, v);
        for (int i = 0; i < b->rows; i++) {
            dia_shader_add(s, "\nc%d_%d = c%d_%d", i, v, i, v);
            for (int j = 0; j < b->terms; j++)
                dia_shader_add(s, " + a%d%s * b%d_%d", load_of(b, i, is_along_terms ? 0 : j),
                               is_along_terms ? dia_shader_format(s, "[%d]", j) : "", j, v);
            dia_shader_add(s, ";");
        }
    }
}

/* `p` counts turns in place of terms, and `term` has the steps within a turn. */
static void add_loop(dia_shader *s, const dia_gpu_product *p, const block *b, const int64_t *term, bool are_vectors) {
    const dia_product_index *turns = &p->indices[DIA_SUMMED];
    dia_product_declare_seek(s, p, DIA_SUMMED, dia_fastest_axis(p, DIA_SUMMED)->size);
    dia_product_declare_factors(s, p, are_vectors);
    const char *loading = loading_a(s, p, b, term, are_vectors);
    const char *step = dia_shader_int(s, term[DIA_B_ADDRESS]);
    for (int v = 0; v < b->vectors; v++) {
        dia_shader_add(s, "let b_place0_%d = b_column(column + %d) + %d * member * %s;\n", v, 4 * v, b->terms, step);
        for (int j = 1; j < b->terms; j++)
            dia_shader_add(s, "let b_place%d_%d = b_place0_%d + %d * %s;\n", j, v, v, j, step);
    }
    dia_product_add_sums(s, b->rows, b->vectors);
    const char *size = dia_shader_int(s, p->part_size / (b->terms * b->lanes));
    dia_shader_add(s, "let first = %s * %s; let end = min(first + %s, %s); seek_k(first);\n",
                   p->parts > 1 || b->lanes > 1 ? "part" : "0", size, size, dia_shader_int(s, turns->count));
    dia_shader_add(s, "for (var turn = first; turn < end; turn++) { let term = %s;\n",
                   dia_product_place(s, p, 1 << DIA_SUMMED));
    dia_shader_add(s, "let b_term = %s;\n%s", dia_product_form(s, p, DIA_B_ADDRESS, 1 << DIA_SUMMED), loading);
    add_products(s, b, are_vectors && !p->is_depthwise);
    dia_shader_add(s, "\nk%d++;\n", turns->rank - 1);
    for (int i = turns->rank - 1; i > 0; i--)
        dia_shader_add(s, "{ let wraps = k%d == %s; k%d = select(k%d, 0, wraps); k%d += i32(wraps); }\n", i,
                       dia_shader_int(s, turns->axes[i].size), i, i, i - 1);
    dia_shader_add(s, "}\n");
}

static void add_exchange(dia_shader *s, const block *b) {
    dia_shader_enable_subgroups(s);
    for (int i = 0; i < b->rows * b->vectors; i++)
        for (int mask = 1; mask < TEAM; mask *= 2)
            dia_shader_add(s, "c%d_%d += subgroupShuffleXor(c%d_%d, %du);\n", i / b->vectors, i % b->vectors,
                           i / b->vectors, i % b->vectors, mask);
}

void dia_lower_direct_product(dia_lowering *lowering, dia_gpu_product *p) {
    const dia_gpu_abilities *abilities = dia_gpu_abilities_of(lowering);
    const costs *c = abilities->is_software ? &SOFTWARE : &HARDWARE;
    bool is_thin = !p->is_depthwise && dia_column_vectors(p) <= c->most_vectors;
    block b = choose_block(p, c, is_thin && abilities->has_subgroups && !abilities->is_software);
    bool are_vectors = fetches_vectors(p, &b);
    double work = dia_product_work(p);
    int turn = b.terms * b.lanes;
    dia_product_split(lowering, p, wanted_parts(p, &b, c), turn);
    dia_product_axis *axis = &p->indices[DIA_SUMMED].axes[b.axis], term = *axis;
    p->indices[DIA_SUMMED].count /= turn;
    axis->size /= turn;
    for (int form = 0; form <= DIA_B_ADDRESS; form++)
        axis->steps[form] *= axis->size > 1 ? turn : 0;
    dia_shader *s = dia_shader_begin(lowering);
    add_position(s, p, &b, c->threads);
    add_loop(s, p, &b, term.steps, are_vectors);
    if (b.lanes > 1)
        add_exchange(s, &b);
    dia_product_add_stores(s, p, b.rows, b.vectors,
                           dia_shader_format(s, "m%d = top + i * spacing;", p->indices[DIA_ROWS].rank - 1),
                           b.lanes > 1 ? "is_used & (member == 0) & (i * spacing < room)" : "i * spacing < room");
    const char *kernel = p->is_depthwise ? "depthwise"
                         : p->has_halves ? "direct product, float16"
                         : b.lanes > 1   ? "direct product, subgroups"
                                         : "direct product";
    dia_shader_end(s, kernel, dia_ceil_div(thread_count(p, &b, c) * p->parts, c->threads), c->threads, work);
}
