/* How a loss reads an output and its target, and the public function over that. */

#include "base/memory.h"
#include "base/options.h"
#include "tensor/view.h"
#include "train/loss.h"

#include <inttypes.h>
#include <math.h>

/* Four arrays of a piece stay in the first-level cache. */
enum { PIECE_ELEMENTS = 2048, NARROWEST_PIECE = 16 };

void dia_loss_options_init(dia_loss_options *options, size_t size, dia_loss_kind kind) {
    dia_loss_options defaults = {.kind = kind};
    dia_options_init(options, size, &defaults, sizeof defaults);
}

dia_status dia_read_loss_options(const dia_loss_options *given, dia_loss_options *options, dia_error *error) {
    dia_loss_options_init(options, sizeof *options, DIA_LOSS_MSE);
    DIA_TRY(dia_options_read(options, sizeof *options, given, "dia_loss_options", error));
    if (options->kind < DIA_LOSS_MSE || options->kind > DIA_LOSS_DICE)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no loss of kind %d", (int)options->kind);
    if (!options->class_weights)
        options->class_weight_count = 0;
    if (dia_is_regression(options->kind) &&
        (options->class_weight_count || options->has_ignored_label || options->class_axis))
        return dia_fail(
            error, DIA_ERROR_ARGUMENT,
            "a class axis, class weights and an ignored label go with bce, cross-entropy or dice, not with mse or l1");
    bool has_weight = !options->class_weight_count;
    for (size_t i = 0; i < options->class_weight_count; i++) {
        double weight = options->class_weights[i];
        if (!(weight >= 0) || isinf(weight))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "class weight %zu is %g, expected a finite number of 0 or more",
                            i, weight);
        has_weight |= weight > 0;
    }
    return has_weight ? DIA_OK : dia_fail(error, DIA_ERROR_ARGUMENT, "all class weights are 0");
}

/* The output's shape without `axis`. */
static dia_tensor label_shape(const dia_tensor *output, int axis) {
    dia_tensor labels = *output;
    for (labels.rank--; axis < labels.rank; axis++)
        labels.shape[axis] = output->shape[axis + 1];
    return labels;
}

static bool labels_fit(const dia_tensor *output, const dia_tensor *target, int axis) {
    if (axis < 1 || axis >= output->rank)
        return false;
    dia_tensor without = label_shape(output, axis), with_one = *output;
    with_one.shape[axis] = 1;
    return dia_same_shape(target, &without) || dia_same_shape(target, &with_one);
}

static dia_status choose_class_axis(const dia_loss_options *options, dia_head head, const dia_tensor *output,
                                    const dia_tensor *target, int *axis, dia_error *error) {
    int asked = options->class_axis, rank = output->rank;
    bool is_bound = head.squash == DIA_SQUASH_SOFTMAX && head.class_axis > 0;
    *axis = asked < 0 ? asked + rank : asked;
    if (asked && (*axis < 1 || *axis >= rank || (is_bound && *axis != head.class_axis)))
        return dia_fail(error, DIA_ERROR_SHAPE, "axis %d cannot hold the classes of an output of shape %s%s", asked,
                        dia_shape_of(output).text, is_bound ? ", whose Softmax runs along another" : "");
    if (asked)
        return DIA_OK;
    const int candidates[] = {head.class_axis, 1, rank - 1};
    for (int i = 0; !is_bound && i < DIA_COUNT_OF(candidates); i++)
        if (labels_fit(output, target, *axis = candidates[i]))
            return DIA_OK;
    *axis = head.class_axis ? head.class_axis : rank > 1 ? 1 : DIA_SINGLE_CLASS;
    return DIA_OK;
}

static dia_status check_target(const dia_tensor *output, const dia_tensor *target, int axis, dia_error *error) {
    if (dia_same_shape(output, target) || labels_fit(output, target, axis))
        return DIA_OK;
    dia_tensor labels = axis > 0 ? label_shape(output, axis) : *output;
    return dia_fail(error, DIA_ERROR_SHAPE, "the target has shape %s, expected %s%s%s", dia_shape_of(target).text,
                    dia_shape_of(output).text, axis > 0 ? ", or labels of shape " : "",
                    axis > 0 ? dia_shape_of(&labels).text : "");
}

