#include "run/volume_job.h"

#include "common/binding.h"
#include "common/kinds.h"
#include "common/message.h"
#include "common/picture_options.h"
#include "common/tensors.h"
#include "run/picture_job.h"
#include "run/regions.h"

#include <diabolo/volume.h>
#include <stdlib.h>

/* An input that is fixed to a shorter side holds features, and no window of a signal. */
enum { SHORTEST_WINDOW = 8, VOLUME_RANK = 5 };

typedef struct volume_job {
    runner *runner;
    media *inputs;
    size_t lead;
    dia_volume_session *session;
    reader *readers;
    writer *writers;
    size_t writer_count;
    picture_use use;
} volume_job;

static int rank_of(const runner *self, const media *inputs, size_t index) {
    int rank = dia_model_input(self->model, index)->rank;
    return rank != DIA_FREE ? rank : inputs[index].view.rank + (inputs[index].kind != MEDIA_TENSOR);
}

/* The first volume, or else the first array of the highest rank. */
static size_t find_lead(const runner *self, const media *inputs) {
    size_t lead = 0;
    for (size_t i = 1; i < dia_model_input_count(self->model) && inputs[lead].kind != MEDIA_VOLUME; i++)
        if (inputs[i].kind == MEDIA_VOLUME || rank_of(self, inputs, i) > rank_of(self, inputs, lead))
            lead = i;
    return lead;
}

static bool load_array(const runner *self, media *item, size_t index, dia_error *error) {
    return load_media(item, error) && shape_for_input(item, self->model, dia_model_input(self->model, index), error);
}

static bool bind_input(volume_job *job, size_t index, dia_error *error) {
    const runner *self = job->runner;
    const dia_tensor_info *info = dia_model_input(self->model, index);
    media *item = &job->inputs[index];
    bool is_array = item->kind == MEDIA_TENSOR;
    bool is_whole = is_array && rank_of(self, job->inputs, index) < rank_of(self, job->inputs, job->lead);
    if (is_array && index != job->lead && (is_whole || !is_in_file(item)) && !load_array(self, item, index, error))
        return false;
    job->readers[index] = (reader){item, NO_PAGE};
    dia_region_source source = region_source(&job->readers[index]);
    return (is_whole ? dia_volume_session_set_tensor(job->session, info->name, &item->view, error)
                     : dia_volume_session_set_source(job->session, info->name, &source, error)) == DIA_OK;
}

/* An array in the layout of a model for pictures or sounds is ready for it, whatever that records of their files. */
static bool choose_options(const volume_job *job, dia_image_options *options, dia_error *error) {
    const media *lead = &job->inputs[job->lead];
    int rank = rank_of(job->runner, job->inputs, job->lead);
    *options = job->runner->options;
    bool is_ready = lead->kind == MEDIA_TENSOR && lead->view.rank == rank && rank != VOLUME_RANK && !options->raw;
    return !is_ready || read_picture_options(NULL, options, error);
}

static bool open_job(volume_job *job, runner *self, media *inputs, const destination *outputs, media *results,
                     dia_error *error) {
    *job = (volume_job){self, inputs, find_lead(self, inputs)};
    job->readers = checked(calloc(dia_model_input_count(self->model), sizeof *job->readers));
    job->writers = checked(calloc(dia_model_output_count(self->model) + 1, sizeof *job->writers));
    const media *lead = &inputs[job->lead];
    dia_image_options options;
    bool ok =
        choose_options(job, &options, error) && (job->session = dia_volume_session_new(self->model, &options, error));
    for (size_t i = 0; ok && i < dia_model_input_count(self->model); i++)
        ok = bind_input(job, i, error);
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++) {
        if (!outputs[i].path)
            continue;
        const file_format *format = outputs[i].format;
        const char *name = dia_model_output(self->model, i)->name;
        bool is_drawn = holds_kind(format, MEDIA_VOLUME) &&
                        (lead->kind == MEDIA_VOLUME || rank_of(self, inputs, job->lead) == VOLUME_RANK);
        job->use.draws |= !is_drawn && holds_kind(format, MEDIA_PICTURE);
        job->writers[job->writer_count++] =
            (writer){self->model, name, &outputs[i], lead, results ? &results[i] : NULL, is_drawn};
        ok = dia_volume_session_request(job->session, name, is_drawn ? DIA_VOLUME_VOXELS : DIA_VOLUME_VALUES, error) ==
             DIA_OK;
    }
    return ok;
}

static void close_job(volume_job *job) {
    dia_volume_session_free(job->session);
    free(job->readers);
    free(job->writers);
}

static dia_status find_obstacle(void *session, const char *option, const char **reason, dia_error *error) {
    return dia_volume_session_find_obstacle(session, option, reason, error);
}

