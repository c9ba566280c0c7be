#include "gpu/lower/product_parts.h"

enum {
    THREADS = 64,
    /* Parts keep a sum accurate and a workgroup brief. They are shorter while their sums take little memory. */
    LONGEST_PART = 8192,
    SHORT_PART = 2048,
    FEW_SUMS = 1 << 20,
    MOST_WANTED_PARTS = 256,
    /* With so few, the threads of a tile would have little to share. */
    FEW_ROWS = 12,
    FEW_COLUMNS = 8,
    /* Less work takes microseconds either way, and the plainer shader compiles in a tenth of the time. */
    LITTLE_WORK = 1 << 22
};

int64_t *dia_product_add_axis(dia_gpu_product *product, dia_product_role role, int64_t size, int axis) {
    dia_product_index *index = &product->indices[role];
    dia_product_axis *added = &index->axes[index->rank++];
    *added = (dia_product_axis){size};
    for (int i = 0; axis >= 0 && i < product->chain->operand_count; i++)
        added->steps[DIA_Y_ADDRESS + i] = product->operands[i].tensor.strides[axis];
    return added->steps;
}

int64_t dia_product_make_dense(dia_gpu_product *product, dia_product_role role, int form, int64_t step) {
    dia_product_index *index = &product->indices[role];
    for (int i = index->rank - 1; i >= 0; i--) {
        index->axes[i].steps[form] = index->axes[i].size > 1 ? step : 0;
        step = dia_saturating_mul(step, index->axes[i].size);
    }
    return step;
}

/* Drops axes of one position, though an index keeps one axis, and joins neighbours that step evenly in every form. */
static void simplify(dia_product_index *index, bool joins) {
    int rank = 0;
    index->count = 1;
    for (int i = 0; i < index->rank; i++) {
        dia_product_axis axis = index->axes[i];
        if (axis.size == 1)
            continue;
        index->count = dia_saturating_mul(index->count, axis.size);
        bool is_even = joins && rank;
        for (int form = 0; is_even && form < DIA_PRODUCT_FORMS; form++)
            is_even = index->axes[rank - 1].steps[form] == axis.steps[form] * axis.size;
        if (is_even)
            axis.size *= index->axes[--rank].size;
        index->axes[rank++] = axis;
    }
    if (!rank)
        index->axes[rank++] = (dia_product_axis){1};
    index->rank = rank;
}

/* Drops a limit that is never passed. The coordinate goes too, so that axes can join, unless rows and terms both move
 * it: neighbouring rows then share their loads. False if it does not fit a shader's integers. */
static bool drop_idle_limit(dia_gpu_product *p, int form) {
    int64_t ends[2] = {p->starts[form], p->starts[form]};
    unsigned roles = 0;
    for (int role = 0; role < DIA_PRODUCT_ROLES; role++)
        for (int i = 0; i < p->indices[role].rank; i++) {
            const dia_product_axis *axis = &p->indices[role].axes[i];
            ends[axis->steps[form] > 0] += axis->steps[form] * (axis->size - 1);
            roles |= (unsigned)(axis->steps[form] != 0) << role;
        }
    if (ends[0] >= 0 && ends[1] < p->limits[form])
        p->limits[form] = 0;
    for (int role = 0; !p->limits[form] && roles != (1 << DIA_ROWS | 1 << DIA_SUMMED) && role < DIA_PRODUCT_ROLES;
         role++)
        for (int i = 0; i < p->indices[role].rank; i++)
            p->indices[role].axes[i].steps[form] = 0;
    return ends[0] > INT32_MIN && ends[1] < INT32_MAX;
}

static int64_t output_vectors(const dia_gpu_product *p) {
    return dia_saturating_mul(dia_saturating_mul(p->indices[DIA_BATCH].count, p->indices[DIA_ROWS].count),
                              dia_column_vectors(p));
}

