#include "quantise/job.h"
#include "tensor/view.h"

#include <math.h>

/* A table is worth its scales if its rows are this long, and it is this share of the file. */
enum { SHORTEST_TABLE_ROW = 16, SMALLEST_TABLE = 1024, TABLES_TO_A_FILE = 200 };

static const dia_tensor *value_of(const dia_network *net, const dia_file_node *node, size_t input) {
    const dia_wire *wire = dia_input_wire(net, node, input);
    return wire && wire->value.data && dia_tensor_count(&wire->value) ? &wire->value : NULL;
}

static bool is_finite(const dia_tensor *tensor) {
    const float *values = tensor->data;
    bool all = true;
    for (int64_t i = 0, count = dia_tensor_count(tensor); i < count; i++)
        all &= isfinite(values[i]) != 0;
    return all;
}

/* False unless the node is a product of data with constant weights, in a form that engines run in integers. */
static bool describe(const dia_network *net, const dia_file_node *node, dia_layer *layer) {
    const dia_tensor *w = dia_is_type(node, "Conv ConvTranspose Gemm MatMul") ? value_of(net, node, 1) : NULL;
    if (!w || dia_input_wire(net, node, 0)->is_constant)
        return false;
    *layer = (dia_layer){*dia_proto_text(node->name) ? node->name : node->output[0], node->op_type, .weights = *w,
                         .groups = 1, .taps = 1};
    layer->is_convolution = dia_is_type(node, "Conv ConvTranspose");
    if (layer->is_convolution ? w->rank < 3 : w->rank != 2)
        return false;
    if (layer->is_convolution) {
        layer->groups = dia_file_int(node, "group", 1);
        layer->taps = dia_shape_product(w, 2, w->rank);
        layer->axis = layer->groups_share_scales = dia_is_type(node, "ConvTranspose");
    } else {
        layer->axis = !dia_file_int(node, "transB", 0);
    }
    if (layer->groups < 1 || w->shape[0] % layer->groups)
        return false;
    int64_t sizes[] = {w->shape[0] / layer->groups, w->shape[1]}, steps[] = {w->shape[1] * layer->taps, layer->taps};
    layer->rows = sizes[layer->axis];
    layer->channels = sizes[!layer->axis];
    layer->group_step = sizes[0] * steps[0];
    layer->row_step = steps[layer->axis];
    layer->channel_step = steps[!layer->axis];
    return !dia_file_int(node, "transA", 0) && dia_file_real(node, "alpha", 1) == 1 &&
           dia_file_real(node, "beta", 1) == 1;
}

/* Whether a constant has one value for each of the layer's outputs, or one for all, when it meets the result. */
static bool is_per_output(const dia_layer *layer, const dia_tensor *constant) {
    if (!constant || !is_finite(constant))
        return false;
    int rank = layer->is_convolution ? layer->weights.rank : strcmp(layer->op, "Gemm") ? 1 : 2;
    int axis = constant->rank - (layer->is_convolution ? rank - 1 : 1);
    int64_t count = dia_tensor_count(constant);
    return constant->rank <= rank &&
           (count == 1 || (count == dia_outputs_of(layer) && axis >= 0 && constant->shape[axis] == count));
}

static bool is_list_of_outputs(const dia_layer *layer, const dia_tensor *constant) {
    return constant && constant->rank == 1 && constant->shape[0] == dia_outputs_of(layer) && is_finite(constant);
}

static double element_for(const dia_tensor *constant, int64_t output) {
    return ((const float *)constant->data)[dia_tensor_count(constant) == 1 ? 0 : output];
}

void dia_scale_output(const dia_layer_use *use, int64_t output, double factor) {
    const dia_layer *layer = use->layer;
    float *row = (float *)layer->weights.data + dia_row_start(layer, output);
    for (int64_t c = 0; c < layer->channels; c++)
        for (float *w = row + c * layer->channel_step, *end = w + layer->taps; w < end; w++)
            *w = (float)(*w * factor);
    if (use->bias.data)
        ((float *)use->bias.data)[output] = (float)(((float *)use->bias.data)[output] * factor);
}

static void shift_output(dia_network *net, dia_layer_use *use, int64_t output, double term) {
    int64_t count = dia_outputs_of(use->layer);
    if (!use->bias.data)
        use->bias = dia_tensor_dense(DIA_F32, 1, &count, DIA_NETWORK_NEW(net, float, count));
    if (use->bias.data)
        ((float *)use->bias.data)[output] = (float)(((float *)use->bias.data)[output] + term);
}

