#include "gl/lowering.h"

#include "gl/gather.h"

#include <string.h>

void *dia_gl_alloc(dia_gl_lowering *lowering, int64_t count, size_t item_size) {
    return dia_graph_check(lowering->graph, dia_arena_alloc(&lowering->graph->arena, (size_t)count, item_size));
}

dia_gl_tensor dia_gl_new_tensor(dia_gl_lowering *lowering, const dia_tensor *like, int lanes) {
    dia_graph *graph = lowering->graph;
    const dia_gl_limits *limits = &lowering->target.limits;
    if (graph->status == DIA_OK && dia_gl_texel_count(like, lanes) > dia_gl_capacity(limits)) {
        graph->status = dia_fail(&graph->error, DIA_ERROR_LIMIT, "a tensor of shape %s is too large for the GPU",
                                 dia_shape_of(like).text);
        if (lowering->node)
            dia_node_blame(lowering->node, &graph->error);
    }
    dia_gl_texture *texture = dia_gl_alloc(lowering, 1, sizeof *texture);
    if (!texture) {
        dia_tensor one = dia_gl_with_rank(&(dia_tensor){0}, like->rank);
        return (dia_gl_tensor){dia_gl_layout_of(&one, 1), &lowering->nowhere};
    }
    dia_gl_layout layout = dia_gl_layout_of(like, lanes);
    texture->extent = dia_gl_extent_of(limits, layout.texels, lanes);
    return (dia_gl_tensor){layout, texture};
}

void dia_gl_add_step(dia_gl_lowering *lowering, const dia_gl_step *step, const char *kernel, const dia_tensor *like) {
    dia_gl_program *program = lowering->program;
    dia_arena *arena = &lowering->graph->arena;
    dia_gl_step copy = *step;
    copy.node = lowering->node;
    copy.read = dia_graph_check(lowering->graph,
                                dia_arena_copy(arena, step->read, (size_t)step->read_count, sizeof(dia_gl_texture *)));
    dia_step_info info = {copy.node ? copy.node->name : "",
                          "Copy",
                          "",
                          "gl",
                          kernel,
                          dia_tensor_dense(DIA_F32, like->rank, like->shape, NULL)};
    for (int i = 0; i <= step->read_count; i++) {
        dia_gl_texture *texture = i < step->read_count ? step->read[i] : step->written;
        if (texture) {
            texture->last_step = program->step_count;
            info.bytes += (double)dia_gl_extent_bytes(&texture->extent);
        }
    }
    info.tasks = step->written ? step->written->extent.pages : 1;
    if (step->action != DIA_GL_DRAW && (size_t)info.bytes > program->staging_bytes)
        program->staging_bytes = (size_t)info.bytes;
    int count = program->step_count;
    if (copy.read && !(DIA_APPEND(arena, program->infos, count, info) &&
                       DIA_APPEND(arena, program->steps, program->step_count, copy)))
        dia_graph_check(lowering->graph, NULL);
}

dia_gl_view dia_gl_constant(const dia_tensor *tensor) {
    return (dia_gl_view){*tensor};
}

dia_gl_view dia_gl_scalar(dia_gl_lowering *lowering, double value) {
    static float after_failure;
    float *element = dia_gl_alloc(lowering, 1, sizeof *element);
    if (element)
        *element = (float)value;
    return dia_gl_constant(&(dia_tensor){element ? element : &after_failure, DIA_F32});
}

dia_gl_view dia_gl_view_of(const dia_gl_tensor *tensor) {
    int64_t shape[DIA_MAX_RANK] = {0};
    for (int axis = 0; axis < tensor->layout.rank; axis++)
        shape[axis] = tensor->layout.shape[axis];
    return (dia_gl_view){dia_tensor_dense(DIA_F32, tensor->layout.rank, shape, NULL), *tensor};
}

static dia_gl_view view_with_shape(const dia_gl_tensor *tensor, const dia_tensor *like) {
    return (dia_gl_view){dia_tensor_dense(DIA_F32, like->rank, like->shape, NULL), *tensor};
}

static dia_gl_tensor weight_of(dia_gl_lowering *lowering, const dia_gl_view *view) {
    dia_gl_program *program = lowering->program;
    dia_tensor constant = dia_gl_with_rank(&view->tensor, 2);
    constant.data = dia_address(&constant, view->offset);
    dia_gl_tensor tensor = dia_gl_new_tensor(lowering, &constant, 1);
    if (lowering->graph->status != DIA_OK)
        return tensor;
    dia_gl_weight *weight = dia_gl_find_weight(&program->device->cache, &constant, &tensor.texture->extent);
    if (weight && !DIA_APPEND(&lowering->graph->arena, program->weights, program->weight_count, weight)) {
        dia_gl_release_weight(&program->device->cache, weight);
        weight = NULL;
    }
    tensor.texture->weight = dia_graph_check(lowering->graph, weight);
    return tensor;
}

