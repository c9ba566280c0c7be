/* A file does not say whether its last layer is a head. A head on a head still learns, and replacing a backbone's last
 * layer loses what that knew, so doubt goes to features. */

#include "train/features.h"

#include "ops/ops.h"
#include "passes/passes.h"
#include "runtime/patches.h"
#include "runtime/roles.h"
#include "runtime/roles/formulas.h"
#include "tensor/element.h"
#include "tensor/shape.h"

#include <onnx.pb-c.h>
#include <string.h>

enum { MAX_TAIL = 32, FEWEST_FEATURES = 4, MOST_COLOURS = 4, MOST_LEADING_TOKENS = 16 };

/* What lies between a value and the layer before it. */
typedef struct tail {
    const dia_node *product; /* NULL if something comes first that a change of its channels could not pass */
    bool squashes, is_activated, is_normalised;
} tail;

static tail tail_of(const dia_model *model, const dia_value *value) {
    tail t = {0};
    for (int i = 0; i < MAX_TAIL && dia_keeps_channels(value->producer); i++) {
        const dia_node *node = value->producer;
        bool is_second = node->op->link && dia_node_input(node, 1) && model->carries_data[node->inputs[1]->id];
        if (is_second && model->carries_data[node->inputs[0]->id])
            break;
        t.squashes |= dia_has_trait(node, DIA_SQUASHES);
        t.is_normalised |= dia_is_normalisation(node);
        t.is_activated |=
            node->op->link && !dia_has_trait(node, DIA_SCALES | DIA_SHIFTS | DIA_REARRANGES | DIA_IS_NORMALISATION);
        value = node->inputs[is_second];
    }
    t.product = dia_is_product(value->producer) ? value->producer : NULL;
    return t;
}

static bool is_channels_last_picture(int rank, const int64_t *shape) {
    return rank >= 4 && shape[rank - 1] > 0 && shape[rank - 1] <= MOST_COLOURS &&
           (shape[1] < 0 || shape[1] > MOST_COLOURS);
}

/* Specialises the graph, with what is usual for pictures, sounds or spectra where the inputs leave sizes free. */
static dia_status try_sizes(const dia_model *model, dia_graph **trial, dia_error *error) {
    static const int64_t GUESSES[][2] = {{3, 224},  {1, 224}, {3, 256}, {3, 384}, {3, 518},   {3, 512},   {3, 448},
                                         {3, 336},  {3, 192}, {3, 128}, {3, 112}, {3, 96},    {3, 64},    {3, 32},
                                         {3, 1024}, {1, 96},  {1, 28},  {4, 64},  {1, 16000}, {80, 3000}, {128, 3000}};
    const dia_graph *source = model->graph;
    dia_status status = dia_fail(error, DIA_ERROR_UNSUPPORTED, "its shapes depend on its data");
    int64_t patched[2];
    int count = DIA_COUNT_OF(GUESSES) + dia_find_patched_picture(model, &patched[0], &patched[1]);
    for (int g = 0; g < count && status != DIA_OK && status != DIA_ERROR_MEMORY; g++) {
        const int64_t *guess = g < DIA_COUNT_OF(GUESSES) ? GUESSES[g] : patched;
        dia_graph_free(*trial);
        dia_graph *graph = *trial = dia_graph_new(model->options.allocator, error);
        dia_tensor *inputs = graph ? DIA_NEW(&graph->arena, dia_tensor, source->input_count) : NULL;
        if (!inputs)
            return dia_fail_memory(error);
        if (!dia_model_is_static(model))
            return status;
        for (int i = 0; i < source->input_count; i++) {
            dia_tensor_info info = model->inputs[i];
            bool has_channels = info.rank > 2 && !is_channels_last_picture(info.rank, info.shape);
            for (int axis = 0; axis < info.rank; axis++)
                if (info.shape[axis] == DIA_FREE)
                    info.shape[axis] = axis ? guess[axis > 1 || !has_channels] : 1;
            if (info.rank == DIA_FREE)
                return dia_fail(error, DIA_ERROR_UNSUPPORTED, "input \"%.200s\" has no declared shape", info.name);
            inputs[i] = dia_tensor_dense(info.dtype, info.rank, info.shape, NULL);
            DIA_TRY(dia_tensor_check(&inputs[i], error));
        }
        dia_specialise(graph, source, inputs, NULL);
        status = dia_graph_status(graph, g && graph->status != DIA_ERROR_MEMORY ? NULL : error);
    }
    return status;
}

