#include "bridge.h"

#include <malloc.h>
#include <stdio.h>

#define KIND(value)                                                                                                    \
    _Generic((value), bool : "flag", int64_t : "long", uint64_t : "long", double : "real", const char * : "text",      \
             default : "word")
#define FIELD(owner, name) {#owner, #name, KIND((owner){0}.name), offsetof(owner, name), sizeof(owner)},
/* An array or a struct, which JavaScript sees as its address. */
#define PLACE(owner, name) {#owner, #name, "place", offsetof(owner, name), sizeof(owner)},

/* clang-format off */
static const bridge_field FIELDS[] = {
    FIELD(dia_error, code) PLACE(dia_error, message)

    FIELD(dia_tensor, data) FIELD(dia_tensor, dtype) FIELD(dia_tensor, rank) PLACE(dia_tensor, shape)

    FIELD(dia_named_tensor, name) PLACE(dia_named_tensor, tensor)

    FIELD(dia_model_options, backend) FIELD(dia_model_options, on_warning) FIELD(dia_model_options, threads)
    FIELD(dia_model_options, free_shapes) FIELD(dia_model_options, winograd) FIELD(dia_model_options, precision)
    FIELD(dia_model_options, max_file_bytes) FIELD(dia_model_options, max_nesting) FIELD(dia_model_options, max_rank)
    FIELD(dia_model_options, max_nodes) FIELD(dia_model_options, max_plan_bytes)
    FIELD(dia_model_options, max_folding_work) FIELD(dia_model_options, seed)

    FIELD(dia_tensor_info, name) FIELD(dia_tensor_info, dtype) FIELD(dia_tensor_info, rank)
    PLACE(dia_tensor_info, shape) PLACE(dia_tensor_info, axis_names) FIELD(dia_tensor_info, is_sequence)
    FIELD(dia_tensor_info, is_optional)

    FIELD(dia_step_info, name) FIELD(dia_step_info, op) FIELD(dia_step_info, fused) FIELD(dia_step_info, backend)
    FIELD(dia_step_info, kernel) FIELD(dia_step_info, flops) FIELD(dia_step_info, seconds)
    FIELD(dia_step_info, reason)

    FIELD(dia_gpu_info, name)

    FIELD(dia_image_options, tile) FIELD(dia_image_options, overlap) FIELD(dia_image_options, max_memory)

    PLACE(dia_image_result, tensor) FIELD(dia_image_result, classes) FIELD(dia_image_result, is_mask)

    FIELD(dia_optimizer_options, learning_rate) FIELD(dia_optimizer_options, weight_decay)
    FIELD(dia_optimizer_options, momentum) FIELD(dia_optimizer_options, beta1) FIELD(dia_optimizer_options, beta2)
    FIELD(dia_optimizer_options, epsilon) FIELD(dia_optimizer_options, warmup_steps)
    FIELD(dia_optimizer_options, total_steps) FIELD(dia_optimizer_options, final_rate)
    FIELD(dia_optimizer_options, clip_norm)

    FIELD(dia_loss_options, kind) FIELD(dia_loss_options, class_axis) FIELD(dia_loss_options, class_weights)
    FIELD(dia_loss_options, class_weight_count) FIELD(dia_loss_options, ignored_label)
    FIELD(dia_loss_options, has_ignored_label) FIELD(dia_loss_options, sum) FIELD(dia_loss_options, data_range)

    FIELD(dia_trainer_options, loss) FIELD(dia_trainer_options, seed)

    FIELD(dia_source, kind)

    FIELD(dia_dataset_options, image) FIELD(dia_dataset_options, loss) FIELD(dia_dataset_options, seed)
    FIELD(dia_dataset_options, repeats) PLACE(dia_dataset_options, crop) FIELD(dia_dataset_options, noise)
    FIELD(dia_dataset_options, degradation) PLACE(dia_dataset_options, flip)
    FIELD(dia_dataset_options, validation_count) FIELD(dia_dataset_options, mask_values)
    FIELD(dia_dataset_options, finds_masks)

    PLACE(dia_dataset_info, samples) PLACE(dia_dataset_info, window) FIELD(dia_dataset_info, classes)
    FIELD(dia_dataset_info, metric) FIELD(dia_dataset_info, is_cropped) FIELD(dia_dataset_info, loss)

    FIELD(dia_target_info, classes) FIELD(dia_target_info, shares) FIELD(dia_target_info, mask_values)

    PLACE(dia_mask_format, palette) FIELD(dia_mask_format, palette_size) FIELD(dia_mask_format, is_lossy)

    FIELD(dia_parameter_info, learned) FIELD(dia_parameter_info, frozen) FIELD(dia_parameter_info, fixed)

    FIELD(dia_loop_options, epochs) FIELD(dia_loop_options, batch_size) FIELD(dia_loop_options, on_start)
    FIELD(dia_loop_options, on_report) FIELD(dia_loop_options, on_end) FIELD(dia_loop_options, on_progress)

    FIELD(dia_loop_report, step) FIELD(dia_loop_report, step_count) FIELD(dia_loop_report, loss)
    FIELD(dia_loop_report, metric) FIELD(dia_loop_report, ends_epoch)

    FIELD(dia_loop_result, start_metric) FIELD(dia_loop_result, metric) FIELD(dia_loop_result, epoch)
    FIELD(dia_loop_result, examples) FIELD(dia_loop_result, is_held_out)

    FIELD(bridge_example, tensor) FIELD(bridge_example, indices) FIELD(bridge_example, name)
    FIELD(bridge_example, format)

    FIELD(dia_batch, inputs) FIELD(dia_batch, targets) FIELD(dia_batch, input_count) FIELD(dia_batch, target_count)
};
/* clang-format on */

