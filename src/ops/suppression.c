#include "ops/suppression.h"

#include "ops/heap.h"
#include "ops/lines.h"
#include "ops/operands.h"

int64_t dia_suppression_room(const dia_node *node) {
    const dia_tensor *most = dia_node_input(node, DIA_NMS_MOST);
    int64_t boxes = dia_node_input(node, DIA_NMS_BOXES)->shape[1];
    return most && most->data ? dia_clamp(dia_get_int(most, 0), 0, boxes) : most ? boxes : 0;
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *boxes = &call->inputs[DIA_NMS_BOXES], *scores = &call->inputs[DIA_NMS_SCORES];
    for (int i = 0; i < DIA_NMS_INPUTS; i++) {
        DIA_TRY(i == DIA_NMS_MOST ? dia_check_integer(call, i) : dia_check_type(call, i, DIA_F32));
        DIA_TRY(i < DIA_NMS_MOST ? dia_check_rank(call, i, 3, 3) : dia_check_single(call, i));
    }
    DIA_TRY(dia_check_shape(call, DIA_NMS_BOXES, 3, (int64_t[]){boxes->shape[0], boxes->shape[1], 4}));
    DIA_TRY(dia_check_shape(call, DIA_NMS_SCORES, 3, (int64_t[]){boxes->shape[0], scores->shape[1], boxes->shape[1]}));
    int64_t form = dia_int_attribute(call->node, "center_point_box", 0);
    if (form != 0 && form != 1)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "center_point_box is %" PRId64 ", expected 0 or 1", form);
    if (boxes->shape[1] > INT32_MAX)
        return dia_fail(call->error, DIA_ERROR_LIMIT, "there are %" PRId64 " boxes; the limit is %d", boxes->shape[1],
                        INT32_MAX);
    int64_t rows = dia_suppression_room(call->node) * scores->shape[0] * scores->shape[1];
    DIA_TRY(dia_set_output(call, 0, DIA_I64, 2, (int64_t[]){rows, 3}));
    return dia_set_output(call, 1, DIA_I64, 1, (int64_t[]){1});
}

dia_status dia_suppression_of(const dia_node *node, const dia_tensor *inputs, dia_suppression *s, dia_error *error) {
    *s = (dia_suppression){dia_node_input(node, DIA_NMS_BOXES)->shape[1],
                           .has_least_score = dia_node_input(node, DIA_NMS_LEAST_SCORE),
                           .has_centres = dia_int_attribute(node, "center_point_box", 0)};
    if (dia_node_input(node, DIA_NMS_MOST))
        s->most = dia_clamp(dia_get_int(&inputs[DIA_NMS_MOST], 0), 0, dia_suppression_room(node));
    if (dia_node_input(node, DIA_NMS_OVERLAP))
        s->overlap = (float)dia_get_real(&inputs[DIA_NMS_OVERLAP], 0);
    if (s->has_least_score)
        s->least_score = (float)dia_get_real(&inputs[DIA_NMS_LEAST_SCORE], 0);
    if (!(s->overlap >= 0 && s->overlap <= 1))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "iou_threshold is %g, expected 0 to 1", (double)s->overlap);
    return DIA_OK;
}

static void read_box(const float *given, bool has_centres, float *box) {
    for (int axis = 0; axis < 2; axis++) {
        float a = given[axis], b = given[2 + axis];
        box[DIA_BOX_TOP + axis] = has_centres ? a - b / 2 : a < b ? a : b;
        box[DIA_BOX_BOTTOM + axis] = has_centres ? a + b / 2 : a < b ? b : a;
    }
    box[DIA_BOX_AREA] = (box[DIA_BOX_BOTTOM] - box[DIA_BOX_TOP]) * (box[DIA_BOX_RIGHT] - box[DIA_BOX_LEFT]);
}

bool dia_overlaps(const float *box, const float *others, int64_t step, int64_t count, float threshold) {
    for (const float *other = others; other < others + count; other++) {
        float sides[2];
        for (int axis = 0; axis < 2; axis++)
            sides[axis] = fminf(box[DIA_BOX_BOTTOM + axis], other[(DIA_BOX_BOTTOM + axis) * step]) -
                          fmaxf(box[DIA_BOX_TOP + axis], other[(DIA_BOX_TOP + axis) * step]);
        float shared = sides[0] * sides[1];
        if (sides[0] > 0 && sides[1] > 0 &&
            shared / (box[DIA_BOX_AREA] + other[DIA_BOX_AREA * step] - shared) > threshold)
            return true;
    }
    return false;
}

/* A key for each box, and the fields of those kept. */
int64_t dia_suppression_scratch(const dia_node *node) {
    return dia_node_input(node, DIA_NMS_BOXES)->shape[1] * (int64_t)sizeof(uint64_t) +
           dia_suppression_room(node) * DIA_BOX_FIELDS * (int64_t)sizeof(float);
}

int64_t dia_suppress(const dia_suppression *s, const float *boxes, const float *scores, dia_overlap_test *overlaps,
                     void *scratch, int64_t *kept, int64_t step) {
    uint64_t *keys = scratch;
    float *fields = (float *)(keys + s->boxes), least = s->least_score;
    int64_t left = 0, count = 0;
    for (int64_t i = 0, end = s->boxes, takes_all = !s->has_least_score; i < end; i++)
        if (scores[i] > least || takes_all)
            keys[left++] = dia_rank_key(scores[i], 1, (uint32_t)i);
    dia_heap_make(keys, left);
    for (; left && count < s->most; left--) {
        int64_t index = dia_index_of_key(dia_heap_pop(keys, left));
        float box[DIA_BOX_FIELDS];
        read_box(boxes + 4 * index, s->has_centres, box);
        if (overlaps(box, fields, s->most, count, s->overlap))
            continue;
        for (int f = 0; f < DIA_BOX_FIELDS; f++)
            fields[f * s->most + count] = box[f];
        kept[step * count++] = index;
    }
    return count;
}

static dia_status reference(const dia_call *call) {
    const float *boxes = call->inputs[DIA_NMS_BOXES].data;
    const dia_tensor *scores = &call->inputs[DIA_NMS_SCORES];
    int64_t *rows = call->outputs[0].data, classes = scores->shape[1], found = 0;
    dia_suppression s;
    DIA_TRY(dia_suppression_of(call->node, call->inputs, &s, call->error));
    for (int64_t line = 0; s.most && line < scores->shape[0] * classes; line++) {
        int64_t count = dia_suppress(&s, boxes + line / classes * 4 * s.boxes, dia_address(scores, line * s.boxes),
                                     dia_overlaps, call->scratch, rows + 3 * found + 2, 3);
        for (; count; count--, found++) {
            rows[3 * found] = line / classes;
            rows[3 * found + 1] = line % classes;
        }
    }
    dia_set_int(&call->outputs[1], 0, found);
    return DIA_OK;
}

const dia_operator dia_op_non_max_suppression = {
    "NonMaxSuppression",    2,
    DIA_NMS_INPUTS,         2,
    "center_point_box:i",   .infer = infer,
    .reference = reference, .scratch = dia_suppression_scratch,
};
