/* Networks, as lists of steps over symbols. */

#include "base/integers.h"
#include "base/memory.h"
#include "base/random.h"
#include "nn/module.h"

#include <string.h>

/* These bound the recursion, and the graph that nested sharing can expand to. */
enum { MAX_DEPTH = 64, MAX_APPLICATIONS = 1 << 20 };

struct dia_builder {
    dia_module *network;
    dia_random_key key;
    dia_map children_by_name, children, variables, variable_names;
    dia_status status;
    dia_error error;
};

dia_builder *dia_builder_new(const char *type, uint64_t seed) {
    dia_builder *builder = dia_alloc_zeroed(NULL, sizeof *builder);
    if (!builder)
        return NULL;
    builder->key = dia_random_seed(seed);
    if (!(builder->network = dia_module_make(type ? type : "Network")))
        builder->status = dia_fail_memory(&builder->error);
    return builder;
}

static bool is_sound(const dia_builder *builder) {
    return builder && builder->status == DIA_OK;
}

static dia_status check_symbols(dia_builder *b, const dia_symbol *symbols, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!symbols || symbols[i] < 1 || symbols[i] > b->network->symbol_count)
            return dia_fail(&b->error, DIA_ERROR_ARGUMENT, "input %zu is not a symbol of this network", i);
    return DIA_OK;
}

static dia_status add_port(dia_builder *b, const char *name, const char **names, int *count) {
    const dia_module *network = b->network;
    if (!name || !*name)
        return dia_fail(&b->error, DIA_ERROR_ARGUMENT, "each input and output needs a name");
    if (*count == DIA_MAX_PORTS)
        return dia_fail(&b->error, DIA_ERROR_LIMIT, "a network has at most %d inputs and as many outputs", *count);
    for (int i = 0; i < DIA_MAX_PORTS; i++)
        if ((i < network->input_count && !strcmp(network->input_names[i], name)) ||
            (i < network->output_count && !strcmp(network->output_names[i], name)))
            return dia_fail(&b->error, DIA_ERROR_ARGUMENT, "two inputs or outputs are called \"%s\"", name);
    if (!(names[*count] = dia_arena_format(&b->network->arena, "%s", name)))
        return dia_fail_memory(&b->error);
    ++*count;
    return DIA_OK;
}

/* The first of the step's symbols. */
static dia_symbol add_step(dia_builder *b, dia_module_step step) {
    dia_module *network = b->network;
    if (!DIA_APPEND(&network->arena, network->steps, network->step_count, step)) {
        b->status = dia_fail_memory(&b->error);
        return 0;
    }
    dia_symbol first = network->symbol_count + 1;
    network->symbol_count += step.child.module ? step.child.module->output_count : 1;
    return first;
}

dia_symbol dia_builder_input(dia_builder *builder, const char *name) {
    if (!is_sound(builder))
        return 0;
    dia_module *network = builder->network;
    builder->status = add_port(builder, name, network->input_names, &network->input_count);
    return is_sound(builder) ? add_step(builder, (dia_module_step){{network->input_names[network->input_count - 1]}})
                             : 0;
}

void dia_builder_output(dia_builder *builder, const char *name, dia_symbol symbol) {
    if (!is_sound(builder))
        return;
    dia_module *network = builder->network;
    builder->status = add_port(builder, name, network->output_names, &network->output_count);
    if (is_sound(builder) && (builder->status = check_symbols(builder, &symbol, 1)) != DIA_OK)
        dia_error_set(&builder->error, builder->status, "output \"%s\" is not a symbol of this network", name);
    if (is_sound(builder))
        network->outputs[network->output_count - 1] = symbol;
}

