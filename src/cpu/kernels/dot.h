#ifndef DIA_CPU_KERNELS_DOT_H
#define DIA_CPU_KERNELS_DOT_H

/* The integer vocabulary of the narrow products. Each adds to a lane of `sum`, wrapping, the products of the values in
 * that lane of `a` and of `b`:
 *   vec_dot_pairs(sum, a, b)    two int16 by two int16
 *   vec_dot_quads(sum, a, b)    four bytes, signed if QUADS_ARE_SIGNED, by four signed bytes
 * An instruction set's header brings one by defining PAIR_CYCLES or QUAD_CYCLES: its cost over a multiply-add's. */

#include "cpu/kernels/vector.h"

#ifndef PAIR_CYCLES
#define PAIR_CYCLES 4.0

INLINE ivec vec_dot_pairs(ivec sum, ivec a, ivec b) {
    ivec low = ((ivec)((uvec)a << 16) >> 16) * ((ivec)((uvec)b << 16) >> 16), high = (a >> 16) * (b >> 16);
    return (ivec)((uvec)sum + (uvec)low + (uvec)high);
}

#ifndef QUAD_CYCLES
#define QUAD_CYCLES 4.0

typedef int16_t svec __attribute__((vector_size(4 * LANES)));
typedef uint16_t usvec __attribute__((vector_size(4 * LANES)));

/* A product of two bytes fits 16 bits. */
INLINE ivec vec_dot_quads(ivec sum, ivec a, ivec b) {
    ivec even = (ivec)(((svec)a & 0xFF) * ((svec)((usvec)b << 8) >> 8)),
         odd = (ivec)((svec)((usvec)a >> 8) * ((svec)b >> 8));
    ivec low = ((ivec)((uvec)even << 16) >> 16) + ((ivec)((uvec)odd << 16) >> 16);
    return (ivec)((uvec)sum + (uvec)(low + (even >> 16) + (odd >> 16)));
}
#endif
#endif

#ifndef QUADS_ARE_SIGNED
#define QUADS_ARE_SIGNED false
#endif

#endif
