/* How a loss reads a target. */

#include "train/loss/terms.h"

#include <inttypes.h>
#include <math.h>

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

static dia_status check_shape(const dia_tensor *output, const dia_tensor *target, int axis, dia_error *error) {
    if (dia_same_shape(output, target) || labels_fit(output, target, axis))
        return DIA_OK;
    dia_tensor labels = axis > 0 ? label_shape(output, axis) : *output;
    return dia_fail(error, DIA_ERROR_SHAPE, "the target has shape %s, expected %s%s%s", dia_shape_of(target).text,
                    dia_shape_of(output).text, axis > 0 ? ", or labels of shape " : "",
                    axis > 0 ? dia_shape_of(&labels).text : "");
}

static dia_value *with_rows(dia_backward *b, dia_value *u) {
    return u && u->tensor.rank < 2 ? dia_reshaped(b, u, 2, (int64_t[]){dia_tensor_count(&u->tensor), 1}) : u;
}

void dia_read_values(dia_comparison *c) {
    dia_graph *graph = c->b.graph;
    graph->status = check_shape(&c->output->tensor, &c->given->tensor, DIA_SINGLE_CLASS, &graph->error);
    c->y = with_rows(&c->b, c->output);
    c->t = with_rows(&c->b, c->given);
}

static dia_status find_classes(dia_comparison *c, dia_error *error) {
    const dia_tensor *output = &c->output->tensor, *target = &c->given->tensor;
    DIA_TRY(choose_class_axis(c->loss, c->site->head, output, target, &c->axis, error));
    DIA_TRY(check_shape(output, target, c->axis, error));
    c->classes = c->axis > 0 ? output->shape[c->axis] : 1;
    c->site->classes = c->classes != 1 && !dia_same_shape(output, target) ? c->classes : 0;
    int64_t weights = dia_max(c->classes, 2);
    if (c->loss->class_weight_count && c->loss->class_weight_count != (uint64_t)weights)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "there are %zu class weights, expected %" PRId64 " for an output of shape %s",
                        c->loss->class_weight_count, weights, dia_shape_of(output).text);
    return DIA_OK;
}

/* 0 where they are equal and 1 elsewhere, in floats throughout, so that it fuses. */
static dia_value *differs(dia_backward *b, dia_value *u, dia_value *v) {
    return DIA_BUILD(b, abs, NULL, DIA_BUILD(b, sign, NULL, dia_minus(b, u, v)));
}

static dia_value *class_numbers(dia_comparison *c) {
    dia_graph *graph = c->b.graph;
    int64_t shape[DIA_MAX_RANK] = {c->classes, 1, 1, 1, 1, 1, 1, 1};
    float *numbers = dia_graph_check(graph, dia_arena_buffer(&graph->arena, (size_t)c->classes * sizeof(float)));
    for (int64_t i = 0; numbers && i < c->classes; i++)
        numbers[i] = (float)i;
    dia_tensor tensor = dia_tensor_dense(DIA_F32, c->output->tensor.rank - c->axis, shape, numbers);
    return dia_graph_borrow(graph, c->b.name, &tensor);
}

void dia_read_classes(dia_comparison *c) {
    dia_backward *b = &c->b;
    c->z = with_rows(b, dia_find_logits(b->graph, c->output, &c->site->head));
    if (b->graph->status != DIA_OK || (b->graph->status = find_classes(c, &b->graph->error)) != DIA_OK ||
        !dia_tensor_count(&c->output->tensor))
        return;
    c->t = dia_reshaped_like(b, c->given, c->z, c->site->classes ? 1U << c->axis : 0);
    if (c->loss->has_ignored_label)
        c->counts = differs(b, c->t, dia_number(b, c->t, (double)c->loss->ignored_label));
    if (c->site->classes)
        c->t = dia_complement(b, differs(b, c->t, class_numbers(c)));
    if (c->counts)
        c->t = dia_times(b, c->t, c->counts);
}

dia_status dia_check_targets(const dia_loss_options *loss, const dia_tensor *target, int64_t classes,
                             dia_error *error) {
    const float *values = target->data, highest = classes ? (float)(classes - 1) : 1;
    const float ignored = loss->has_ignored_label ? (float)(double)loss->ignored_label : NAN;
    int64_t count = dia_loss_has_classes(loss->kind) ? dia_tensor_count(target) : 0;
    for (int64_t i = 0; i < count; i++) {
        float value = values[i];
        if ((value >= 0 && value <= highest && (!classes || value == (float)(int64_t)value)) || value == ignored)
            continue;
        return dia_fail(
            error, DIA_ERROR_ARGUMENT, "sample %" PRId64 " of the target holds %g, expected %s from 0 to %" PRId64 "%s",
            i / dia_shape_product(target, 1, target->rank), (double)value, classes ? "a whole label" : "a value",
            classes ? classes - 1 : 1, loss->has_ignored_label ? ", or the ignored label" : "");
    }
    return DIA_OK;
}
