#include "tensor/element.h"
#include "vision/session.h"

#include <math.h>
#include <string.h>

bool dia_output_says(const dia_vision_session *self, size_t output, const char *word) {
    for (const char *name = dia_output_name(self, output); *name; name++)
        if (strncasecmp(name, word, strlen(word)) == 0)
            return true;
    return false;
}

int dia_plain_shape(const dia_vision_session *self, size_t output, int64_t shape[2]) {
    const dia_tensor *tensor = &self->outputs[output];
    const dia_image_input *lead = self->image->lead;
    shape[0] = shape[1] = 1;
    if (tensor->rank == DIA_FREE)
        return -1;
    /* A fixed batch is fed copies. */
    bool has_copies = lead && lead->batch > 1 && tensor->rank > 1 && tensor->shape[0] == lead->batch;
    int rank = 0;
    for (int axis = has_copies; axis < tensor->rank; axis++)
        if (tensor->shape[axis] != 1) {
            shape[0] = shape[1];
            shape[1] = tensor->shape[axis];
            rank++;
        }
    return rank <= 2 ? rank : -1;
}

const float *dia_output_floats(dia_vision_session *self, size_t output, int64_t count) {
    const dia_tensor *tensor = &self->outputs[output];
    if (tensor->dtype == DIA_F32 && count)
        return tensor->data;
    /* Even without rows, the columns have places. */
    float *floats = DIA_NEW(&self->arena, float, count + 8);
    for (int64_t i = 0; floats && i < count; i++)
        floats[i] = (float)dia_get_real(tensor, i);
    return floats;
}

bool dia_are_probabilities(const dia_columns *columns, int64_t rows) {
    for (int64_t column = 0; column < columns->count; column++)
        for (int64_t row = 0; row < rows; row++)
            if (fabsf(dia_cell(columns, row, column) - 0.5f) > 0.51f)
                return false;
    return true;
}

/* Rows that only pad a list may have -1. */
bool dia_are_numbers(const dia_columns *columns, int64_t rows, int64_t end) {
    for (int64_t row = 0; row < rows; row++) {
        float number = dia_cell(columns, row, 0);
        if (number != floorf(number) || number < -1 || number >= (float)end)
            return false;
    }
    return true;
}
