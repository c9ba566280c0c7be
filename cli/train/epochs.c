/* What happens between steps, and after the last. */

#include "common/clock.h"
#include "common/message.h"
#include "common/ranks.h"
#include "os/os.h"
#include "train/settings.h"
#include "train/training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* In seconds. Epochs may be so short that writing after each would be most of the work. */
enum { CHECKPOINT_INTERVAL = 60, LOG_INTERVAL = 1, PREVIEW_INTERVAL = 20 };

/* The trainer's note that holds the log, so that a checkpoint keeps it. */
#define LOG_NOTE "log"

static bool has_stepped(const training *self) {
    return dia_optimizer_steps(self->optimizer) > self->first_step;
}

/* The first interrupt ends training, the second also the scoring of its last model, and the third the program. */
static bool on_scoring(void *user, size_t done, size_t total) {
    (void)done, (void)total;
    return interrupt_count() <= has_stepped(user);
}

static bool is_due(double *next, double interval) {
    bool is_time = seconds_now() >= *next;
    if (is_time)
        *next = seconds_now() + interval;
    return is_time;
}

typedef struct metric_text {
    char text[32];
} metric_text;

static metric_text text_of(double metric) {
    metric_text result = {"none"};
    if (!isnan(metric))
        snprintf(result.text, sizeof result.text, "%.4f", metric);
    return result;
}

static void print_epoch(training *self, const dia_loop_report *report, double seconds) {
    progress_clear(&self->bar);
    bool is_held_out = !isnan(report->validation_loss);
    if (!report->epoch && !is_held_out && !isnan(report->metric))
        printf("%s, so scores are of training examples\n",
               self->data.options.validation_count ? "The held-out targets hold no object" : "Nothing is held out");
    if (report->epoch)
        printf("epoch %" PRId64 "/%d  loss %.6g", report->epoch, settings.epochs, report->loss);
    else
        printf("start, as epoch 0");
    if (is_held_out)
        printf("  validation %.6g", report->validation_loss);
    printf("  %s %s  ", metric_name(self->data.info->metric), text_of(report->metric).text);
    double scoring = fmin(seconds_now() - self->last_step_end, seconds);
    if (report->epoch)
        printf("%.2f s + ", seconds - scoring);
    printf("%.2f s to score%s\n", scoring, report->epoch && report->best_epoch == report->epoch ? "  best" : "");
    fflush(stdout);
}

static double lap(training *self) {
    double seconds = seconds_now() - self->epoch_start;
    self->epoch_start += seconds;
    return seconds;
}

static bool keep_if_best(const training *self, const dia_loop_report *report, dia_error *error) {
    return !self->best_path || report->best_epoch != report->epoch ||
           dia_model_save(self->model, self->best_path, error) == DIA_OK;
}

static bool end_start(training *self, const dia_loop_report *report, dia_error *error) {
    print_epoch(self, report, lap(self));
    return keep_if_best(self, report, error);
}

static bool end_epoch(training *self, const dia_loop_report *report, dia_error *error) {
    double seconds = lap(self);
    char *log = extend_log(dia_trainer_note(self->trainer, LOG_NOTE), report, self->data.info->metric,
                           dia_optimizer_rate(self->optimizer), seconds);
    bool ok = dia_trainer_set_note(self->trainer, LOG_NOTE, log, error) == DIA_OK &&
              keep_if_best(self, report, error) && (settings.checkpoint_every != UNSET || save_checkpoint(self, error));
    self->next_checkpoint = seconds_now() + CHECKPOINT_INTERVAL;
    print_epoch(self, report, seconds);
    ok = ok && (!is_due(&self->next_log, LOG_INTERVAL) || write_log(&self->files, log, error));
    free(log);
    return ok && (!is_due(&self->next_preview, PREVIEW_INTERVAL) ||
                  write_preview(&self->files, self->trainer, self->data.dataset, error));
}

static bool end_step(training *self, const dia_loop_report *report, dia_error *error) {
    self->last_step_end = seconds_now();
    snprintf(self->bar.note, sizeof self->bar.note, "epoch %" PRId64 "/%d  loss %.4g", report->epoch, settings.epochs,
             report->loss);
    progress_report(&self->bar, (size_t)(report->step - self->first_step),
                    (size_t)(report->step_count - self->first_step));
    bool saves = settings.checkpoint_every == UNSET ? is_due(&self->next_checkpoint, CHECKPOINT_INTERVAL)
                                                    : !report->pending && report->step % settings.checkpoint_every == 0;
    /* Whoever sent a signal may not wait for the last model to be scored. */
    return !(saves || interrupt_count()) || save_checkpoint(self, error);
}

static bool on_report(void *user, const dia_loop_report *report) {
    training *self = user;
    if (report->epoch)
        meter_traffic(&self->traffic, !report->ends_epoch);
    self->is_saved = false;
    self->has_failed = is_root() && !(!report->epoch       ? end_start
                                      : report->ends_epoch ? end_epoch
                                                           : end_step)(self, report, &self->failure);
    return !self->has_failed && !interrupt_count();
}

