#include "common/command.h"
#include "common/output.h"
#include "common/picture_options.h"
#include "common/rank_checks.h"
#include "common/ranks.h"
#include "common/spelling.h"
#include "os/os.h"
#include "train/objective.h"
#include "train/settings.h"
#include "train/training.h"

#include <stdlib.h>

static bool check_output(training *self, const char *model_path, dia_error *error) {
    if (settings.checkpoint && is_same_file(model_path, settings.output))
        return fail(error, "-o would replace %s, which resuming needs as it is: name another file", model_path);
    return claim_checkpoint(self, error) && (!is_root() || (check_writable(settings.output, error) &&
                                                            name_reports(&self->files, settings.output, error) &&
                                                            lock_output(&self->output_lock, settings.output, error)));
}

static bool refresh_model(training *self, dia_error *error) {
    return set_heads(self, error) &&
           (!settings.reinitialises || dia_model_reinitialize(self->model, (uint64_t)settings.seed, error) == DIA_OK);
}

/* The checksum in a checkpoint of format version 1 is of a model that records less. */
static bool record_start(training *self, dia_error *error) {
    return settings.resumes_first_format ? remember_start(self, error) && record_examples(&self->data, error)
                                         : record_examples(&self->data, error) && remember_start(self, error);
}

static bool set_up(training *self, const char *model_path, dia_error *error) {
    dia_model_options options = common_model_options();
    options.seed = (uint64_t)settings.seed;
    self->model = dia_model_load(model_path, &options, error);
    name_checkpoint(self);
    return ranks_agree(self->model != NULL, error) && check_same_model(self->model, error) &&
           inherit_settings(self, error) &&
           ranks_agree(find_examples(&self->data, self->model, true, error) && check_output(self, model_path, error) &&
                           refresh_model(self, error),
                       error) &&
           prepare_examples(&self->data, self->model, error) && record_start(self, error) &&
           ranks_agree(make_trainer(self, error), error) && resume_checkpoint(self, error);
}

static void tear_down(training *self) {
    release_lock(&self->output_lock);
    release_lock(&self->state_lock);
    if (self->made_folder)
        remove_empty_folder(settings.checkpoint); /* as after a refusal */
    dia_trainer_free(self->trainer);
    dia_optimizer_free(self->optimizer);
    examples_free(&self->data);
    dia_model_free(self->model);
    dia_model_free(self->start_model);
    dia_model_free(self->best_model);
    reports_free(&self->files);
    free(self->patterns);
    free(self->state_path);
    free(self->best_path);
}

/* A GPU that fails takes the weights with it, so all is set up again from the checkpoint. */
static bool train(const char *model_path, dia_error *error) {
    enum { MOST_TRIES = 3 }; /* from one checkpoint */
    int64_t last_start = -1;
    for (int tries = 0;; settings.resume = true) {
        training self = {0};
        bool ok = set_up(&self, model_path, error);
        if (ok) {
            tries = dia_optimizer_steps(self.optimizer) == last_start ? tries + 1 : 1;
            last_start = dia_optimizer_steps(self.optimizer);
            self.may_restart = settings.checkpoint && tries < MOST_TRIES;
            print_plan(&self);
        }
        ok = ok && run_training(&self, error);
        tear_down(&self);
        if (!self.restarts)
            return ok;
        print_line(stderr, "diabolo: warning: %s; resuming from %s", respelled(error->message).text,
                   settings.checkpoint);
    }
}

static int execute(int count, const char **operands) {
    (void)count;
    dia_error error;
    if (!ranks_agree(read_objective(&error), &error))
        return error.code == DIA_ERROR_ARGUMENT ? report_usage(&train_command, error.message) : report(&error);
    if (!ranks_agree(check_settings(&error), &error))
        return report_usage(&train_command, error.message);
    /* Steps and scoring free large blocks in turn. */
    if (stated_max_memory())
        return_large_blocks();
    bool ok = train(operands[0], &error);
    free_objective();
    return ok ? EXIT_SUCCESS : report(&error);
}

const command train_command = {
    .name = "train",
    .summary = "Train or fine-tune a model on pictures, volumes, sounds or arrays, and write it as ONNX",
    .operands = "MODEL --inputs DIR|NPY [--targets DIR|NPY] -o OUT.onnx",
    .examples =
        "  diabolo train unet.onnx --inputs scans/ --targets masks/ -o tuned.onnx\n"
        "  diabolo train unet3d.onnx --inputs ct/ --target-suffix _mask --normalise --loss dice+cross-entropy -o "
        "ct.onnx\n"
        "  diabolo train classifier.onnx --inputs flowers/ --classes 5 --lora 8 -o flowers.onnx\n"
        "  diabolo train upscaler.onnx --inputs photos/ --degrade downscale --checkpoint run/ --resume -o mine.onnx\n",
    .least_operands = 1,
    .most_operands = 1,
    .options = train_options,
    .execute = execute,
    .is_shared = true,
};