static dia_status adopt_variables(dia_builder *b, dia_child child) {
    dia_arena *arena = &b->network->arena;
    for (int i = 0; i < child.module->variable_count; i++) {
        dia_shared_variable *variable = child.module->variables[i];
        dia_module_entry entry = child.module->entries[i];
        if (dia_map_get(&b->variables, &variable, sizeof(void *)))
            continue;
        const char *name = entry.info.name = dia_arena_format(arena, "%s.%s", child.name, entry.info.name);
        if (name && dia_map_get(&b->variable_names, name, strlen(name)))
            return dia_fail(&b->error, DIA_ERROR_ARGUMENT, "two variables are called \"%s\"", name);
        if (!name || !dia_module_add_entry(b->network, entry, variable) ||
            !dia_map_put(&b->variables, arena, &variable, sizeof(void *), variable) ||
            !dia_map_put(&b->variable_names, arena, name, strlen(name), variable))
            return dia_fail_memory(&b->error);
    }
    return DIA_OK;
}

static dia_status adopt(dia_builder *b, dia_child child) {
    dia_module *network = b->network;
    const dia_module *known = dia_map_get(&b->children_by_name, child.name, strlen(child.name));
    if (known)
        return known == child.module ? DIA_OK : dia_fail(&b->error, DIA_ERROR_ARGUMENT, "another child has that name");
    if (!dia_map_put(&b->children_by_name, &network->arena, child.name, strlen(child.name), child.module) ||
        !dia_map_put(&b->children, &network->arena, &child.module, sizeof(void *), (void *)child.name) ||
        !DIA_APPEND(&network->arena, network->children, network->child_count, child))
        return dia_fail_memory(&b->error);
    atomic_fetch_add(&child.module->owners, 1);
    return adopt_variables(b, child);
}

static dia_status check_call(dia_builder *b, const dia_module *module, const dia_symbol *inputs, size_t count) {
    dia_module *network = b->network;
    if (!module)
        return dia_fail(&b->error, DIA_ERROR_ARGUMENT, "the module is NULL");
    if (count != (size_t)module->input_count)
        return dia_fail(&b->error, DIA_ERROR_ARGUMENT, "%s takes %d inputs, not %zu", module->type, module->input_count,
                        count);
    network->depth = (int)dia_max(network->depth, module->depth + 1);
    network->applications += module->applications + 1;
    if (network->depth > MAX_DEPTH || network->applications > MAX_APPLICATIONS)
        return dia_fail(&b->error, DIA_ERROR_LIMIT, "a network nests at most %d deep, and applies at most %d modules",
                        MAX_DEPTH, MAX_APPLICATIONS);
    return check_symbols(b, inputs, count);
}

static const char *name_for(dia_builder *b, const char *name, const dia_module *module) {
    if (!name)
        name = dia_map_get(&b->children, &module, sizeof(void *));
    return name ? dia_arena_format(&b->network->arena, "%s", name)
                : dia_arena_format(&b->network->arena, "%d", b->network->child_count);
}

static void blame(dia_builder *b, const char *name) {
    dia_error_prefix(&b->error, "%s, child \"%s\"", b->network->type, name ? name : "");
}

dia_symbol dia_builder_call(dia_builder *builder, const char *name, dia_module *module, const dia_symbol *inputs,
                            size_t count) {
    if (!is_sound(builder))
        return 0;
    dia_module_step step = {{name_for(builder, name, module), module}};
    builder->status = check_call(builder, module, inputs, count);
    if (is_sound(builder)) {
        step.inputs = dia_arena_copy(&builder->network->arena, inputs, count, sizeof *inputs);
        builder->status =
            step.inputs && step.child.name ? adopt(builder, step.child) : dia_fail_memory(&builder->error);
    }
    if (is_sound(builder))
        return add_step(builder, step);
    blame(builder, step.child.name);
    return 0;
}

dia_symbol dia_builder_layer(dia_builder *builder, const char *name, const dia_layer_config *config,
                             const dia_symbol *inputs, size_t count) {
    if (!is_sound(builder))
        return 0;
    uint64_t seed = dia_random_bits(builder->key, (uint64_t)builder->network->child_count);
    dia_module *layer = dia_layer_new(config, seed, &builder->error);
    if (!layer) {
        builder->status = builder->error.code;
        blame(builder, name_for(builder, name, NULL));
    }
    dia_symbol output = dia_builder_call(builder, name, layer, inputs, count);
    dia_module_free(layer);
    return output;
}

