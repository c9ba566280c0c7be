/* A checkpoint's folder has the trainer's state, and the best model so far as a file that can be run. */

#include "common/command.h"
#include "common/output.h"
#include "common/ranks.h"
#include "train/settings.h"
#include "train/training.h"

#include <stdlib.h>
#include <zlib.h>

/* Only checkpoints of format version 1 have this note, and need the best model's file. */
#define BEST_NOTE "best epoch"

void name_checkpoint(training *self) {
    if (!settings.checkpoint)
        return;
    self->state_path = join_path(settings.checkpoint, "checkpoint.safetensors");
    self->best_path = join_path(settings.checkpoint, "best.onnx");
}

bool claim_checkpoint(training *self, dia_error *error) {
    if (!settings.checkpoint || !is_root())
        return true;
    self->made_folder = !exists(settings.checkpoint);
    if (!make_folder(settings.checkpoint, error) || !check_writable(self->state_path, error) ||
        !lock_checkpoint(&self->state_lock, settings.checkpoint, error))
        return false;
    if (is_file(self->state_path) && !self->is_resumed)
        return fail(error, "%s holds a checkpoint: add --resume to go on from it, or name another folder",
                    settings.checkpoint);
    return check_writable(self->best_path, error);
}

static dia_model *load_bytes(const void *data, size_t size, dia_error *error) {
    dia_model_options options = common_model_options();
    options.backend = "cpu";
    options.threads = 1;
    options.on_warning = NULL;
    return dia_model_load_memory(data, size, &options, error);
}

bool remember_start(training *self, dia_error *error) {
    if (!settings.checkpoint)
        return true;
    dia_tensor *file = dia_model_save_memory(self->model, error);
    if (!file)
        return ranks_agree(false, error);
    self->model_sum = crc32_z(0, file->data, dia_tensor_bytes(file));
    if (settings.resumes_first_format)
        self->start_model = load_bytes(file->data, dia_tensor_bytes(file), error);
    dia_tensor_free(file);
    return ranks_agree(self->start_model || !settings.resumes_first_format, error);
}

static bool load_best(training *self, dia_error *error) {
    bytes file = {0};
    bool ok = ranks_agree(!is_root() || read_file(self->best_path, &file, error), error) &&
              broadcast_from_root(&file.size, sizeof file.size, error);
    if (ok && !is_root())
        file.data = checked(malloc(file.size + 1));
    ok = ok && broadcast_from_root(file.data, file.size, error) &&
         ranks_agree((self->best_model = load_bytes(file.data, file.size, error)) != NULL, error);
    free(file.data);
    return ok || fail_about(error, self->best_path);
}

bool resume_checkpoint(training *self, dia_error *error) {
    if (!settings.checkpoint)
        return true;
    if (self->is_resumed && dia_trainer_load(self->trainer, self->state_path, error) != DIA_OK)
        return fail_about(error, "cannot resume");
    return ranks_agree(check_saved_settings(self, error), error) &&
           (!dia_trainer_note(self->trainer, BEST_NOTE) || load_best(self, error));
}

bool save_checkpoint(training *self, dia_error *error) {
    if (self->state_path && !self->is_saved)
        self->is_saved = dia_trainer_save(self->trainer, self->state_path, error) == DIA_OK;
    return !self->state_path || self->is_saved;
}
