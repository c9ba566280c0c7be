#ifndef DIA_CPU_KERNELS_DOT_H
#define DIA_CPU_KERNELS_DOT_H

/* The integer vocabulary of the narrow products. Each adds to a lane of `sum`, wrapping, the products of the values in
 * that lane of `a` and of `b`:
 *   vec_dot_pairs(sum, a, b)    two int16 by two int16
 *   vec_dot_quads(sum, a, b)    four bytes, signed if QUADS_ARE_SIGNED, by four signed bytes; the lanes of `a`
 *                               are all equal, and no value of `b` is larger than LARGEST_QUAD_WEIGHT
 * An instruction set's header gives their costs over a multiply-add's, as PAIR_CYCLES and, if it has a use for quads,
 * QUAD_CYCLES. It replaces the plain forms with HAS_DOT_PAIRS and HAS_DOT_QUADS. With HAS_DOT_BLOCKS it also has:
 *   vec_dot_blocks(sums, a, b)  two rows of eight signed bytes by two columns, onto four sums that lie by rows
 */

#include "cpu/kernels/vector.h"

/* An extension, such as VNNI, compiles only narrow_*.c and the table. Other kernels are those of the set it extends. */
#ifndef DIA_BASE_ISA
#define DIA_BASE_ISA DIA_ISA
#endif
#define BASE_KERNEL(name) DIA_JOIN(dia_##name##_, DIA_BASE_ISA)

#ifndef HAS_DOT_PAIRS
INLINE ivec vec_dot_pairs(ivec sum, ivec a, ivec b) {
    ivec low = ((ivec)((uvec)a << 16) >> 16) * ((ivec)((uvec)b << 16) >> 16), high = (a >> 16) * (b >> 16);
    return (ivec)((uvec)sum + (uvec)low + (uvec)high);
}
#endif

#if defined(QUAD_CYCLES) && !defined(HAS_DOT_QUADS)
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

#ifndef LARGEST_QUAD_WEIGHT
#define LARGEST_QUAD_WEIGHT 128
#endif

#ifndef QUADS_ARE_SIGNED
#define QUADS_ARE_SIGNED false
#endif

#endif
