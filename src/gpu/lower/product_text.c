/* The pieces of WGSL that all products have. */

#include "gpu/lower/product_parts.h"

static const char LETTERS[DIA_PRODUCT_ROLES] = {'g', 'm', 'n', 'k'};

enum { OF_Y = 1 << DIA_BATCH | 1 << DIA_ROWS | 1 << DIA_COLUMNS };

/* Whether a role's positions come in fours, which lie all within the limits or all outside. */
static bool has_fours(const dia_gpu_product *p, dia_product_role role, int coordinates) {
    const dia_product_axis *axis = dia_fastest_axis(p, role);
    bool has = axis->size % 4 == 0;
    for (int form = coordinates; coordinates >= 0 && form < coordinates + 3; form++)
        has &= !p->limits[form] || !axis->steps[form];
    return has;
}

bool dia_product_has_vectors(const dia_gpu_product *p, int form, dia_product_role role) {
    const dia_product_axis *fastest = dia_fastest_axis(p, role);
    const dia_cpu_view *view = form == DIA_A_ADDRESS   ? &p->a
                               : form == DIA_B_ADDRESS ? &p->b
                                                       : &p->operands[form - DIA_Y_ADDRESS];
    bool has = has_fours(p, role, form == DIA_A_ADDRESS ? DIA_A_COORDINATES : -1) && fastest->steps[form] == 1 &&
               view->offset % 4 == 0 && p->starts[form] % 4 == 0;
    for (const dia_product_index *index = p->indices; index < p->indices + DIA_PRODUCT_ROLES; index++)
        for (const dia_product_axis *axis = index->axes; axis < index->axes + index->rank; axis++)
            has &= axis == fastest || axis->steps[form] % 4 == 0;
    return has;
}

void dia_product_declare_seek(dia_shader *s, const dia_gpu_product *p, dia_product_role role, int64_t fastest_size) {
    const dia_product_index *index = &p->indices[role];
    char letter = LETTERS[role];
    for (int i = 0; i < index->rank; i++)
        dia_shader_declare(s, "var<private> %c%d: i32; ", letter, i);
    dia_shader_declare(s, "\nfn seek_%c(index: i32) { var rest = u32(index);\n", letter);
    for (int i = index->rank - 1; i > 0; i--)
        dia_shader_declare(s, "{ let size = u32(%s); let q = rest / size; %c%d = i32(rest - q * size); rest = q; }\n",
                           dia_shader_int(s, i == index->rank - 1 ? fastest_size : index->axes[i].size), letter, i);
    dia_shader_declare(s, "%c0 = i32(rest); }\n", letter);
}

const char *dia_product_form(dia_shader *s, const dia_gpu_product *p, int form, unsigned roles) {
    if (form < DIA_A_ADDRESS && !p->limits[form])
        return "0";
    const char *sum = roles & 1 << DIA_BATCH && p->starts[form] ? dia_shader_int(s, p->starts[form]) : "0";
    for (int role = 0; role < DIA_PRODUCT_ROLES; role++)
        for (int i = 0; roles >> role & 1 && i < p->indices[role].rank; i++) {
            int64_t step = p->indices[role].axes[i].steps[form];
            if (step)
                sum = dia_shader_format(s, "%s + %c%d * %s", sum, LETTERS[role], i,
                                        step == 1 ? "1" : dia_shader_int(s, step));
        }
    return sum;
}

const char *dia_product_place(dia_shader *s, const dia_gpu_product *p, unsigned roles) {
    const char *list = "";
    for (int form = 0; form <= DIA_A_ADDRESS; form++)
        list = dia_shader_format(s, "%s%s, ", list, dia_product_form(s, p, form, roles));
    return dia_shader_format(s, "vec4i(%s)", list);
}

void dia_product_declare_factors(dia_shader *s, const dia_gpu_product *p, bool fetches_vectors) {
    const char *type = fetches_vectors ? "vec4f" : "f32";
    dia_shader_read(s, "a", &p->a, fetches_vectors ? DIA_AS_VECTORS : DIA_AS_FLOATS);
    dia_shader_declare(s, "fn fetch(place: vec4i, limits: vec3u, is_wanted: bool) -> %s { let is_in = is_wanted", type);
    dia_shader_add(s, "let limits = vec3u(vec3i(");
    for (int i = 0; i < 3; i++) {
        if (p->limits[i])
            dia_shader_declare(s, " & (u32(place[%d]) < limits[%d])", i, i);
        dia_shader_add(s, "%s, ", p->limits[i] ? dia_shader_int(s, p->limits[i]) : "0");
    }
    dia_shader_add(s, "));\n");
    dia_shader_declare(s, ";\nreturn select(%s(), a(select(0, place.w, is_in)), is_in); }\n", type);
    const char *start = dia_product_form(s, p, DIA_B_ADDRESS, 1 << DIA_BATCH);
    const char *last = dia_shader_int(s, 4 * dia_column_vectors(p) - 4);
    dia_shader_declare(
        s, "fn b_column(column: i32) -> i32 { let n = min(column, %s); return %s + n / %d * %s + (n & %d); }\n", last,
        start, DIA_PRODUCT_PANEL, dia_shader_int(s, p->panel_step), DIA_PRODUCT_PANEL - 1);
    dia_shader_read(s, p->has_halves ? "pair" : "b", &p->b, p->has_halves ? DIA_AS_INTEGERS : DIA_AS_VECTORS);
    if (p->has_halves)
        dia_shader_declare(s, "fn b(i: i32) -> vec4f { let at = (i >> 1) + 2;\n"
                              "return vec4f(unpack2x16float(u32(pair(at))), unpack2x16float(u32(pair(at + 1)))); }\n");
}

