#include "common/ports.h"

#include "common/message.h"

#include <stdlib.h>
#include <string.h>

ports inputs_of(const dia_model *model) {
    return (ports){model, "input", dia_model_input_count(model), dia_model_input};
}

ports outputs_of(const dia_model *model) {
    return (ports){model, "output", dia_model_output_count(model), dia_model_output};
}

size_t count_words(const char *const *words) {
    size_t count = 0;
    while (words && words[count])
        count++;
    return count;
}

/* The port whose name and '=' start the argument, or `side.count`. Names may hold '=' themselves. */
static size_t named_port(ports side, const char *argument) {
    size_t best = side.count, best_length = 0;
    for (size_t i = 0; i < side.count; i++) {
        const char *name = side.at(side.model, i)->name;
        size_t length = strlen(name);
        if (length > best_length && strncmp(argument, name, length) == 0 && argument[length] == '=') {
            best = i;
            best_length = length;
        }
    }
    return best;
}

static bool fail_listing(ports side, dia_error *error) {
    set_error(error, "%s; the model's %ss are", error->message, side.noun);
    for (size_t i = 0; i < side.count; i++)
        set_error(error, "%s%s \"%s\"", error->message, i ? "," : "", side.at(side.model, i)->name);
    return side.count ? false : fail(error, "%s none", error->message);
}

bool fail_no_port_left(ports side, const char *argument, dia_error *error) {
    set_error(error, "no %s is left for \"%s\"", side.noun, argument);
    return fail_listing(side, error);
}

static bool assign_named(ports side, const char *argument, const char **values, dia_error *error) {
    size_t port = named_port(side, argument);
    if (port == side.count)
        return true;
    const char *name = side.at(side.model, port)->name;
    if (values[port])
        return fail(error, "%s \"%s\" is given twice", side.noun, name);
    values[port] = argument + strlen(name) + 1;
    return true;
}

static bool assign_unnamed(ports side, const char *argument, bool (*is_value)(const char *), const char **values,
                           dia_error *error) {
    if (named_port(side, argument) < side.count)
        return true;
    if (strchr(argument, '=') && !(is_value && is_value(argument))) {
        set_error(error, "unknown %s \"%.*s\"", side.noun, (int)strcspn(argument, "="), argument);
        return fail_listing(side, error);
    }
    for (size_t i = 0; i < side.count; i++)
        if (!values[i]) {
            values[i] = argument;
            return true;
        }
    return fail_no_port_left(side, argument, error);
}

const char **assign_to_ports(ports side, const char *const *arguments, size_t count, bool (*is_value)(const char *),
                             dia_error *error) {
    const char **values = checked(calloc(side.count + 1, sizeof *values));
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = assign_named(side, arguments[i], values, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = assign_unnamed(side, arguments[i], is_value, values, error);
    if (ok)
        return values;
    free(values);
    return NULL;
}