static dia_status finish(dia_builder *builder, dia_error *error) {
    if (!builder)
        return dia_fail_memory(error);
    if (builder->status != DIA_OK)
        return dia_fail(error, builder->status, "%s", builder->error.message);
    if (!builder->network->output_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s has no output", builder->network->type);
    return dia_set_display(builder->network) ? DIA_OK : dia_fail_memory(error);
}

dia_module *dia_builder_finish(dia_builder *builder, dia_error *error) {
    dia_module *network = finish(builder, error) == DIA_OK ? builder->network : NULL;
    if (builder && !network)
        dia_module_free(builder->network);
    dia_free(builder);
    return network;
}

dia_module *dia_sequential_new(dia_module *const *modules, size_t count, dia_error *error) {
    dia_builder *builder = dia_builder_new("Sequential", 0);
    dia_symbol x = dia_builder_input(builder, "x");
    for (size_t i = 0; i < count && is_sound(builder); i++) {
        dia_module *module = modules ? modules[i] : NULL;
        x = dia_builder_call(builder, name_for(builder, NULL, NULL), module, &x, 1);
        if (is_sound(builder) && module && module->output_count != 1)
            builder->status = dia_fail(&builder->error, DIA_ERROR_ARGUMENT, "child %zu, %s, has %d outputs, expected 1",
                                       i, module->type, module->output_count);
    }
    dia_builder_output(builder, "y", x);
    return dia_builder_finish(builder, error);
}

/* The copies so far by their originals, so that what is shared stays shared. */
typedef struct copier {
    dia_arena arena;
    dia_map copies;
    dia_error *error;
} copier;

static dia_module *copy_structure(copier *c, const dia_module *module);

static dia_module *copy_network(copier *c, const dia_module *network) {
    dia_builder *builder = dia_builder_new(network->type, 0);
    for (const dia_module_step *step = network->steps; step < network->steps + network->step_count; step++) {
        if (!step->child.module) {
            dia_builder_input(builder, step->child.name);
            continue;
        }
        dia_module *child = is_sound(builder) ? copy_structure(c, step->child.module) : NULL;
        if (child)
            dia_builder_call(builder, step->child.name, child, step->inputs, (size_t)child->input_count);
        else if (is_sound(builder))
            builder->status = dia_fail_memory(&builder->error);
        dia_module_free(child);
        if (!is_sound(builder))
            break;
    }
    for (int i = 0; i < network->output_count; i++)
        dia_builder_output(builder, network->output_names[i], network->outputs[i]);
    return dia_builder_finish(builder, c->error);
}

static dia_module *copy_structure(copier *c, const dia_module *module) {
    dia_module *copy = dia_map_get(&c->copies, &module, sizeof(void *));
    if (copy) {
        atomic_fetch_add(&copy->owners, 1);
        return copy;
    }
    copy = module->config.kind ? dia_layer_new(&module->config, module->seed, c->error) : copy_network(c, module);
    if (!copy || dia_map_put(&c->copies, &c->arena, &module, sizeof(void *), copy))
        return copy;
    dia_module_free(copy);
    (void)dia_fail_memory(c->error);
    return NULL;
}

/* The two hold the same blocks until either changes. */
dia_module *dia_module_inference_copy(dia_module *module, dia_error *error) {
    copier c = {dia_arena_make(NULL), .error = error};
    void **blocks = dia_snapshot(module, error);
    dia_module *copy = blocks ? copy_structure(&c, module) : NULL;
    if (copy) {
        dia_swap_blocks(copy, blocks);
        dia_module_set_training(copy, false);
    }
    dia_free_blocks(module, blocks);
    dia_arena_clear(&c.arena);
    return copy;
}
