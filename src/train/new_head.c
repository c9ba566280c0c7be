/* A head is a small graph, spelled with operators that mean the same in the file's own opset. */

#include "base/memory.h"
#include "base/random.h"
#include "onnx/append.h"
#include "ops/gradients/backward.h"
#include "train/features.h"

#include <math.h>
#include <string.h>

enum { FIRST_OPSET_WITH_BROADCASTING = 7, FIRST_OPSET_WITH_SIZES = 11, FIRST_OPSET_WITHOUT_ROI = 13 };

typedef struct builder {
    dia_backward b;
    const dia_onnx_file *file;
    const dia_features *features;
    const char *stem;
    int64_t opset, classes;
    dia_value *weight, *bias;
    dia_tensor_info *inputs, output;
} builder;

static const char *named(builder *h, const char *ending) {
    const char *name = dia_graph_check(h->b.graph, dia_arena_format(&h->b.graph->arena, "%s%s", h->stem, ending));
    return name ? name : "";
}

static dia_value *import(builder *h, const char *name) {
    dia_graph *graph = h->b.graph;
    if (graph->status == DIA_OK)
        h->inputs[graph->input_count] = (dia_tensor_info){name, DIA_F32, DIA_FREE};
    return dia_graph_input(graph, name, &(dia_tensor){.dtype = DIA_F32});
}

static dia_value *own(builder *h, dia_value *constant) {
    if (constant)
        constant->name = named(h, "/constant");
    return constant;
}

static dia_value *list(builder *h, const int64_t *values, int count) {
    return own(h, dia_graph_ints(h->b.graph, values, count));
}

/* Uniform within the bound. */
static dia_value *draw(builder *h, const char *ending, int rank, double bound, dia_random_key key) {
    int64_t shape[DIA_MAX_RANK] = {h->classes, h->features->channels, 1, 1, 1, 1, 1, 1};
    dia_graph *graph = h->b.graph;
    dia_tensor tensor = dia_tensor_dense(h->features->type.dtype, rank, shape, NULL);
    if (graph->status != DIA_OK || (graph->status = dia_tensor_check(&tensor, &graph->error)) != DIA_OK ||
        !(tensor.data = dia_graph_check(graph, dia_alloc_zeroed(&graph->arena.allocator, dia_tensor_bytes(&tensor)))))
        return NULL;
    for (int64_t i = 0, count = bound > 0 ? dia_tensor_count(&tensor) : 0; i < count; i++)
        dia_set_real(&tensor, i, bound * (2 * dia_random_uniform(key, (uint64_t)i) - 1));
    return dia_graph_variable(graph, named(h, ending), &tensor);
}

/* Moves the last axis to second place, or back. */
static dia_value *turn(builder *h, dia_value *x, int rank, bool is_back) {
    int64_t order[DIA_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++)
        order[axis] = 1 + (axis + (is_back ? 0 : rank - 3)) % (rank - 1);
    return DIA_BUILD(&h->b, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", order, rank)), x);
}

static void declare(builder *h, int axis, const dia_tensor_info *like, int from) {
    bool is_known = from >= 0 && from < like->rank;
    h->output.shape[axis] = is_known ? like->shape[from] : DIA_FREE;
    h->output.axis_names[axis] = is_known ? like->axis_names[from] : "";
    if (h->output.shape[axis] == DIA_FREE && !*h->output.axis_names[axis])
        h->output.axis_names[axis] = axis ? named(h, (char[]){'_', (char)('0' + axis), 0}) : "batch";
}

/* A class token and the mean of all tokens each know what the other does not. */
static dia_value *score_examples(builder *h, dia_value *x) {
    dia_backward *b = &h->b;
    const dia_features *f = h->features;
    dia_value *pooled = x;
    if (f->type.rank > 2) {
        pooled = DIA_BUILD(b, global_average_pool, NULL, f->is_channels_last ? turn(h, x, f->type.rank, false) : x);
        pooled = DIA_BUILD(b, flatten, NULL, pooled);
    }
    if (f->has_class_token) {
        dia_value *first = own(h, dia_graph_scalar(b->graph, DIA_I64, 0));
        pooled = DIA_BUILD(b, add, NULL, pooled, DIA_BUILD(b, gather, DIA_ATTRIBUTES(DIA_INT("axis", 1)), x, first));
    }
    h->output.rank = 2;
    h->output.shape[1] = h->classes;
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_INT("broadcast", 1), DIA_INT("transB", 1));
    return DIA_BUILD(b, gemm, attributes + (h->opset >= FIRST_OPSET_WITH_BROADCASTING), pooled, h->weight, h->bias);
}

