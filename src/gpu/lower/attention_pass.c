/* All threads of a workgroup meet the same four others at a time. On hardware they first copy a tile of those into
 * workgroup memory. A software adapter loads them directly, once for all its lanes.
 *
 * Where the last four would pass the end, the last one is repeated, and its copies share its weight. */

#include "gpu/lower/attention_pass.h"

#include "base/integers.h"

#include <math.h>

enum { QUERY = DIA_ATTENTION_QUERY, KEY = DIA_ATTENTION_KEY, VALUE = DIA_ATTENTION_VALUE, TERMS = DIA_ATTENTION_TERMS };
enum { MOST_TILE_ROWS = 16, TILE_VECTORS = 1024, LEAST_PART = 64, LONGEST_PART = 2048, MOST_PARTS = 16, TURNS = 24000 };

typedef struct tuning {
    int threads, wanted_threads;
    int slice, registers; /* vectors that a thread sums, and that it holds in all */
} tuning;

static const tuning HARDWARE = {64, 16384, 24, 40}, SOFTWARE = {8, 64, 32, 64};

typedef struct writer {
    dia_shader *s;
    const dia_gpu_attention *a;
    const dia_gpu_attention_pass *pass;
    int stack;      /* its rank */
    int summed;     /* the view whose rows are summed, or -1 */
    int slice;      /* vectors */
    int spare;      /* registers, in vectors */
    int tile_rows;  /* 0 without tiles */
    unsigned tiled; /* the views that the others index, as bits */
} writer;

double dia_gpu_attention_unit(const dia_attention_form *form) {
    return form->edit_count ? M_LOG2E : 1;
}

const char *dia_gpu_attention_settling(dia_attention_guard guard) {
#define SETTLING(test)                                                                                                 \
    "let drops = " test "; let gain = select(1. / s1, vec4f(1.), drops); let factor = select(gain, vec4f(), drops);\n"
    return guard == DIA_GUARD_NONE     ? "let gain = 1. / s1; let factor = gain;\n"
           : guard == DIA_GUARD_HIDDEN ? SETTLING("s1 == vec4f()")
                                       : SETTLING("(s1 == vec4f()) | is_nan(s1)");
}

static const tuning *tuning_of(const dia_lowering *lowering) {
    return dia_gpu_abilities_of(lowering)->is_software ? &SOFTWARE : &HARDWARE;
}

static int64_t count_on(const dia_gpu_attention *a, int side) {
    return a->scores.shape[a->scores.rank - 2 + side];
}

static int64_t columns_of(const dia_cpu_view *view) {
    return view->tensor.shape[view->tensor.rank - 1];
}

static int vectors_of(const dia_cpu_view *view) {
    return (int)dia_ceil_div(columns_of(view), 4);
}

void dia_gpu_plan_attention_pass(const dia_lowering *lowering, const dia_gpu_attention *a, dia_gpu_attention_pass *pass,
                                 int64_t columns) {
    const tuning *t = tuning_of(lowering);
    int64_t others = count_on(a, !pass->side);
    int64_t threads = dia_tensor_count(&a->scores) / others * dia_ceil_div(columns, 4 * (int64_t)t->slice);
    int64_t size = dia_ceil_div(others, dia_clamp(t->wanted_threads / threads, 1, MOST_PARTS));
    int64_t longest = dia_min(LONGEST_PART, 4 * TURNS / (vectors_of(&a->views[QUERY]) + vectors_of(&a->views[VALUE])));
    pass->part_size = dia_round_up(dia_clamp(size, LEAST_PART, dia_max(longest, LEAST_PART)), MOST_TILE_ROWS);
    pass->parts = dia_ceil_div(others, pass->part_size);
}

static const char *step_of(const writer *w, const dia_cpu_view *view, int axis_from_end) {
    int axis = view->tensor.rank - axis_from_end;
    return axis >= 0 && view->tensor.shape[axis] > 1 ? dia_shader_int(w->s, view->tensor.strides[axis]) : "0";
}

/* The address of the thread's head, and part. */
static const char *start_of(const writer *w, const dia_cpu_view *view) {
    const char *sum = dia_shader_format(w->s, "part * %s", step_of(w, view, w->stack + 3));
    for (int axis = 0; axis < w->stack; axis++)
        if (w->a->scores.shape[axis] > 1)
            sum = dia_shader_format(w->s, "%s + h%d * %s", sum, axis, step_of(w, view, w->stack + 2 - axis));
    return sum;
}

