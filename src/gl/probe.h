#ifndef DIA_GL_PROBE_H
#define DIA_GL_PROBE_H

#include "gl/objects.h"

/* What a context was seen to do. */
typedef struct dia_gl_abilities {
    dia_gl_limits limits;
    GLenum format;      /* the most exact that it can draw to */
    int precision_bits; /* of a value that is read, computed on and stored */
} dia_gl_abilities;

/* Tries out the current context. `pretends_half` passes over float32, as if it could not be drawn to. */
dia_status dia_gl_probe(const dia_gl_functions *gl, bool pretends_half, dia_gl_abilities *found, dia_error *error);

#endif
