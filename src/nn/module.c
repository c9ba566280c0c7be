/* A module's life, description and variables. */

#include "nn/module.h"

#include "base/memory.h"
#include "base/options.h"
#include "tensor/view.h"

#include <string.h>

dia_module *dia_module_make(const char *type) {
    dia_module *module = dia_alloc_zeroed(NULL, sizeof *module);
    if (!module)
        return NULL;
    atomic_init(&module->owners, 1);
    atomic_init(&module->is_training, true);
    dia_mutex_init(&module->lock);
    module->arena = dia_arena_make(NULL);
    if ((module->type = dia_arena_format(&module->arena, "%s", type)))
        return module;
    dia_module_free(module);
    return NULL;
}

void dia_module_free(dia_module *module) {
    if (!module || atomic_fetch_sub(&module->owners, 1) > 1)
        return;
    dia_runner_clear(&module->runner);
    for (int i = 0; module->config.kind && i < module->variable_count; i++)
        dia_shared_variable_free(module->variables[i]);
    for (int i = 0; i < module->child_count; i++)
        dia_module_free(module->children[i].module);
    dia_mutex_destroy(&module->lock);
    dia_arena_clear(&module->arena);
    dia_free(module);
}

bool dia_module_add_entry(dia_module *module, dia_module_entry entry, dia_shared_variable *variable) {
    int count = module->variable_count;
    return entry.info.name && variable && DIA_APPEND(&module->arena, module->entries, count, entry) &&
           DIA_APPEND(&module->arena, module->variables, module->variable_count, variable);
}

const char *dia_module_display(const dia_module *module) {
    return module->display;
}

dia_status dia_module_read_config(const dia_module *module, dia_layer_config *config, size_t size, dia_error *error) {
    if (!module || !module->config.kind)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "only a layer has a config");
    return dia_options_write(config, size, &module->config, sizeof module->config, error);
}

const char *dia_module_input_name(const dia_module *module, size_t index) {
    return index < (size_t)module->input_count ? module->input_names[index] : NULL;
}

const char *dia_module_output_name(const dia_module *module, size_t index) {
    return index < (size_t)module->output_count ? module->output_names[index] : NULL;
}

const dia_tensor_info *dia_module_variable(const dia_module *module, size_t index) {
    return index < (size_t)module->variable_count ? &module->entries[index].info : NULL;
}

void dia_module_set_training(dia_module *module, bool is_training) {
    atomic_store(&module->is_training, is_training);
    for (int i = 0; i < module->child_count; i++)
        dia_module_set_training(module->children[i].module, is_training);
}

void **dia_new_blocks(const dia_module *module, dia_error *error) {
    void **blocks = dia_alloc_zeroed(NULL, (size_t)module->variable_count * sizeof(void *));
    if (!blocks)
        (void)dia_fail_memory(error);
    return blocks;
}

void dia_free_blocks(const dia_module *module, void **blocks) {
    for (int i = 0; blocks && i < module->variable_count; i++)
        dia_free(blocks[i]);
    dia_free(blocks);
}

/* Retains the blocks of `count` entries, and draws those that have none yet. */
static dia_status hold(const dia_module *module, int first, int count, void **blocks, dia_error *error) {
    bool has_memory = true;
    dia_claim(module->variables + first, count);
    for (int i = 0; i < count && has_memory; i++) {
        dia_shared_variable *variable = module->variables[first + i];
        if (!variable->block)
            variable->block = dia_draw_entry(&module->entries[first + i]);
        has_memory = (blocks[i] = dia_retain(variable->block)) != NULL;
    }
    dia_unclaim(module->variables + first, count);
    return has_memory ? DIA_OK : dia_fail_memory(error);
}

void **dia_snapshot(const dia_module *module, dia_error *error) {
    void **blocks = dia_new_blocks(module, error);
    if (!blocks || !module->variable_count || hold(module, 0, module->variable_count, blocks, error) == DIA_OK)
        return blocks;
    dia_free_blocks(module, blocks);
    return NULL;
}

void dia_swap_blocks(const dia_module *module, void **blocks) {
    dia_claim(module->variables, module->variable_count);
    for (int i = 0; i < module->variable_count; i++)
        if (blocks[i]) {
            void *old = module->variables[i]->block;
            module->variables[i]->block = blocks[i];
            blocks[i] = old;
        }
    dia_unclaim(module->variables, module->variable_count);
}

dia_status dia_block_from(const dia_tensor *from, void **block, dia_error *error) {
    dia_tensor to = dia_tensor_dense(DIA_F32, from->rank, from->shape, NULL);
    if (!(*block = to.data = dia_alloc(NULL, dia_tensor_bytes(&to))))
        return dia_fail_memory(error);
    dia_convert(&to, from);
    return DIA_OK;
}

static dia_status find(const dia_module *module, const char *name, const dia_tensor *given, int *index,
                       dia_error *error) {
    *index = 0;
    while (name && *index < module->variable_count && strcmp(module->entries[*index].info.name, name) != 0)
        ++*index;
    if (!name || *index == module->variable_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s has no variable \"%s\"", module->type, name ? name : "");
    DIA_TRY(dia_check_argument(given, name, error));
    dia_tensor own = dia_entry_tensor(&module->entries[*index], NULL);
    if (!dia_same_shape(given, &own))
        return dia_fail(error, DIA_ERROR_SHAPE, "variable \"%s\" has shape %s, not %s", name, dia_shape_of(&own).text,
                        dia_shape_of(given).text);
    return DIA_OK;
}

dia_status dia_module_read_variable(dia_module *module, const char *name, const dia_tensor *to, dia_error *error) {
    int index;
    void *block;
    DIA_TRY(find(module, name, to, &index, error));
    DIA_TRY(hold(module, index, 1, &block, error));
    dia_tensor from = dia_entry_tensor(&module->entries[index], block);
    dia_convert(to, &from);
    dia_free(block);
    return DIA_OK;
}

dia_status dia_module_write_variable(dia_module *module, const char *name, const dia_tensor *from, dia_error *error) {
    int index;
    DIA_TRY(find(module, name, from, &index, error));
    void **blocks = dia_new_blocks(module, error);
    dia_status status = blocks ? dia_block_from(from, &blocks[index], error) : DIA_ERROR_MEMORY;
    if (status == DIA_OK)
        dia_swap_blocks(module, blocks);
    dia_free_blocks(module, blocks);
    return status;
}