/* Whether the view is all of its source, with each element where the view's own shape would put it. */
static bool relabels(const dia_gl_view *view, dia_gl_tensor *tensor) {
    const dia_gl_layout *from = &view->source.layout;
    dia_tensor to = dia_gl_with_rank(&view->tensor, 2), whole = dia_gl_view_of(&view->source).tensor;
    int width = from->rank > 2 ? from->shape[from->rank - 1] : 1,
        pitch = from->rank > 2 ? from->strides[from->rank - 2] : 1;
    if (view->offset || !dia_is_dense(&to, NULL) || dia_tensor_count(&to) != dia_tensor_count(&whole) ||
        dia_shape_product(&to, 2, to.rank) != dia_shape_product(&whole, 2, whole.rank) ||
        (to.shape[1] != whole.shape[1] && (to.shape[1] % 4 || whole.shape[1] % 4)) ||
        (pitch != width && (to.rank == 2 || to.shape[to.rank - 1] != width)))
        return false;
    *tensor = (dia_gl_tensor){dia_gl_layout_of(&to, pitch != width ? pitch : 1), view->source.texture};
    return true;
}

dia_gl_tensor dia_gl_laid_out(dia_gl_lowering *lowering, const dia_gl_view *view) {
    if (view->tensor.data)
        return weight_of(lowering, view);
    dia_gl_tensor tensor;
    return relabels(view, &tensor) ? tensor : dia_gl_gather(lowering, view, &view->tensor);
}

dia_gl_view dia_gl_reshaped(dia_gl_lowering *lowering, const dia_gl_view *view, int rank, const int64_t *shape) {
    dia_gl_view result = *view;
    dia_tensor like = dia_tensor_dense(DIA_F32, rank, shape, NULL);
    if (lowering->graph->status != DIA_OK) {
        result.tensor = dia_broadcast(&(dia_tensor){view->tensor.data, DIA_F32}, &like);
        return result;
    }
    if (dia_reshape(&result.tensor, rank, shape))
        return result;
    if (view->tensor.data) {
        dia_gl_tensor weight = weight_of(lowering, view);
        result = view_with_shape(&weight, &like);
        return result;
    }
    dia_gl_tensor gathered = dia_gl_gather(lowering, view, &like);
    return view_with_shape(&gathered, &like);
}

static void remember(dia_gl_lowering *lowering, const dia_value *value, const dia_gl_view *view) {
    lowering->views[value->id] =
        dia_graph_check(lowering->graph, dia_arena_copy(&lowering->drafts, view, 1, sizeof *view));
}

static dia_gl_view upload(dia_gl_lowering *lowering, const dia_value *value) {
    dia_gl_tensor tensor = dia_gl_new_tensor(lowering, &value->tensor, 1);
    dia_gl_step step = {DIA_GL_UPLOAD, tensor.texture, .value = value->id, .host = value->tensor};
    for (int i = 0; i < lowering->graph->input_count; i++)
        if (lowering->graph->inputs[i] == value)
            memcpy(step.host.strides, lowering->target.inputs[i].strides, sizeof step.host.strides);
    dia_gl_add_step(lowering, &step, "upload", &value->tensor);
    dia_gl_view view = view_with_shape(&tensor, &value->tensor);
    remember(lowering, value, &view);
    return view;
}

dia_gl_view dia_gl_input(dia_gl_lowering *lowering, const dia_value *value) {
    if (!value)
        return (dia_gl_view){0};
    if (value->tensor.data)
        return dia_gl_constant(&value->tensor);
    return lowering->views[value->id] ? *lowering->views[value->id] : upload(lowering, value);
}

dia_gl_view dia_gl_node_input(dia_gl_lowering *lowering, int index) {
    return dia_gl_input(lowering, index < lowering->node->input_count ? lowering->node->inputs[index] : NULL);
}

/* A view that several nodes read is gathered once, and not by each. */
void dia_gl_set_output(dia_gl_lowering *lowering, int index, const dia_gl_view *view) {
    if (!dia_gl_needs_output(lowering->node, index))
        return;
    const dia_value *value = lowering->node->outputs[index];
    dia_gl_view result = dia_gl_reshaped(lowering, view, value->tensor.rank, value->tensor.shape);
    if (value->uses > 1 || result.tensor.data) {
        dia_gl_tensor tensor = dia_gl_laid_out(lowering, &result);
        result = view_with_shape(&tensor, &value->tensor);
    }
    remember(lowering, value, &result);
}

/* Texels of [1, count] are the elements in ONNX's order. */
void dia_gl_read_back(dia_gl_lowering *lowering, dia_gl_action action, const dia_gl_view *view, int id) {
    dia_gl_view list = dia_gl_reshaped(lowering, view, 1, (int64_t[]){dia_tensor_count(&view->tensor)});
    dia_gl_tensor tensor = dia_gl_laid_out(lowering, &list);
    if (tensor.texture->weight) /* which has no framebuffer */
        tensor = dia_gl_gather(lowering, &list, &list.tensor);
    dia_gl_add_step(lowering,
                    &(dia_gl_step){action, .read = &tensor.texture, .read_count = 1, .value = id, .host = view->tensor},
                    action == DIA_GL_DOWNLOAD ? "download" : "check for NaN", &view->tensor);
}
