#include "ops/definition.h"

/* Where the difference is odd, the extra position is cut or added at the end. */
static dia_status center_crop_pad(dia_backward *b, const dia_call *call, dia_value **results) {
    const dia_tensor *x = &call->inputs[0];
    const dia_attribute *named = dia_find_attribute(call->node->attributes, "axes");
    int count = named && named->count ? named->count : x->rank;
    if (count > x->rank)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "axes has %d values, but \"%s\" has shape %s", count,
                        dia_input_name(call, 0), dia_shape_of(x).text);
    dia_list sizes;
    DIA_TRY(dia_read_exactly(call->node, 1, count, &sizes, call->error));
    int64_t pads[2 * DIA_MAX_RANK] = {0};
    unsigned seen = 0;
    bool grows = false;
    dia_value *y = b->x[0];
    for (int i = 0, axis = 0; i < count; i++) {
        DIA_TRY(dia_check_axis(named && named->count ? named->integers[i] : i, x->rank, &axis, call->error));
        if (seen >> axis & 1)
            return dia_fail(call->error, DIA_ERROR_ARGUMENT, "axis %d is named twice", axis);
        if (sizes.items[i] < 0)
            return dia_fail(call->error, DIA_ERROR_ARGUMENT, "the sizes %s must not be negative",
                            dia_list_text(sizes.items, count).text);
        seen |= 1U << axis;
        int64_t extra = sizes.items[i] - x->shape[axis];
        if (extra <= 0) {
            y = dia_narrowed(b, y, axis, -extra / 2, sizes.items[i]);
            continue;
        }
        pads[axis] = extra / 2;
        pads[x->rank + axis] = extra - extra / 2;
        grows = true;
    }
    results[0] = grows ? DIA_BUILD(b, pad, NULL, y, dia_graph_ints(b->graph, pads, 2 * x->rank)) : y;
    return DIA_OK;
}

const dia_operator dia_op_center_crop_pad = {"CenterCropPad",          2, 2, 1, "axes:I", .shape_inputs = 1 << 1,
                                             .define = center_crop_pad};
