#include "gl/cache.h"

#include "base/lock.h"
#include "base/memory.h"

#include <string.h>

dia_gl_source *dia_gl_find_source(dia_gl_cache *cache, const char *text, int samplers) {
    size_t size = strlen(text) + 1;
    dia_lock(&cache->lock);
    dia_gl_source *source = dia_map_get(&cache->sources_by_text, text, size);
    if (!source && (source = DIA_NEW(&cache->arena, dia_gl_source, 1))) {
        *source = (dia_gl_source){dia_arena_copy(&cache->arena, text, size, 1), samplers, .next = cache->sources};
        if (source->text && dia_map_put(&cache->sources_by_text, &cache->arena, text, size, source))
            cache->sources = source;
        else
            source = NULL;
    }
    dia_unlock(&cache->lock);
    return source;
}

static bool holds(const dia_gl_weight *weight, const dia_tensor *tensor, const dia_gl_extent *extent) {
    return weight->owners && weight->tensor.data == tensor->data && dia_same_shape(&weight->tensor, tensor) &&
           !memcmp(weight->tensor.strides, tensor->strides, (size_t)tensor->rank * sizeof *tensor->strides) &&
           !memcmp(&weight->extent, extent, sizeof *extent);
}

dia_gl_weight *dia_gl_find_weight(dia_gl_cache *cache, const dia_tensor *tensor, const dia_gl_extent *extent) {
    dia_lock(&cache->lock);
    dia_gl_weight *weight = cache->weights;
    while (weight && !holds(weight, tensor, extent))
        weight = weight->next;
    if (!weight && (weight = dia_alloc(&cache->arena.allocator, sizeof *weight))) {
        *weight = (dia_gl_weight){*tensor, *extent, .next = cache->weights};
        cache->weights = weight;
    }
    if (weight)
        weight->owners++;
    dia_unlock(&cache->lock);
    return weight;
}

void dia_gl_release_weight(dia_gl_cache *cache, dia_gl_weight *weight) {
    dia_lock(&cache->lock);
    weight->owners--;
    dia_unlock(&cache->lock);
}

void dia_gl_sweep(dia_gl_cache *cache, const dia_gl_functions *gl, bool forgets_all) {
    dia_lock(&cache->lock);
    for (dia_gl_weight **link = &cache->weights, *weight; (weight = *link);) {
        if (forgets_all || !weight->owners) {
            if (gl && weight->texture)
                gl->DeleteTextures(1, &weight->texture);
            weight->texture = 0;
        }
        if (weight->owners) {
            link = &weight->next;
        } else {
            *link = weight->next;
            dia_free(weight);
        }
    }
    for (dia_gl_source *source = cache->sources; forgets_all && source; source = source->next) {
        if (gl && source->linked.name)
            gl->DeleteProgram(source->linked.name);
        source->linked = (dia_gl_linked){0};
    }
    dia_unlock(&cache->lock);
}
