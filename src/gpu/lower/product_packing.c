#include "gpu/lower/product_parts.h"

#include "tensor/element.h"

#include <math.h>
#include <string.h>

/* The largest weight is scaled to just under 2^15, so that float16 keeps its precision down to 2^-28 of that. */
enum { TOP_EXPONENT = 15, MOST_EXPONENT = 100 };

/* Wider rows are cut into panels, so that a software adapter reads each column's terms in the order of memory. */
enum { WIDEST_ROW = 4 * DIA_PRODUCT_PANEL };

/* `to` is `height` rows of `width`, which become [panel][row][column]. */
typedef struct packing {
    dia_tensor to, from;
    int64_t height, width, panel, has_halves;
} packing;

static void narrow_to_halves(float *to, float *floats, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(floats[i]) && fabsf(floats[i]) > largest ? fabsf(floats[i]) : largest;
    int exponent;
    frexpf(largest, &exponent);
    to[0] = ldexpf(1, (int)dia_max(exponent - TOP_EXPONENT, -MOST_EXPONENT));
    to[1] = 0;
    for (int64_t i = 0; i < count; i++)
        floats[i] /= to[0];
    dia_convert(&(dia_tensor){to + 2, DIA_F16, 1, {count}, {1}}, &(dia_tensor){floats, DIA_F32, 1, {count}, {1}});
}

static dia_status pack(const dia_cpu_task *task) {
    packing p = *(const packing *)task->params;
    int64_t count = p.height * p.width;
    float *rows = p.to.data = memset(task->scratch, 0, (size_t)count * sizeof *rows);
    float *panels = p.has_halves ? rows + count : task->data[1];
    p.from.data = task->data[0];
    dia_convert(&p.to, &p.from);
    for (int64_t row = 0; row < p.height; row++)
        for (int64_t column = 0; column < p.width; column += p.panel)
            memcpy(panels + column * p.height + row * p.panel, rows + row * p.width + column,
                   (size_t)p.panel * sizeof *rows);
    if (p.has_halves)
        narrow_to_halves(task->data[1], panels, count);
    return DIA_OK;
}

/* Lists the axes along which b moves, and gives them its steps. */
static dia_tensor tensor_of_b(const dia_gpu_product *p) {
    static const dia_product_role ROLES[] = {DIA_BATCH, DIA_SUMMED, DIA_COLUMNS};
    dia_tensor b;
    memset(&b, 0, sizeof b);
    b.dtype = DIA_F32;
    for (int r = 0; r < DIA_COUNT_OF(ROLES); r++)
        for (int i = 0; i < p->indices[ROLES[r]].rank; i++) {
            const dia_product_axis *axis = &p->indices[ROLES[r]].axes[i];
            if (axis->size > 1) {
                b.shape[b.rank] = axis->size;
                b.strides[b.rank++] = axis->steps[DIA_B_ADDRESS];
            }
        }
    return b;
}

static bool steps_evenly(const dia_product_index *index) {
    bool does = true;
    for (const dia_product_axis *axis = index->axes + 1; axis < index->axes + index->rank; axis++)
        does &= axis[-1].steps[DIA_B_ADDRESS] == axis->steps[DIA_B_ADDRESS] * axis->size;
    return does;
}

/* Gives b rows of `width`, and returns how many. */
static int64_t lay_out_rows(dia_gpu_product *p, int64_t width) {
    dia_product_make_dense(p, DIA_COLUMNS, DIA_B_ADDRESS, 1);
    dia_product_make_dense(p, DIA_BATCH, DIA_B_ADDRESS, dia_product_make_dense(p, DIA_SUMMED, DIA_B_ADDRESS, width));
    return p->indices[DIA_BATCH].count * p->indices[DIA_SUMMED].count;
}

void dia_product_pack(dia_lowering *lowering, dia_gpu_product *p) {
    const dia_gpu_abilities *abilities = dia_gpu_abilities_of(lowering);
    int64_t width = 4 * dia_column_vectors(p);
    bool is_constant = dia_view_constant(&p->b);
    bool has_panels = is_constant && abilities->is_software && width > WIDEST_ROW;
    p->has_halves = is_constant && !p->is_depthwise && dia_lowering_is_fast(lowering) && abilities->has_f16;
    p->panel_step = DIA_PRODUCT_PANEL;
    if (!has_panels && !p->has_halves && steps_evenly(&p->indices[DIA_SUMMED]) &&
        steps_evenly(&p->indices[DIA_COLUMNS]) && dia_product_has_vectors(p, DIA_B_ADDRESS, DIA_COLUMNS))
        return;
    packing job = {.width = has_panels ? dia_round_up(width, DIA_PRODUCT_PANEL) : width, .has_halves = p->has_halves};
    job.panel = has_panels ? DIA_PRODUCT_PANEL : width;
    p->b.tensor = job.from = tensor_of_b(p);
    job.height = lay_out_rows(p, job.width);
    job.to = tensor_of_b(p);
    lay_out_rows(p, job.panel);
    int64_t count = dia_saturating_mul(job.height, job.width);
    if (count > INT32_MAX) {
        dia_gpu_refuse(lowering, "it has a tensor too large for shaders");
    } else if (is_constant) {
        int64_t scratch = (1 + p->has_halves) * count * (int64_t)sizeof(float);
        p->b = dia_lower_derived(lowering, &(dia_step_request){"pack", pack, &job, sizeof job, &p->b, 1, 0, 1, scratch},
                                 p->has_halves ? count / 2 + 2 : count);
        p->b.tensor.dtype = p->has_halves ? DIA_I32 : DIA_F32;
        p->panel_step *= has_panels ? job.height : 1;
    } else {
        /* What lies past the last column reaches only sums that are not stored. */
        dia_cpu_view packed = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_F32, 1, {count}}, NULL);
        packed.tensor = job.to;
        dia_lower_copy(lowering, &packed, &p->b);
        p->b = packed;
    }
}
