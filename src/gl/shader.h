#ifndef DIA_GL_SHADER_H
#define DIA_GL_SHADER_H

/* Writes the fragment shader of one draw.
 *
 * The body starts with `int i`, the number of the fragment's first texel, its position c0, c1, ... (c1 counts groups of
 * four channels), and `vec4 v0, v1, ...` for its lanes, which are zero. It leaves its results in those.
 */

#include "gl/lowering.h"

/* Of the 896 that OpenGL ES 3.0 promises. */
enum { DIA_GL_MAX_UNIFORMS = 512 };

typedef struct dia_gl_text {
    char *letters;
    size_t length, room;
} dia_gl_text;

typedef struct dia_gl_shader {
    dia_gl_lowering *lowering;
    dia_gl_tensor out;
    int lanes;
    dia_gl_text head, body;
    GLint uniforms[DIA_GL_MAX_UNIFORMS];
    dia_gl_texture *textures[DIA_GL_MAX_SAMPLERS];
    int uniform_count, texture_count;
} dia_gl_shader;

/* Begins a draw whose result has `like`'s shape. Below rank 3 there is one lane. */
void dia_gl_begin(dia_gl_shader *shader, dia_gl_lowering *lowering, const dia_tensor *like, int lanes);

/* Appends to the body. %d writes an int into the text. %i passes an int and %f a float as a uniform, bit for bit, so
 * that one program serves all their values. %s is only for text of our own: nothing from a file enters a shader. */
void dia_gl_emit(dia_gl_shader *shader, const char *format, ...) DIA_PRINTF(2);

/* Puts a definition before the body, unless it is there already. */
void dia_gl_define(dia_gl_shader *shader, const char *definition);

/* Gives k, for which fk(n) is the tensor's texel number n. */
int dia_gl_bind(dia_gl_shader *shader, const dia_gl_tensor *tensor);

/* Appends " + c0 * stride" and so on, for the axes that are not in `skipped` and on which the tensor varies. */
void dia_gl_emit_place(dia_gl_shader *shader, const dia_gl_layout *layout, unsigned skipped);

/* Adds the draw, and returns its result. */
dia_gl_tensor dia_gl_end(dia_gl_shader *shader, const char *kernel);

#endif