static dia_value *sizes_of(builder *h, dia_value *x, int first, int count) {
    static const int64_t AXES[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return DIA_BUILD(&h->b, gather, NULL, DIA_BUILD(&h->b, shape, NULL, x), list(h, AXES + first, count));
}

static dia_value *join(builder *h, dia_value *first, dia_value *second) {
    return DIA_BUILD(&h->b, concat, DIA_ATTRIBUTES(DIA_INT("axis", 0)), first, second);
}

static dia_value *lay_out_patches(builder *h, dia_value *y) {
    dia_backward *b = &h->b;
    if (h->features->leading_tokens)
        y = DIA_BUILD(b, slice, NULL, y, list(h, &h->features->leading_tokens, 1), list(h, (int64_t[]){INT32_MAX}, 1),
                      list(h, (int64_t[]){2}, 1));
    dia_value *kept = list(h, (int64_t[]){0, 0}, 2);
    return DIA_BUILD(b, reshape, NULL, y, join(h, kept, sizes_of(h, import(h, h->features->patches), 2, 2)));
}

static dia_value *enlarge(builder *h, dia_value *y, int rank) {
    const dia_features *f = h->features;
    dia_value *picture = import(h, h->file->inputs[f->picture].name), *kept = sizes_of(h, y, 0, 2);
    dia_value *sizes = join(h, kept, sizes_of(h, picture, 2 - f->is_picture_channels_last, rank - 2));
    dia_value *none = h->opset >= FIRST_OPSET_WITHOUT_ROI
                          ? NULL
                          : own(h, dia_graph_constant(h->b.graph, DIA_F32, &(dia_tensor){&rank, DIA_F32, 1}));
    return DIA_BUILD(&h->b, resize, DIA_ATTRIBUTES(DIA_TEXT("mode", "linear")), y, none, none, sizes);
}

/* Scores over a picture have its layout, and others that of the features. */
static dia_value *score_positions(builder *h, dia_value *x) {
    const dia_features *f = h->features;
    int rank = f->type.rank;
    dia_value *y = f->is_channels_last ? turn(h, x, rank, false) : x;
    y = DIA_BUILD(&h->b, conv, NULL, y, h->weight, h->bias);
    bool is_enlarged = f->picture >= 0 && f->is_smaller && h->opset >= FIRST_OPSET_WITH_SIZES;
    if (is_enlarged) {
        rank += f->patches != NULL;
        y = enlarge(h, f->patches ? lay_out_patches(h, y) : y, rank);
    }
    bool is_last = is_enlarged ? f->is_picture_channels_last : f->is_channels_last;
    h->output.rank = rank;
    for (int axis = 1; axis < rank; axis++)
        declare(h, axis, is_enlarged ? &h->file->inputs[f->picture] : &h->file->outputs[f->output], axis);
    h->output.shape[is_last ? rank - 1 : 1] = h->classes;
    return is_last ? turn(h, y, rank, true) : y;
}

/* The file's bytes with the head, or NULL. */
static dia_tensor *build(builder *h, dia_onnx_file *file, int output, bool is_per_position, uint64_t seed,
                         dia_error *error) {
    const dia_features *f = h->features;
    dia_graph *graph = h->b.graph;
    h->stem = "head";
    for (int number = 2; graph->status == DIA_OK &&
                         (dia_onnx_has_name(file, named(h, ".weight")) || dia_onnx_has_name(file, named(h, ".bias")) ||
                          dia_onnx_has_name(file, named(h, "/")));
         number++) {
        const char *stem = dia_graph_check(graph, dia_arena_format(&graph->arena, "head_%d", number));
        h->stem = stem ? stem : "";
    }
    h->b.name = named(h, "/node");
    const char *former = named(h, "/features");
    dia_random_key key = dia_random_branch(dia_random_seed(seed), (uint64_t)output);
    h->weight = draw(h, ".weight", is_per_position ? f->type.rank : 2, 1 / sqrt((double)f->channels), key);
    h->bias = draw(h, ".bias", 1, 0, key);
    h->output = (dia_tensor_info){file->outputs[output].name, f->type.dtype};
    declare(h, 0, &file->outputs[output], 0);
    dia_value *x = import(h, f->output == output ? former : file->outputs[f->output].name);
    dia_graph_output(graph, (is_per_position ? score_positions : score_examples)(h, x));
    if (dia_graph_status(graph, error) != DIA_OK)
        return NULL;
    return dia_onnx_append(file, output, former, &(dia_onnx_file){graph, h->inputs, &h->output}, error);
}

static dia_model *load(const dia_model *model, const dia_tensor *bytes, dia_error *error) {
    dia_model_options options = model->options;
    options.backend = model->device->host->backend->name;
    options.allocator = options.allocator->allocate ? options.allocator : NULL;
    options.on_warning = NULL;
    options.max_file_bytes = dia_max(options.max_file_bytes, (int64_t)dia_tensor_bytes(bytes));
    return dia_model_load_memory(bytes->data, dia_tensor_bytes(bytes), &options, error);
}

static dia_status adopt(dia_model *model, dia_model *longer, const builder *h, dia_error *error) {
    dia_graph *graph = longer->graph;
    if (!(longer->new_head = DIA_NEW(&graph->arena, bool, graph->variable_count))) {
        dia_model_free(longer);
        return dia_fail_memory(error);
    }
    for (int i = 0; i < graph->variable_count; i++) {
        const char *name = longer->variables[i].name;
        const dia_value *old = dia_map_get(&model->variables_by_name, name, strlen(name));
        longer->new_head[i] = old ? dia_is_new_head(model, old->variable)
                                  : !strcmp(name, h->weight->name) || !strcmp(name, h->bias->name);
        if (longer->new_head[i])
            longer->variables[i].role = old ? model->variables[old->variable].role : DIA_ROLE_LEARNED;
    }
    dia_model_replace(model, longer);
    return DIA_OK;
}

dia_status dia_add_head(dia_model *model, int output, const dia_features *features, int64_t classes,
                        bool is_per_position, uint64_t seed, dia_error *error) {
    if (is_per_position && features->positions == 1)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "output \"%.200s\" has one set of features for each example, and a class for each position "
                        "needs maps or tokens: export the model without its pooling",
                        model->outputs[output].name);
    dia_tensor_info inputs[3];
    dia_error cause;
    builder h = {{dia_graph_new(model->options.allocator, &cause)}, model->file, features, .inputs = inputs};
    h.opset = dia_onnx_opset(model->file);
    h.classes = classes;
    dia_tensor *bytes = h.b.graph ? build(&h, model->file, output, is_per_position, seed, &cause) : NULL;
    dia_model *longer = bytes ? load(model, bytes, &cause) : NULL;
    dia_tensor_free(bytes);
    dia_status status =
        longer ? adopt(model, longer, &h, error) : dia_fail(error, cause.code, "cannot add a head: %s", cause.message);
    dia_graph_free(h.b.graph);
    return status;
}
