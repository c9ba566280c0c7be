#include "base/memory.h"
#include "base/options.h"
#include "base/whole_file.h"
#include "image/options.h"
#include "quantise/job.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>

/* One example in this many is held out, up to so many. */
enum { HELD_OUT_SHARE = 4, MOST_HELD_OUT = 128 };

typedef struct result {
    dia_quantised report;
    dia_arena arena;
} result;

void dia_quantise_options_init(dia_quantise_options *options, size_t size) {
    dia_quantise_options defaults = {.min_snr = -INFINITY};
    dia_options_init(options, size, &defaults, sizeof defaults);
}

static dia_status read_options(dia_quantising *job, const dia_quantise_options *given, dia_error *error) {
    dia_quantise_options *options = &job->options;
    dia_quantise_options_init(options, sizeof *options);
    DIA_TRY(dia_options_read(options, sizeof *options, given, "dia_quantise_options", error));
    if (options->epochs < 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "epochs is %" PRId64 ", expected at least 0", options->epochs);
    if (isnan(options->min_snr) || options->min_snr == INFINITY)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "`min_snr` is %g, expected a number of decibels", options->min_snr);
    if (options->keep_float_count && !options->keep_float)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "keep_float is NULL");
    job->model_options = job->calibration->model->options;
    job->model_options.allocator = job->calibration->allocator;
    job->model_options.backend = job->calibration->model->device->host->backend->name;
    job->model_options.precision = "exact";
    job->model_options.on_warning = NULL;
    return DIA_OK;
}

/* Samples are sorted by their example's digest, which is as good as a shuffle. */
static dia_status split_samples(dia_quantising *job, dia_error *error) {
    const dia_calibration *from = job->calibration;
    int64_t examples = dia_examples_among((dia_sample_list){(const dia_sample **)from->samples, from->sample_count});
    if (examples < DIA_FEWEST_EXAMPLES)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "too few inputs: it needs at least %d different examples, to calibrate on some and compare on "
                        "others, and has %" PRId64,
                        DIA_FEWEST_EXAMPLES, examples);
    uint64_t first_kept = from->samples[dia_min(examples / HELD_OUT_SHARE, MOST_HELD_OUT)]->example;
    for (int i = 0; i < from->sample_count; i++) {
        dia_sample_list *list = from->samples[i]->example < first_kept ? &job->held_out : &job->training;
        DIA_NETWORK_APPEND(&job->net, list->items, list->count, from->samples[i]);
    }
    return dia_network_status(&job->net, error);
}

static dia_status open_network(dia_quantising *job, dia_error *error) {
    dia_tensor *file = dia_model_save_memory(job->calibration->model, error);
    if (!file)
        return error->code;
    job->float_bytes = dia_tensor_count(file);
    dia_status status = dia_network_open(&job->net, file, &job->model_options, error);
    dia_tensor_free(file);
    DIA_TRY(status);
    dia_expand_nodes(&job->net);
    dia_raise_opset(&job->net);
    dia_widen_halves(&job->net);
    return dia_network_status(&job->net, error);
}

/* The steps up to tuning, with about their shares of the time. */
static const struct {
    dia_status (*run)(dia_quantising *job, dia_error *error);
    double share;
} STEPS[] = {
    {open_network},           {split_samples},           {dia_evaluate_constants},     {dia_find_layers},
    {dia_mark_kept_layers},   {dia_find_judged},         {dia_observe_channels, 0.13}, {dia_equalise, 0.02},
    {dia_share_scales},       {dia_observe_values, 0.3}, {dia_choose_ranges},          {dia_round_weights, 0.08},
    {dia_choose_layers, 0.4},
};

static void warn(const dia_quantising *job, const dia_error *line) {
    const dia_model_options *options = &job->calibration->model->options;
    if (options->on_warning)
        options->on_warning(options->warning_user, line->message);
}

