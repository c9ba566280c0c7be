/* WebGL 2 on an OffscreenCanvas, under Emscripten. A context serves only the thread that made it. */

#include "gl/context.h"

#include <emscripten.h>

enum { NO_CANVAS = -1, ONLY_WEBGL_1 = -2, NO_WEBGL = -3 };

/* clang-format off */
EM_JS_DEPS(dia_webgl, "$GL");

/* Gives Emscripten's handle, which is positive, or one of the reasons above. */
EM_JS(intptr_t, dia_webgl_create, (void), {
    if (typeof OffscreenCanvas == "undefined")
        return -1;
    const attributes = {depth: false, antialias: false, powerPreference: "high-performance", majorVersion: 2};
    const gl = new OffscreenCanvas(1, 1).getContext("webgl2", attributes);
    if (!gl)
        return new OffscreenCanvas(1, 1).getContext("webgl") ? -2 : -3;
    gl.getExtension("EXT_color_buffer_float");
    gl.getExtension("EXT_color_buffer_half_float");
    return GL.registerContext(gl, attributes);
});

/* Losing it frees the GPU's memory now, and not at some later garbage collection. */
EM_JS(void, dia_webgl_destroy, (dia_gl_context *context), {
    GL.getContext(context).GLctx.getExtension("WEBGL_lose_context")?.loseContext();
    GL.deleteContext(context);
});

EM_JS(void, dia_webgl_make_current, (dia_gl_context *context), {
    GL.makeContextCurrent(context);
});

EM_JS(bool, dia_webgl_is_lost, (dia_gl_context *context), {
    return GL.getContext(context).GLctx.isContextLost();
});

/* Many browsers call every GPU "WebKit WebGL", and tell its own name only through an extension. */
EM_JS(GLenum, dia_webgl_renderer_query, (GLenum plain), {
    return GLctx.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? plain;
});
/* clang-format on */

static const GLubyte *get_string(GLenum name) {
    return glGetString(name == GL_RENDERER ? dia_webgl_renderer_query(name) : name);
}

dia_gl_context *dia_gl_context_new(dia_gl_functions *functions, dia_error *error) {
    intptr_t handle = dia_webgl_create();
    if (handle <= 0) {
        dia_error_set(error, DIA_ERROR_UNSUPPORTED, "%s; the cpu back end runs on WebAssembly instead",
                      handle == NO_CANVAS      ? "WebGL 2 needs OffscreenCanvas, and there is none here"
                      : handle == ONLY_WEBGL_1 ? "this browser has only WebGL 1, and the gl back end needs WebGL 2"
                                               : "this browser gives no WebGL 2 context");
        return NULL;
    }
#define LINK(name) functions->name = gl##name;
    DIA_GL_EACH_FUNCTION(LINK)
    functions->GetString = get_string;
    return (dia_gl_context *)handle;
}

void dia_gl_context_free(dia_gl_context *context) {
    if (context)
        dia_webgl_destroy(context);
}

bool dia_gl_context_enter(dia_gl_context *context) {
    if (dia_webgl_is_lost(context))
        return false;
    dia_webgl_make_current(context);
    return true;
}

/* Nothing else uses GL in the engine's worker, so there is no earlier context to restore. */
void dia_gl_context_leave(dia_gl_context *context) {
    (void)context;
}

bool dia_gl_context_is_lost(dia_gl_context *context) {
    return dia_webgl_is_lost(context);
}
