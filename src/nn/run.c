/* Running a module, through a model of its own: with sessions to infer, and with a trainer for the rest. */

#include "backends/table.h"
#include "base/lock.h"
#include "base/memory.h"
#include "nn/module.h"
#include "train/trainer.h"

#include <string.h>

typedef struct dia_idle_session {
    struct dia_idle_session *next;
    dia_session *session;
} idle_session;

void dia_runner_clear(dia_runner *runner) {
    for (idle_session *next; runner->idle; runner->idle = next) {
        next = runner->idle->next;
        dia_session_free(runner->idle->session);
        dia_free(runner->idle);
    }
    dia_trainer_free(runner->trainer);
    dia_model_free(runner->model);
}

static dia_status set_options(dia_runner *runner, const dia_model_options *given, dia_error *error) {
    if (runner->model)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the module has run already, so its options are fixed");
    dia_model_options options;
    DIA_TRY(dia_read_model_options(given, &options, error));
    const dia_backend *backend;
    DIA_TRY(dia_find_backend(options.backend, &backend, error));
    if (!backend->trains)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "a module needs a back end that trains; make a model of it to use \"%s\"", backend->name);
    if (options.allocator) {
        runner->allocator = *options.allocator;
        options.allocator = &runner->allocator;
    }
    runner->options = options;
    return DIA_OK;
}

dia_status dia_module_set_options(dia_module *module, const dia_model_options *options, dia_error *error) {
    dia_lock(&module->lock);
    dia_status status = set_options(&module->runner, options, error);
    dia_unlock(&module->lock);
    return status;
}

/* These four need the lock, and an error that is not NULL. */

static dia_status need_model(dia_module *module, dia_error *error) {
    dia_runner *runner = &module->runner;
    if (!runner->model)
        runner->model =
            dia_make_module_model(module, NULL, 0, runner->options.size ? &runner->options : NULL, runner, error);
    return runner->model ? DIA_OK : error->code;
}

static void set_node_mode(dia_trainer *trainer, const dia_node *node, bool trains) {
    dia_attribute *drops = (dia_attribute *)dia_find_attribute(node->attributes, "trains");
    if (drops)
        drops->integer = trains;
    for (dia_norm_layer *norm = trainer->norms; norm && norm < trainer->norms + trainer->norm_count; norm++)
        if (norm->node == node) {
            norm->chosen = DIA_SWITCH_LEARN | (trains ? DIA_SWITCH_USE_BATCH | DIA_SWITCH_UPDATE : 0);
            norm->is_set = true;
        }
}

/* Inference runs in sessions, so a switch to it and back costs the trainer none of its plans. */
static void follow_modes(dia_runner *runner) {
    bool has_changed = false;
    for (int i = 0; i < runner->modal_count; i++)
        has_changed |= runner->modal_nodes[i].trains != atomic_load(&runner->modal_nodes[i].layer->is_training);
    if (!has_changed)
        return;
    dia_model_lock(runner->model);
    for (int i = 0; i < runner->modal_count; i++)
        set_node_mode(runner->trainer, runner->modal_nodes[i].node,
                      atomic_load(&runner->modal_nodes[i].layer->is_training));
    dia_model_unlock(runner->model);
    dia_select_again(runner->trainer);
    for (int i = 0; i < runner->modal_count; i++)
        runner->modal_nodes[i].trains = atomic_load(&runner->modal_nodes[i].layer->is_training);
}

static dia_status need_trainer(dia_module *module, dia_error *error) {
    dia_runner *runner = &module->runner;
    DIA_TRY(need_model(module, error));
    if (!runner->trainer)
        runner->trainer = dia_trainer_new(runner->model, NULL, NULL, error);
    return runner->trainer ? DIA_OK : error->code;
}

static dia_status need_modes(dia_module *module, dia_error *error) {
    DIA_TRY(need_trainer(module, error));
    follow_modes(&module->runner);
    return DIA_OK;
}

static dia_status prepare(dia_module *module, dia_status (*need)(dia_module *, dia_error *), dia_error *error) {
    dia_error cause;
    dia_lock(&module->lock);
    dia_status status = need(module, &cause);
    dia_unlock(&module->lock);
    return status == DIA_OK ? DIA_OK : dia_fail(error, status, "%s", cause.message);
}

static dia_status check_count(const dia_module *module, const void *list, size_t count, int expected, const char *kind,
                              dia_error *error) {
    if (list && count == (size_t)expected)
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_ARGUMENT, "%s has %d %s%s, not %zu", module->type, expected, kind,
                    expected == 1 ? "" : "s", list ? count : 0);
}

