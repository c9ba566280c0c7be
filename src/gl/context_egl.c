/* libEGL is loaded on first use, so that a machine without it still loads this library. It is never unloaded or
 * terminated: the display belongs to the whole process. */

#include "base/memory.h"
#include "base/os/system.h"
#include "base/os/threads.h"
#include "gl/context.h"

#define EGL_NO_PLATFORM_SPECIFIC_TYPES
#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <string.h>

/* clang-format off */
#define EACH_EGL_FUNCTION(X) \
    X(BindAPI) X(ChooseConfig) X(CreateContext) X(CreatePbufferSurface) X(DestroyContext) \
    X(DestroySurface) X(GetCurrentContext) X(GetCurrentDisplay) X(GetCurrentSurface) X(GetDisplay) \
    X(GetProcAddress) X(Initialize) X(MakeCurrent) X(QueryAPI) X(QueryString)
/* clang-format on */

#define EGL_FIELD(name) __typeof__(egl##name) *name;

static struct {
    EACH_EGL_FUNCTION(EGL_FIELD)
    const char *problem; /* NULL if the rest is ready */
    EGLDisplay display;
    EGLConfig config;
} egl;

struct dia_gl_context {
    EGLContext context;
    EGLSurface surface; /* never drawn to, but not every driver does without */
    GLenum (*reset_status)(void);
    struct {
        EGLenum api;
        EGLDisplay display;
        EGLContext context;
        EGLSurface draw, read;
    } earlier;
};

static bool has_extension(EGLDisplay display, const char *name) {
    const char *extensions = egl.QueryString(display, EGL_EXTENSIONS);
    return extensions && strstr(extensions, name);
}

static bool adopt(EGLDisplay display) {
    static const EGLint WANTED[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_ES3_BIT,
                                    EGL_NONE};
    EGLint count = 0;
    egl.display = display;
    return display && egl.Initialize(display, NULL, NULL) &&
           egl.ChooseConfig(display, WANTED, &egl.config, 1, &count) && count;
}

/* A GPU of its own comes first, then Mesa without a window system, which falls back on software. */
static bool find_display(void) {
    PFNEGLGETPLATFORMDISPLAYEXTPROC display_of =
        (PFNEGLGETPLATFORMDISPLAYEXTPROC)egl.GetProcAddress("eglGetPlatformDisplayEXT");
    PFNEGLQUERYDEVICESEXTPROC list = (PFNEGLQUERYDEVICESEXTPROC)egl.GetProcAddress("eglQueryDevicesEXT");
    PFNEGLQUERYDEVICESTRINGEXTPROC describe =
        (PFNEGLQUERYDEVICESTRINGEXTPROC)egl.GetProcAddress("eglQueryDeviceStringEXT");
    EGLDeviceEXT devices[8];
    EGLint count = 0;
    if (display_of && list && describe && has_extension(EGL_NO_DISPLAY, "EGL_EXT_platform_device"))
        list(sizeof devices / sizeof *devices, devices, &count);
    for (int i = 0; i < count; i++) {
        const char *extensions = describe(devices[i], EGL_EXTENSIONS);
        if (extensions && !strstr(extensions, "EGL_MESA_device_software") &&
            adopt(display_of(EGL_PLATFORM_DEVICE_EXT, devices[i], NULL)))
            return true;
    }
    if (display_of && has_extension(EGL_NO_DISPLAY, "EGL_MESA_platform_surfaceless") &&
        adopt(display_of(EGL_PLATFORM_SURFACELESS_MESA, EGL_DEFAULT_DISPLAY, NULL)))
        return true;
    return adopt(egl.GetDisplay(EGL_DEFAULT_DISPLAY));
}

