/* The public function, as a graph of just the loss. */

#include "passes/passes.h"
#include "runtime/views.h"
#include "train/loss/terms.h"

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

/* The first result receives each sample's value. */
static void build(dia_graph *graph, const dia_loss_options *loss, const dia_tensor *gradient, dia_views *views) {
    dia_loss_site site = {views->results[0].shape[0], gradient != NULL};
    graph->is_specialised = true;
    dia_value *output = dia_graph_input(graph, "output", &views->inputs[0]), *slope = NULL;
    dia_value *values = dia_add_loss(graph, loss, output, dia_graph_input(graph, "target", &views->inputs[1]), &site);
    dia_graph_output(graph, values);
    if (values)
        graph->status = dia_check_targets(loss, &views->inputs[1], site.classes, &graph->error);
    if (!gradient || graph->status != DIA_OK)
        return;
    dia_value *weight = dia_graph_scalar(graph, DIA_F32, 1 / (double)site.samples);
    dia_differentiate(graph, &values, &weight, 1, &output, &slope, 1);
    dia_backward b = {graph, DIA_LOSS_NAME};
    dia_add_result(graph, slope ? slope : dia_fitted(&b, dia_number(&b, output, 0), output), gradient, views);
}

static dia_status compute(const dia_loss_options *loss, dia_views *views, const dia_tensor *gradient, dia_pool *pool,
                          dia_error *error) {
    dia_graph *graph = dia_graph_new(NULL, error);
    if (!graph)
        return DIA_ERROR_MEMORY;
    build(graph, loss, gradient, views);
    return dia_run_once(graph, views, pool, NULL, error);
}

dia_status dia_loss(const dia_loss_options *options, const dia_tensor *output, const dia_tensor *target, double *loss,
                    const dia_tensor *gradient, dia_pool *pool, dia_error *error) {
    dia_loss_options own;
    DIA_TRY(dia_read_loss_options(options, &own, error));
    DIA_TRY(check_floats(output, "output", output, error));
    if (gradient)
        DIA_TRY(check_floats(gradient, "gradient", output, error));
    DIA_TRY(dia_check_argument(target, "the target", error));
    int64_t samples = output->rank && dia_tensor_count(output) ? output->shape[0] : 1;
    bool converts = target->dtype != DIA_F32 || !dia_is_dense(target, NULL);
    dia_tensor *values = dia_tensor_new_unset(DIA_F32, 1, &samples, NULL);
    dia_tensor *floats = converts ? dia_tensor_new_unset(DIA_F32, target->rank, target->shape, NULL) : NULL;
    dia_status status = values && (floats || !converts) ? DIA_OK : dia_fail_memory(error);
    if (status == DIA_OK && floats)
        dia_convert(floats, target);
    if (status == DIA_OK)
        status =
            compute(&own, &(dia_views){{*output, floats ? *floats : *target}, {*values}, 2, 1}, gradient, pool, error);
    if (status == DIA_OK && loss)
        *loss = dia_mean_loss(values);
    dia_tensor_free(values);
    dia_tensor_free(floats);
    return status;
}