const bridge_field *bridge_field_at(size_t index) {
    return index < sizeof FIELDS / sizeof *FIELDS ? &FIELDS[index] : NULL;
}

static dia_tensor *copy_of(const dia_tensor *kept, dia_error *error) {
    dia_tensor *copy = dia_tensor_new(kept->dtype, kept->rank, kept->shape, error);
    if (copy && dia_tensor_copy(copy, kept, error) == DIA_OK)
        return copy;
    dia_tensor_free(copy);
    return NULL;
}

static dia_tensor *read_example(void *user, int64_t index, dia_error *error) {
    return copy_of(((const bridge_example *)user)[index].tensor, error);
}

static dia_tensor *read_mask(void *user, int64_t index, dia_mask_format *format, dia_error *error) {
    const bridge_example *example = (const bridge_example *)user + index;
    *format = *example->format;
    return copy_of(example->indices ? example->indices : example->tensor, error);
}

static void describe_example(void *user, int64_t index, char *text, size_t size) {
    snprintf(text, size, "%s", (const char *)((const bridge_example *)user)[index].name);
}

void bridge_source_init(dia_source *source, dia_source_kind kind, bridge_example *examples) {
    dia_source_init(source, sizeof *source, kind);
    if (!examples)
        return;
    source->read = read_example;
    source->read_mask = read_mask;
    source->describe = describe_example;
    source->user = examples;
}

typedef bool report_callback(void *user, const dia_loop_report *report);

static struct {
    dia_trainer *trainer;
    dia_dataset *dataset;
    report_callback *on_start, *on_report;
} loop;

static bool call_with_preview(report_callback *callback, const dia_loop_report *report) {
    dia_tensor *preview = dia_trainer_preview(loop.trainer, loop.dataset, NULL);
    bool goes_on = callback(preview, report);
    dia_tensor_free(preview);
    return goes_on;
}

static bool on_start(void *user, const dia_loop_report *report) {
    (void)user;
    return call_with_preview(loop.on_start, report);
}

static bool on_report(void *user, const dia_loop_report *report) {
    (void)user;
    return report->ends_epoch ? call_with_preview(loop.on_report, report) : loop.on_report(NULL, report);
}

void bridge_add_previews(dia_loop_options *options, dia_trainer *trainer, dia_dataset *dataset) {
    loop.trainer = trainer;
    loop.dataset = dataset;
    loop.on_start = options->on_start;
    loop.on_report = options->on_report;
    options->on_start = on_start;
    options->on_report = on_report;
}

size_t bridge_bytes_in_use(void) {
    return (size_t)mallinfo().uordblks;
}