/* Declares `fn mN(row, v)`, the vector v of a row of view N, filled up with zeros. */
static void declare_matrix(const writer *w, int n) {
    dia_shader *s = w->s;
    const dia_cpu_view *view = &w->a->views[n];
    bool is_vector = dia_shader_has_vectors(view, view->tensor.rank - 1);
    dia_shader_read(s, dia_shader_format(s, "x%d", n), view, is_vector ? DIA_AS_VECTORS : DIA_AS_FLOATS);
    dia_shader_add(s, "start%d = %s;\n", n, start_of(w, view));
    dia_shader_declare(s,
                       "var<private> start%d: i32;\nfn m%d(row: i32, v: i32) -> vec4f { let at = start%d + row * %s;\n",
                       n, n, n, step_of(w, view, 2));
    if (is_vector)
        dia_shader_declare(s, "return x%d(at + 4 * v); }\n", n);
    else
        dia_shader_declare(s,
                           "let c = 4 * v + vec4i(0, 1, 2, 3); let last = vec4i(%d); let p = at + min(c, last) * %s;\n"
                           "return select(vec4f(), vec4f(x%d(p.x), x%d(p.y), x%d(p.z), x%d(p.w)), c <= last); }\n",
                           (int)columns_of(view) - 1, step_of(w, view, 1), n, n, n, n);
    if (w->tile_rows && w->tiled >> n & 1)
        dia_shader_declare(s, "var<workgroup> tile%d: array<vec4f, %d>;\n", n, w->tile_rows * vectors_of(view));
}

/* The vector `v` of the row of view N that belongs to one of the four others. */
static const char *other(const writer *w, int n, int lane, const char *v) {
    return w->tile_rows
               ? dia_shader_format(w->s, "tile%d[(near + %d) * %d + %s]", n, lane, vectors_of(&w->a->views[n]), v)
               : dia_shader_format(w->s, "m%d(others[%d], %s)", n, lane, v);
}

/* Gives statements that declare `name`, the four products of rows of two views, the first of which has the queries. */
static const char *products(writer *w, const char *name, int of_queries, int of_keys) {
    dia_shader *s = w->s;
    int own = w->pass->side ? of_keys : of_queries, far = w->pass->side ? of_queries : of_keys;
    int vectors = vectors_of(&w->a->views[own]);
    bool is_held = vectors <= w->spare;
    w->spare -= is_held ? vectors : 0;
    const char *text = dia_shader_format(s, "var %s = vec4f();\n", name);
    for (int i = 0; i < (is_held ? vectors : 1); i++) {
        const char *v = is_held ? dia_shader_format(s, "%d", i) : "v";
        const char *factor = dia_shader_format(s, "own%d_%s", own, v);
        const char *load = dia_shader_format(s, "let %s = m%d(own, %s);", factor, own, v), *dots = "";
        for (int lane = 0; lane < 4; lane++)
            dots = dia_shader_format(s, "%sdot(%s, %s), ", dots, factor, other(w, far, lane, v));
        if (is_held)
            dia_shader_add(s, "%s\n", load);
        text = is_held ? dia_shader_format(s, "%s%s += vec4f(%s);\n", text, name, dots)
                       : dia_shader_format(s, "%sfor (var v = 0; v < %d; v++) { %s %s += vec4f(%s); }\n", text, vectors,
                                           load, name, dots);
    }
    return text;
}

/* Gives statements that declare `name`, the elements of a view that broadcasts to the scores. */
static const char *elements(const writer *w, const char *name, int n) {
    dia_shader *s = w->s;
    const dia_cpu_view *view = &w->a->views[n];
    if (!view->buffer)
        return dia_shader_format(s, "let %s = vec4f();\n", name);
    dia_shader_read(s, dia_shader_format(s, "x%d", n), view, DIA_AS_FLOATS);
    const char *start = start_of(w, view);
    dia_shader_add(s, "let start%d = %s + own * %s;\n", n, start, step_of(w, view, 2 - w->pass->side));
    const char *step = step_of(w, view, 1 + w->pass->side);
    if (*step != '0')
        return dia_shader_format(
            s, "let p%d = start%d + others * %s; let %s = vec4f(x%d(p%d.x), x%d(p%d.y), x%d(p%d.z), x%d(p%d.w));\n", n,
            n, step, name, n, n, n, n, n, n, n, n);
    dia_shader_add(s, "let %s = vec4f(x%d(start%d));\n", name, n, n);
    return "";
}

