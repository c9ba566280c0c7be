#include "ops/spelling.h"

/* The positions of `size` pixels in [-1, 1], along one axis. A single one is at the centre, as in PyTorch. */
static dia_value *coordinates(dia_backward *b, int rank, int axis, int64_t size, dia_dtype dtype) {
    int64_t span = dia_int_attribute(b->node, "align_corners", 0) ? size - 1 : size;
    dia_value *positions = dia_cast_to(b, dia_counting(b, rank, axis, 0, size), DIA_F64);
    dia_value *centred = dia_shifted(b, dia_scaled(b, positions, 2), 1 - (double)size);
    return dia_cast_to(b, dia_over(b, centred, dia_number(b, centred, (double)dia_max(span, 1))), dtype);
}

/* Theta's last column, plus each other column times its coordinate. Only the last sum has the grid's full size. */
static dia_status affine_grid(dia_backward *b, const dia_call *call, dia_value **results) {
    dia_list size;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_read_list(call->node, 1, 5, &size, call->error));
    int rank = size.count, axes = rank - 2;
    bool is_valid = axes >= 2;
    for (int axis = 2; axis < rank; axis++)
        is_valid &= size.items[axis] >= 0 && size.items[axis] <= DIA_MAX_BYTES;
    if (!is_valid)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" is %s, expected the 4 or 5 sizes of a tensor",
                        dia_input_name(call, 1), dia_list_text(size.items, rank).text);
    DIA_TRY(dia_check_rank(call, 0, 3, 3));
    int64_t batch = call->inputs[0].shape[0], shape[] = {batch, 1, 1, 1, 1};
    DIA_TRY(dia_check_shape(call, 0, 3, (int64_t[]){batch, axes, axes + 1}));
    shape[rank - 1] = axes;
    dia_dtype dtype = call->inputs[0].dtype == DIA_F64 ? DIA_F64 : DIA_F32;
    dia_value *theta = dia_widened(b, b->x[0]), *grid = NULL;
    for (int column = axes; column >= 0; column--) {
        dia_value *term = dia_reshaped(b, dia_narrowed(b, theta, 2, column, 1), rank, shape);
        if (column < axes)
            term = dia_times(b, term, coordinates(b, rank, axes - column, size.items[rank - 1 - column], dtype));
        grid = dia_plus(b, grid, term);
    }
    results[0] = dia_cast_to(b, grid, call->inputs[0].dtype);
    return DIA_OK;
}

const dia_operator dia_op_affine_grid = {"AffineGrid",         2, 2, 1, "align_corners:i", .shape_inputs = 1 << 1,
                                         .define = affine_grid};
