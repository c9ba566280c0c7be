/* A checkpoint of version 1 records no roles. In its run every weight by use alone learned, but those of recurrent
 * layers and in subgraphs, and no table did. The copies that onnx/untie.h makes after the import were one variable with
 * their origins. */

#include "onnx/untie.h"
#include "runtime/roles.h"
#include "train/checkpoint.h"

#include <string.h>

uint8_t *dia_first_version_roles(const dia_model *model, dia_arena *arena) {
    const dia_graph *graph = model->graph;
    uint16_t *uses = DIA_NEW(arena, uint16_t, graph->value_count);
    uint8_t *roles = DIA_NEW(arena, uint8_t, graph->variable_count);
    if (!uses || !roles)
        return NULL;
    dia_find_uses(model, NULL, uses);
    for (int i = 0; i < graph->variable_count; i++) {
        int id = graph->variables[i]->id;
        uses[graph->variables[dia_origin_of(model->file, i)]->id] |= uses[id] | (model->uses[id] & DIA_AS_SHAPE);
    }
    for (int i = 0; i < graph->variable_count; i++) {
        const dia_value *origin = graph->variables[dia_origin_of(model->file, i)];
        roles[i] = (uint8_t)(dia_is_in_subgraph(model->file, i) ? DIA_ROLE_FIXED
                                                                : dia_role_of(&origin->tensor, uses[origin->id]));
    }
    return roles;
}

static dia_status match_first_version(dia_model *model, dia_arena *scratch, dia_error *error) {
    dia_graph *graph = model->graph;
    const uint8_t *roles = dia_first_version_roles(model, scratch);
    if (!roles)
        return dia_fail_memory(error);
    dia_map by_name = {0};
    for (int i = 0; i < graph->variable_count && dia_origin_of(model->file, i) == i; i++)
        if (!dia_map_put(&by_name, &graph->arena, model->variables[i].name, strlen(model->variables[i].name),
                         graph->variables[i]))
            return dia_fail_memory(error);
    model->variables_by_name = by_name;
    dia_model_next_version(model);
    dia_take_back_copies(model->file);
    for (int i = 0; i < graph->variable_count; i++)
        model->variables[i].role = (dia_role)roles[i];
    return DIA_OK;
}

dia_status dia_model_match_checkpoint(dia_model *model, int version, dia_error *error) {
    if (version < 1 || version > DIA_CHECKPOINT_VERSION)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the version is %d, expected 1 to %d", version,
                        DIA_CHECKPOINT_VERSION);
    if (version > 1 || !model->file->untying)
        return DIA_OK;
    dia_arena scratch = dia_arena_make(model->options.allocator);
    dia_model_lock(model);
    dia_status status = match_first_version(model, &scratch, error);
    dia_model_unlock(model);
    dia_arena_clear(&scratch);
    return status;
}
