/* The loop under Trainer.fit(). */
#include "dataset.h"

typedef struct fitting {
    py_trainer *trainer;
    py_dataset data;
    dia_loop_options options;
    PyObject *listener; /* with the methods begin() and hear() */
    py_call call;
    bool has_stepped, was_stopped;
    dia_loop_result result;
} fitting;

/* Signals are taken first, so that the report is heard whole. */
static bool on_report(void *user, const dia_loop_report *report) {
    fitting *self = user;
    PyGILState_STATE state = PyGILState_Ensure();
    if (PyErr_CheckSignals() < 0)
        py_dataset_keep_failure(&self->data);
    self->has_stepped |= report->epoch > 0;
    PyObject *answer = PyObject_CallMethod(self->listener, "hear", "LLLdddLNL", (long long)report->epoch,
                                           (long long)report->step, (long long)report->step_count, report->loss,
                                           report->validation_loss, report->metric, (long long)report->best_epoch,
                                           PyBool_FromLong(report->ends_epoch), (long long)report->pending);
    if (!answer)
        py_dataset_keep_failure(&self->data);
    self->was_stopped = answer == Py_False;
    Py_XDECREF(answer);
    bool goes_on = !self->was_stopped && !self->data.failure_count;
    PyGILState_Release(state);
    return goes_on;
}

/* As in the command, the first Ctrl-C ends training, and the second also the scoring of its last model. */
static bool on_progress(void *user, size_t done, size_t total) {
    fitting *self = user;
    if (!py_on_progress(&self->call, done, total)) {
        PyGILState_STATE state = PyGILState_Ensure();
        py_dataset_keep_failure(&self->data);
        PyGILState_Release(state);
    }
    return self->data.failure_count <= self->has_stepped;
}

static void on_end(void *user, const dia_loop_result *result) {
    ((fitting *)user)->result = *result;
}

static bool read_loop(fitting *self, PyObject *fields) {
    dia_loop_options *o = &self->options;
    dia_loop_options_init(o, sizeof *o);
    long long epochs, batch_size, patience, accumulate;
    Py_ssize_t max_memory;
    int resumes, has_checkpoints;
    if (!PyArg_ParseTuple(fields, "LLLLnpp", &epochs, &batch_size, &patience, &accumulate, &max_memory, &resumes,
                          &has_checkpoints))
        return py_blame(DIA_ERROR_ARGUMENT, "options");
    o->epochs = epochs;
    o->batch_size = batch_size ? batch_size : dia_dataset_describe(self->data.dataset)->batch_size;
    o->patience = patience;
    o->accumulate = accumulate;
    o->max_memory = (size_t)max_memory;
    o->resume = resumes;
    o->has_checkpoints = has_checkpoints;
    o->on_report = o->on_start = on_report;
    o->on_progress = on_progress;
    o->on_end = on_end;
    o->user = self;
    return true;
}

/* From None, or (optimizer, suits, has_adapters, decays, warmup, ema). */
static bool set_rule(const fitting *self, PyObject *fields) {
    if (fields == Py_None)
        return true;
    PyObject *optimizer;
    int suits, has_adapters, decays;
    long long warmup;
    double ema;
    dia_optimizer_options rule;
    if (!PyArg_ParseTuple(fields, "OpppLd", &optimizer, &suits, &has_adapters, &decays, &warmup, &ema))
        return py_blame(DIA_ERROR_ARGUMENT, "options");
    if (!py_optimizer_options_read(optimizer, &rule))
        return false;
    py_call call;
    py_call_begin(&call);
    dia_loop_schedule(&rule, suits ? self->trainer->model->model : NULL, has_adapters,
                      dia_loop_updates(self->data.dataset, &self->options), decays ? self->options.epochs : 0);
    rule.warmup_steps = warmup < 0 ? rule.warmup_steps : warmup;
    dia_status status = dia_trainer_set_optimizer(self->trainer->trainer, &rule, &call.error);
    return py_call_end(&call,
                       status == DIA_OK ? dia_trainer_set_ema(self->trainer->trainer, ema, &call.error) : status);
}

/* `checkpoint` is the path of one to resume from, or NULL. */
static dia_status run(fitting *self, const char *checkpoint) {
    dia_trainer *trainer = self->trainer->trainer;
    dia_dataset *dataset = self->data.dataset;
    dia_error *error = &self->call.error;
    dia_status status = dia_trainer_set_loss(trainer, dia_dataset_describe(dataset)->loss, error);
    if (status == DIA_OK)
        status = checkpoint ? dia_trainer_resume(trainer, checkpoint, dataset, &self->options, error)
                            : dia_trainer_agree(trainer, dataset, &self->options, error);
    if (status == DIA_OK)
        status = dia_trainer_run_epochs(trainer, dataset, &self->options, error);
    return status == DIA_ERROR_CANCELLED && self->was_stopped ? DIA_OK : status;
}

static PyObject *fit(fitting *self, PyObject *examples, PyObject *options, PyObject *loop, PyObject *rule) {
    if (!py_dataset_prepare(&self->data, self->trainer, examples, options) || !read_loop(self, loop) ||
        !set_rule(self, rule))
        return NULL;
    PyObject *begun = PyObject_CallMethod(self->listener, "begin", NULL);
    if (!begun)
        return NULL;
    const char *checkpoint = PyBytes_Check(begun) ? PyBytes_AsString(begun) : NULL;
    py_call_begin(&self->call);
    bool ok = py_dataset_call_end(&self->data, &self->call, run(self, checkpoint));
    Py_DECREF(begun);
    if (!ok)
        return NULL;
    static const char *const METRICS[] = {[DIA_METRIC_PSNR] = "psnr", "iou", "accuracy"};
    const dia_loop_result *result = &self->result;
    return Py_BuildValue("sddddLLN", METRICS[dia_dataset_describe(self->data.dataset)->metric], result->start_metric,
                         result->metric, result->start_loss, result->loss, (long long)result->epoch,
                         (long long)result->examples, PyBool_FromLong(result->is_held_out));
}

PyObject *py_trainer_fit(py_trainer *trainer, PyObject *arguments) {
    fitting self = {trainer};
    PyObject *examples, *options, *loop, *rule;
    if (!PyArg_ParseTuple(arguments, "OOOOO", &examples, &options, &loop, &rule, &self.listener))
        return NULL;
    PyObject *result = fit(&self, examples, options, loop, rule);
    py_dataset_clear(&self.data);
    return result;
}
