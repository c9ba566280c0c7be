#include "quantise/scale_group.h"

enum { IS_IN_STREAM = 1 };

/* How many of its first inputs the node passes on in such a way. */
static size_t passed_inputs(const dia_quantising *job, const dia_scale_group *group, const dia_file_node *node) {
    const dia_network *net = &job->net;
    if (!node || node->n_output != 1 || dia_output_wire(net, node)->is_pinned)
        return 0;
    if (dia_is_type(node, "Add"))
        return dia_input_wire(net, node, 0)->is_constant || dia_input_wire(net, node, 1)->is_constant ? 0 : 2;
    if (dia_is_type(node, "PRelu"))
        return dia_input_wire(net, node, 1)->is_constant;
    return dia_is_type(node, "Identity LeakyRelu Relu") ||
           (group->is_spatial && dia_is_type(node, "AveragePool GlobalAveragePool MaxPool"));
}

static bool suits(const dia_scale_group *group, const dia_layer *layer, int64_t channels) {
    return !layer->is_shared && layer->weights.rank == group->rank && channels == group->channels;
}

/* The use whose result the wire is, if its outputs are the group's channels. */
static const dia_layer_use *making_use(const dia_quantising *job, const dia_scale_group *group, const dia_wire *wire) {
    const dia_file_node *node = wire->producer;
    if (dia_is_type(node, "Add"))
        node = dia_input_wire(&job->net, node, 0)->producer;
    const dia_layer_use *use = node ? dia_use_at(job, node) : NULL;
    return use && !strcmp(use->result, wire->name) && suits(group, use->layer, dia_outputs_of(use->layer)) ? use : NULL;
}

static bool is_made_by_norm(const dia_quantising *job, const dia_scale_group *group, const dia_wire *wire) {
    const dia_file_node *node = wire->producer;
    if (!dia_is_type(node, group->is_spatial ? "BatchNormalization InstanceNormalization" : "LayerNormalization") ||
        strcmp(node->output[0], wire->name) != 0)
        return false;
    for (size_t i = 1; i <= 2; i++) {
        const dia_wire *list = dia_input_wire(&job->net, node, i);
        if (list && !(dia_sole_reader(list) && list->value.data && list->value.rank == 1 &&
                      list->value.shape[0] == group->channels))
            return false;
    }
    return true;
}

static bool is_exit(const dia_quantising *job, const dia_scale_group *group, const dia_file_node *reader) {
    return !dia_use_at(job, reader) && !passed_inputs(job, group, reader) && !dia_is_type(reader, "Shape");
}

static void add_wire(dia_quantising *job, dia_scale_group *group, dia_wire *wire) {
    if (wire->note == group)
        return;
    group->is_scalable &= !wire->is_pinned && !wire->marks;
    wire->note = group;
    DIA_NETWORK_APPEND(&job->net, group->wires, group->count, wire);
}

static void add_neighbours(dia_quantising *job, dia_scale_group *group, const dia_wire *wire) {
    size_t passed = passed_inputs(job, group, wire->producer);
    for (size_t i = 0; i < passed; i++)
        add_wire(job, group, dia_input_wire(&job->net, wire->producer, i));
    group->is_scalable &= passed || making_use(job, group, wire) || is_made_by_norm(job, group, wire);
    for (int i = 0; i < wire->reader_count; i++) {
        const dia_file_node *reader = wire->readers[i];
        const dia_layer_use *use = dia_use_at(job, reader);
        if (use)
            group->is_scalable &= suits(group, use->layer, use->input->channels) && use->input->count > 0;
        else if (passed_inputs(job, group, reader))
            add_wire(job, group, dia_output_wire(&job->net, reader));
        group->has_exits |= is_exit(job, group, reader);
    }
}