static void load_egl(void) {
    void *library = dia_load_library("libEGL.so.1", NULL);
    library = library ? library : dia_load_library("libEGL" DIA_LIBRARY_SUFFIX, NULL);
    bool is_whole = library != NULL;
#define LOAD_EGL(name) is_whole = is_whole && (egl.name = (__typeof__(egl.name))dia_find_symbol(library, "egl" #name));
    EACH_EGL_FUNCTION(LOAD_EGL)
    egl.problem = !is_whole ? "libEGL is not installed" : !find_display() ? "EGL has no driver for it" : NULL;
}

static void create(dia_gl_context *context) {
    static const EGLint PLAIN[] = {EGL_CONTEXT_CLIENT_VERSION, 3, EGL_NONE},
                        REPORTS_LOSS[] = {EGL_CONTEXT_CLIENT_VERSION, 3,
                                          EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT,
                                          EGL_LOSE_CONTEXT_ON_RESET_EXT, EGL_NONE},
                        SIZE[] = {EGL_WIDTH, 1, EGL_HEIGHT, 1, EGL_NONE};
    EGLenum api = egl.QueryAPI();
    egl.BindAPI(EGL_OPENGL_ES_API);
    context->surface = egl.CreatePbufferSurface(egl.display, egl.config, SIZE);
    if (has_extension(egl.display, "EGL_EXT_create_context_robustness"))
        context->context = egl.CreateContext(egl.display, egl.config, EGL_NO_CONTEXT, REPORTS_LOSS);
    if (context->context)
        context->reset_status = (GLenum(*)(void))egl.GetProcAddress("glGetGraphicsResetStatusEXT");
    else
        context->context = egl.CreateContext(egl.display, egl.config, EGL_NO_CONTEXT, PLAIN);
    egl.BindAPI(api);
}

static bool load_gl(dia_gl_functions *functions) {
    bool is_whole = true;
#define LOAD_GL(name)                                                                                                  \
    is_whole &= (functions->name = (__typeof__(functions->name))egl.GetProcAddress("gl" #name)) != NULL;
    DIA_GL_EACH_FUNCTION(LOAD_GL)
    return is_whole;
}

dia_gl_context *dia_gl_context_new(dia_gl_functions *functions, dia_error *error) {
    static dia_once once = DIA_ONCE_INITIALIZER;
    dia_call_once(&once, load_egl);
    dia_gl_context *context = egl.problem ? NULL : dia_alloc_zeroed(NULL, sizeof *context);
    if (context)
        create(context);
    if (context && context->context && load_gl(functions))
        return context;
    dia_gl_context_free(context);
    dia_error_set(error, DIA_ERROR_UNSUPPORTED, "the back end \"gl\" needs OpenGL ES 3.0, but %s",
                  egl.problem ? egl.problem : "EGL cannot make a context");
    return NULL;
}

void dia_gl_context_free(dia_gl_context *context) {
    if (context && context->context)
        egl.DestroyContext(egl.display, context->context);
    if (context && context->surface)
        egl.DestroySurface(egl.display, context->surface);
    dia_free(context);
}

bool dia_gl_context_enter(dia_gl_context *context) {
    context->earlier.api = egl.QueryAPI();
    context->earlier.display = egl.GetCurrentDisplay();
    context->earlier.context = egl.GetCurrentContext();
    context->earlier.draw = egl.GetCurrentSurface(EGL_DRAW);
    context->earlier.read = egl.GetCurrentSurface(EGL_READ);
    egl.BindAPI(EGL_OPENGL_ES_API);
    if (egl.MakeCurrent(egl.display, context->surface, context->surface, context->context))
        return true;
    egl.BindAPI(context->earlier.api);
    return false;
}

void dia_gl_context_leave(dia_gl_context *context) {
    egl.MakeCurrent(egl.display, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
    egl.BindAPI(context->earlier.api);
    if (context->earlier.context)
        egl.MakeCurrent(context->earlier.display, context->earlier.draw, context->earlier.read,
                        context->earlier.context);
}

bool dia_gl_context_is_lost(dia_gl_context *context) {
    return context->reset_status && context->reset_status() != GL_NO_ERROR;
}
