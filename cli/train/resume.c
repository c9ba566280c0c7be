/* A resumed run has the settings with which it began. Those that have no fixed default come from the checkpoint
 * unless the command line gives them, and then all are compared. */

#include "common/command.h"
#include "common/message.h"
#include "common/ranks.h"
#include "train/objective.h"
#include "train/settings.h"
#include "train/training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FRESH_FACTOR_NOTE "the factor for fresh layers"

/* What the root tells the other ranks of the checkpoint. Its version is 0 if there is none. */
typedef struct saved_run {
    int version, warmup, lora;
    double rate, fresh_factor;
    char loss[16];
    bool flip[2], was_resized;
} saved_run;

static const char *note_or(const dia_checkpoint *checkpoint, const char *key, const char *otherwise) {
    const char *value = dia_checkpoint_note(checkpoint, key);
    return value ? value : otherwise;
}

static bool read_saved_run(const char *path, saved_run *found, dia_error *error) {
    dia_checkpoint *checkpoint = dia_checkpoint_read(path, error);
    if (!checkpoint)
        return fail_about(error, "cannot resume");
    const char *flips = note_or(checkpoint, "--flip", "");
    *found = (saved_run){dia_checkpoint_version(checkpoint),
                         (int)strtol(note_or(checkpoint, "--warmup", "0"), NULL, 10),
                         (int)strtol(note_or(checkpoint, "--lora", "0"), NULL, 10),
                         strtod(note_or(checkpoint, "--lr", "nan"), NULL),
                         strtod(note_or(checkpoint, FRESH_FACTOR_NOTE, "1"), NULL),
                         .flip = {strstr(flips, "with vertical") != NULL, strstr(flips, "with horizontal") != NULL},
                         .was_resized = strstr(note_or(checkpoint, "--crop", ""), " resized") != NULL};
    snprintf(found->loss, sizeof found->loss, "%s", note_or(checkpoint, "--loss", ""));
    dia_checkpoint_free(checkpoint);
    return true;
}

bool inherit_settings(training *self, dia_error *error) {
    saved_run found = {0};
    bool reads = is_root() && settings.resume && is_file(self->state_path);
    if (!ranks_agree(!reads || read_saved_run(self->state_path, &found, error), error) ||
        !broadcast_from_root(&found, sizeof found, error))
        return false;
    if (!(self->is_resumed = found.version != 0))
        return true;
    /* Loading the checkpoint would fail first, and name only tensors. */
    if (found.lora != (settings.lora == UNSET ? 0 : settings.lora))
        return found.lora ? fail(error, "cannot resume: the checkpoint needs --lora %d", found.lora)
                          : fail(error, "cannot resume: the checkpoint was made without --lora");
    settings.rate = isnan(settings.rate) ? found.rate : settings.rate;
    settings.warmup = settings.warmup == UNSET ? found.warmup : settings.warmup;
    settings.fresh_factor = found.fresh_factor;
    /* Runs of that format chose their loss, flips and framing by other rules. */
    if ((settings.resumes_first_format = found.version == 1)) {
        if (!settings.loss && *found.loss) {
            settings.loss = format_text("%s", found.loss);
            if (!ranks_agree(read_objective(error), error))
                return false;
        }
        default_to_flips(found.flip);
        self->data.was_resized = found.was_resized;
    }
    return ranks_agree(dia_model_match_checkpoint(self->model, found.version, error) == DIA_OK, error);
}

/* Each `value` is a new string. A checkpoint without a note of it began with `otherwise`, if that is not NULL. */
typedef struct setting {
    const char *name;
    char *value;
    const char *otherwise;
} setting;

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

static char *list_pattern_rates(void) {
    char *list = NULL;
    for (const char **text = settings.rates; text && *text; text++) {
        char *pattern;
        double rate = split_rate(*text, &pattern);
        if (pattern) {
            char *longer = format_text("%s%s%s=%.15g", list ? list : "", list ? " " : "", pattern, rate);
            free(list);
            list = longer;
        }
        free(pattern);
    }
    return list ? list : word(NULL, "none");
}

static bool agree_on(training *self, const setting *wanted, dia_error *error) {
    if (!self->is_resumed)
        return dia_trainer_set_note(self->trainer, wanted->name, wanted->value, error) == DIA_OK;
    const char *saved = dia_trainer_note(self->trainer, wanted->name);
    saved = saved ? saved : wanted->otherwise;
    return (saved && strcmp(saved, wanted->value) == 0) ||
           fail(error, "cannot resume: %s is %s, and was %s for the checkpoint", wanted->name, wanted->value,
                saved ? saved : "not recorded");
}

static bool agree_on_all(training *self, setting *list, size_t count, bool ok, dia_error *error) {
    for (size_t i = 0; i < count; i++) {
        ok = ok && agree_on(self, &list[i], error);
        free(list[i].value);
    }
    return ok;
}

/* The library notes the rest. These come first, as they are in the command line's own words. */
bool check_saved_settings(training *self, dia_error *error) {
    const dia_dataset_options *data = &self->data.options;
    setting list[] = {
        {"--class-weights", word(settings.class_weights, "none")},
        {"--ignore-label",
         settings.ignored_label == UNSET ? word(NULL, "none") : number((double)settings.ignored_label)},
        {"--schedule",
         self->rule.total_steps ? format_text("cosine over %d epochs", settings.epochs) : word(NULL, "constant")},
        {"--only", join_words(settings.only), "none"},
        {"--lora", number(settings.lora == UNSET ? 0 : settings.lora), "0"},
        {"--freeze", join_words(settings.freeze)},
        {"--unfreeze", join_words(settings.unfreeze), "none"},
        {"--lr for patterns", list_pattern_rates(), "none"},
        {"--batch-norm", word(settings.batch_norm, "batch")},
        {"--flip",
         format_text("%s vertical, %s horizontal", data->flip[0] ? "with" : "no", data->flip[1] ? "with" : "no")},
        {"the list of targets", list_targets(&self->data)},
    };
    setting start = {"the checksum of the model, with --reinit, --classes and the picture options,",
                     format_text("%08lx", self->model_sum)};
    dia_loop_options loop = loop_settings();
    bool ok = agree_on_all(self, list, COUNT_OF(list), true, error) &&
              dia_trainer_agree(self->trainer, self->data.dataset, &loop, error) == DIA_OK;
    return agree_on_all(self, &start, 1, ok, error);
}
