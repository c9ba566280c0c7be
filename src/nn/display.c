#include "nn/module.h"
#include "tensor/shape.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The fewest decimals that read back the same, without an exponent and whatever the locale. */
static void print_real(FILE *out, double value) {
    char text[400];
    for (int decimals = 0; decimals < 340; decimals++) {
        (void)snprintf(text, sizeof text, "%.*f", decimals, value);
        if (strtod(text, NULL) == value)
            break;
    }
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    fputs(text, out);
}

static void print_field(FILE *out, const dia_layer_config *config, const dia_field *field) {
    const void *place = dia_field_in(config, field);
    switch (field->type) {
    case DIA_FIELD_INTEGER: fprintf(out, "%" PRId64, *(const int64_t *)place); break;
    case DIA_FIELD_REAL: print_real(out, *(const double *)place); break;
    case DIA_FIELD_FLAG: fputs(*(const bool *)place ? "true" : "false", out); break;
    case DIA_FIELD_MODE: fputs(dia_upsample_mode_name(config->mode), out); break;
    default: fputs(dia_list_text(place, dia_field_length(config, field)).text, out);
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

static void print_layer(FILE *out, const dia_module *layer) {
    const dia_form *form = dia_layer_form(layer->config.kind);
    for (int i = 0; form->fields[i] && (!form->displayed || i < form->displayed); i++) {
        fprintf(out, "%s%s: ", i ? ", " : " {", form->fields[i]->name);
        print_field(out, &layer->config, form->fields[i]);
    }
    if (layer->variable_count)
        fprintf(out, ", params: %" PRId64, parameter_count(layer));
    if (form->fields[0])
        fputc('}', out);
}

static void print_network(FILE *out, const dia_module *network) {
    fputs(" {", out);
    for (int i = 0; i < network->child_count; i++) {
        fprintf(out, "\n  %s: ", network->children[i].name);
        for (const char *next = network->children[i].module->display; *next; next++)
            *next == '\n' ? fputs("\n  ", out) : fputc(*next, out);
    }
    fprintf(out, "\n  params: %" PRId64 "\n}", parameter_count(network));
}

bool dia_set_display(dia_module *module) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return false;
    fputs(module->type, out);
    (module->config.kind ? print_layer : print_network)(out, module);
    bool is_whole = !ferror(out);
    if (fclose(out) == 0 && is_whole && text)
        module->display = dia_arena_copy(&module->arena, text, length + 1, 1);
    free(text);
    return module->display != NULL;
}
