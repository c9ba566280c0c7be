/* What happens between steps, and after the last. */

#include "clock.h"
#include "message.h"
#include "output.h"
#include "ranks.h"
#include "train/settings.h"
#include "train/training.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* In seconds. Epochs may be so short that writing after each would be most of the work. */
enum { CHECKPOINT_INTERVAL = 60, LOG_INTERVAL = 1, PREVIEW_INTERVAL = 20 };

static volatile sig_atomic_t is_interrupted;

static void on_interrupt(int signal_number) {
    (void)signal_number;
    is_interrupted = true;
}

/* A second signal of the same kind ends the program at once. */
static void catch_interrupts(void) {
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART | (int)SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static bool is_due(double *next, double interval) {
    bool is_time = seconds_now() >= *next;
    if (is_time)
        *next = seconds_now() + interval;
    return is_time;
}

static bool keep_best(training *self, int64_t epoch, dia_error *error) {
    dia_tensor *file = dia_model_save_memory(self->model, error);
    if (!file)
        return false;
    self->best.size = dia_tensor_bytes(file);
    self->best.data = memcpy(checked(realloc(self->best.data, self->best.size)), file->data, self->best.size);
    dia_tensor_free(file);
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, epoch);
    return (!self->best_path || write_whole(self->best_path, self->best.data, self->best.size, error)) &&
           dia_trainer_set_note(self->trainer, BEST_NOTE, text, error) == DIA_OK;
}

static void print_epoch(training *self, const dia_loop_report *report, double seconds) {
    progress_clear(&self->bar);
    printf("epoch %" PRId64 "/%d  loss %.6g", report->epoch, settings.epochs, report->loss);
    if (!isnan(report->validation_loss))
        printf("  validation %.6g  %s %.4f", report->validation_loss, metric_name(self->data.info->metric),
               report->metric);
    printf("  %.1f s%s\n", seconds, report->best_epoch == report->epoch ? "  best" : "");
    fflush(stdout);
}

static bool end_epoch(training *self, const dia_loop_report *report, dia_error *error) {
    double seconds = seconds_now() - self->epoch_start;
    self->epoch_start += seconds;
    char *log = extend_log(dia_trainer_note(self->trainer, LOG_NOTE), report, self->data.info->metric,
                           dia_optimizer_rate(self->optimizer), seconds);
    bool ok = dia_trainer_set_note(self->trainer, LOG_NOTE, log, error) == DIA_OK &&
              (report->best_epoch != report->epoch || keep_best(self, report->epoch, error)) &&
              (settings.checkpoint_every != UNSET || save_checkpoint(self, error));
    self->next_checkpoint = seconds_now() + CHECKPOINT_INTERVAL;
    print_epoch(self, report, seconds);
    ok = ok && (!is_due(&self->next_log, LOG_INTERVAL) || write_log(&self->files, log, error));
    free(log);
    return ok && (!is_due(&self->next_preview, PREVIEW_INTERVAL) ||
                  write_preview(&self->files, self->trainer, self->data.dataset, error));
}

static bool end_step(training *self, const dia_loop_report *report, dia_error *error) {
    snprintf(self->bar.note, sizeof self->bar.note, "epoch %" PRId64 "/%d  loss %.4g", report->epoch, settings.epochs,
             report->loss);
    progress_report(&self->bar, (size_t)(report->step - self->first_step),
                    (size_t)(report->step_count - self->first_step));
    bool saves = settings.checkpoint_every == UNSET ? is_due(&self->next_checkpoint, CHECKPOINT_INTERVAL)
                                                    : report->step % settings.checkpoint_every == 0;
    return !saves || save_checkpoint(self, error);
}

static bool on_report(void *user, const dia_loop_report *report) {
    training *self = user;
    meter_traffic(&self->traffic, !report->ends_epoch);
    self->has_failed = is_lead() && !(report->ends_epoch ? end_epoch : end_step)(self, report, &self->failure);
    return !self->has_failed && !is_interrupted;
}

/* The best model if there is one, and otherwise the latest. */
static bool save_model(const training *self, const char *path, dia_error *error) {
    return self->best.size ? write_whole(path, self->best.data, self->best.size, error)
                           : dia_model_save(self->model, path, error) == DIA_OK;
}

static bool save_all(training *self, const char *path, dia_error *error) {
    dia_error later;
    bool has_checkpoint = self->has_failed || save_checkpoint(self, error);
    if (!save_model(self, path, has_checkpoint ? error : &later) || !has_checkpoint)
        return false;
    const char *log = dia_trainer_note(self->trainer, LOG_NOTE);
    return !log || write_log(&self->files, log, error);
}

static bool finish(training *self, dia_error *error) {
    print_traffic(&self->traffic);
    if (!save_all(self, settings.output, error))
        return false;
    const char *best = dia_trainer_note(self->trainer, BEST_NOTE);
    print_line(stdout, "Wrote %s%s%s", settings.output, best ? ", the model of epoch " : "", best ? best : "");
    return write_preview(&self->files, self->trainer, self->data.dataset, error);
}

static bool stop_on_request(training *self, dia_error *error) {
    return save_all(self, settings.output, error) &&
           fail(error, "interrupted after step %" PRId64 ": saved %s%s", dia_optimizer_steps(self->optimizer),
                settings.output, settings.checkpoint ? ", and a checkpoint for --resume" : "");
}

/* What a failed run has learned is kept too, but never in the place of an earlier result. */
static bool stop_on_failure(training *self, dia_error *error) {
    if (self->has_failed)
        *error = self->failure;
    if (dia_optimizer_steps(self->optimizer) == self->first_step)
        return false;
    char *path =
        is_file(settings.output) ? path_beside(settings.output, ".stopped.onnx") : format_text("%s", settings.output);
    if (save_all(self, path, &(dia_error){0}))
        set_error(error, "%s; the last good model is in %s", error->message, path);
    free(path);
    return false;
}

bool run_training(training *self, dia_error *error) {
    dia_loop_options options;
    dia_loop_options_init(&options, sizeof options);
    options.epochs = settings.epochs;
    options.batch_size = settings.batch_size;
    options.on_report = on_report;
    options.user = self;
    options.resume = true;
    self->first_step = dia_optimizer_steps(self->optimizer);
    self->bar = progress_start(1);
    self->epoch_start = seconds_now();
    self->next_checkpoint = self->epoch_start + CHECKPOINT_INTERVAL;
    self->next_preview = self->epoch_start + PREVIEW_INTERVAL;
    catch_interrupts();
    dia_status status = dia_trainer_run_epochs(self->trainer, self->data.dataset, &options, error);
    progress_clear(&self->bar);
    if (!is_lead())
        return status == DIA_OK;
    if (status == DIA_OK)
        return finish(self, error);
    return status == DIA_ERROR_CANCELLED && !self->has_failed ? stop_on_request(self, error)
                                                              : stop_on_failure(self, error);
}
