/* Whether another number of classes replaces a head or adds one. */

#include "onnx/untie.h"
#include "train/fake_quantise.h"
#include "train/features.h"

#include <inttypes.h>

enum { MAX_CLASSES = 1 << 24 };

/* A backbone that gives maps at several scales lists the shallowest first. */
static const dia_features *deepest(const dia_features *outputs, int count) {
    const dia_features *best = outputs;
    for (const dia_features *f = outputs + 1; f < outputs + count; f++)
        if (f->kind == DIA_GIVES_FEATURES && f->type.rank > 3 && f->type.rank == best->type.rank && f->positions > 1 &&
            f->positions < best->positions)
            best = f;
    return best;
}

static dia_status set_head(dia_model *model, dia_arena *arena, const char *name, int64_t classes, dia_head_kind kind,
                           uint64_t seed, dia_error *error) {
    const dia_onnx_file *file = model->file;
    int count = file->graph->output_count, named = -1, first_features = -1;
    if (name)
        DIA_TRY(dia_find_tensor(file->outputs, count, "output", name, &named, error));
    dia_features *outputs = DIA_NEW(arena, dia_features, count);
    bool *is_chosen = DIA_NEW(arena, bool, count), has_head = false;
    if (!outputs || !is_chosen)
        return dia_fail_memory(error);
    /* A run that began with a checkpoint of version 1 has replaced the last layer, whatever that was. */
    if (!file->unsupported && !(file->untying && file->untying->is_taken_back))
        DIA_TRY(dia_find_features(model, kind, outputs, error));
    for (int i = count - 1; i >= 0; i--) {
        if (name && i != named)
            continue;
        is_chosen[i] = outputs[i].kind != DIA_GIVES_FEATURES;
        first_features = is_chosen[i] ? first_features : i;
        has_head |= outputs[i].kind == DIA_GIVES_SCORES;
    }
    if (has_head || first_features < 0)
        return dia_replace_heads(model, is_chosen, classes, seed, error);
    return dia_add_head(model, first_features, first_features ? &outputs[first_features] : deepest(outputs, count),
                        classes, kind == DIA_HEAD_PER_POSITION, seed, error);
}

dia_status dia_model_set_head(dia_model *model, const char *output, int64_t classes, dia_head_kind kind, uint64_t seed,
                              dia_error *error) {
    DIA_TRY(dia_check_unquantised(model, error));
    if (classes < 1 || classes > MAX_CLASSES)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there are to be %" PRId64 " classes, expected 1 to %d", classes,
                        MAX_CLASSES);
    if ((unsigned)kind > DIA_HEAD_PER_POSITION)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no head of kind %d", (int)kind);
    if (model->shared)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "only a model from an ONNX file can change its classes");
    dia_arena arena = dia_arena_make(model->options.allocator);
    dia_model_lock(model);
    dia_status status = set_head(model, &arena, output, classes, kind, seed, error);
    dia_model_unlock(model);
    dia_arena_clear(&arena);
    return status;
}

dia_status dia_model_set_classes(dia_model *model, const char *output, int64_t classes, uint64_t seed,
                                 dia_error *error) {
    return dia_model_set_head(model, output, classes, DIA_HEAD_ANY, seed, error);
}