dia_scale_group dia_find_scale_group(dia_quantising *job, const dia_activation *activation) {
    dia_wire *first = dia_wire_named(&job->net, activation->name);
    dia_scale_group group = {
        .channels = activation->channels, .is_spatial = activation->is_spatial, .is_scalable = true};
    for (int i = 0; i < first->reader_count; i++) {
        const dia_layer_use *use = dia_use_at(job, first->readers[i]);
        if (first->marks || (use && use->layer->is_shared))
            return group;
        group.rank = use ? use->layer->weights.rank : group.rank;
    }
    add_wire(job, &group, first);
    for (int i = 0; i < group.count && group.is_scalable; i++)
        add_neighbours(job, &group, group.wires[i]);
    for (int i = 0; i < group.count; i++)
        group.wires[i]->note = NULL;
    if (!group.is_scalable) {
        group.count = (int)dia_min(group.count, 1);
        group.has_exits = first->is_pinned || first->is_input;
        for (int i = 0; i < first->reader_count; i++)
            group.has_exits |= !dia_use_at(job, first->readers[i]) && !dia_is_type(first->readers[i], "Shape");
    }
    for (int i = 0; i < group.count; i++)
        group.wires[i]->marks = IS_IN_STREAM;
    return group;
}

static char *multiplied(dia_network *net, const dia_scale_group *group, char *name, const float *factors,
                        bool inverts) {
    int64_t shape[DIA_MAX_RANK] = {group->channels, 1, 1, 1, 1, 1, 1, 1};
    dia_tensor list = dia_network_tensor(net, DIA_F32, group->rank - 1, shape);
    for (int64_t c = 0; list.data && c < group->channels; c++)
        ((float *)list.data)[c] = inverts ? 1 / factors[c] : factors[c];
    const dia_wire *result = dia_add_wire(net, DIA_ADD(net, "Mul", name, dia_add_initialiser(net, NULL, &list)));
    return result ? result->name : NULL;
}

static void multiply_columns(const dia_layer *layer, const float *factors) {
    for (int64_t o = 0; o < dia_outputs_of(layer); o++) {
        float *row = (float *)layer->weights.data + dia_row_start(layer, o);
        const float *own = factors + o / layer->rows * layer->channels;
        for (int64_t c = 0; c < layer->channels; c++)
            for (int64_t tap = 0; tap < layer->taps; tap++)
                row[c * layer->channel_step + tap] *= own[c];
    }
}

static void divide_maker(const dia_quantising *job, const dia_scale_group *group, const dia_wire *wire,
                         const float *factors) {
    const dia_layer_use *use = making_use(job, group, wire);
    for (int64_t c = 0; use && c < group->channels; c++)
        dia_scale_output(use, c, 1.0 / factors[c]);
    for (size_t i = 1; i <= 2 && is_made_by_norm(job, group, wire); i++) {
        const dia_wire *list = dia_input_wire(&job->net, wire->producer, i);
        for (int64_t c = 0; list && c < group->channels; c++)
            ((float *)list->value.data)[c] /= factors[c];
    }
}

/* The readers that need another form than the wire has take that from a Mul, which is tidied away if there are none. */
static void divide_wire(dia_quantising *job, const dia_scale_group *group, const dia_wire *wire, const float *factors) {
    dia_network *net = &job->net;
    char *other = multiplied(net, group, wire->name, factors, !group->is_scalable);
    for (int i = 0; other && i < wire->reader_count; i++) {
        dia_file_node *reader = wire->readers[i];
        const dia_layer_use *use = dia_use_at(job, reader);
        if (use)
            multiply_columns(use->layer, factors);
        for (size_t k = 0; k < reader->n_input && (group->is_scalable ? is_exit(job, group, reader) : use != NULL); k++)
            if (!strcmp(reader->input[k], wire->name))
                dia_set_input(net, reader, k, other);
    }
    dia_activation *x = dia_activation_named(job, wire->name);
    for (int64_t c = 0; x && c < x->channels; c++) {
        struct dia_channel *own = &x->statistics[c];
        float s = factors[c];
        *own = (struct dia_channel){own->low / s, own->high / s, own->sum / s, own->squares / s / s, own->nonzeros};
    }
    if (x && !group->is_scalable) {
        dia_name_activation(job, wire->name, NULL);
        dia_name_activation(job, x->name = other, x);
    }
}

void dia_divide_scale_group(dia_quantising *job, const dia_scale_group *group, const float *factors) {
    for (int i = 0; i < group->count && group->is_scalable; i++)
        divide_maker(job, group, group->wires[i], factors);
    for (int i = 0; i < group->count; i++)
        divide_wire(job, group, group->wires[i], factors);
}
