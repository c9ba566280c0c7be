#ifndef DIA_GL_FORMULAS_H
#define DIA_GL_FORMULAS_H

/* The functions of graph/chain.h in GLSL. */

#include "gl/shader.h"

/* The gradients have none. */
bool dia_gl_has_formula(dia_function function);

/* Whether the formula reads `alpha` or `beta`. */
bool dia_gl_formula_has_constants(dia_function function);

/* An expression of the vec4s a, b, alpha and beta. What it calls is defined in the shader. */
const char *dia_gl_formula(dia_gl_shader *shader, dia_function function);

#endif