/* A MatMul may have no weight at all, so it is not counted. */
static void warn_of_other_layers(const dia_quantising *job) {
    const dia_onnx_file *file = job->calibration->model->file;
    int count = 0;
    for (int n = 0; n < file->node_count; n++)
        count += dia_is_among(file->nodes[n].op, "Conv ConvTranspose FusedConv FusedGemm Gemm");
    for (int i = 0; i < job->layer_count; i++)
        count -= strcmp(job->layers[i]->op, "MatMul") ? job->layers[i]->use_count : 0;
    dia_error line;
    dia_error_set(&line, DIA_OK,
                  "%d Conv or Gemm node%s left in float and not counted, for lying in a subgraph, having computed "
                  "weights or having a rare form",
                  count, count == 1 ? " is" : "s are");
    if (count > 0)
        warn(job, &line);
}

/* A model that cannot be trained still has its untuned file. */
static dia_status tune(dia_quantising *job, const dia_difference *untuned, dia_difference *best, int64_t *best_epoch,
                       dia_error *error) {
    dia_status status = dia_tune(job, untuned, best, best_epoch, error);
    if (status == DIA_OK || status == DIA_ERROR_MEMORY || status == DIA_ERROR_CANCELLED)
        return status;
    dia_error_prefix(error, "tuning stopped, and the best weights so far are kept");
    warn(job, error);
    return DIA_OK;
}

/* What differs from the model's own record is what a run needs to show its inputs as they were shown here. */
static dia_status record_inputs(const dia_calibration *from, dia_network *file, dia_error *error) {
    dia_image_options recorded;
    dia_image_options_init(&recorded, sizeof recorded);
    if (!from->image_session && !from->volume_session)
        return DIA_OK;
    DIA_TRY(dia_image_options_read_model(&recorded, from->model, error));
    const char *key;
    for (size_t i = 0; (key = dia_image_options_key(i)); i++) {
        char now[DIA_LONGEST_OPTION];
        bool is_changed;
        DIA_TRY(dia_spell_change(&recorded, &from->image, key, now, &is_changed, error));
        if (is_changed || (from->image.clip && !recorded.clip && !strcmp(key, "diabolo.out_scale")))
            dia_network_set_metadata(file, key, now);
    }
    return DIA_OK;
}

static dia_status write_file(const dia_quantising *job, dia_quantised *report, dia_error *error) {
    dia_network fork;
    dia_write_quantised(job, &fork);
    dia_status status = record_inputs(job->calibration, &fork, error);
    if (status == DIA_OK && !(report->file = dia_network_serialise(&fork, error)))
        status = error->code;
    dia_network_close(&fork);
    return status;
}

static double decibels(double relative_noise) {
    return -10 * log10(relative_noise);
}

static bool describe_layers(const dia_quantising *job, result *out) {
    const dia_quantised_layer **layers = NULL;
    for (int i = 0; i < job->layer_count; i++) {
        const dia_layer *layer = job->layers[i];
        dia_quantised_layer *info = DIA_NEW(&out->arena, dia_quantised_layer, 1);
        if (!info || !DIA_APPEND(&out->arena, layers, out->report.layer_count, info))
            return false;
        *info = (dia_quantised_layer){dia_arena_format(&out->arena, "%s", layer->name),
                                      dia_arena_format(&out->arena, "%s", layer->op),
                                      layer->is_integer,
                                      layer->weight_type,
                                      layer->work,
                                      decibels(layer->damage)};
        if (!info->name || !info->op)
            return false;
    }
    out->report.layers = layers;
    return true;
}

/* Floats along an axis that the file names as free are a series, and no scores. */
static bool has_classes(const dia_tensor_info *output) {
    return !dia_is_float(output->dtype) || output->rank < 2 || !*output->axis_names[1];
}

