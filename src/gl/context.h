#ifndef DIA_GL_CONTEXT_H
#define DIA_GL_CONTEXT_H

/* A GL context without a window. A build has either context_egl.c or context_webgl.c.
 *
 * Each model makes one, and makes another after a loss. It deletes its own objects, and relies on no
 * binding from one entry to the next, so models that run on one thread may be given the same context.
 */

#include "base/error.h"
#include "gl/functions.h"

typedef struct dia_gl_context dia_gl_context;

/* Makes an OpenGL ES 3.0 or WebGL 2 context and fills in its functions. EXT_color_buffer_float and
 * EXT_color_buffer_half_float are enabled where they exist. NULL, with DIA_ERROR_UNSUPPORTED and the
 * reason, if there is none to be had. */
dia_gl_context *dia_gl_context_new(dia_gl_functions *functions, dia_error *error);

/* Also for a context that is lost, and for NULL. It is not entered. */
void dia_gl_context_free(dia_gl_context *context);

/* Makes the context current on this thread. False if it cannot be, as when it is lost. */
bool dia_gl_context_enter(dia_gl_context *context);

/* After an entry that succeeded: makes current again what was before, and frees the context for other threads. */
void dia_gl_context_leave(dia_gl_context *context);

/* Whether an entered context has been lost, with all its objects. */
bool dia_gl_context_is_lost(dia_gl_context *context);

#endif