static bool fold_batch_norm(dia_network *net, dia_layer_use *use, const dia_file_node *node) {
    enum { GAMMA, BETA, MEAN, VARIANCE, LISTS };
    const dia_layer *layer = use->layer;
    const dia_tensor *lists[LISTS];
    for (size_t i = 0; i < LISTS; i++)
        if (!is_list_of_outputs(layer, lists[i] = value_of(net, node, i + 1)))
            return false;
    if (layer->is_shared || node->n_output > 1 || dia_file_int(node, "training_mode", 0) ||
        dia_is_type(use->node, "MatMul"))
        return false;
    for (int64_t o = 0; o < dia_outputs_of(layer); o++) {
        double deviation = sqrt(element_for(lists[VARIANCE], o) + dia_file_real(node, "epsilon", 1e-5F));
        shift_output(net, use, o, -element_for(lists[MEAN], o));
        dia_scale_output(use, o, element_for(lists[GAMMA], o) / deviation);
        shift_output(net, use, o, element_for(lists[BETA], o));
    }
    return true;
}

/* Takes in the one node that reads the result, if that only scales or shifts each output. */
static bool fold(dia_network *net, dia_layer_use *use, const dia_file_node *node) {
    if (dia_is_type(node, "BatchNormalization"))
        return fold_batch_norm(net, use, node);
    if (!dia_is_type(node, "Add Div Mul Sub"))
        return dia_is_type(node, "Identity");
    bool is_first = !strcmp(node->input[0], use->result), shifts = dia_is_type(node, "Add Sub"),
         inverts = dia_is_type(node, "Div Sub");
    const dia_tensor *constant = value_of(net, node, is_first);
    if (!is_per_output(use->layer, constant) || (inverts && !is_first) || (!shifts && use->layer->is_shared))
        return false;
    for (int64_t o = 0; o < dia_outputs_of(use->layer); o++) {
        double value = element_for(constant, o);
        if (shifts)
            shift_output(net, use, o, inverts ? -value : value);
        else
            dia_scale_output(use, o, inverts ? 1 / value : value);
    }
    return true;
}

static char *suffixed(dia_network *net, const char *name, const char *suffix) {
    return dia_new_name(net, dia_arena_format(&net->arena, "%s_%s", name, suffix));
}

static dia_layer *add_layer(dia_quantising *job, const dia_layer *described, char *weight_name) {
    dia_network *net = &job->net;
    dia_layer *layer = DIA_NETWORK_NEW(net, dia_layer, 1);
    if (!layer || !DIA_NETWORK_APPEND(net, job->layers, job->layer_count, layer))
        return NULL;
    *layer = *described;
    layer->weight_name = weight_name;
    layer->stored_name = suffixed(net, weight_name, "q");
    layer->damage = NAN;
    return layer;
}

/* Nodes that use one weight in one way are one layer. It has a copy of a weight that others may read. */
static dia_layer *layer_for(dia_quantising *job, dia_layer *described, dia_wire *weight) {
    dia_network *net = &job->net;
    dia_layer *known = weight->note;
    if (known && !strcmp(known->op, described->op) && known->axis == described->axis &&
        known->groups == described->groups)
        return known;
    described->is_shared = weight->reader_count > 1;
    if (dia_sole_reader(weight) && weight->initialiser)
        return weight->note = add_layer(job, described, weight->name);
    described->weights = dia_network_tensor(net, DIA_F32, weight->value.rank, weight->value.shape);
    char *name = dia_add_initialiser(net, suffixed(net, weight->name, "w"), &described->weights);
    if (!name)
        return NULL;
    dia_convert(&described->weights, &weight->value);
    return weight->note = add_layer(job, described, name);
}

void dia_name_activation(dia_quantising *job, char *name, dia_activation *activation) {
    dia_network *net = &job->net;
    bool is_put = name && dia_map_put(&job->activations_by_name, &net->arena, name, strlen(name), activation);
    dia_network_check(net, is_put ? name : NULL);
}

/* Readers that disagree on where the channels are see it as one channel. */
static dia_activation *activation_for(dia_quantising *job, char *name, const dia_layer *layer) {
    dia_activation *activation = dia_activation_named(job, name);
    if (activation && activation->is_spatial != layer->is_convolution)
        activation->channels = 1;
    if (activation || !(activation = DIA_NETWORK_NEW(&job->net, dia_activation, 1)))
        return activation;
    *activation = (dia_activation){name, layer->is_convolution, layer->groups * layer->channels};
    dia_name_activation(job, name, activation);
    DIA_NETWORK_APPEND(&job->net, job->activations, job->activation_count, activation);
    return activation;
}