/* Gives statements that declare `score`. Before edit i it is eI. */
static const char *scoring(writer *w) {
    dia_shader *s = w->s;
    const dia_attention_form *form = &w->a->form;
    const char *text = products(w, "dots", QUERY, KEY);
    text = dia_shader_format(s, "%slet e0 = dots * scale;\n", text);
    for (int i = 0; i < form->edit_count; i++) {
        const char *edit = dia_shader_format(s, "edit%d", i);
        if (form->edits[i] == DIA_EDIT_OVERLAY)
            dia_shader_declare(s, "fn %s(a: vec4f, b: vec4f) -> vec4f { return select(b, a, is_nan(b)); }\n", edit);
        else
            dia_shader_chain(s, edit, &(dia_chain){2, 1, {{(dia_function)form->edits[i], 0, 1}}});
        text = dia_shader_format(s, "%s%slet e%d = %s(e%d, term%d);\n", text,
                                 elements(w, dia_shader_format(s, "term%d", i), TERMS + i), i + 1, edit, i, i);
    }
    text = dia_shader_format(s, "%svar score = e%d;\n", text, form->edit_count);
    int64_t queries = count_on(w->a, DIA_GPU_QUERIES), keys = count_on(w->a, DIA_GPU_KEYS);
    if (form->first <= -queries && form->last >= keys)
        return text;
    const char *first = dia_shader_int(s, dia_clamp(form->first, -queries, keys));
    return dia_shader_format(s,
                             "%slet lag = %s;\n"
                             "score = select(score, score - infinity(), (lag < vec4i(%s)) | (lag > vec4i(%s)));\n",
                             text, w->pass->side ? "own - others" : "others - own", first,
                             dia_shader_int(s, dia_clamp(form->last, -queries, keys)));
}

/* A running softmax, with the peak in s0 and the total in s1. A NaN spoils the total, but not the sums. */
static const char WEIGHING[] =
    "let next = max(s0, vec4f(max(max(score.x, score.y), max(score.z, score.w))));\n"
    "let fading = exponential2((s0 - next) * unit); let weights = exponential2((score - next) * unit) * share;\n"
    "s0 = next; s1 = s1 * fading + weights;\n"
    "let fade = select(fading, vec4f(), is_nan(fading)).x; let c = select(weights, vec4f(), is_nan(weights));\n";

/* The derivative of an edit by the score a, or by the term b, where its result is e. */
static const char *derivative(int64_t edit, bool is_by_term) {
    switch (edit) {
    case DIA_FN_ADD: return "1.";
    case DIA_FN_SUB: return is_by_term ? "-1." : "1.";
    case DIA_FN_MUL: return is_by_term ? "a" : "b";
    case DIA_FN_DIV: return is_by_term ? "-e / b" : "1. / b";
    case DIA_FN_TANH: return is_by_term ? "0." : "1. - e * e";
    case DIA_EDIT_OVERLAY: return is_by_term ? "vec4f(!is_nan(b))" : "vec4f(is_nan(b))";
    default:
        return is_by_term ? "1. - vec4f(a == e) * (1. - .5 * vec4f(b == e))"
                          : "vec4f(a == e) * (1. - .5 * vec4f(b == e))";
    }
}

/* Gives statements that declare `g`, what the four scores give to the gradient, and `c`, that with their shares. */
static const char *going_back(writer *w) {
    dia_shader *s = w->s;
    int input = w->pass->input;
    const char *text = elements(w, "peak", DIA_GPU_PEAKS);
    text = dia_shader_format(s, "%s%svar g = exponential2((score - peak) * unit) * gain;\n", text,
                             elements(w, "gain", DIA_GPU_GAINS));
    if (input != VALUE) {
        text = dia_shader_format(s, "%s%s", text, products(w, "slopes", DIA_GPU_DY, VALUE));
        text = dia_shader_format(s, "%s%sg *= slopes - level;\n", text, elements(w, "level", DIA_GPU_LEVELS));
    }
    for (int i = w->a->form.edit_count - 1; input != VALUE && i >= 0 && TERMS + i >= input; i--)
        text = dia_shader_format(s, "%s{ let a = e%d; let b = term%d; let e = e%d; g *= %s; }\n", text, i, i, i + 1,
                                 derivative(w->a->form.edits[i], TERMS + i == input));
    return dia_shader_format(s, "%slet c = g * share * %s;\n", text,
                             dia_shader_real(s, input < VALUE ? w->a->form.scale : 1));
}

static bool stores_each_score(const writer *w) {
    return w->summed < 0 && columns_of(w->pass->results) > 1;
}

