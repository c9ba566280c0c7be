#include "runtime/model.h"

#include <diabolo/header.h>
#include <onnx.pb-c.h>
#include <string.h>

/* Before this version, every initialiser had to be listed as an input. */
enum { FIRST_IR_WITH_DEFAULTS = 4 };

static const char *text_of(const char *text) {
    return text ? text : "";
}

void dia_model_read_header(const dia_model *model, dia_model_header *header, size_t size) {
    const Onnx__ModelProto *file = model->file->model;
    dia_model_header own = {text_of(file->producer_name),     text_of(file->domain),
                            text_of(file->doc_string),        text_of(file->graph->name),
                            text_of(file->graph->doc_string), file->has_model_version ? file->model_version : DIA_FREE};
    memcpy(header, &own, size < sizeof own ? size : sizeof own);
}

bool dia_model_is_overridable(const dia_model *model, const char *variable) {
    const Onnx__ModelProto *file = model->file->model;
    if (!variable || file->ir_version < FIRST_IR_WITH_DEFAULTS)
        return false;
    bool is_listed = false;
    for (size_t i = 0; !is_listed && i < file->graph->n_input; i++)
        is_listed = !strcmp(text_of(file->graph->input[i]->name), variable);
    for (size_t i = 0; is_listed && i < dia_model_variable_count(model); i++)
        if (!strcmp(dia_model_variable(model, i)->name, variable))
            return true;
    return false;
}
