#ifndef DIA_GL_CACHE_H
#define DIA_GL_CACHE_H

/* The shaders and weights that a model's plans share. Plans enter them from any thread without touching GL, and a run
 * makes the GL objects that are missing. So plans outlive the loss of a context. */

#include "base/map.h"
#include "base/os/threads.h"
#include "gl/objects.h"

/* Its text follows from the operator, its attributes and the layouts. Sizes and constants are uniforms. */
typedef struct dia_gl_source {
    const char *text;
    int samplers;
    dia_gl_linked linked; /* zeroed until a run needs it */
    struct dia_gl_source *next;
} dia_gl_source;

/* A constant's texture. Its address tells it from others, since each owner keeps that memory as it is. */
typedef struct dia_gl_weight {
    dia_tensor tensor;
    dia_gl_extent extent;
    int owners;
    GLuint texture; /* 0 until a run needs it */
    struct dia_gl_weight *next;
} dia_gl_weight;

typedef struct dia_gl_cache {
    dia_mutex lock; /* guards the lists and the owners; GL's names belong to whoever runs */
    dia_arena arena;
    dia_map sources_by_text;
    dia_gl_source *sources;
    dia_gl_weight *weights;
} dia_gl_cache;

/* Both are NULL when memory runs out. The caller becomes an owner of the weight. */
dia_gl_source *dia_gl_find_source(dia_gl_cache *cache, const char *text, int samplers);
dia_gl_weight *dia_gl_find_weight(dia_gl_cache *cache, const dia_tensor *tensor, const dia_gl_extent *extent);

void dia_gl_release_weight(dia_gl_cache *cache, dia_gl_weight *weight);

/* Removes the weights that have no owner, and with `forgets_all` drops every GL object too. `gl` is NULL if there is no
 * context to delete them from. */
void dia_gl_sweep(dia_gl_cache *cache, const dia_gl_functions *gl, bool forgets_all);

#endif