static void add_sums(const writer *w) {
    dia_shader *s = w->s;
    if (stores_each_score(w))
        dia_shader_add(s,
                       "if (is_live) { for (var i = 0; i < 4; i++) { set_y(y_row + others[i] * y_step, g[i]); } }\n");
    else if (w->summed < 0)
        dia_shader_add(s, "sum0 += dot(c, vec4f(1.));\n");
    for (int i = 0; w->summed >= 0 && i < w->slice; i++) {
        dia_shader_add(s, "sum%d = sum%d%s", i, i, w->pass->input < 0 ? " * fade" : "");
        for (int lane = 0; lane < 4; lane++)
            dia_shader_add(s, " + c[%d] * %s", lane, other(w, w->summed, lane, dia_shader_format(s, "v%d", i)));
        dia_shader_add(s, ";\n");
    }
}

static void add_loop(const writer *w, int threads, const char *scores, const char *coefficients) {
    dia_shader *s = w->s;
    if (w->tile_rows)
        dia_shader_add(s, "for (var top = begin; top < end; top += %d) { workgroupBarrier();\n", w->tile_rows);
    for (int n = 0; w->tile_rows && n < DIA_GPU_ATTENTION_VIEWS; n++) {
        int vectors = w->tiled >> n & 1 ? vectors_of(&w->a->views[n]) : 0;
        if (vectors)
            dia_shader_add(
                s, "for (var i = thread; i < %d; i += %d) { tile%d[i] = m%d(min(top + i / %d, last), i %% %d); }\n",
                w->tile_rows * vectors, threads, n, n, vectors, vectors);
    }
    if (w->tile_rows)
        dia_shader_add(s,
                       "workgroupBarrier(); for (var j = top; j < min(top + %d, end); j += 4) { let near = j - top;\n",
                       w->tile_rows);
    else
        dia_shader_add(s, "for (var j = begin; j < end; j += 4) {\n");
    dia_shader_add(s,
                   "let others = min(j + vec4i(0, 1, 2, 3), vec4i(last));\n"
                   "let share = select(vec4f(1.), vec4f(1. / f32(j + 4 - last)), others == vec4i(last));\n%s%s",
                   scores, coefficients);
    add_sums(w);
    dia_shader_add(s, w->tile_rows ? "} }\n" : "}\n");
}

/* Declares `y_row`, `y_step` and `store(row, v, sum)`, which leaves out what lies past the row's end. */
static void declare_result(const writer *w) {
    dia_shader *s = w->s;
    const dia_cpu_view *y = w->pass->results;
    bool is_vector = w->summed >= 0 && dia_shader_has_vectors(y, y->tensor.rank - 1);
    dia_shader_write(s, "y", y, is_vector ? DIA_AS_VECTORS : DIA_AS_FLOATS);
    const char *start = start_of(w, y), *step = step_of(w, y, 1), *columns = dia_shader_int(s, columns_of(y));
    dia_shader_add(s, "let y_row = %s + own * %s; let y_step = %s;\n", start, step_of(w, y, 2), step);
    dia_shader_declare(s, "fn store(row: i32, v: i32, sum: vec4f) { ");
    for (int lane = 0; lane < (is_vector ? 1 : 4); lane++)
        dia_shader_declare(s, "if (4 * v + %d < %s) { set_y(row + (4 * v + %d) * %s, sum%s); }\n", lane, columns, lane,
                           step, is_vector ? "" : dia_shader_format(s, "[%d]", lane));
    dia_shader_declare(s, "}\n");
}

static void add_stores(const writer *w) {
    dia_shader *s = w->s;
    bool settles = w->pass->input < 0 && w->pass->parts == 1;
    dia_shader_add(s, "if (!is_live) { return; }\ns1 = vec4f(dot(s1, vec4f(1.)));\n%s",
                   settles ? dia_gpu_attention_settling(w->a->form.guard) : "");
    for (int i = 0; !stores_each_score(w) && i < w->slice; i++)
        dia_shader_add(s, "store(y_row, slice * %d + %d, sum%d%s);\n", w->slice, i, i, settles ? " * factor" : "");
    for (int i = 1; i < 3; i++) {
        const dia_cpu_view *view = &w->pass->results[i];
        if (!view->buffer)
            continue;
        dia_shader_write(s, i == 1 ? "y1" : "y2", view, DIA_AS_FLOATS);
        const char *start = start_of(w, view);
        dia_shader_add(s, "if (slice == 0) { set_y%d(%s + own * %s, %s.x); }\n", i, start, step_of(w, view, 2),
                       i == 1    ? "s0"
                       : settles ? "gain"
                                 : "s1");
    }
}

