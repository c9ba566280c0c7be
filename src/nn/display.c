#include "nn/module.h"
#include "tensor/shape.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Without `text`, it only measures. */
typedef struct printer {
    char *text;
    size_t length, room;
} printer;

DIA_PRINTF(2) static void print(printer *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    out->length += (size_t)vsnprintf(out->text ? out->text + out->length : NULL,
                                     out->text ? out->room - out->length : 0, format, arguments);
    va_end(arguments);
}

/* The fewest decimals that read back the same, without an exponent and whatever the locale. */
static void print_real(printer *out, double value) {
    char text[400];
    for (int decimals = 0; decimals < 340; decimals++) {
        (void)snprintf(text, sizeof text, "%.*f", decimals, value);
        if (strtod(text, NULL) == value)
            break;
    }
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    print(out, "%s", text);
}

static void print_field(printer *out, const dia_layer_config *config, const dia_field *field) {
    const void *place = dia_field_in(config, field);
    switch (field->type) {
    case DIA_FIELD_INTEGER: print(out, "%" PRId64, *(const int64_t *)place); break;
    case DIA_FIELD_REAL: print_real(out, *(const double *)place); break;
    case DIA_FIELD_FLAG: print(out, "%s", *(const bool *)place ? "true" : "false"); break;
    case DIA_FIELD_MODE: print(out, "%s", dia_upsample_mode_name(config->mode)); break;
    default: print(out, "%s", dia_list_text(place, dia_field_length(config, field)).text);
    }
}

static int64_t parameter_count(const dia_module *module) {
    int64_t count = 0;
    for (int i = 0; i < module->variable_count; i++) {
        dia_tensor tensor = dia_entry_tensor(&module->entries[i], NULL);
        count = dia_saturating_add(count, dia_tensor_count(&tensor));
    }
    return count;
}

static void print_layer(printer *out, const dia_module *layer) {
    const dia_form *form = dia_layer_form(layer->config.kind);
    for (int i = 0; form->fields[i] && (!form->displayed || i < form->displayed); i++) {
        print(out, "%s%s: ", i ? ", " : " {", form->fields[i]->name);
        print_field(out, &layer->config, form->fields[i]);
    }
    if (layer->variable_count)
        print(out, ", params: %" PRId64, parameter_count(layer));
    if (form->fields[0])
        print(out, "}");
}

static void print_network(printer *out, const dia_module *network) {
    print(out, " {");
    for (int i = 0; i < network->child_count; i++) {
        print(out, "\n  %s: ", network->children[i].name);
        for (const char *next = network->children[i].module->display; *next; next++)
            print(out, "%c%s", *next, *next == '\n' ? "  " : "");
    }
    print(out, "\n  params: %" PRId64 "\n}", parameter_count(network));
}

static void print_module(printer *out, const dia_module *module) {
    print(out, "%s", module->type);
    (module->config.kind ? print_layer : print_network)(out, module);
}

bool dia_set_display(dia_module *module) {
    printer measured = {0};
    print_module(&measured, module);
    char *text = DIA_NEW(&module->arena, char, (int64_t)measured.length + 1);
    if (text)
        print_module(&(printer){text, 0, measured.length + 1}, module);
    module->display = text;
    return text != NULL;
}