void dia_product_split(dia_lowering *lowering, dia_gpu_product *p, int64_t wanted, int64_t grain) {
    int64_t terms = p->indices[DIA_SUMMED].count, vectors = output_vectors(p);
    int64_t parts = dia_max(dia_min(wanted, MOST_WANTED_PARTS), dia_ceil_div(terms, LONGEST_PART));
    if (terms > LONGEST_PART)
        parts = dia_max(parts, dia_min(dia_min(terms / SHORT_PART, LONGEST_PART), FEW_SUMS / vectors));
    p->part_size = dia_round_up(dia_ceil_div(terms, parts), grain);
    p->parts = dia_ceil_div(terms, p->part_size);
    if (p->parts == 1)
        return;
    p->sums = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_F32, 2, {p->parts, 4 * vectors}}, NULL);
    int64_t step = dia_product_make_dense(p, DIA_ROWS, DIA_SUMS_ADDRESS, 4 * dia_column_vectors(p));
    dia_product_make_dense(p, DIA_BATCH, DIA_SUMS_ADDRESS, step);
}

static void add_parts(dia_lowering *lowering, dia_gpu_product *p) {
    int64_t parts = p->parts, vectors = output_vectors(p);
    p->parts = 1;
    p->has_halves = false;
    dia_shader *s = dia_shader_begin(lowering);
    for (dia_product_role role = DIA_BATCH; role <= DIA_ROWS; role++)
        dia_product_declare_seek(s, p, role, dia_fastest_axis(p, role)->size);
    dia_shader_read(s, "sums", &p->sums, DIA_AS_VECTORS);
    dia_product_declare_store(s, p);
    const char *count = dia_shader_int(s, vectors), *parts_text = dia_shader_int(s, parts),
               *width = dia_shader_int(s, dia_column_vectors(p)),
               *height = dia_shader_int(s, p->indices[DIA_ROWS].count);
    dia_shader_add(s,
                   "let item = group * %d + thread; let count = %s; if (item >= count) { return; }\n"
                   "var sum = vec4f(); for (var i = 0; i < %s; i++) { sum += sums(4 * (i * count + item)); }\n"
                   "let width = %s; let height = %s; let row = item / width; let batch = row / height;\n"
                   "seek_g(batch); seek_m(row - batch * height); store(4 * (item - row * width), sum);",
                   THREADS, count, parts_text, width, height);
    dia_shader_end(s, "add parts", dia_ceil_div(vectors, THREADS), THREADS, 16 * (double)vectors * (double)parts);
}

void dia_gpu_lower_product(dia_lowering *lowering, dia_gpu_product *p) {
    bool fits = true;
    for (int role = 0; role < DIA_PRODUCT_ROLES; role++) {
        simplify(&p->indices[role], false);
        fits &= p->indices[role].count < INT32_MAX / 4;
    }
    for (int i = 0; fits && i < 3; i++)
        fits = drop_idle_limit(p, DIA_A_COORDINATES + i) && drop_idle_limit(p, DIA_Y_COORDINATES + i);
    if (!fits || output_vectors(p) > INT32_MAX / 4) {
        dia_gpu_refuse(lowering, "it has a tensor too large for shaders");
        return;
    }
    if (!dia_shader_takes_chain(p->operands, p->chain, p->operands)) {
        dia_gpu_refuse(lowering, DIA_GPU_ONLY_FLOATS);
        return;
    }
    dia_product_pack(lowering, p);
    for (int role = 0; role < DIA_PRODUCT_ROLES; role++)
        simplify(&p->indices[role], true);
    if (dia_gpu_abilities_of(lowering)->is_software || p->is_depthwise || p->indices[DIA_ROWS].count <= FEW_ROWS ||
        p->indices[DIA_COLUMNS].count <= FEW_COLUMNS || dia_product_work(p) < LITTLE_WORK)
        dia_lower_direct_product(lowering, p);
    else
        dia_lower_tiled_product(lowering, p);
    if (p->parts > 1)
        add_parts(lowering, p);
}