/* The node takes the place of all that was folded into it. */
static void rewire(dia_quantising *job, dia_layer_use *use, const dia_wire *old_bias) {
    dia_network *net = &job->net;
    dia_file_node *node = use->node;
    dia_set_input(net, node, 1, use->layer->weight_name);
    node->output[0] = use->result;
    if (use->bias.data) {
        bool keeps_name = dia_sole_reader(old_bias) && old_bias->initialiser;
        use->bias_name = keeps_name ? old_bias->name : suffixed(net, use->layer->weight_name, "b");
        if (!dia_add_initialiser(net, use->bias_name, &use->bias))
            return;
        use->stored_bias_name = suffixed(net, use->bias_name, "q");
        if (dia_is_type(node, "MatMul"))
            DIA_ADD_NODE(net, "Add", use->result, node->output[0] = dia_new_name(net, "v"), use->bias_name);
        else
            dia_set_input(net, node, 2, use->bias_name);
    }
    if (net->status == DIA_OK &&
        !dia_map_put(&job->uses_by_output, &net->arena, node->output[0], strlen(node->output[0]), use))
        dia_network_check(net, NULL);
}

static void add_use(dia_quantising *job, dia_file_node *node) {
    dia_network *net = &job->net;
    dia_layer described;
    if (!describe(net, node, &described))
        return;
    const dia_wire *bias_wire = dia_input_wire(net, node, 2);
    const dia_tensor *bias = value_of(net, node, 2);
    if (bias_wire && !(described.is_convolution ? is_list_of_outputs : is_per_output)(&described, bias))
        return;
    dia_layer *layer = layer_for(job, &described, dia_input_wire(net, node, 1));
    dia_layer_use *use = DIA_NETWORK_NEW(net, dia_layer_use, 1);
    if (!layer || !use || !DIA_NETWORK_APPEND(net, layer->uses, layer->use_count, use))
        return;
    *use = (dia_layer_use){node, layer, activation_for(job, node->input[0], layer), node->output[0]};
    for (int64_t o = 0; bias && o < dia_outputs_of(layer); o++)
        shift_output(net, use, o, element_for(bias, o));
    for (dia_file_node *next; (next = dia_sole_reader(dia_wire_named(net, use->result))) && fold(net, use, next);) {
        use->result = next->output[0];
        next->output[0] = "";
    }
    if (!is_finite(&layer->weights))
        dia_network_fail(net, DIA_ERROR_NUMERIC, "the weights of layer \"%.200s\" are not all finite", layer->name);
    rewire(job, use, bias_wire);
}

static void add_table(dia_quantising *job, dia_wire *wire) {
    const dia_tensor *w = &wire->value;
    if (wire->marks || !w->data || w->rank < 2 || w->shape[w->rank - 1] < SHORTEST_TABLE_ROW ||
        dia_tensor_count(w) < SMALLEST_TABLE || (int64_t)dia_tensor_bytes(w) < job->float_bytes / TABLES_TO_A_FILE ||
        !is_finite(w))
        return;
    const char *op = wire->reader_count ? wire->readers[0]->op_type : "Constant";
    dia_layer table = {wire->name, op, .weights = *w, .taps = 1, .channel_step = 1, .groups_share_scales = true};
    table.axis = w->rank - 2;
    table.groups = dia_shape_product(w, 0, table.axis);
    table.rows = w->shape[table.axis];
    table.channels = table.row_step = w->shape[w->rank - 1];
    table.group_step = table.rows * table.channels;
    add_layer(job, &table, wire->name);
}

dia_status dia_find_layers(dia_quantising *job, dia_error *error) {
    dia_network *net = &job->net;
    for (size_t n = 0, count = net->graph->n_node; n < count && net->status == DIA_OK; n++)
        add_use(job, net->graph->node[n]);
    dia_network_tidy(net);
    DIA_TRY(dia_network_status(net, error));
    for (int i = 0; i < job->layer_count; i++)
        dia_wire_named(net, job->layers[i]->weight_name)->marks = 1;
    for (size_t i = 0; i < net->graph->n_initializer; i++)
        add_table(job, dia_wire_named(net, net->graph->initializer[i]->name));
    if (!job->layer_count)
        dia_network_fail(net, DIA_ERROR_UNSUPPORTED,
                         "it has no convolution or matrix product with stored float weights, outside subgraphs");
    return dia_network_status(net, error);
}
