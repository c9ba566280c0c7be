#include "check/compare.h"
#include "check/stored_value.h"
#include "common/binding.h"
#include "common/command.h"
#include "common/spelling.h"
#include "common/tensors.h"

#include <diabolo/session.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST_FOLDER = 4 };

static tolerance allowed = {.relative = 1e-3, .absolute = 1e-7};

typedef struct tally {
    size_t passed, failed, unsupported;
} tally;

/* The file of this stem in any format, as a new path. A .pb file is preferred, and is named if there is none. */
static char *find_numbered(const char *folder, const char *role, size_t number) {
    char *path = format_text("%s/%s_%zu.pb", folder, role, number);
    const char *name = file_name(path);
    size_t length = strlen(name) - strlen("pb");
    listing entries = {0};
    if (!exists(path))
        list_folder(folder, &entries, &(dia_error){0});
    for (size_t i = 0; i < entries.count; i++) {
        const char *other = file_name(entries.paths[i]);
        if (strncmp(other, name, length) == 0 && format_named(other + length)) {
            free(path);
            path = checked(strdup(entries.paths[i]));
            break;
        }
    }
    listing_free(&entries);
    return path;
}

/* With a model, the file becomes a tensor for that input. Without one, it is an array. */
static bool read_other_format(const char *path, const dia_model *model, const dia_tensor_info *port,
                              stored_value *value, dia_error *error) {
    media item;
    bool ok = (model ? read_for_input(path, model, port, &item, error) : read_media(path, &item, error)) &&
              (model || item.kind == MEDIA_TENSOR ||
               fail(error, "%s: an expected output is an array, in a .pb or .npy file", path));
    dia_tensor *tensor = ok ? converted(&item.view, item.view.dtype, error) : NULL;
    if (tensor) {
        value->tensors = checked(malloc(sizeof(dia_tensor *)));
        value->tensors[value->count++] = tensor;
    }
    media_free(&item);
    return tensor != NULL;
}

/* `model` is NULL for an output. */
static bool read_numbered(const char *folder, const dia_model *model, size_t number, const dia_tensor_info *port,
                          stored_value *value, dia_error *error) {
    char *path = find_numbered(folder, model ? "input" : "output", number);
    if (strcmp(file_extension(path), "pb") != 0) {
        bool is_read = read_other_format(path, model, port, value, error);
        free(path);
        return is_read;
    }
    bytes content;
    bool ok = read_file(path, &content, error) && read_stored_value(content, port, value, error);
    if (!ok)
        prefix_error(error, file_name(path));
    free(content.data);
    free(path);
    return ok;
}

static bool compare_output(const dia_session *session, size_t index, const stored_value *expected, dia_error *error) {
    int64_t length = dia_session_output_length(session, index);
    if ((length < 0) != expected->is_absent)
        return fail(error, length < 0 ? "it is absent, expected a value" : "it has a value, expected none");
    if (length >= 0 && (size_t)length != expected->count)
        return fail(error, "it has %" PRId64 " tensors, expected %zu", length, expected->count);
    for (size_t i = 0; i < expected->count; i++)
        if (!compare_tensors(dia_session_output_item(session, index, i), expected->tensors[i], allowed, error))
            return length > 1 ? fail(error, "tensor %zu: %s", i, error->message) : false;
    return true;
}

static bool check_output(const dia_model *model, const dia_session *session, const char *folder, size_t index,
                         dia_error *error) {
    const dia_tensor_info *port = dia_model_output(model, index);
    stored_value expected = {0};
    bool ok = read_numbered(folder, NULL, index, port, &expected, error) &&
              (compare_output(session, index, &expected, error) ||
               fail(error, "output \"%s\": %s", port->name, error->message));
    stored_value_free(&expected);
    return ok;
}

static bool bind_input(dia_session *session, const dia_tensor_info *port, const stored_value *value, dia_error *error) {
    if (value->is_absent || !port->is_sequence)
        return dia_session_set_input(session, port->name, value->count ? value->tensors[0] : NULL, error) == DIA_OK;
    dia_tensor *views = checked(calloc(value->count + 1, sizeof *views));
    for (size_t i = 0; i < value->count; i++)
        views[i] = *value->tensors[i];
    bool ok = dia_session_set_sequence(session, port->name, views, value->count, error) == DIA_OK;
    free(views);
    return ok;
}