/* The channels are those of the nearest layer, and as a rule their number tells where they went. False without one. */
static bool find_channels(const dia_value *output, dia_features *f) {
    const dia_node *node = output->producer;
    bool has_turned = false;
    while (node && !dia_has_trait(node, DIA_IS_PRODUCT | DIA_IS_NORMALISATION | DIA_IS_RECURRENT)) {
        has_turned ^= dia_has_trait(node, DIA_TRANSPOSES);
        const dia_node *next = NULL;
        for (int i = 0; i < node->input_count && !next; i++)
            next = node->inputs[i] ? node->inputs[i]->producer : NULL;
        node = next;
    }
    const dia_tensor *made = node ? dia_node_input(node, 0) : NULL, *type = &output->tensor;
    made = node && dia_node_output(node, 0) ? dia_node_output(node, 0) : made;
    if (!made || made->rank < 2 || type->rank < 2 || !dia_tensor_count(type))
        return false;
    bool was_last = !dia_is_convolution(node) && !dia_keeps_channels(node) && node->op != &dia_op_group_normalization;
    int64_t count = made->shape[was_last ? made->rank - 1 : 1];
    bool fits_last = type->shape[type->rank - 1] == count;
    f->is_channels_last = fits_last != (type->shape[1] == count) ? fits_last : was_last != has_turned;
    f->channels = type->shape[f->is_channels_last ? type->rank - 1 : 1];
    f->positions = dia_shape_product(type, 1, type->rank) / f->channels;
    return true;
}

/* Gives how many pixels a position stands for. */
static int64_t find_picture(const dia_graph *trial, dia_features *f) {
    bool has_tokens = f->type.rank == 3 && f->is_channels_last;
    for (int n = 0; has_tokens && !f->patches && n < trial->node_count; n++) {
        const dia_node *node = trial->nodes[n];
        const dia_tensor *maps = dia_is_convolution(node) && node->origin ? dia_node_output(node, 0) : NULL;
        int64_t more = maps && maps->rank == 4 ? f->positions - dia_shape_product(maps, 2, 4) : -1;
        if (more >= 0 && more <= MOST_LEADING_TOKENS && more < f->positions && node->origin->n_output) {
            f->patches = node->origin->output[0];
            f->leading_tokens = more;
        }
    }
    for (int i = 0; i < trial->input_count; i++) {
        const dia_tensor *input = &trial->inputs[i]->tensor;
        if (input->rank < 4 || input->rank != (f->patches ? 4 : f->type.rank) || !dia_tensor_count(input))
            continue;
        f->picture = i;
        f->is_picture_channels_last = is_channels_last_picture(input->rank, input->shape);
        int64_t pixels =
            dia_shape_product(input, 2 - f->is_picture_channels_last, input->rank - f->is_picture_channels_last);
        f->is_smaller = f->positions < pixels;
        return pixels / f->positions;
    }
    return 1;
}

static bool has_class_token(const dia_model *model, const dia_features *f) {
    const dia_graph *graph = model->graph;
    for (int i = 0; f->type.rank == 3 && f->is_channels_last && i < graph->variable_count; i++) {
        const dia_tensor *token = &graph->variables[i]->tensor;
        if (token->rank == 3 && token->shape[1] == 1 && token->shape[2] == f->channels && f->leading_tokens)
            return true;
    }
    return false;
}

static bool mentions(const char *name, const char *const *words) {
    for (; *words; words++)
        for (const char *next = name; *next; next++)
            if (!strncasecmp(next, *words, strlen(*words)))
                return true;
    return false;
}

/* Widths are multiples of the vectors' length, and numbers of classes seldom are. ImageNet's is. */
static bool is_width(int64_t channels) {
    return channels % 8 == 0 && channels != 1000;
}

