#include "ops/dft.h"
#include "ops/spelling.h"
#include "ops/stft.h"

/* With zeros after it along `axis`, up to `size`. */
static dia_value *padded_to(dia_backward *b, dia_value *u, int64_t axis, int64_t size) {
    if (!u || u->tensor.shape[axis] == size)
        return u;
    return DIA_BUILD(b, pad, NULL, u, dia_graph_ints(b->graph, (int64_t[]){0, size - u->tensor.shape[axis]}, 2), NULL,
                     dia_graph_ints(b->graph, &axis, 1));
}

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
    return padded_to(b, dx, s.axis, x->shape[s.axis]);
}

/* Adds the rows of [batch, frames, width] at `step` apart. To Col2Im each frame is a tap, so its runs are whole rows.
 */
static dia_value *overlapped(dia_backward *b, dia_value *rows, int64_t step, int64_t size) {
    if (!rows)
        return NULL;
    const int64_t *shape = rows->tensor.shape, covered = (shape[1] - 1) * step + shape[2];
    dia_value *sums = DIA_BUILD(b, col2im, DIA_ATTRIBUTES(DIA_INTS("dilations", &step, 1)), rows,
                                dia_graph_ints(b->graph, &covered, 1), dia_graph_ints(b->graph, &shape[1], 1));
    return padded_to(b, sums, 2, size);
}

/* The gradient of each windowed frame is the inverse transform of its bins', scaled by the length. */
dia_value *dia_stft_gradient(dia_backward *b, int input) {
    dia_stft_shape s = dia_stft_shape_of(b->node);
    int64_t parts = 1 + s.is_complex, step = dia_min(s.step, s.samples);
    if (!b->shared) {
        dia_value *inverse =
            DIA_BUILD(b, dft, DIA_ATTRIBUTES(DIA_INT("inverse", 1)), b->dy, dia_graph_ints(b->graph, &s.length, 1));
        b->shared = inverse ? inverse->producer : NULL;
    }
    dia_value *frames = dia_scaled(b, dia_narrowed(b, dia_output_of(b->shared, 0), 3, 0, parts), (double)s.length);
    if (input) {
        dia_value *places = dia_plus(b, dia_scaled(b, dia_counting(b, 2, 0, 0, s.frames), (double)step),
                                     dia_counting(b, 2, 1, 0, s.length));
        dia_value *signal = dia_reshaped(b, b->x[0], 3, (int64_t[]){s.batch, s.samples, parts});
        dia_value *samples = DIA_BUILD(b, gather, DIA_ATTRIBUTES(DIA_INT("axis", 1)), signal, places);
        return dia_reshaped(b, dia_reduced(b, &dia_op_reduce_sum, dia_times(b, frames, samples), ~4U), 1, &s.length);
    }
    if (dia_node_input(b->node, DIA_STFT_WINDOW))
        frames = dia_times(b, frames, dia_unsqueezed(b, b->x[DIA_STFT_WINDOW], 1));
    frames = dia_reshaped(b, frames, 3, (int64_t[]){s.batch, s.frames, s.length * parts});
    return dia_reshaped_like(b, overlapped(b, frames, step * parts, s.samples * parts), b->x[0], 0);
}
