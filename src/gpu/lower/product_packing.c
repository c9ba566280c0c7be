#include "gpu/lower/product_parts.h"

#include "tensor/element.h"

#include <math.h>
#include <string.h>

/* The largest weight is scaled to just under 2^15, so that float16 keeps its precision down to 2^-28 of that. */
enum { TOP_EXPONENT = 15, MOST_EXPONENT = 100 };

typedef struct packing {
    dia_tensor to, from;
    int64_t count;
} packing;

static void pack_into(const packing *p, float *to, void *from) {
    packing own = *p;
    own.to.data = memset(to, 0, (size_t)p->count * sizeof *to);
    own.from.data = from;
    dia_convert(&own.to, &own.from);
}

static dia_status pack_floats(const dia_cpu_task *task) {
    pack_into(task->params, task->data[1], task->data[0]);
    return DIA_OK;
}

static dia_status pack_halves(const dia_cpu_task *task) {
    const packing *p = task->params;
    float *floats = task->scratch, *packed = task->data[1], largest = 0;
    pack_into(p, floats, task->data[0]);
    for (int64_t i = 0; i < p->count; i++)
        largest = isfinite(floats[i]) && fabsf(floats[i]) > largest ? fabsf(floats[i]) : largest;
    int exponent;
    frexpf(largest, &exponent);
    packed[0] = ldexpf(1, (int)dia_max(exponent - TOP_EXPONENT, -MOST_EXPONENT));
    packed[1] = 0;
    for (int64_t i = 0; i < p->count; i++)
        floats[i] /= packed[0];
    dia_convert(&(dia_tensor){packed + 2, DIA_F16, 1, {p->count}, {1}},
                &(dia_tensor){floats, DIA_F32, 1, {p->count}, {1}});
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

void dia_product_pack(dia_lowering *lowering, dia_gpu_product *p) {
    bool is_constant = dia_view_constant(&p->b);
    p->has_halves =
        is_constant && !p->is_depthwise && dia_lowering_is_fast(lowering) && dia_gpu_abilities_of(lowering)->has_f16;
    if (!p->has_halves && steps_evenly(&p->indices[DIA_SUMMED]) && steps_evenly(&p->indices[DIA_COLUMNS]) &&
        dia_product_has_vectors(p, DIA_B_ADDRESS, DIA_COLUMNS))
        return;
    packing job;
    p->b.tensor = job.from = tensor_of_b(p);
    dia_product_make_dense(p, DIA_COLUMNS, DIA_B_ADDRESS, 1);
    job.count = dia_product_make_dense(p, DIA_SUMMED, DIA_B_ADDRESS, 4 * dia_column_vectors(p));
    job.count = dia_product_make_dense(p, DIA_BATCH, DIA_B_ADDRESS, job.count);
    job.to = tensor_of_b(p);
    if (job.count > INT32_MAX) {
        dia_gpu_refuse(lowering, "it has a tensor too large for shaders");
    } else if (is_constant) {
        dia_step_request request = {"pack", p->has_halves ? pack_halves : pack_floats, &job, sizeof job, &p->b, 1, 0, 1};
        request.scratch = p->has_halves ? job.count * (int64_t)sizeof(float) : 0;
        p->b = dia_lower_derived(lowering, &request, p->has_halves ? job.count / 2 + 2 : job.count);
        p->b.tensor.dtype = p->has_halves ? DIA_I32 : DIA_F32;
    } else {
        /* What lies past the last column reaches only sums that are not stored. */
        dia_cpu_view packed = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_F32, 1, {job.count}}, NULL);
        packed.tensor = job.to;
        dia_lower_copy(lowering, &packed, &p->b);
        p->b = packed;
    }
}