/* Statements that apply the chain to `v`, and store four columns of it or the first. */
static const char *finishing(dia_shader *s, const dia_gpu_product *p, bool is_wide) {
    const char *text = "if (true", *arguments = "v";
    for (int form = DIA_Y_COORDINATES; form < DIA_Y_ADDRESS; form++)
        if (p->limits[form]) {
            const char *coordinate = dia_product_form(s, p, form, OF_Y);
            text =
                dia_shader_format(s, "%s & (u32(%s) < u32(%s))", text, coordinate, dia_shader_int(s, p->limits[form]));
        }
    text = dia_shader_format(s, "%s) {\n", text);
    const char *store = NULL;
    for (int i = 0; i < p->chain->operand_count; i++) {
        int form = DIA_Y_ADDRESS + i;
        bool is_vector = is_wide && dia_product_has_vectors(p, form, DIA_COLUMNS);
        int64_t step = is_wide && !is_vector ? dia_fastest_axis(p, DIA_COLUMNS)->steps[form] : 0;
        const char *name = i ? dia_shader_format(s, "x%d", i) : "y";
        const char *use = i           ? dia_shader_format(s, "%s(at%d)", name, i)
                          : is_vector ? "set_y(at0, r);"
                                      : "set_y(at0, r.x);";
        (i ? dia_shader_read : dia_shader_write)(s, name, &p->operands[i], is_vector ? DIA_AS_VECTORS : DIA_AS_FLOATS);
        text = dia_shader_format(s, "%slet at%d = %s;\n", text, i, dia_product_form(s, p, form, OF_Y));
        const char *gap = step ? dia_shader_int(s, step) : NULL;
        for (int e = 1; gap && e < 4; e++)
            use = i ? dia_shader_format(s, "%s, %s(at%d + %d * %s)", use, name, i, e, gap)
                    : dia_shader_format(s, "%s set_y(at0 + %d * %s, r[%d]);", use, e, gap, e);
        if (i)
            arguments = dia_shader_format(s, "%s, vec4f(%s)", arguments, use);
        else
            store = use;
    }
    dia_shader_chain(s, "chain", p->chain);
    return dia_shader_format(s, "%slet r = chain(%s); %s }", text, arguments, store);
}

void dia_product_declare_store(dia_shader *s, const dia_gpu_product *p) {
    const char *count = dia_shader_int(s, p->indices[DIA_COLUMNS].count), *body;
    dia_product_declare_seek(s, p, DIA_COLUMNS, dia_fastest_axis(p, DIA_COLUMNS)->size);
    if (p->parts > 1) {
        dia_shader_write(s, "sums", &p->sums, DIA_AS_VECTORS);
        dia_shader_declare(s, "var<private> sums_start: i32;\n");
        dia_shader_add(s, "sums_start = part * %s;\n", dia_shader_int(s, p->sums.tensor.shape[1]));
        body = dia_shader_format(s, "if (column < %s) { set_sums(sums_start + %s + column, v); }", count,
                                 dia_product_form(s, p, DIA_SUMS_ADDRESS, 1 << DIA_BATCH | 1 << DIA_ROWS));
    } else if (has_fours(p, DIA_COLUMNS, DIA_Y_COORDINATES)) {
        body = dia_shader_format(s, "if (column < %s) { seek_n(column); %s }", count, finishing(s, p, true));
    } else {
        body = dia_shader_format(s, "for (var n = column; n < min(column + 4, %s); n++) { seek_n(n); %s v = v.yzwx; }",
                                 count, finishing(s, p, false));
    }
    dia_shader_declare(s, "fn store(column: i32, sum: vec4f) { var v = sum%s;\n%s }\n",
                       p->has_halves ? " * bitcast<f32>(pair(0))" : "", body);
}

void dia_product_add_sums(dia_shader *s, int rows, int vectors) {
    for (int i = 0; i < rows * vectors; i++)
        dia_shader_add(s, "var c%d_%d = vec4f(); ", i / vectors, i % vectors);
}

/* The sums move up a place at each turn, so that the chain is compiled once, and no array has a variable index. */
void dia_product_add_stores(dia_shader *s, const dia_gpu_product *p, int rows, int vectors, const char *seek,
                            const char *exists) {
    dia_product_declare_store(s, p);
    dia_shader_add(s, "for (var i = 0; i < %d; i++) { %s\n", rows, seek);
    if (vectors > 1)
        dia_shader_add(s, "for (var j = 0; j < %d; j++) { ", vectors);
    dia_shader_add(s, "if (%s) { store(column%s, c0_0); }\n", exists, vectors > 1 ? " + 4 * j" : "");
    for (int j = 1; j < vectors; j++)
        dia_shader_add(s, "c0_%d = c0_%d; %s", j - 1, j, j == vectors - 1 ? "}\n" : "");
    for (int i = vectors; i < rows * vectors; i++)
        dia_shader_add(s, "c%d_%d = c%d_%d; ", i / vectors - 1, i % vectors, i / vectors, i % vectors);
    dia_shader_add(s, "}");
}

double dia_product_work(const dia_gpu_product *p) {
    return (double)(p->indices[DIA_BATCH].count * p->indices[DIA_ROWS].count * 4 * dia_column_vectors(p)) *
           (2 * (double)p->indices[DIA_SUMMED].count + 8 + 4 * p->chain->link_count);
}
