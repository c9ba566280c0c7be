#ifndef DIA_GL_OBJECTS_H
#define DIA_GL_OBJECTS_H

/* Textures, framebuffers and programs of the current context. The caller looks for GL's errors afterwards. */

#include "base/error.h"
#include "gl/functions.h"
#include "gl/layout.h"

/* The least that OpenGL ES 3.0 promises a fragment shader. */
enum { DIA_GL_MAX_SAMPLERS = 16 };

/* How every fragment shader starts. Its samplers are t0, t1 and so on. */
#define DIA_GL_PREAMBLE                                                                                                \
    "#version 300 es\nprecision highp float;\nprecision highp int;\nprecision highp sampler2DArray;\n"

typedef struct dia_gl_linked {
    GLuint name;
    GLint uniforms, first; /* the locations of `ivec4 u[]` and `int first` */
} dia_gl_linked;

/* A texture that can be drawn to. */
typedef struct dia_gl_surface {
    GLuint texture, framebuffer;
    dia_gl_extent extent;
} dia_gl_surface;

dia_status dia_gl_link(const dia_gl_functions *gl, const char *source, int samplers, dia_gl_linked *linked,
                       dia_error *error);

GLuint dia_gl_make_texture(const dia_gl_functions *gl, GLenum format, const dia_gl_extent *extent);
void dia_gl_write_texture(const dia_gl_functions *gl, GLuint texture, const dia_gl_extent *extent, const float *texels);

/* False if the device cannot draw to it. It must be deleted either way. */
bool dia_gl_make_surface(const dia_gl_functions *gl, GLenum format, const dia_gl_extent *extent,
                         dia_gl_surface *surface);
void dia_gl_delete_surface(const dia_gl_functions *gl, dia_gl_surface *surface);

/* Makes a page of the surface what is drawn to and read from. */
void dia_gl_select_page(const dia_gl_functions *gl, const dia_gl_surface *surface, int page);

/* Runs the program in use on each fragment of one page of the extent. */
void dia_gl_cover(const dia_gl_functions *gl, const dia_gl_extent *extent);

#endif
