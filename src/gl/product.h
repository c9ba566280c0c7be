#ifndef DIA_GL_PRODUCT_H
#define DIA_GL_PRODUCT_H

/* The one shader of convolutions, transposed convolutions and matrix products. */

#include "gl/lowering.h"
#include "ops/window.h"

/* The channels of x and of the result, counted on through their samples, are cut into runs of `inputs` and `outputs`.
 * Each run starts on a new texel. Run r of the result comes from run r of x and from weights number r % parts. */
typedef struct dia_gl_product {
    dia_window window;
    dia_gl_tensor x;
    dia_gl_tensor weight; /* [parts, outputs, taps, inputs] */
    dia_gl_tensor bias;   /* [parts, outputs], or without a texture */
    dia_tensor result;
    bool is_last;      /* the node does no more, so its fused work may follow */
    bool shares_x;     /* every run reads the first of x */
    bool is_depthwise; /* the weight is [1, channels, taps, 1], and each channel reads only itself */
} dia_gl_product;

/* Why no shader can loop over the window, or NULL. */
const char *dia_gl_window_objection(const dia_window *window);

dia_gl_view dia_gl_multiply(dia_gl_lowering *lowering, const dia_gl_product *product);

#endif
