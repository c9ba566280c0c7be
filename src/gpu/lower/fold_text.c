/* One step of a fold. A thread holds its row in r0, r1... and its position in k0, k1... */

#include "gpu/lower/fold_parts.h"

#include <ctype.h>
#include <string.h>

/* The compiler cannot know that the word is zero. */
static const char ROUNDED[] =
    "var<private> no_bits: i32;\n"
    "fn rounded(a: vec4f) -> vec4f { return bitcast<vec4f>(bitcast<vec4i>(a) ^ vec4i(no_bits)); }\n";

typedef struct writer {
    dia_shader *s;
    const dia_gpu_fold *fold;
    const dia_gpu_fold_plan *plan;
    const char *loads;     /* of the operands that vary along a row */
    const char *stores[2]; /* of the row results, and of the results */
} writer;

static const char *text_or_none(const char *text) {
    return text ? text : "";
}

static bool is_in_word(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static bool mentions(const char *text, const char *name) {
    for (const char *at = text; (at = strstr(at, name)); at++)
        if ((at == text || !(is_in_word(at[-1]) || at[-1] == '.')) && !is_in_word(at[strlen(name)]))
            return true;
    return false;
}

/* `sum` and the part of an operand's address that an index gives. */
static const char *add_index(dia_shader *s, const char *sum, const dia_gpu_fold_index *index, char letter,
                             int operand) {
    for (int axis = 0; axis < index->rank; axis++) {
        int64_t step = index->steps[axis][operand] * (axis == index->rank - 1 ? index->width : 1);
        if (step)
            sum = dia_shader_format(s, "%s + %c%d * %s", sum, letter, axis, dia_shader_int(s, step));
    }
    return sum;
}

/* From one lane to the next. */
static int64_t lane_step(const dia_gpu_fold_plan *p, int operand) {
    const dia_gpu_fold_index *index = p->rows.width > 1 ? &p->rows : &p->positions;
    return index->width > 1 ? index->steps[index->rank - 1][operand] : 0;
}

static bool has_vectors(const writer *w, int operand) {
    const dia_gpu_fold_operand *o = &w->fold->operands[operand];
    int64_t starts = o->view.offset | o->part_step;
    for (int i = 0; i < 2; i++) {
        const dia_gpu_fold_index *index = i ? &w->plan->positions : &w->plan->rows;
        for (int axis = 0; axis < index->rank - (index->width > 1); axis++)
            starts |= index->steps[axis][operand];
    }
    return o->view.tensor.dtype == DIA_F32 && lane_step(w->plan, operand) == 1 && starts % 4 == 0;
}

/* A load that is the same all along a row is made at once. `value` is what a result stores. */
static void add_operand(writer *w, int operand, const char *value) {
    dia_shader *s = w->s;
    const dia_gpu_fold_operand *o = &w->fold->operands[operand];
    bool is_vector = has_vectors(w, operand), is_read = o->role == DIA_GPU_READ;
    const char *function = dia_shader_format(s, "of_%s", o->name), *row = dia_shader_format(s, "row_%s", o->name);
    (is_read ? dia_shader_read : dia_shader_write)(s, function, &o->view,
                                                   o->is_remainder ? DIA_AS_REMAINDERS
                                                   : is_vector     ? DIA_AS_VECTORS
                                                                   : DIA_AS_FLOATS);
    const char *start = o->part_step ? dia_shader_format(s, "part * %s", dia_shader_int(s, o->part_step)) : "0";
    dia_shader_add(s, "let %s = %s;\n", row, add_index(s, start, &w->plan->rows, 'r', operand));
    const char *first = add_index(s, row, &w->plan->positions, 'k', operand), *text = "";
    const char *step =
        !is_vector && lane_step(w->plan, operand) ? dia_shader_int(s, lane_step(w->plan, operand)) : NULL;
    for (int lane = 0; lane < (step ? 4 : 1); lane++) {
        const char *at = lane ? dia_shader_format(s, "%s + %d * %s", first, lane, step) : first;
        text = is_read     ? dia_shader_format(s, "%s%s(%s), ", text, function, at)
               : is_vector ? dia_shader_format(s, "set_%s(%s, v);", function, at)
                           : dia_shader_format(s, "%sset_%s(%s, v[%d]); ", text, function, at, lane);
    }
    const char **stores = &w->stores[o->role == DIA_GPU_RESULT];
    if (!is_read)
        *stores = dia_shader_format(s, "%s{ let v = %s; %s }\n", *stores, value, text);
    else if (first == row)
        dia_shader_add(s, "let %s = vec4f(%s);\n", o->name, text);
    else
        w->loads = dia_shader_format(s, "%slet %s = vec4f(%s);\n", w->loads, o->name, text);
}

/* A step binds only what its statements name. */
static void add_operands(writer *w) {
    dia_shader *s = w->s;
    const dia_gpu_fold *f = w->fold;
    const char *fused = "y";
    if (f->map && f->chain.link_count) {
        for (int i = 1; i < f->chain.operand_count; i++)
            fused = dia_shader_format(s, "%s, x%d", fused, i);
        fused = dia_shader_format(s, "chain(%s)", fused);
        dia_shader_chain(s, "chain", &f->chain);
    }
    const char *all =
        dia_shader_format(s, "%s %s %s %s %s %s", text_or_none(f->prepare), text_or_none(f->terms),
                          f->summary ? f->summary->merge : "", text_or_none(f->settle), text_or_none(f->map), fused);
    for (int i = 0; i < f->operand_count; i++) {
        const dia_gpu_fold_operand *o = &f->operands[i];
        bool is_wanted = o->role == DIA_GPU_READ ? mentions(all, o->name) : o->role == DIA_GPU_ROW_RESULT || f->map;
        if (is_wanted && o->view.buffer)
            add_operand(w, i, o->role == DIA_GPU_RESULT && !strcmp(o->name, "y") ? fused : o->name);
        else if (is_wanted && o->is_integer)
            dia_shader_add(s, "let %s = %s;\n", o->name, dia_shader_int(s, (int64_t)o->number));
        else if (is_wanted && o->role == DIA_GPU_READ)
            dia_shader_add(s, "let %s = vec4f(%s);\n", o->name, dia_shader_real(s, o->number));
    }
}

/* Takes an index's positions off `rest`, which must then be needed no more unless it `goes_on`. */
static void add_digits(dia_shader *s, const dia_gpu_fold_index *index, char letter, bool goes_on) {
    for (int axis = index->rank - 1; axis >= 0; axis--)
        if (axis || goes_on)
            dia_shader_add(s, "var %c%d = rest; { let size = %s; rest /= size; %c%d -= rest * size; }\n", letter, axis,
                           dia_shader_int(s, index->sizes[axis]), letter, axis);
        else
            dia_shader_add(s, "var %c0 = rest;\n", letter);
}

/* Teams past the last item repeat it, as all threads must reach the barriers. Members lie `gap` threads apart. */
static void add_place(dia_shader *s, const dia_gpu_fold_plan *p) {
    if (p->team > 1) {
        const char *team = dia_shader_int(s, p->team);
        dia_shader_add(s,
                       "let team = %s; let gap = %s; let member = thread / gap %% team;\n"
                       "let item = group * (%d / team) + thread / (gap * team) * gap + thread %% gap;\n",
                       team, dia_shader_int(s, p->is_along ? 1 : p->threads / p->team), p->threads);
    } else {
        dia_shader_add(s, "let team = 1; let member = 0; let item = group * %d + thread;\n", p->threads);
    }
    dia_shader_add(s, "no_bits = u[0].x >> 31; let items = %s; var rest = min(item, items - 1);\n",
                   dia_shader_int(s, p->rows.count * p->parts));
    add_digits(s, &p->rows, 'r', p->parts > 1);
    const char *size = dia_shader_int(s, p->part_size);
    dia_shader_add(s, "let part = %s; let begin = part * %s + member; let end = min((part + 1) * %s, %s);\n",
                   p->parts > 1 ? "rest" : "0", size, size, dia_shader_int(s, p->positions.count));
}

/* The position moves on by adding the team's size digit by digit, which needs no division. */
static void add_loop(const writer *w, const char *body, const char *then) {
    dia_shader *s = w->s;
    const dia_gpu_fold_index *index = &w->plan->positions;
    dia_shader_add(s, "{ rest = begin;\n");
    add_digits(s, index, 'k', false);
    dia_shader_add(s,
                   "for (var turn = begin; turn < end; turn += team) { let position = %s;\n%s%s\n%s\nvar carry = 0;\n",
                   index->width > 1 ? "vec4f(4 * turn + vec4i(0, 1, 2, 3))" : "vec4f(f32(turn))", w->loads, body, then);
    int64_t stride = w->plan->team;
    for (int axis = index->rank - 1; axis > 0; stride /= index->sizes[axis--]) {
        const char *digit = dia_shader_int(s, stride % index->sizes[axis]),
                   *size = dia_shader_int(s, index->sizes[axis]);
        dia_shader_add(s, "k%d += %s + carry; carry = i32(k%d >= %s); k%d -= carry * %s;\n", axis, digit, axis, size,
                       axis, size);
    }
    dia_shader_add(s, "k0 += %s + carry; } }\n", index->rank > 1 ? dia_shader_int(s, stride) : "team");
}

/* Adds `pattern` for each variable of the summary, whose number replaces each #. */
static void add_for_each(const writer *w, const char *pattern) {
    for (int i = 0; i < w->fold->summary->size; i++)
        for (const char *c = pattern; *c; c++)
            dia_shader_add(w->s, "%c", *c == '#' ? '0' + i : *c);
}

/* At each level of a tree, the upper half of the members hand their summaries to the lower. */
static void add_team_merge(const writer *w) {
    dia_shader *s = w->s;
    dia_shader_declare(s, "var<workgroup> board: array<array<vec4f, %d>, %d>;\n", w->plan->threads,
                       w->fold->summary->size);
    dia_shader_add(s, "for (var reach = team / 2; reach > 0; reach /= 2) { if (member / reach == 1) { ");
    add_for_each(w, "board[#][thread] = s#; ");
    dia_shader_add(s, "}\nworkgroupBarrier(); if (member < reach) { ");
    add_for_each(w, "let t# = board[#][thread + reach * gap]; ");
    dia_shader_add(s, "%s } }\n", w->fold->summary->merge);
    if (!w->fold->map)
        return;
    dia_shader_add(s, "if (member == 0) { ");
    add_for_each(w, "board[#][thread] = s#; ");
    dia_shader_add(s, "}\nworkgroupBarrier(); ");
    add_for_each(w, "s# = board[#][thread - member * gap]; ");
}

static void add_summary(const writer *w) {
    const dia_gpu_summary *summary = w->fold->summary;
    add_for_each(w, "var s# = vec4f(); ");
    dia_shader_add(w->s, "%s\n", summary->start);
    add_loop(w, text_or_none(w->fold->terms), summary->merge);
    for (int level = 0; w->plan->positions.width > 1 && level < 2; level++) {
        dia_shader_add(w->s, "{ ");
        add_for_each(w, level ? "let t# = s#.yxwz; " : "let t# = s#.zwxy; ");
        dia_shader_add(w->s, "%s }\n", summary->merge);
    }
    if (w->plan->rows.width == 1)
        add_for_each(w, "s# = s#.xxxx; ");
    if (w->plan->team > 1)
        add_team_merge(w);
}

void dia_gpu_add_fold_step(dia_lowering *lowering, const dia_gpu_fold *fold, const dia_gpu_fold_plan *plan) {
    dia_shader *s = dia_shader_begin(lowering);
    writer w = {s, fold, plan, "", {"", ""}};
    dia_shader_define_selections(s);
    dia_shader_define(s, ROUNDED);
    add_place(s, plan);
    add_operands(&w);
    dia_shader_add(s, "%s\n", text_or_none(fold->prepare));
    if (fold->summary)
        add_summary(&w);
    dia_shader_add(s, "if (item >= items) { return; }\n%s\nif (member == 0) { %s}\n", text_or_none(fold->settle),
                   w.stores[0]);
    if (fold->map)
        add_loop(&w, fold->map, w.stores[1]);
    dia_shader_end(s, fold->kernel, dia_ceil_div(plan->rows.count * plan->parts * plan->team, plan->threads),
                   plan->threads, (double)dia_tensor_count(&fold->like) * (32 + 4 * fold->chain.link_count));
}
