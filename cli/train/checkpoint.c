/* A checkpoint is the trainer's state, and the best model so far. That is written first: a run that resumes
 * from an older state reaches the same model again. */

#include "message.h"
#include "output.h"
#include "ranks.h"
#include "train/settings.h"
#include "train/training.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

bool claim_checkpoint(training *self, dia_error *error) {
    if (!settings.checkpoint)
        return true;
    self->state_path = join_path(settings.checkpoint, "checkpoint.safetensors");
    self->best_path = join_path(settings.checkpoint, "best.onnx");
    if (!is_lead())
        return true;
    if (is_file(self->state_path) && !settings.resume)
        return fail(error, "%s holds a checkpoint: add --resume to go on from it, or name another folder",
                    settings.checkpoint);
    return make_folder(settings.checkpoint, error) && check_writable(self->state_path, error) &&
           check_writable(self->best_path, error);
}

/* What a resumed run must have in common with the first. Each `value` is a new string. */
typedef struct term {
    const char *name;
    char *value;
} term;

static char *number(double value) {
    return format_text("%.15g", value);
}

static char *word(const char *text, const char *otherwise) {
    return format_text("%s", text ? text : otherwise);
}

static char *list_targets(const examples *data) {
    const char **names = checked(calloc(data->feed_count + 1, sizeof *names));
    for (size_t i = data->input_count; i < data->feed_count; i++)
        names[i - data->input_count] = data->feeds[i].port->name;
    char *text = join_words(names);
    free(names);
    return text;
}

static bool agree_on(training *self, const term *wanted, bool is_resumed, dia_error *error) {
    if (!is_resumed)
        return dia_trainer_set_note(self->trainer, wanted->name, wanted->value, error) == DIA_OK;
    const char *saved = dia_trainer_note(self->trainer, wanted->name);
    return (saved && strcmp(saved, wanted->value) == 0) ||
           fail(error, "cannot resume: %s is %s, and was %s for the checkpoint", wanted->name, wanted->value,
                saved ? saved : "not recorded");
}

static bool agree_on_terms(training *self, unsigned long model_sum, bool is_resumed, dia_error *error) {
    const dia_dataset_options *data = &self->data.options;
    const dia_optimizer_options *rule = &self->rule;
    const int64_t *window = self->data.info->window;
    term terms[] = {
        {"--seed", format_text("%lld", settings.seed)},
        {"--batch-size", number(settings.batch_size)},
        {"--loss", word(loss_name(self->data.loss.kind), NULL)},
        {"--class-weights", word(settings.class_weights, "none")},
        {"--ignore-label",
         settings.ignored_label == UNSET ? word(NULL, "none") : number((double)settings.ignored_label)},
        {"--optimizer", word(optimizer_name(rule->kind), NULL)},
        {"--lr", number(rule->learning_rate)},
        {"--momentum", number(rule->momentum)},
        {"--weight-decay", number(rule->weight_decay)},
        {"--clip", number(rule->clip_norm)},
        {"--warmup", number(settings.warmup)},
        {"--schedule",
         rule->total_steps ? format_text("cosine over %d epochs", settings.epochs) : word(NULL, "constant")},
        {"--freeze", join_words(settings.freeze)},
        {"--batch-norm", word(settings.batch_norm, "batch")},
        {"--degrade", word(settings.degrade, "none")},
        {"--noise", number(data->noise)},
        {"--flip",
         format_text("%s vertical, %s horizontal", data->flip[0] ? "with" : "no", data->flip[1] ? "with" : "no")},
        {"--no-shuffle", word(data->shuffle ? "off" : "on", NULL)},
        {"--repeat", number(settings.repeats)},
        {"--crop",
         format_text("%" PRId64 "x%" PRId64 "%s", window[0], window[1], self->data.info->is_cropped ? "" : " resized")},
        {"--validation",
         format_text("%" PRId64 " examples%s", data->validation_count, data->hold_out_last ? " apart" : "")},
        {"the list of targets", list_targets(&self->data)},
        {"the checksum of the model, with --reinit, --classes and the picture options,",
         format_text("%08lx", model_sum)},
    };
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        ok = ok && agree_on(self, &terms[i], is_resumed, error);
        free(terms[i].value);
    }
    return ok;
}

static bool read_best(training *self, dia_error *error) {
    return !is_lead() || !dia_trainer_note(self->trainer, BEST_NOTE) ||
           read_file(self->best_path, &self->best, error) || fail_about(error, self->best_path);
}

bool resume_checkpoint(training *self, dia_error *error) {
    if (!settings.checkpoint)
        return true;
    dia_tensor *start = dia_model_save_memory(self->model, error);
    unsigned long model_sum = start ? crc32_z(0, start->data, dia_tensor_bytes(start)) : 0;
    bool is_saved = start != NULL, is_resumed = is_file(self->state_path);
    dia_tensor_free(start);
    if (!together(is_saved, error) || !follow_lead(&is_resumed, sizeof is_resumed, error))
        return false;
    if (is_resumed && dia_trainer_load(self->trainer, self->state_path, error) != DIA_OK)
        return fail_about(error, "cannot resume");
    return together(agree_on_terms(self, model_sum, is_resumed, error) && read_best(self, error), error);
}

bool save_checkpoint(training *self, dia_error *error) {
    return !self->state_path || dia_trainer_save(self->trainer, self->state_path, error) == DIA_OK;
}