/* Workgroups go along the slices, then the rows that they own, the parts and the heads. Gives their count. */
static int64_t add_place(const writer *w, int threads, int64_t slices) {
    dia_shader *s = w->s;
    int64_t owners = count_on(w->a, w->pass->side), groups = 1;
    const int64_t sizes[] = {slices, dia_ceil_div(owners, threads), w->pass->parts};
    static const char NAMES[][6] = {"slice", "strip", "part"};
    dia_shader_add(s, "var rest = group;\n");
    for (int i = 0; i < 3 + w->stack; i++) {
        int64_t size = i < 3 ? sizes[i] : w->a->scores.shape[w->stack + 2 - i];
        const char *name = i < 3 ? NAMES[i] : dia_shader_format(s, "h%d", w->stack + 2 - i);
        const char *divisor = !i && size == 1 ? "1" : dia_shader_int(s, size);
        dia_shader_add(s, "let %s = rest %% %s; rest /= %s;\n", name, divisor, divisor);
        groups *= size;
    }
    const char *count = dia_shader_int(s, owners), *size = dia_shader_int(s, w->pass->part_size);
    dia_shader_add(s,
                   "let own = min(strip * %d + thread, %s - 1); let is_live = own == strip * %d + thread;\n"
                   "let last = %s; let begin = part * %s; let end = min(begin + %s, last + 1);\n",
                   threads, count, threads, dia_shader_int(s, count_on(w->a, !w->pass->side) - 1), size, size);
    return groups;
}

static void choose_tiles(writer *w, const dia_lowering *lowering) {
    int vectors = 0;
    w->tiled = w->pass->side ? 1U << QUERY | 1U << DIA_GPU_DY : 1U << KEY | 1U << VALUE;
    for (int n = 0; n < DIA_GPU_ATTENTION_VIEWS; n++)
        vectors += w->tiled >> n & 1 ? vectors_of(&w->a->views[n]) : 0;
    if (!dia_gpu_abilities_of(lowering)->is_software)
        w->tile_rows = (int)dia_min(TILE_VECTORS / dia_max(vectors, 1), MOST_TILE_ROWS) & ~3;
}

void dia_gpu_add_attention_pass(dia_lowering *lowering, const dia_gpu_attention *a,
                                const dia_gpu_attention_pass *pass) {
    static const int SUMMED[] = {VALUE, KEY, QUERY, DIA_GPU_DY};
    const tuning *t = tuning_of(lowering);
    dia_shader *s = dia_shader_begin(lowering);
    int input = pass->input;
    writer w = {s, a, pass, a->scores.rank - 2, input < TERMS ? SUMMED[input + 1] : -1};
    int vectors = w.summed < 0 ? 1 : vectors_of(pass->results), slices = (int)dia_ceil_div(vectors, t->slice);
    w.slice = (int)dia_ceil_div(vectors, slices);
    w.spare = t->registers - w.slice;
    choose_tiles(&w, lowering);
    int64_t groups = add_place(&w, t->threads, slices);
    dia_shader_define_selections(s);
    for (int n = QUERY; n <= DIA_GPU_DY; n++)
        if (n < VALUE || (n == VALUE && input != VALUE) || (n == DIA_GPU_DY && input >= 0))
            declare_matrix(&w, n);
    declare_result(&w);
    double unit = dia_gpu_attention_unit(&a->form);
    const char *scale = dia_shader_real(s, a->form.scale * M_LOG2E / unit);
    dia_shader_add(s, "let scale = %s; let unit = %s; var s0 = vec4f(-3.4028234e38); var s1 = vec4f();\n", scale,
                   dia_shader_real(s, unit));
    for (int i = 0; i < w.slice; i++)
        dia_shader_add(s, "var sum%d = vec4f(); let v%d = min(slice * %d + %d, %d);\n", i, i, w.slice, i, vectors - 1);
    const char *scores = scoring(&w);
    add_loop(&w, t->threads, scores, input < 0 ? WEIGHING : going_back(&w));
    add_stores(&w);
    double each = 8.0 * (vectors_of(&a->views[QUERY]) + (input < 0 ? 0 : vectors_of(&a->views[VALUE])) + w.slice + 4);
    dia_shader_end(s, input < 0 ? "running softmax" : "recomputed scores", groups, t->threads,
                   (double)dia_tensor_count(&a->scores) * slices * each);
}
