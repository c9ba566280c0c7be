#include "command.h"
#include "output.h"
#include "ranks.h"
#include "sameness.h"
#include "tensors.h"
#include "train/settings.h"
#include "train/training.h"

#include <inttypes.h>
#include <stdlib.h>

static bool check_output(training *self, const char *model_path, dia_error *error) {
    if (settings.checkpoint && is_same_file(model_path, settings.output))
        return fail(error, "-o would replace %s, which resuming needs as it is: name another file", model_path);
    return claim_checkpoint(self, error) && (!is_lead() || (check_writable(settings.output, error) &&
                                                            name_reports(&self->files, settings.output, error)));
}

static bool refresh_model(const training *self, dia_error *error) {
    uint64_t seed = (uint64_t)settings.seed;
    for (size_t i = self->data.input_count; settings.classes != UNSET && i < self->data.feed_count; i++)
        if (dia_model_set_classes(self->model, self->data.feeds[i].port->name, settings.classes, seed, error) != DIA_OK)
            return fail_about(error, "--classes");
    return !settings.reinitialises || dia_model_reinitialize(self->model, seed, error) == DIA_OK;
}

static int64_t steps_per_epoch(const training *self) {
    return (self->data.info->samples[DIA_SPLIT_TRAINING] + settings.batch_size - 1) / settings.batch_size;
}

static bool make_trainer(training *self, dia_error *error) {
    dia_trainer_options options;
    dia_trainer_options_init(&options, sizeof options);
    options.loss = &self->data.loss;
    options.seed = (uint64_t)settings.seed;
    options.ranks = launch.ranks;
    options.local_statistics = keeps_statistics_local();
    self->rule = optimizer_settings(steps_per_epoch(self) * settings.epochs);
    self->optimizer = dia_optimizer_new(&self->rule, error);
    self->trainer = self->optimizer ? dia_trainer_new(self->model, self->optimizer, &options, error) : NULL;
    if (!self->trainer ||
        (freezes_batch_norm() && dia_trainer_set_batch_norm(self->trainer, NULL, DIA_SWITCH_LEARN, error) != DIA_OK))
        return false;
    for (const char **pattern = settings.freeze; pattern && *pattern; pattern++)
        if (dia_trainer_freeze(self->trainer, *pattern, true, error) != DIA_OK)
            return fail_about(error, "--freeze");
    return true;
}

static void print_plan(const training *self) {
    int threads = common_model_options().threads;
    int64_t learned = 0, resumed = dia_optimizer_steps(self->optimizer);
    for (size_t i = 0; i < dia_model_variable_count(self->model); i++)
        learned += dia_trainer_learns(self->trainer, i) ? element_count(dia_model_variable(self->model, i)) : 0;
    print_examples(&self->data);
    printf("Training %" PRId64 " parameters\n", learned);
    printf("Objective %s, optimizer %s at %g, %" PRId64 " steps in batches of %d\n", loss_name(self->data.loss.kind),
           optimizer_name(self->rule.kind), self->rule.learning_rate, steps_per_epoch(self) * settings.epochs,
           settings.batch_size);
    if (dia_ranks_count(launch.ranks) > 1)
        printf("%d ranks share each batch; rank 0 has %d thread%s\n", dia_ranks_count(launch.ranks), threads,
               threads == 1 ? "" : "s");
    if (resumed)
        printf("Resuming after step %" PRId64 "\n", resumed);
    fflush(stdout);
}

static int execute(int count, const char **operands) {
    (void)count;
    dia_error error;
    if (!together(check_settings(&error), &error))
        return report_usage(&train_command, error.message);
    training self = {load_model(operands[0], &error)};
    bool ok = together(self.model != NULL, &error) && check_same_model(self.model, &error) &&
              together(find_examples(&self.data, self.model, true, &error) &&
                           check_output(&self, operands[0], &error) && refresh_model(&self, &error),
                       &error) &&
              prepare_examples(&self.data, self.model, &error) && record_examples(&self.data, self.model, &error) &&
              together(make_trainer(&self, &error), &error) && resume_checkpoint(&self, &error);
    if (ok)
        print_plan(&self);
    ok = ok && run_training(&self, &error);
    dia_trainer_free(self.trainer);
    dia_optimizer_free(self.optimizer);
    examples_free(&self.data);
    dia_model_free(self.model);
    reports_free(&self.files);
    free(self.state_path);
    free(self.best_path);
    free(self.best.data);
    return ok ? EXIT_SUCCESS : report(&error);
}

const command train_command = {
    .name = "train",
    .summary = "Train or fine-tune a model on pictures or arrays, and write it as ONNX",
    .operands = "MODEL --inputs DIR|NPY [--targets DIR|NPY] -o OUT.onnx",
    .examples =
        "  diabolo train unet.onnx --inputs scans/ --targets masks/ -o tuned.onnx\n"
        "  diabolo train classifier.onnx --inputs flowers/ --classes 5 --freeze 'features.*' -o flowers.onnx\n"
        "  diabolo train upscaler.onnx --inputs photos/ --degrade downscale --checkpoint run/ --resume -o mine.onnx\n",
    .least_operands = 1,
    .most_operands = 1,
    .options = train_options,
    .execute = execute,
    .is_shared = true,
};