static bool describe_outputs(const dia_model *model, const dia_difference *untuned, const dia_difference *best,
                             result *out) {
    const dia_quantised_output **outputs = NULL;
    for (size_t i = 0; i < dia_model_output_count(model); i++) {
        const dia_difference *d = &best[i];
        if (dia_model_output(model, i)->is_sequence)
            continue;
        dia_quantised_output *info = DIA_NEW(&out->arena, dia_quantised_output, 1);
        if (!info || !DIA_APPEND(&out->arena, outputs, out->report.output_count, info))
            return false;
        *info = (dia_quantised_output){
            dia_arena_format(&out->arena, "%s", dia_model_output(model, i)->name),
            decibels(dia_relative_noise(d, 1)),
            decibels(dia_relative_noise(&untuned[i], 1)),
            d->largest_error,
            d->largest_value,
            has_classes(dia_model_output(model, i)) && d->choices > 0 ? d->same_choices / d->choices : NAN,
            d->reshaped};
        if (!info->name)
            return false;
    }
    out->report.outputs = outputs;
    return true;
}

static dia_status run_job(dia_quantising *job, result *out, dia_error *error) {
    const dia_model *model = job->calibration->model;
    dia_quantised *report = &out->report;
    double whole = 1 + (double)job->options.epochs;
    for (int i = 0; i < DIA_COUNT_OF(STEPS); i++) {
        job->progress_span = STEPS[i].share / whole;
        DIA_TRY(STEPS[i].run(job, error));
        job->progress_start += job->progress_span;
    }
    warn_of_other_layers(job);
    size_t count = dia_model_output_count(model);
    dia_difference *untuned = DIA_NETWORK_NEW(&job->net, dia_difference, 2 * count);
    if (!untuned)
        return dia_fail_memory(error);
    DIA_TRY(dia_compare_held_out(job, untuned, error));
    for (size_t i = 0; i < count; i++)
        if (isinf(untuned[i].noise))
            return dia_fail(error, DIA_ERROR_NUMERIC,
                            "in 8 bits, output \"%s\" has a NaN or an infinity where the float model has none",
                            dia_model_output(model, i)->name);
    dia_difference *best = memcpy(untuned + count, untuned, count * sizeof *untuned);
    dia_sample_list used = job->options.epochs ? job->training : dia_observed_samples(job),
                    compared = dia_compared_samples(job);
    *report = (dia_quantised){NULL,
                              job->float_bytes,
                              job->calibration->examples,
                              dia_examples_among(used),
                              used.count,
                              dia_examples_among(compared),
                              compared.count};
    job->progress_span = 1 - job->progress_start;
    if (job->options.epochs)
        DIA_TRY(tune(job, untuned, best, &report->best_epoch, error));
    DIA_TRY(write_file(job, report, error));
    return describe_layers(job, out) && describe_outputs(model, untuned, best, out) ? DIA_OK : dia_fail_memory(error);
}

dia_quantised *dia_quantise(dia_calibration *calibration, const dia_quantise_options *options, dia_error *error) {
    if (!calibration) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the calibration is NULL");
        return NULL;
    }
    const dia_allocator *allocator = calibration->allocator;
    dia_error cause;
    dia_quantising job = {calibration};
    result *out = dia_alloc_zeroed(allocator, sizeof *out);
    dia_status status = out ? read_options(&job, options, &cause) : dia_fail_memory(&cause);
    if (status == DIA_OK) {
        out->arena = dia_arena_make(allocator);
        status = run_job(&job, out, &cause);
    }
    dia_close_trial(&job.original);
    dia_network_close(&job.net);
    if (status == DIA_OK)
        return &out->report;
    dia_quantised_free(out ? &out->report : NULL);
    dia_error_set(error, status, "cannot quantise the model: %s", cause.message);
    return NULL;
}

void dia_quantised_free(dia_quantised *quantised) {
    if (!quantised)
        return;
    dia_tensor_free((dia_tensor *)quantised->file);
    dia_arena_clear(&((result *)quantised)->arena);
    dia_free(quantised);
}

dia_status dia_quantised_save(const dia_quantised *quantised, const char *path, dia_error *error) {
    if (!quantised || !path)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is NULL", quantised ? "path" : "quantised");
    return dia_write_whole_file(path, quantised->file->data, dia_tensor_bytes(quantised->file), error);
}
