/* A tape's resident ports. Variables bring their mirrors, and the tape keeps a buffer for each of the rest. */

#include "train/tape.h"

#include <string.h>

static int buffer_count(const dia_trainer *trainer) {
    return trainer->variable_count + 2 * trainer->norm_count + 1;
}

static dia_status place_output(dia_tape *tape, int port, int index, dia_error *error) {
    dia_device *device = tape->trainer->device;
    dia_buffer **buffer = &tape->buffers[index];
    if (port == DIA_NO_PORT || !tape->plan->is_resident[port])
        return DIA_OK;
    if (*buffer && device->backend->is_lost(device, *buffer)) {
        device->backend->free_buffer(device, *buffer);
        *buffer = NULL;
    }
    if (!*buffer)
        DIA_TRY(
            device->backend->allocate(device, dia_tensor_bytes(&dia_port(tape->plan, port)->tensor), buffer, error));
    ((void **)tape->placed.data)[port] = *buffer;
    return DIA_OK;
}

static dia_status place_variables(dia_tape *tape, dia_error *error) {
    void **placed = tape->placed.data;
    for (int i = 0; i < tape->trainer->variable_count; i++) {
        const dia_variable_ports *ports = &tape->plan->variables[i];
        dia_buffer *buffer = NULL;
        if (tape->held[i])
            DIA_TRY(dia_mirror(tape->trainer->device, tape->held[i], &buffer, error));
        if (ports->values != DIA_NO_PORT)
            placed[ports->values] = buffer;
        DIA_TRY(place_output(tape, ports->gradient, i, error));
        if (ports->earlier != DIA_NO_PORT)
            placed[ports->earlier] = placed[ports->gradient];
    }
    return DIA_OK;
}

dia_status dia_place_on_device(dia_tape *tape, dia_error *error) {
    const dia_trainer *trainer = tape->trainer;
    size_t bytes = (size_t)dia_port_count(tape->plan) * sizeof(void *);
    if (!tape->buffers && !(tape->buffers = DIA_NEW(&tape->arena, dia_buffer *, buffer_count(trainer))))
        return dia_fail_memory(error);
    DIA_TRY(dia_grow(trainer->model->options.allocator, &tape->placed, bytes, error));
    memcpy(tape->placed.data, tape->addresses.data, bytes);
    for (int i = 0; i < trainer->norm_count; i++) {
        DIA_TRY(place_output(tape, tape->plan->norms[i].mean, trainer->variable_count + 2 * i, error));
        DIA_TRY(place_output(tape, tape->plan->norms[i].variance, trainer->variable_count + 2 * i + 1, error));
    }
    DIA_TRY(place_output(tape, tape->plan->check, buffer_count(trainer) - 1, error));
    dia_model_lock(trainer->model);
    dia_status status = place_variables(tape, error);
    dia_model_unlock(trainer->model);
    return status;
}

dia_status dia_clear_tape_gradients(dia_tape *tape, dia_error *error) {
    dia_device *device = tape->trainer->device;
    if (!tape->plan->is_resident)
        memset(tape->gradients.data, 0, tape->plan->gradient_bytes);
    for (int port = tape->plan->first_gradient; tape->plan->is_resident && port < tape->plan->end_gradient; port++)
        DIA_TRY(device->backend->copy(device, dia_tape_port(tape, port), NULL, error));
    return DIA_OK;
}

void dia_free_device_share(dia_tape *tape) {
    dia_device *device = tape->trainer->device;
    for (int i = 0; tape->buffers && i < buffer_count(tape->trainer); i++)
        device->backend->free_buffer(device, tape->buffers[i]);
    if (tape->device_memory)
        device->backend->free_memory(device, tape->device_memory);
    dia_free(tape->placed.data);
}
