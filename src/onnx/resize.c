#include "onnx/resize.h"

#include "onnx/importer.h"

bool dia_onnx_holds(const dia_onnx_file *file, const void *elements) {
    const Onnx__GraphProto *graph = file->model->graph;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (graph->initializer[i]->raw_data.data == elements)
            return true;
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_attribute; i++)
            if (graph->node[n]->attribute[i]->t && graph->node[n]->attribute[i]->t->raw_data.data == elements)
                return true;
    return false;
}

static void declare_size(const Onnx__ValueInfoProto *info, int axis, int64_t size, const char *name) {
    bool is_tensor = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    const Onnx__TensorShapeProto *shape = is_tensor ? info->type->tensor_type->shape : NULL;
    if (!shape || (size_t)axis >= shape->n_dim)
        return;
    if (size == DIA_FREE) {
        shape->dim[axis]->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        shape->dim[axis]->dim_param = (char *)name;
    } else {
        shape->dim[axis]->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        shape->dim[axis]->dim_value = size;
    }
}

void dia_onnx_resize_variable(dia_onnx_file *file, int variable) {
    const dia_value *value = file->graph->variables[variable];
    const dia_onnx_home *home = &file->homes[variable];
    const Onnx__GraphProto *graph = file->model->graph;
    for (int axis = 0; axis < value->tensor.rank; axis++) {
        if (home->tensor)
            home->tensor->dims[axis] = value->tensor.shape[axis];
        else
            home->attribute->n_floats = (size_t)value->tensor.shape[axis];
        for (size_t i = 0; i < graph->n_input; i++)
            if (!strcmp(dia_proto_text(graph->input[i]->name), value->name))
                declare_size(graph->input[i], axis, value->tensor.shape[axis], "");
    }
}

void dia_onnx_resize_port(dia_onnx_file *file, dia_tensor_info *port, int axis, int64_t size, const char *name) {
    port->shape[axis] = size;
    port->axis_names[axis] = name;
    const Onnx__GraphProto *graph = file->model->graph;
    for (size_t i = 0; i < graph->n_input + graph->n_output; i++) {
        const Onnx__ValueInfoProto *info = i < graph->n_input ? graph->input[i] : graph->output[i - graph->n_input];
        if (!strcmp(dia_proto_text(info->name), port->name))
            declare_size(info, axis, size, name);
    }
}

void dia_onnx_resize_output(dia_onnx_file *file, int output, int axis, int64_t size) {
    dia_onnx_resize_port(file, &file->outputs[output], axis, size, "");
}

void dia_onnx_forget_shapes(dia_onnx_file *file) {
    file->model->graph->n_value_info = 0;
}

void dia_onnx_forget_shape(dia_onnx_file *file, const char *name) {
    Onnx__GraphProto *graph = file->model->graph;
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_value_info; i++)
        if (strcmp(dia_proto_text(graph->value_info[i]->name), name) != 0)
            graph->value_info[kept++] = graph->value_info[i];
    graph->n_value_info = kept;
}