static dia_loss_formula choose_formula(const dia_loss_plan *plan, dia_squash squash) {
    bool has_softmax = plan->classes > 1 && squash == DIA_SQUASH_SOFTMAX;
    switch (plan->options->kind) {
    case DIA_LOSS_MSE: return DIA_LOSS_SQUARED;
    case DIA_LOSS_L1: return DIA_LOSS_ABSOLUTE;
    case DIA_LOSS_BCE: return has_softmax ? DIA_LOSS_SOFTMAX_BINARY : DIA_LOSS_SIGMOID_BINARY;
    case DIA_LOSS_CROSS_ENTROPY: return plan->classes > 1 ? DIA_LOSS_SOFTMAX_ENTROPY : DIA_LOSS_SIGMOID_BINARY;
    default:
        return has_softmax || (plan->has_labels && squash == DIA_SQUASH_NONE) ? DIA_LOSS_SOFTMAX_DICE
                                                                              : DIA_LOSS_SIGMOID_DICE;
    }
}

static void cut_into_pieces(dia_loss_plan *plan, const dia_tensor *output, int axis) {
    plan->samples = output->rank ? output->shape[0] : 1;
    plan->batch = (double)plan->samples;
    plan->classes = axis > 0 ? output->shape[axis] : 1;
    int64_t after = dia_shape_product(output, plan->classes == 1 ? 1 : axis + 1, output->rank);
    int64_t before = plan->classes == 1 ? 1 : dia_shape_product(output, 1, axis);
    bool are_classes_last = after == 1;
    plan->lines = are_classes_last ? 1 : before;
    plan->length = are_classes_last ? before : after;
    plan->class_step = after;
    plan->position_step = are_classes_last ? plan->classes : 1;
    int64_t widest = dia_round_up(PIECE_ELEMENTS / dia_max(plan->classes, 1) + 1, NARROWEST_PIECE);
    plan->width = dia_clamp(plan->length, 1, widest);
    plan->pieces = dia_tensor_count(output) ? plan->lines * dia_ceil_div(plan->length, plan->width) : 0;
}

dia_status dia_plan_loss(dia_loss_plan *plan, const dia_loss_options *options, dia_head head, const dia_tensor *output,
                         const dia_tensor *target, dia_error *error) {
    DIA_TRY(dia_check_argument(target, "the target", error));
    int axis = DIA_SINGLE_CLASS;
    if (!dia_is_regression(options->kind))
        DIA_TRY(choose_class_axis(options, head, output, target, &axis, error));
    DIA_TRY(check_target(output, target, axis, error));
    *plan = (dia_loss_plan){options, *target};
    cut_into_pieces(plan, output, axis);
    plan->has_labels = plan->classes > 1 && !dia_same_shape(output, target);
    plan->formula = choose_formula(plan, head.squash);
    int64_t classes = dia_max(plan->classes, 2);
    if (options->class_weight_count && options->class_weight_count != (uint64_t)classes)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "there are %zu class weights, expected %" PRId64 " for an output of shape %s",
                        options->class_weight_count, classes, dia_shape_of(output).text);
    return DIA_OK;
}

static dia_status check_floats(const dia_tensor *tensor, const char *name, const dia_tensor *like, dia_error *error) {
    DIA_TRY(dia_check_argument(tensor, name, error));
    if (tensor->dtype != DIA_F32)
        return dia_fail(error, DIA_ERROR_TYPE, "%s has type %s, expected float32", name, dia_dtype_name(tensor->dtype));
    if (!dia_same_shape(tensor, like) || !dia_is_dense(tensor, NULL))
        return dia_fail(error, DIA_ERROR_SHAPE, "%s has shape %s and strides %s, expected a dense %s", name,
                        dia_shape_of(tensor).text, dia_list_text(tensor->strides, tensor->rank).text,
                        dia_shape_of(like).text);
    return DIA_OK;
}

dia_status dia_loss(const dia_loss_options *options, const dia_tensor *output, const dia_tensor *target, double *loss,
                    const dia_tensor *gradient, dia_pool *pool, dia_error *error) {
    dia_loss_options own;
    dia_loss_plan plan;
    DIA_TRY(dia_read_loss_options(options, &own, error));
    DIA_TRY(check_floats(output, "output", output, error));
    if (gradient)
        DIA_TRY(check_floats(gradient, "gradient", output, error));
    DIA_TRY(dia_plan_loss(&plan, &own, (dia_head){0}, output, target, error));
    dia_loss_job job = {output->data, gradient ? gradient->data : NULL, .pool = pool};
    DIA_TRY(dia_choose_kernels(&job.kernels, error));
    job.scratch = dia_alloc(NULL, dia_loss_scratch(&plan, dia_pool_threads(pool)));
    double unwanted;
    dia_status status =
        job.scratch ? dia_run_loss(&plan, &job, loss ? loss : &unwanted, error) : dia_fail_memory(error);
    dia_free(job.scratch);
    return status;
}
