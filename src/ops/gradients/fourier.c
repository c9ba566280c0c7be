#include "ops/dft.h"
#include "ops/spelling.h"

/* The adjoint of a transform is the other one, scaled by the length. In the real inverse, each point but the first and
 * the middle one also stands for its mirror image. */
dia_value *dia_dft_gradient(dia_backward *b, int input) {
    if (input)
        return NULL;
    const dia_tensor *x = &b->x[0]->tensor;
    dia_dft_shape s = dia_dft_shape_of(b->node);
    dia_value *axis = dia_graph_ints(b->graph, (int64_t[]){s.axis}, 1);
    dia_value *dx =
        DIA_BUILD(b, dft, DIA_ATTRIBUTES(DIA_INT("inverse", !s.is_inverse), DIA_INT("onesided", s.is_mirrored)), b->dy,
                  dia_graph_ints(b->graph, &s.length, 1), axis);
    dx = dia_narrowed(b, dia_narrowed(b, dx, s.axis, 0, s.given), x->rank - 1, 0, x->shape[x->rank - 1]);
    dx = dia_scaled(b, dx, s.is_inverse ? 1 / (double)s.length : (double)s.length);
    if (s.is_mirrored) {
        dia_value *k = dia_counting(b, x->rank, s.axis, 0, s.given);
        dia_value *offset = DIA_BUILD(b, mod, NULL, dia_scaled(b, k, 2), dia_number(b, k, (double)s.length));
        dia_value *weights = DIA_BUILD(b, where, NULL, DIA_BUILD(b, equal, NULL, offset, dia_number(b, k, 0)),
                                       dia_number(b, dx, 1), dia_number(b, dx, 2));
        dx = dia_times(b, dx, weights);
    }
    if (s.given == x->shape[s.axis])
        return dx;
    return DIA_BUILD(b, pad, NULL, dx, dia_graph_ints(b->graph, (int64_t[]){0, x->shape[s.axis] - s.given}, 2), NULL,
                     axis);
}