static void on_end(void *user, const dia_loop_result *result) {
    ((training *)user)->result = *result;
}

static void print_result(const training *self, const char *path) {
    const dia_loop_result *result = &self->result;
    char *which = !result->epoch ? format_text("the starting model, which no epoch beat")
                  : result->ends_epoch
                      ? format_text("the model of epoch %" PRId64, result->epoch)
                      : format_text("the model of step %" PRId64, dia_optimizer_steps(self->optimizer));
    char *metrics = format_text("%s %s before, %s after", metric_name(self->data.info->metric),
                                text_of(result->start_metric).text, text_of(result->metric).text);
    char *scores = result->is_judged_by_loss
                       ? format_text("loss %.6g before, %.6g after (%s)", result->start_loss, result->loss, metrics)
                       : format_text("%s", metrics);
    print_line(stdout, "Wrote %s, %s: %s, on %" PRId64 " %s example%s", path, which, scores, result->examples,
               result->is_held_out ? "held-out" : "training", result->examples == 1 ? "" : "s");
    free(which);
    free(metrics);
    free(scores);
}

static bool save_all(training *self, const char *path, dia_error *error) {
    dia_error later;
    bool has_checkpoint = self->has_failed || save_checkpoint(self, error);
    if (dia_model_save(self->model, path, has_checkpoint ? error : &later) != DIA_OK)
        return false;
    print_result(self, path);
    const char *log = dia_trainer_note(self->trainer, LOG_NOTE);
    return has_checkpoint && (!log || write_log(&self->files, log, error));
}

static bool finish(training *self, dia_error *error) {
    if (self->result.last_epoch < settings.epochs)
        printf("Stopped after epoch %" PRId64 ", as --patience allows %d without a better model\n",
               self->result.last_epoch, settings.patience);
    print_traffic(&self->traffic);
    return save_all(self, settings.output, error) &&
           write_preview(&self->files, self->trainer, self->data.dataset, error);
}

static bool stop_on_request(training *self, dia_error *error) {
    if (!has_stepped(self))
        return fail(error, "interrupted before the first step");
    return save_all(self, settings.output, error) &&
           fail(error, "interrupted after step %" PRId64 ": saved %s%s", dia_optimizer_steps(self->optimizer),
                settings.output, settings.checkpoint ? ", and a checkpoint for --resume" : "");
}

/* What a failed run has learned is kept too, but never in the place of an earlier result. */
static bool stop_on_failure(training *self, dia_error *error) {
    if (self->has_failed)
        *error = self->failure;
    if (!has_stepped(self))
        return false;
    if (error->code == DIA_ERROR_DEVICE)
        set_error(error, "%s; %s", error->message,
                  settings.checkpoint ? "--resume goes on from the checkpoint"
                                      : "with --checkpoint, training would have resumed by itself");
    char *path =
        is_file(settings.output) ? path_beside(settings.output, ".stopped.onnx") : format_text("%s", settings.output);
    if (save_all(self, path, &(dia_error){0}))
        set_error(error, "%s; the last good model is in %s", error->message, path);
    free(path);
    return false;
}

/* The root may have met the failure alone, while it saved, and then it has cancelled the loop. */
static bool agree_to_restart(training *self, dia_status status, dia_error *error) {
    if (!self->may_restart || (status != DIA_ERROR_DEVICE && status != DIA_ERROR_CANCELLED))
        return false;
    if (self->has_failed)
        *error = self->failure;
    bool restarts = error->code == DIA_ERROR_DEVICE && !interrupt_count();
    return self->restarts = broadcast_from_root(&restarts, sizeof restarts, &(dia_error){0}) && restarts;
}

bool run_training(training *self, dia_error *error) {
    dia_loop_options options = loop_settings();
    options.on_report = options.on_start = on_report;
    options.on_progress = on_scoring;
    options.on_end = on_end;
    options.start_model = self->start_model;
    options.best_model = self->best_model;
    options.user = self;
    self->first_step = dia_optimizer_steps(self->optimizer);
    self->bar = progress_start(1);
    self->epoch_start = seconds_now();
    self->next_checkpoint = self->epoch_start + CHECKPOINT_INTERVAL;
    self->next_preview = self->epoch_start + PREVIEW_INTERVAL;
    catch_interrupts();
    dia_status status = dia_trainer_run_epochs(self->trainer, self->data.dataset, &options, error);
    progress_clear(&self->bar);
    if (agree_to_restart(self, status, error))
        return false;
    if (!is_root())
        return status == DIA_OK;
    if (status == DIA_OK)
        return finish(self, error);
    return status == DIA_ERROR_CANCELLED && !self->has_failed ? stop_on_request(self, error)
                                                              : stop_on_failure(self, error);
}
