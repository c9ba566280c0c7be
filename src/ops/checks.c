#include "ops/checks.h"

#include <string.h>

dia_status dia_set_output(const dia_call *call, int output, dia_dtype dtype, int rank, const int64_t *shape) {
    if (rank > DIA_MAX_RANK)
        return dia_fail(call->error, DIA_ERROR_LIMIT, "the result has rank %d; the limit is %d", rank, DIA_MAX_RANK);
    if (dia_call_output(call, output))
        call->outputs[output] = dia_tensor_dense(dtype, rank, shape, NULL);
    return DIA_OK;
}

dia_status dia_infer_same(const dia_call *call) {
    return dia_set_output(call, 0, call->inputs[0].dtype, call->inputs[0].rank, call->inputs[0].shape);
}

static dia_status wrong_type(const dia_call *call, int input, const char *expected) {
    return dia_fail(call->error, DIA_ERROR_TYPE, "input \"%s\" has type %s, expected %s", dia_input_name(call, input),
                    dia_dtype_name(call->inputs[input].dtype), expected);
}

dia_status dia_check_float(const dia_call *call, int input) {
    const dia_tensor *tensor = dia_call_input(call, input);
    return !tensor || dia_is_float(tensor->dtype) ? DIA_OK : wrong_type(call, input, "a float type");
}

dia_status dia_check_integer(const dia_call *call, int input) {
    const dia_tensor *tensor = dia_call_input(call, input);
    bool is_wrong = tensor && (dia_is_float(tensor->dtype) || tensor->dtype == DIA_BOOL);
    return is_wrong ? wrong_type(call, input, "an integer type") : DIA_OK;
}

dia_status dia_check_type(const dia_call *call, int input, dia_dtype dtype) {
    const dia_tensor *tensor = dia_call_input(call, input);
    return !tensor || tensor->dtype == dtype ? DIA_OK : wrong_type(call, input, dia_dtype_name(dtype));
}

dia_status dia_check_rank(const dia_call *call, int input, int min_rank, int max_rank) {
    const dia_tensor *tensor = dia_call_input(call, input);
    if (!tensor || (tensor->rank >= min_rank && tensor->rank <= max_rank))
        return DIA_OK;
    if (min_rank == max_rank)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected rank %d",
                        dia_input_name(call, input), dia_shape_of(tensor).text, min_rank);
    return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected rank %d to %d",
                    dia_input_name(call, input), dia_shape_of(tensor).text, min_rank, max_rank);
}

dia_status dia_check_shape(const dia_call *call, int input, int rank, const int64_t *shape) {
    const dia_tensor *tensor = dia_call_input(call, input);
    dia_tensor expected = dia_tensor_dense(DIA_F32, rank, shape, NULL);
    if (!tensor || dia_same_shape(tensor, &expected))
        return DIA_OK;
    return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected %s for \"%s\" of shape %s",
                    dia_input_name(call, input), dia_shape_of(tensor).text, dia_shape_of(&expected).text,
                    dia_input_name(call, 0), dia_shape_of(&call->inputs[0]).text);
}

dia_status dia_check_axis(int64_t axis, int rank, int *result, dia_error *error) {
    if (axis < -rank || axis >= rank)
        return dia_fail(error, DIA_ERROR_SHAPE, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    *result = (int)(axis < 0 ? axis + rank : axis);
    return DIA_OK;
}

dia_status dia_check_word(const dia_node *node, const char *name, const char *words, int *index, dia_error *error) {
    const char *given = dia_text_attribute(node, name, NULL);
    *index = 0;
    if (!given)
        return DIA_OK;
    for (const char *word = words; *word; word += *word == ' ', ++*index) {
        size_t length = strcspn(word, " ");
        if (strlen(given) == length && !memcmp(given, word, length))
            return DIA_OK;
        word += length;
    }
    return dia_fail(error, DIA_ERROR_ARGUMENT, "attribute \"%s\" is \"%s\", expected one of: %s", name, given, words);
}
