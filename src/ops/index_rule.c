#include "ops/index_rule.h"

#include "tensor/element.h"
#include "tensor/shape.h"

/* Fewer indices only pick, as from the channels. */
enum { LEAST_COUNT = 8, LONGEST_PERIOD = 1024 };

/* A wrong index is reported by the run. */
static int64_t index_at(const dia_tensor *indices, int64_t offset, int64_t size) {
    int64_t index = dia_clamp(dia_get_int(indices, offset), -size, size);
    return index < 0 ? index + size : index;
}

/* How far the middle half of a line climbs in each period, or 0 unless that is always the same. */
static int64_t climb_of(const dia_tensor *indices, int along, int64_t size, int64_t period) {
    int64_t count = indices->shape[along], step = indices->strides[along], climb = 0;
    for (int64_t i = count / 4; i + period < count - count / 4; i++) {
        int64_t rise = index_at(indices, (i + period) * step, size) - index_at(indices, i * step, size);
        if (rise <= 0 || (climb && rise != climb))
            return 0;
        climb = rise;
    }
    return climb;
}

void dia_find_index_rule(const dia_tensor *indices, int axis, int64_t size, dia_axis_rule *rules) {
    for (int along = 0; size <= INT32_MAX && along < indices->rank; along++) {
        int64_t count = indices->shape[along], parts = 0, stride = 0;
        while (!stride && count >= LEAST_COUNT && count <= INT32_MAX && parts < dia_min(count / 4, LONGEST_PERIOD))
            stride = climb_of(indices, along, size, ++parts);
        if (!stride || rules[along].axis != DIA_NO_AXIS)
            continue;
        int64_t index[DIA_MAX_RANK] = {0}, least = INT64_MAX, most = INT64_MIN;
        do {
            int64_t chosen = index_at(indices, dia_offset_of(index, indices->strides, indices->rank), size);
            least = dia_min(least, chosen * parts - index[along] * stride);
            most = dia_max(most, chosen * parts - index[along] * stride);
        } while (dia_next_index(index, indices->shape, indices->rank));
        rules[along] = (dia_axis_rule){axis, stride, least, most - least + parts, .parts = parts > 1 ? parts : 0};
        return;
    }
}