dia_tape *dia_module_forward(dia_module *module, const dia_tensor *inputs, size_t input_count, unsigned gradients,
                             dia_error *error) {
    if (check_count(module, inputs, input_count, module->input_count, "input", error) != DIA_OK ||
        prepare(module, need_modes, error) != DIA_OK)
        return NULL;
    dia_named_tensor named[DIA_MAX_PORTS];
    for (size_t i = 0; i < input_count; i++)
        named[i] = (dia_named_tensor){NULL, inputs[i]};
    return dia_trainer_forward(module->runner.trainer, named, input_count, gradients, error);
}

static dia_status run_on_tape(dia_module *module, const dia_tensor *inputs, dia_tensor **outputs, dia_error *error) {
    dia_tape *tape = dia_module_forward(module, inputs, (size_t)module->input_count, 0, error);
    dia_status status = tape ? DIA_OK : error->code;
    for (int i = 0; status == DIA_OK && i < module->output_count; i++) {
        const dia_tensor *result = dia_tape_output(tape, (size_t)i);
        outputs[i] = dia_tensor_new_unset(result->dtype, result->rank, result->shape, error);
        status = outputs[i] ? dia_tensor_copy(outputs[i], result, error) : error->code;
    }
    dia_tape_free(tape);
    return status;
}

static dia_status infer(const dia_module *module, dia_session *session, const dia_tensor *inputs, dia_tensor **outputs,
                        dia_error *error) {
    for (int i = 0; i < module->input_count; i++)
        DIA_TRY(dia_session_set_input(session, module->input_names[i], &inputs[i], error));
    DIA_TRY(dia_session_plan(session, error));
    for (int i = 0; i < module->output_count; i++) {
        const dia_tensor *planned = dia_session_output(session, (size_t)i);
        if (!(outputs[i] = dia_tensor_new_unset(planned->dtype, planned->rank, planned->shape, error)))
            return error->code;
        DIA_TRY(dia_session_set_output(session, module->output_names[i], outputs[i]->data, dia_tensor_bytes(planned),
                                       error));
    }
    return dia_session_run(session, error);
}

static dia_status run_in_session(dia_module *module, const dia_tensor *inputs, dia_tensor **outputs, dia_error *error) {
    dia_runner *runner = &module->runner;
    dia_lock(&module->lock);
    idle_session *taken = runner->idle;
    if (taken)
        runner->idle = taken->next;
    dia_unlock(&module->lock);
    if (!taken && !(taken = dia_alloc_zeroed(NULL, sizeof *taken)))
        return dia_fail_memory(error);
    if (!taken->session)
        taken->session = dia_session_new(runner->model, error);
    dia_status status = taken->session ? infer(module, taken->session, inputs, outputs, error) : error->code;
    dia_lock(&module->lock);
    taken->next = runner->idle;
    runner->idle = taken;
    dia_unlock(&module->lock);
    return status;
}

dia_status dia_module_run(dia_module *module, const dia_tensor *inputs, size_t input_count, dia_tensor **outputs,
                          size_t output_count, dia_error *error) {
    DIA_TRY(check_count(module, inputs, input_count, module->input_count, "input", error));
    DIA_TRY(check_count(module, outputs, output_count, module->output_count, "output", error));
    memset(outputs, 0, output_count * sizeof(dia_tensor *));
    DIA_TRY(prepare(module, need_model, error));
    bool trains = false;
    for (int i = 0; i < module->runner.modal_count; i++)
        trains |= atomic_load(&module->runner.modal_nodes[i].layer->is_training);
    dia_error cause;
    dia_status status = (trains ? run_on_tape : run_in_session)(module, inputs, outputs, &cause);
    for (size_t i = 0; status != DIA_OK && i < output_count; i++) {
        dia_tensor_free(outputs[i]);
        outputs[i] = NULL;
    }
    return status == DIA_OK ? DIA_OK : dia_fail(error, status, "%s", cause.message);
}

dia_status dia_module_read_gradient(dia_module *module, const char *name, const dia_tensor *to, dia_error *error) {
    DIA_TRY(prepare(module, need_trainer, error));
    return dia_trainer_read_gradient(module->runner.trainer, name, to, error);
}

/* The optimiser serves the trainer only meanwhile, so either may be freed first. */
dia_status dia_module_update(dia_module *module, dia_optimizer *optimizer, dia_error *error) {
    if (!optimizer)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "optimizer is NULL");
    DIA_TRY(prepare(module, need_trainer, error));
    dia_trainer *trainer = module->runner.trainer;
    dia_lock(&module->lock);
    dia_status status = dia_optimizer_serve(optimizer, trainer->model, error);
    if (status == DIA_OK) {
        trainer->optimizer = optimizer;
        status = dia_trainer_update(trainer, error);
        trainer->optimizer = NULL;
        optimizer->is_serving = false;
    }
    dia_unlock(&module->lock);
    return status;
}

void dia_module_clear_gradients(dia_module *module) {
    dia_lock(&module->lock);
    if (module->runner.trainer)
        dia_trainer_clear_gradients(module->runner.trainer);
    dia_unlock(&module->lock);
}
