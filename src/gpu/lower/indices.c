/* Checking indices, and scattering without atomics: updates are sorted by their place, and then one thread applies all
 * those of a place in their order, as the CPU does. */

#include "cpu/lower/indices.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/walk.h"
#include "gpu/program.h"

/* Updates are sorted and applied in batches, which bounds a thread's loop. */
enum { BATCH = DIA_GPU_MOST_TURNS };

/* Indices that the host has are checked there. Those that the device makes are checked once the run has ended, so that
 * it need not wait, and not at all in training. Until then a wrong one has the place -1. */
dia_cpu_view dia_gpu_lower_places(dia_lowering *lowering, const dia_index_form *form, const dia_cpu_view *indices,
                                  const dia_cpu_view *checked) {
    dia_cpu_view places = *checked;
    places.tensor.dtype = DIA_I32;
    if (lowering->graph->status != DIA_OK || dia_gpu_is_on_host(lowering, indices))
        return places;
    lowering->steps[lowering->step_count - 1]->is_late = true;
    lowering->step_count -= dia_gpu_lowering_of(lowering)->is_training;
    dia_tensor grid = dia_tensor_dense(DIA_I32, form->rank, form->shape, NULL);
    places = dia_lower_temporary(lowering, &grid, NULL);
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &places, 0, true);
    dia_gpu_walk_read(&w, "indices", indices);
    dia_shader_add(s, "var place = %s; var is_wrong = false;\n", dia_gpu_walk_offset(&w, form->strides, 0));
    for (int i = 0; i < form->length; i++)
        dia_shader_add(s,
                       "{ let index = indices(here * %d + %d); let size = %s; var at = i32(index.x);\n"
                       "is_wrong |= any(long_of(at) != index); at += select(0, size, at < 0);\n"
                       "is_wrong |= u32(at) >= u32(size); place += at * %s; }\n",
                       form->length, i, dia_shader_int(s, form->sizes[i]), dia_shader_int(s, form->weights[i]));
    dia_gpu_walk_end(&w, "long_of(select(place, -1, is_wrong))", "places", form->length);
    return places;
}

/* Pairs of a place and the number of its update. Each pass merges neighbouring runs: an element's new position is its
 * old one in its run, plus the number of those before it in the other. */
static dia_cpu_view sorted(dia_lowering *lowering, const dia_cpu_view *places, int64_t count) {
    dia_cpu_view pairs = *places;
    for (int64_t width = 1; width < dia_clamp(count, 2, BATCH); width *= 2) {
        dia_cpu_view merged = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_I64, 1, {count}}, NULL);
        dia_gpu_walk w;
        dia_shader *s = dia_gpu_walk_begin(&w, lowering, &merged, 0, true);
        dia_gpu_walk_read(&w, "pairs", &pairs);
        dia_shader_add(s,
                       "let width = %s; var own = pairs(here); if (width == 1) { own.y = u32(here); }\n"
                       "let start = (here & -width) ^ width; let limit = i32(own.x) + i32(start < here);\n"
                       "var low = start; var high = min(start + width, %s);\n"
                       "while (low < high) { let middle = low + ((high - low) >> 1);\n"
                       "if (i32(pairs(middle).x) < limit) { low = middle + 1; } else { high = middle; } }\n"
                       "here = (here & ~width) + low - start;\n",
                       dia_shader_int(s, width), dia_shader_int(s, count));
        dia_gpu_walk_end(&w, "own", "sorting", 16);
        pairs = merged;
    }
    return pairs;
}

void dia_gpu_lower_scatter(dia_lowering *lowering, const dia_cpu_view *y, const dia_cpu_view *places,
                           const dia_cpu_view *updates, const dia_link *link) {
    int64_t count = updates->tensor.shape[0], size = updates->tensor.shape[1];
    dia_cpu_view pairs = sorted(lowering, places, count), batch = *y;
    for (int64_t first = 0; first < count; first += BATCH) {
        batch.tensor = dia_tensor_dense(y->tensor.dtype, 2, (int64_t[]){dia_min(count - first, BATCH), size}, NULL);
        dia_gpu_walk w;
        dia_shader *s = dia_gpu_walk_begin(&w, lowering, &batch, 1, dia_moves_as_words(y->tensor.dtype));
        dia_gpu_walk_read(&w, "updates", updates);
        dia_shader_read(s, "pairs", &pairs, DIA_AS_WORDS);
        if (link)
            dia_shader_chain(s, "combined", &(dia_chain){2, 1, {{link->function, 0, 1}}});
        dia_shader_add(s,
                       "let first = %s; let end = %s; let size = %s; let column = %s; var i = first + %s;\n"
                       "let place = pairs(i).x;\n"
                       "if (i32(place) < 0 || (i > first && pairs(i - 1).x == place)) { return; }\n"
                       "here = i32(place) * size + column; var v = %s(y(here));\n"
                       "for (; i < end && pairs(i).x == place; i++) {\n"
                       "let update = updates(i32(pairs(i).y) * size + column); v = %s; }\n",
                       dia_shader_int(s, first), dia_shader_int(s, first + batch.tensor.shape[0]),
                       dia_shader_int(s, size), w.positions[1], w.positions[0], w.has_words ? "vec2u" : "vec4f",
                       link ? "combined(v, update)" : "update");
        dia_gpu_walk_end(&w, "v", "scatter", 4);
    }
}