/* Whether a last layer without an activation is a projection within the network. */
static bool projects(const dia_model *model, const tail *t, const dia_features *f, int64_t reduction) {
    static const char *const WORDS[] = {"feat", "embed", "hidden", "pool", "latent", NULL};
    const dia_value *weight = dia_variable_behind(t->product->inputs[1]);
    if (weight && !strncmp(weight->name, "head", strlen("head")))
        return false;
    const dia_node *before = tail_of(model, t->product->inputs[0]).product;
    bool ends_bottleneck = before && dia_is_convolution(t->product) && dia_int_attribute(before, "group", 1) > 1;
    bool is_deep = f->channels >= 64 && f->positions > 1 && f->type.rank > 3 && reduction >= 16 * 16;
    return mentions(model->outputs[f->output].name, WORDS) ||
           (is_width(f->channels) &&
            (t->is_normalised || is_deep || (ends_bottleneck && (f->is_smaller || f->positions == 1))));
}

/* SqueezeNet's head has an activation, and so have some segmenters', which narrow to their classes. */
static bool is_activated_head(const tail *t, const dia_features *f) {
    const dia_value *weight = dia_variable_behind(t->product->inputs[1]);
    if (!weight || !dia_is_convolution(t->product) || weight->tensor.rank < 2 || is_width(f->channels))
        return false;
    return f->channels == 1000 || f->channels == 1001 ||
           (f->positions > 1 && !f->is_smaller &&
            f->channels < dia_max(weight->tensor.shape[0], weight->tensor.shape[1]));
}

static dia_output_meaning judge(const dia_model *model, const dia_graph *trial, dia_head_kind kind, const tail *t,
                                dia_features *f) {
    static const char *const WORDS[] = {"logit", "prob", "score", "box", NULL};
    const dia_value *output = trial->outputs[f->output];
    dia_output_meaning otherwise = t->product ? DIA_GIVES_SCORES : DIA_GIVES_OTHER;
    f->type = output->tensor;
    if (!dia_is_float(f->type.dtype) || !find_channels(output, f) || f->channels < FEWEST_FEATURES ||
        !trial->input_count || f->type.shape[0] != trial->inputs[0]->tensor.shape[0])
        return otherwise;
    int64_t reduction = find_picture(trial, f);
    f->has_class_token = has_class_token(model, f);
    bool is_features;
    if (t->product && kind == DIA_HEAD_PER_EXAMPLE && f->positions > 1)
        is_features = true;
    else if (mentions(model->outputs[f->output].name, WORDS) && !t->is_activated &&
             (t->product || !is_width(f->channels)))
        is_features = false;
    else if (t->product)
        is_features = t->is_activated ? !is_activated_head(t, f) : projects(model, t, f, reduction);
    else /* neither the mean of two heads, nor a detector's anchors side by side */
        is_features = f->channels != 1000 && !(f->type.rank == 3 && dia_has_trait(output->producer, DIA_JOINS));
    return is_features ? DIA_GIVES_FEATURES : otherwise;
}

dia_status dia_find_features(const dia_model *model, dia_head_kind kind, dia_features *outputs, dia_error *error) {
    const dia_graph *source = model->graph;
    dia_graph *trial = NULL;
    dia_error cause;
    dia_status tried = DIA_OK, status = DIA_OK;
    for (int i = 0; i < source->output_count && status == DIA_OK; i++) {
        tail t = tail_of(model, source->outputs[i]);
        outputs[i] = (dia_features){t.product || t.squashes ? DIA_GIVES_SCORES : DIA_GIVES_OTHER, i, .picture = -1};
        if (t.squashes)
            continue;
        if (!trial)
            tried = try_sizes(model, &trial, &cause);
        if (tried == DIA_OK)
            outputs[i].kind = judge(model, trial, kind, &t, &outputs[i]);
        else if (tried == DIA_ERROR_MEMORY)
            status = dia_fail_memory(error);
        else if (!i && (t.is_activated || !t.product))
            status = dia_fail(error, DIA_ERROR_UNSUPPORTED,
                              "output \"%.200s\" has no plain head, and a new one needs its shape: %s",
                              model->outputs[i].name, cause.message);
    }
    dia_graph_free(trial);
    return status;
}