/* Plans a plain run on the arrays' shapes. */
static dia_status plan_plainly(runner *self, const media *inputs, const destination *outputs, size_t *peak) {
    if (!self->session && !(self->session = dia_session_new(self->model, NULL)))
        return DIA_ERROR_MEMORY;
    if (!select_written(self, outputs, &(dia_error){0}))
        return DIA_ERROR_MEMORY;
    for (size_t i = 0; i < dia_model_input_count(self->model); i++) {
        const dia_tensor_info *info = dia_model_input(self->model, i);
        const dia_tensor *given = &inputs[i].view;
        bool is_setting = given->dtype == info->dtype && !is_in_file(&inputs[i]) && i != find_lead(self, inputs);
        dia_tensor like = is_setting ? *given : dia_tensor_dense(info->dtype, given->rank, given->shape, NULL);
        dia_status status = dia_session_set_input(self->session, info->name, &like, NULL);
        if (status != DIA_OK)
            return status;
    }
    dia_status status = dia_session_plan(self->session, NULL);
    *peak = dia_session_peak_memory(self->session);
    return status;
}

static bool has_windows(const dia_tensor_info *info) {
    int64_t longest = 0;
    for (int axis = 1; axis < info->rank; axis++)
        longest = info->shape[axis] == DIA_FREE ? INT64_MAX : info->shape[axis] > longest ? info->shape[axis] : longest;
    return info->rank == DIA_FREE || info->rank == VOLUME_RANK || longest >= SHORTEST_WINDOW;
}

static bool can_join(runner *self, media *inputs, const destination *outputs) {
    volume_job job;
    dia_error ignored;
    const char *reason;
    bool joins = open_job(&job, self, inputs, outputs, NULL, &ignored) &&
                 find_obstacle(job.session, "overlap", &reason, &ignored) == DIA_OK && !reason;
    close_job(&job);
    return joins;
}

/* Whether the model records, or the command line states, how stored values are to enter. */
static bool normalises(const dia_image_options *options) {
    return options->has_scale || options->mean[0] != 0 || options->std[0] != 1 || options->mean[1] != 0 ||
           options->std[1] != 1;
}

bool are_volumes(runner *self, media *inputs, const destination *outputs) {
    if (!dia_model_input_count(self->model))
        return false;
    size_t lead = find_lead(self, inputs), peak = 0;
    const dia_tensor_info *info = dia_model_input(self->model, lead);
    const dia_tensor *array = &inputs[lead].view;
    const dia_image_options *options = &self->options;
    int rank = rank_of(self, inputs, lead);
    if (rank < 1 || rank > VOLUME_RANK || !array->dtype || !dia_tensor_count(array))
        return false;
    if (options->raw || options->has_tile || options->has_max_memory || options->overlap >= 0)
        return true;
    bool is_volume = rank == VOLUME_RANK &&
                     (array->rank != rank || normalises(options) || is_float(array->dtype) != is_float(info->dtype));
    for (size_t i = 0; rank == VOLUME_RANK && i < dia_model_output_count(self->model); i++)
        is_volume |= outputs[i].path && holds_kind(outputs[i].format, MEDIA_VOLUME);
    if (is_volume)
        return true;
    dia_status status = plan_plainly(self, inputs, outputs, &peak);
    /* The items of a batch would run in turn, which is not the same to a model that mixes them. */
    bool is_large =
        status == DIA_ERROR_LIMIT || (status == DIA_OK && peak > options->max_memory && array->shape[0] == 1);
    return (is_large || (status == DIA_ERROR_SHAPE && has_windows(info))) && can_join(self, inputs, outputs);
}

static bool run_pages(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    for (size_t i = 0; i < dia_model_input_count(self->model); i++)
        if (inputs[i].kind == MEDIA_TENSOR && !load_array(self, &inputs[i], i, error))
            return false;
    return run_pictures(self, inputs, outputs, results, error);
}

bool run_volumes(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    size_t lead = find_lead(self, inputs);
    for (size_t i = 0; inputs[lead].kind == MEDIA_VOLUME && i < dia_model_output_count(self->model); i++)
        if (outputs[i].path && !holds_stacks(outputs[i].format))
            return fail(error, "%s cannot hold a volume: write NIfTI, TIFF or .npy", outputs[i].format->name);
    /* To a model of two axes, a stack is so many pictures. A scan is not: its values are no levels. */
    if (inputs[lead].kind == MEDIA_VOLUME && !is_scan(&inputs[lead]) && rank_of(self, inputs, lead) < VOLUME_RANK)
        return run_pages(self, inputs, outputs, results, error);
    volume_job job;
    bool ok = open_job(&job, self, inputs, outputs, results, error) &&
              check_picture_session(find_obstacle, job.session, job.use, error);
    for (size_t i = 0; ok && i < job.writer_count; i++)
        ok = dia_volume_session_set_sink(job.session, i, region_sink(&job.writers[i], &(dia_region_sink){0}), error) ==
             DIA_OK;
    dia_volume_session_set_progress(job.session, self->bar.is_wanted ? progress_report : NULL, &self->bar);
    ok = ok && dia_volume_session_run(job.session, error) == DIA_OK;
    /* What was not written lies in the session, which ends here. */
    for (size_t i = 0; ok && i < job.writer_count; i++) {
        media *result = job.writers[i].result;
        ok = adopt_result(&job.writers[i], dia_volume_session_result(job.session, i), error) &&
             (is_in_file(result) || result->storage ||
              replace_storage(result, converted(&result->view, result->view.dtype, error)));
    }
    close_job(&job);
    return ok;
}
