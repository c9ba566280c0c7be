#include "quantise/job.h"

#include <math.h>

dia_status dia_load_trial(const dia_quantising *job, dia_tensor *file, dia_trial_model *trial, dia_error *error) {
    *trial = (dia_trial_model){
        file ? dia_model_load_memory(file->data, dia_tensor_bytes(file), &job->model_options, error) : NULL};
    dia_tensor_free(file);
    return trial->model && (trial->session = dia_session_new(trial->model, error)) ? DIA_OK : error->code;
}

dia_status dia_open_trial(const dia_quantising *job, dia_network *fork, dia_trial_model *trial, dia_error *error) {
    dia_tensor *file = dia_network_serialise(fork, error);
    dia_network_close(fork);
    return dia_load_trial(job, file, trial, error);
}

dia_status dia_open_probe(const dia_quantising *job, char *const *names, size_t count, dia_trial_model *trial,
                          dia_error *error) {
    dia_network fork;
    dia_network_fork(&fork, &job->net);
    dia_set_outputs(&fork, names, count);
    return dia_open_trial(job, &fork, trial, error);
}

/* Random operators draw the same numbers for a sample in every trial. */
dia_status dia_run_trial(const dia_trial_model *trial, const dia_sample *sample, dia_error *error) {
    const dia_model *model = trial->model;
    for (int i = 0; i < model->graph->input_count; i++)
        DIA_TRY(dia_session_set_input(trial->session, model->inputs[i].name,
                                      sample->inputs[i].dtype ? &sample->inputs[i] : NULL, error));
    trial->model->draws = (uint32_t)sample->example;
    return dia_session_run(trial->session, error);
}

void dia_close_trial(dia_trial_model *trial) {
    dia_session_free(trial->session);
    dia_model_free(trial->model);
    *trial = (dia_trial_model){0};
}

int64_t dia_examples_among(dia_sample_list samples) {
    int64_t count = 0;
    for (int i = 0; i < samples.count; i++)
        count += samples.items[i]->part == 0;
    return count;
}

dia_sample_list dia_affordable(const dia_quantising *job, dia_sample_list list, double budget, int fewest, int most) {
    list.count = (int)fmin(list.count, fmin(fmax(budget / job->cost, fewest), most));
    return list;
}

dia_status dia_report_progress(const dia_quantising *job, double done, double total, dia_error *error) {
    enum { PARTS = 10000 };
    const dia_quantise_options *options = &job->options;
    size_t part = (size_t)(PARTS * (job->progress_start + job->progress_span * done / total));
    if (options->on_progress && !options->on_progress(options->progress_user, part, PARTS))
        return dia_fail(error, DIA_ERROR_CANCELLED, "quantising was cancelled");
    return DIA_OK;
}
