/* The types that a file declares for inputs and outputs. */

#include "onnx/importer.h"

#include <inttypes.h>

/* Exporters spell a free size as a name, as -1, as 0 or not at all. */
static void read_shape(const Onnx__TensorShapeProto *shape, dia_tensor_info *info) {
    info->rank = shape && shape->n_dim <= DIA_MAX_RANK ? (int)shape->n_dim : DIA_FREE;
    for (int axis = 0; axis < info->rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = shape->dim[axis];
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM)
            info->axis_names[axis] = dim->dim_param;
        bool is_given = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE && dim->dim_value > 0;
        info->shape[axis] = is_given ? dim->dim_value : DIA_FREE;
    }
}

/* An output's declaration is only a hint, and may be missing. */
static dia_status read_type(const dia_importer *importer, const Onnx__TypeProto *type, bool is_input,
                            dia_tensor_info *info) {
    dia_error *error = importer->error;
    if (!type || type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET)
        return is_input ? dia_fail(error, DIA_ERROR_FORMAT, "it has no type") : DIA_OK;
    if (type->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE && !info->is_optional && !info->is_sequence) {
        info->is_optional = true;
        return read_type(importer, type->optional_type->elem_type, is_input, info);
    }
    if (type->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE && !info->is_sequence) {
        info->is_sequence = true;
        return read_type(importer, type->sequence_type->elem_type, is_input, info);
    }
    if (type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "it %s, and only tensors, sequences of them and optionals are supported",
                        type->value_case == ONNX__TYPE_PROTO__VALUE_MAP_TYPE             ? "holds a map"
                        : type->value_case == ONNX__TYPE_PROTO__VALUE_SPARSE_TENSOR_TYPE ? "is sparse"
                                                                                         : "is nested");
    const Onnx__TypeProto__Tensor *tensor = type->tensor_type;
    if (is_input && tensor->shape && tensor->shape->n_dim > (size_t)importer->options->max_rank)
        return dia_fail(error, DIA_ERROR_LIMIT, "it has rank %zu, and `max_rank` is %" PRId64, tensor->shape->n_dim,
                        importer->options->max_rank);
    read_shape(tensor->shape, info);
    if (is_input || tensor->elem_type)
        DIA_TRY(dia_onnx_check_type(tensor->elem_type, error));
    info->dtype = (dia_dtype)tensor->elem_type;
    return DIA_OK;
}

dia_status dia_declare(dia_importer *importer, const Onnx__ValueInfoProto *proto, bool is_input,
                       dia_tensor_info *info) {
    *info = (dia_tensor_info){.name = dia_proto_text(proto->name), .rank = DIA_FREE};
    for (int axis = 0; axis < DIA_MAX_RANK; axis++)
        info->axis_names[axis] = "";
    dia_status status = *info->name ? read_type(importer, proto->type, is_input, info)
                                    : dia_fail(importer->error, DIA_ERROR_FORMAT, "it has no name");
    if (status != DIA_OK)
        dia_error_prefix(importer->error, "%s \"%.200s\"", is_input ? "input" : "output", info->name);
    return dia_defer_refusal(importer, status, &importer->refusal);
}