static bool check_data_set(dia_model *model, const char *folder, dia_error *error) {
    size_t input_count = dia_model_input_count(model);
    stored_value *inputs = checked(calloc(input_count + 1, sizeof *inputs));
    dia_session *session = dia_session_new(model, error);
    bool ok = session != NULL;
    for (size_t i = 0; ok && i < input_count; i++) {
        const dia_tensor_info *port = dia_model_input(model, i);
        ok = read_numbered(folder, model, i, port, &inputs[i], error) && bind_input(session, port, &inputs[i], error);
    }
    ok = ok && dia_session_run(session, error) == DIA_OK;
    for (size_t i = 0; ok && i < dia_model_output_count(model); i++)
        ok = check_output(model, session, folder, i, error);
    dia_session_free(session);
    for (size_t i = 0; i < input_count; i++)
        stored_value_free(&inputs[i]);
    free(inputs);
    return ok || fail_about(error, file_name(folder));
}

static bool check_case(const char *model_path, const listing *entries, dia_error *error) {
    dia_model *model = load_model(model_path, error);
    bool ok = model != NULL;
    size_t sets = 0;
    for (size_t i = 0; ok && i < entries->count; i++)
        if (strstr(file_name(entries->paths[i]), "test_data_set") && is_folder(entries->paths[i])) {
            ok = check_data_set(model, entries->paths[i], error);
            sets++;
        }
    dia_model_free(model);
    return ok && (sets > 0 || fail(error, "there is no test_data_set_* folder beside the model"));
}

/* The folder's model.onnx, or else its first ONNX file, or NULL. */
static const char *find_model(const listing *entries) {
    const char *found = NULL;
    for (size_t i = 0; i < entries->count; i++) {
        const char *path = entries->paths[i];
        if (strcmp(file_name(path), "model.onnx") == 0 || (!found && strcasecmp(file_extension(path), "onnx") == 0))
            found = path;
    }
    return found;
}

static void record(tally *counts, const char *folder, const dia_error *failure) {
    if (!failure) {
        counts->passed++;
        print_line(stdout, "pass %s", folder);
    } else if (failure->code == DIA_ERROR_UNSUPPORTED) {
        counts->unsupported++;
        print_line(stdout, "unsupported %s: %s", folder, respelled(failure->message).text);
    } else {
        counts->failed++;
        print_line(stdout, "FAIL %s: %s", folder, respelled(failure->message).text);
    }
    fflush(stdout);
}

/* Checks the case in the folder, or else those below it, and returns how many there were. */
static size_t check_folder(const char *folder, int depth, tally *counts) {
    dia_error error;
    listing entries;
    if (!list_folder(folder, &entries, &error)) {
        record(counts, folder, &error);
        return 1;
    }
    const char *model_path = find_model(&entries);
    size_t cases = model_path != NULL;
    if (model_path)
        record(counts, folder, check_case(model_path, &entries, &error) ? NULL : &error);
    for (size_t i = 0; !model_path && depth < DEEPEST_FOLDER && i < entries.count; i++)
        if (is_folder(entries.paths[i]))
            cases += check_folder(entries.paths[i], depth + 1, counts);
    listing_free(&entries);
    return cases;
}

static int execute(int count, const char **folders) {
    if (!(allowed.relative >= 0 && allowed.absolute >= 0))
        return report_usage(&check_command, "--rtol and --atol must not be negative");
    dia_error error;
    tally counts = {0};
    for (int i = 0; i < count; i++)
        if (check_folder(folders[i], 0, &counts) == 0) {
            set_error(&error, "there is no model.onnx in it or below it");
            record(&counts, folders[i], &error);
        }
    printf("%zu passed, %zu failed, %zu unsupported\n", counts.passed, counts.failed, counts.unsupported);
    size_t others = counts.failed + counts.unsupported;
    set_error(&error, "%zu of %zu cases did not pass", others, others + counts.passed);
    return others ? report(&error) : EXIT_SUCCESS;
}

static struct poptOption options[] = {
    {"rtol", 0, POPT_ARG_DOUBLE, &allowed.relative, 0, "relative tolerance (default: 1e-3)", "X"},
    {"atol", 0, POPT_ARG_DOUBLE, &allowed.absolute, 0, "absolute tolerance (default: 1e-7)", "X"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, seed_option},
    POPT_TABLEEND};

const command check_command = {
    .name = "check",
    .summary = "Compare outputs with those stored in folders laid out like ONNX's backend tests",
    .operands = "DIR...",
    .examples = "  diabolo check onnx/backend/test/data/node/test_conv*\n"
                "  diabolo check mnist/ --atol 1e-4\n",
    .least_operands = 1,
    .most_operands = INT_MAX,
    .options = options,
    .execute = execute,
};
