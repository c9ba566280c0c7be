#include "common/shapes.h"

#include "common/binding.h"
#include "common/message.h"
#include "common/ports.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char **given_shapes, **given_files;

struct poptOption shape_options[] = {
    {"shape", 0, POPT_ARG_ARGV, &given_shapes, 0, "an input's sizes; may be repeated", "[NAME=]1x3x256x256"},
    {"input", 0, POPT_ARG_ARGV, &given_files, 0, "an input's values, where they matter; may be repeated",
     "[NAME=]FILE"},
    POPT_TABLEEND};

static shape_text join_sizes(int rank, const int64_t *sizes, const char *const *names) {
    shape_text shape = {"scalar"};
    char *end = shape.text;
    for (int axis = 0; axis < rank; axis++) {
        if (axis > 0)
            *end++ = 'x';
        if (names && sizes[axis] == DIA_FREE)
            end += snprintf(end, 28, "<%.24s>", *names[axis] ? names[axis] : "?");
        else
            end += snprintf(end, 28, "%" PRId64, sizes[axis]);
    }
    return shape;
}

shape_text shape_of(const dia_tensor *tensor) {
    return tensor->rank == DIA_FREE ? (shape_text){"decided by data"} : join_sizes(tensor->rank, tensor->shape, NULL);
}

shape_text declared_shape_of(const dia_tensor_info *info) {
    return info->rank == DIA_FREE ? (shape_text){"any shape"} : join_sizes(info->rank, info->shape, info->axis_names);
}

static bool parse_shape(const char *text, dia_tensor *tensor, dia_error *error) {
    tensor->rank = 0;
    errno = 0;
    for (const char *next = text; isdigit((unsigned char)*next) && tensor->rank < DIA_MAX_RANK;) {
        char *end;
        tensor->shape[tensor->rank++] = strtoll(next, &end, 10);
        if (!*end && !errno)
            return true;
        if (*end != 'x' && *end != ',')
            break;
        next = end + 1;
    }
    return fail(error, "--shape needs up to %d sizes such as 1x3x256x256, not \"%s\"", DIA_MAX_RANK, text);
}

bool has_shape_options(void) {
    return given_shapes || given_files;
}

bool check_shape_options(dia_error *error) {
    for (size_t i = 0; i < count_words(given_shapes); i++) {
        const char *equals = strrchr(given_shapes[i], '=');
        if (!parse_shape(equals ? equals + 1 : given_shapes[i], &(dia_tensor){0}, error))
            return false;
    }
    return true;
}

/* One example: a volume, a picture, a second of sound, or a sentence of tokens with its length. */
static int64_t typical_size(dia_dtype dtype, int rank, int axis) {
    if (dtype == DIA_I64 && rank <= 2)
        return axis ? 32 : 1;
    if (axis == 0 && rank > 1)
        return 1;
    return rank > 4 ? 64 : rank == 4 ? 256 : axis == rank - 1 ? 16000 : 1;
}

static bool choose_shape(const dia_tensor_info *info, const char *given, dia_tensor *tensor, dia_error *error) {
    if (given) {
        if (!parse_shape(given, tensor, error))
            return false;
    } else if (info->rank == DIA_FREE) {
        return fail(error, "input \"%s\" declares no shape: give one with --shape", info->name);
    } else {
        tensor->rank = info->rank;
        for (int axis = 0; axis < info->rank; axis++)
            tensor->shape[axis] =
                info->shape[axis] == DIA_FREE ? typical_size(info->dtype, info->rank, axis) : info->shape[axis];
    }
    *tensor = dia_tensor_dense(info->dtype, tensor->rank, tensor->shape, NULL);
    return true;
}

media *choose_inputs(const dia_model *model, dia_error *error) {
    ports side = inputs_of(model);
    const char **shapes = assign_to_ports(side, given_shapes, count_words(given_shapes), NULL, error);
    const char **files = shapes ? assign_to_ports(side, given_files, count_words(given_files), exists, error) : NULL;
    media *inputs = checked(calloc(side.count + 1, sizeof *inputs));
    bool ok = files != NULL;
    for (size_t i = 0; ok && i < side.count; i++) {
        const dia_tensor_info *info = dia_model_input(model, i);
        if (files[i] && shapes[i])
            ok = fail(error, "input \"%s\" has both --shape and --input", info->name);
        else
            ok = files[i] ? read_for_input(files[i], model, info, &inputs[i], error)
                          : choose_shape(info, shapes[i], &inputs[i].view, error);
    }
    free(shapes);
    free(files);
    if (!ok)
        free_inputs(model, inputs);
    return ok ? inputs : NULL;
}

void free_inputs(const dia_model *model, media *inputs) {
    for (size_t i = 0; inputs && i < dia_model_input_count(model); i++)
        media_free(&inputs[i]);
    free(inputs);
}

bool bind_chosen(dia_session *session, const dia_tensor_info *input, const dia_tensor *tensor, dia_error *error) {
    return (input->is_sequence ? dia_session_set_sequence(session, input->name, tensor, 1, error)
                               : dia_session_set_input(session, input->name, tensor, error)) == DIA_OK;
}
