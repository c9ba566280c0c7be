/* A record is a safetensors file of a module's variables. Its metadata has the format and its version. */

#include "record/record.h"

#include "nn/module.h"
#include "tensor/view.h"

#include <string.h>

static const char FORMAT[] = "diabolo record", VERSION[] = "1";

static bool is_transposed(const dia_module_entry *entry, dia_naming naming) {
    return naming == DIA_NAMING_PYTORCH && entry->layer->config.kind == DIA_LAYER_LINEAR && entry->slot == DIA_WEIGHT;
}

static dia_tensor oriented(const dia_module_entry *entry, dia_naming naming, dia_tensor tensor) {
    return is_transposed(entry, naming) ? dia_permuted(&tensor, (int[DIA_MAX_RANK]){1, 0}) : tensor;
}

/* The entry's name with another last part. */
static const char *renamed(dia_arena *arena, const dia_module_entry *entry, const char *last) {
    const char *name = entry->info.name, *own = entry->layer->entries[entry->slot].info.name;
    return dia_arena_format(arena, "%.*s%s", (int)(strlen(name) - strlen(own)), name, last);
}

static const char *name_of(dia_arena *arena, const dia_module_entry *entry, dia_naming naming) {
    if (naming == DIA_NAMING_PYTORCH && entry->slot <= DIA_BETA)
        return renamed(arena, entry, entry->slot == DIA_GAMMA ? "weight" : "bias");
    return entry->info.name;
}

/* Lists the module's tensors, over `blocks`. With `found`, counters are listed only where that has them. */
static dia_status describe(const dia_module *module, dia_naming naming, void **blocks, const dia_record *found,
                           dia_record *record, dia_error *error) {
    static const int64_t NO_BATCHES = 0;
    if (naming != DIA_NAMING_DIABOLO && naming != DIA_NAMING_PYTORCH)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no naming %d", (int)naming);
    for (int i = 0; i < module->variable_count; i++) {
        const dia_module_entry *entry = &module->entries[i];
        const char *name = name_of(&record->arena, entry, naming);
        dia_tensor tensor = oriented(entry, naming, dia_entry_tensor(entry, blocks[i]));
        DIA_TRY(name ? dia_record_add(record, name, &tensor, error) : dia_fail_memory(error));
        if (naming != DIA_NAMING_PYTORCH || entry->slot != DIA_RUNNING_VAR)
            continue;
        if (!(name = renamed(&record->arena, entry, "num_batches_tracked")))
            return dia_fail_memory(error);
        const dia_tensor *counter = found ? dia_record_find(found, name) : &(dia_tensor){(void *)&NO_BATCHES, DIA_I64};
        if (counter)
            DIA_TRY(dia_record_add(record, name, counter, error));
    }
    return DIA_OK;
}

static dia_status save(const dia_module *module, const char *path, dia_naming naming, void **blocks, dia_record *record,
                       dia_error *error) {
    DIA_TRY(describe(module, naming, blocks, NULL, record, error));
    DIA_TRY(dia_record_set_note(record, "format", naming == DIA_NAMING_PYTORCH ? "pt" : FORMAT, error));
    if (naming == DIA_NAMING_DIABOLO)
        DIA_TRY(dia_record_set_note(record, "version", VERSION, error));
    return dia_record_write(record, path, error);
}

dia_status dia_module_save_record(dia_module *module, const char *path, dia_naming naming, dia_error *error) {
    dia_record record = {dia_arena_make(NULL)};
    void **blocks = dia_snapshot(module, error);
    dia_status status = blocks ? save(module, path, naming, blocks, &record, error) : DIA_ERROR_MEMORY;
    dia_free_blocks(module, blocks);
    dia_record_clear(&record);
    return status;
}

/* A file of another program has no version, and is judged by its tensors alone. */
static dia_status check_version(const dia_record *found, dia_naming naming, dia_error *error) {
    const char *format = dia_record_find_note(found, "format"), *version = dia_record_find_note(found, "version");
    if (!format || strcmp(format, FORMAT) != 0)
        return DIA_OK;
    if (!version || strcmp(version, VERSION) != 0)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "it has format version \"%.20s\", and diabolo %s reads version %s", version ? version : "",
                        DIA_VERSION, VERSION);
    if (naming == DIA_NAMING_PYTORCH)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "it has diabolo's naming, but PyTorch's was asked for");
    return DIA_OK;
}

static dia_status convert(const dia_module *module, dia_naming naming, const dia_record *found, dia_record *expected,
                          void **blocks, dia_error *error) {
    DIA_TRY(check_version(found, naming, error));
    DIA_TRY(describe(module, naming, blocks, found, expected, error));
    DIA_TRY(dia_record_match(expected, found, error));
    for (int i = 0; i < module->variable_count; i++) {
        const char *name = name_of(&expected->arena, &module->entries[i], naming);
        if (!name)
            return dia_fail_memory(error);
        dia_tensor from = oriented(&module->entries[i], naming, *dia_record_find(found, name));
        DIA_TRY(dia_block_from(&from, &blocks[i], error));
    }
    return DIA_OK;
}

dia_status dia_module_load_record(dia_module *module, const char *path, dia_naming naming, dia_error *error) {
    dia_record found = {dia_arena_make(NULL)}, expected = found;
    void **blocks = dia_new_blocks(module, error);
    dia_status status = blocks ? dia_record_read(&found, path, error) : DIA_ERROR_MEMORY;
    if (status == DIA_OK && (status = convert(module, naming, &found, &expected, blocks, error)) != DIA_OK)
        dia_error_prefix(error, "%s", path);
    if (status == DIA_OK)
        dia_swap_blocks(module, blocks);
    dia_free_blocks(module, blocks);
    dia_record_clear(&found);
    dia_record_clear(&expected);
    return status;
}
