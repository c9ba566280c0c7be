#include "runtime/model.h"

#include <stdio.h>
#include <string.h>

size_t dia_model_input_count(const dia_model *model) {
    return (size_t)model->graph->input_count;
}

const dia_tensor_info *dia_model_input(const dia_model *model, size_t index) {
    return index < dia_model_input_count(model) ? &model->inputs[index] : NULL;
}

size_t dia_model_output_count(const dia_model *model) {
    return (size_t)model->graph->output_count;
}

const dia_tensor_info *dia_model_output(const dia_model *model, size_t index) {
    return index < dia_model_output_count(model) ? &model->outputs[index] : NULL;
}

size_t dia_model_node_count(const dia_model *model) {
    return (size_t)model->file->node_count;
}

const dia_node_info *dia_model_node(const dia_model *model, size_t index) {
    return index < dia_model_node_count(model) ? &model->file->nodes[index] : NULL;
}

size_t dia_model_variable_count(const dia_model *model) {
    return (size_t)model->graph->variable_count;
}

const dia_tensor_info *dia_model_variable(const dia_model *model, size_t index) {
    return index < dia_model_variable_count(model) ? &model->variables[index] : NULL;
}

const char *dia_model_metadata_key(const dia_model *model, size_t index) {
    return index < (size_t)model->file->metadata_count ? model->file->metadata[index].key : NULL;
}

const char *dia_model_metadata(const dia_model *model, const char *key) {
    for (int i = 0; key && model->file && i < model->file->metadata_count; i++)
        if (!strcmp(model->file->metadata[i].key, key))
            return model->file->metadata[i].value;
    return NULL;
}

int dia_model_threads(const dia_model *model) {
    return dia_pool_threads(model->options.pool);
}

dia_status dia_find_tensor(const dia_tensor_info *infos, int count, const char *kind, const char *name, int *index,
                           dia_error *error) {
    if (!name)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the %s's name is NULL", kind);
    for (*index = 0; *index < count; ++*index)
        if (!strcmp(infos[*index].name, name))
            return DIA_OK;
    char names[sizeof error->message] = "none";
    size_t length = 0;
    for (int i = 0; i < count && length < sizeof names; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s\"%s\"", i ? ", " : "", infos[i].name);
    return dia_fail(error, DIA_ERROR_ARGUMENT, "the model has no %s \"%.200s\"; it has %s", kind, name, names);
}
