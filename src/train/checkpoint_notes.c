/* The metadata of a checkpoint: its format, its version, and note/KEY for each of the caller's notes. */

#include "train/checkpoint.h"

#include <string.h>

static const char FORMAT[] = "diabolo checkpoint", NOTE[] = "note/";

dia_status dia_trainer_set_note(dia_trainer *trainer, const char *key, const char *value, dia_error *error) {
    if (!key || !value)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is NULL", key ? "value" : "key");
    dia_record notes = {dia_arena_make(trainer->model->options.allocator)};
    dia_status status = DIA_OK;
    for (int i = 0; i < trainer->notes.note_count && status == DIA_OK; i++)
        status = dia_record_set_note(&notes, trainer->notes.notes[i].key, trainer->notes.notes[i].value, error);
    if (status == DIA_OK)
        status = dia_record_set_note(&notes, key, value, error);
    dia_record_clear(status == DIA_OK ? &trainer->notes : &notes);
    if (status == DIA_OK)
        trainer->notes = notes;
    return status;
}

const char *dia_trainer_note(const dia_trainer *trainer, const char *key) {
    return key ? dia_record_find_note(&trainer->notes, key) : NULL;
}

dia_status dia_write_checkpoint_notes(dia_record *record, const dia_trainer *trainer, dia_error *error) {
    DIA_TRY(dia_record_set_note(record, "format", FORMAT, error));
    DIA_TRY(dia_record_set_note(record, "version", (char[]){(char)('0' + trainer->version), 0}, error));
    for (int i = 0; i < trainer->notes.note_count; i++) {
        const char *key = dia_arena_format(&record->arena, "%s%s", NOTE, trainer->notes.notes[i].key);
        DIA_TRY(key ? dia_record_set_note(record, key, trainer->notes.notes[i].value, error) : dia_fail_memory(error));
    }
    return DIA_OK;
}

dia_status dia_read_checkpoint_notes(const dia_record *found, int *version, dia_record *notes, dia_error *error) {
    const char *format = dia_record_find_note(found, "format"), *digit = dia_record_find_note(found, "version");
    if (!format || strcmp(format, FORMAT) != 0)
        return dia_fail(error, DIA_ERROR_FORMAT, "it is a safetensors file, but not a checkpoint");
    *version = digit && strlen(digit) == 1 ? *digit - '0' : 0;
    if (*version < 1 || *version > DIA_CHECKPOINT_VERSION)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "it has format version \"%.20s\", and diabolo %s reads versions 1 to %d", digit ? digit : "",
                        DIA_VERSION, DIA_CHECKPOINT_VERSION);
    for (int i = 0; i < found->note_count; i++)
        if (!strncmp(found->notes[i].key, NOTE, strlen(NOTE)))
            DIA_TRY(dia_record_set_note(notes, found->notes[i].key + strlen(NOTE), found->notes[i].value, error));
    return DIA_OK;
}

struct dia_checkpoint {
    int version;
    dia_record notes;
};

dia_checkpoint *dia_checkpoint_read(const char *path, dia_error *error) {
    dia_checkpoint *checkpoint = dia_alloc(NULL, sizeof *checkpoint);
    if (!checkpoint) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    dia_record found = {dia_arena_make(NULL)};
    *checkpoint = (dia_checkpoint){0, found};
    dia_status status = dia_record_read(&found, path, error);
    if (status == DIA_OK &&
        (status = dia_read_checkpoint_notes(&found, &checkpoint->version, &checkpoint->notes, error)) != DIA_OK)
        dia_error_prefix(error, "%s", path);
    dia_record_clear(&found);
    if (status == DIA_OK)
        return checkpoint;
    dia_checkpoint_free(checkpoint);
    return NULL;
}

int dia_checkpoint_version(const dia_checkpoint *checkpoint) {
    return checkpoint->version;
}

const char *dia_checkpoint_note(const dia_checkpoint *checkpoint, const char *key) {
    return key ? dia_record_find_note(&checkpoint->notes, key) : NULL;
}

void dia_checkpoint_free(dia_checkpoint *checkpoint) {
    if (checkpoint)
        dia_record_clear(&checkpoint->notes);
    dia_free(checkpoint);
}
