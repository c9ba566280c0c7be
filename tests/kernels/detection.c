#include "operators.h"

#include "ops/random.h"
#include "ops/suppression.h"

#include <math.h>

/* Corners are small integers, so that many overlaps are exactly at the threshold. */
static void random_box(float *box, int64_t step) {
    int64_t top = random_int(-9, 9), left = random_int(-9, 9), height = random_int(-1, 8), width = random_int(-1, 8);
    const int64_t fields[DIA_BOX_FIELDS] = {top, left, top + height, left + width, height * width};
    for (int f = 0; f < DIA_BOX_FIELDS; f++)
        box[f * step] = (float)fields[f];
}

KERNEL_CHECK(overlaps) {
    for (int64_t count = 1; count < 40; count++) {
        begin_case("%d boxes", (int)count);
        float *others = guarded_floats(DIA_BOX_FIELDS * count), box[DIA_BOX_FIELDS];
        for (int64_t i = 0; i < count; i++)
            random_box(others + i, count);
        for (int i = 0; i < 40; i++) {
            float threshold = (float)(i % 4) / 8;
            random_box(box, 1);
            expect(kernels->overlaps(box, others, count, count, threshold) ==
                       dia_overlaps(box, others, count, count, threshold),
                   "box %d differs", i);
        }
    }
}

static const dia_node *two_outputs(dia_graph *g, const dia_operator *op, const dia_attribute *attributes,
                                   dia_value **inputs, int count) {
    return dia_graph_add(g, &(dia_node){op, op->name, attributes, count, 2, inputs});
}

/* The count, and the start of the buffer, whose end is not written. */
static void output_counted(dia_graph *g, const dia_node *node, int64_t axis, int64_t least) {
    dia_graph_output(g, NODE(g, slice, NULL, node->outputs[0], INTS(g, 0), INTS(g, least), INTS(g, axis)));
    dia_graph_output(g, node->outputs[1]);
}

OPERATOR_CHECK(non_max_suppression) {
    for (int centres = 0; centres < 2; centres++) {
        dia_graph *g = begin_graph("center_point_box %d", centres);
        dia_value *inputs[] = {random_input(g, DIA_F32, SHAPE(2, 200, 4)), random_input(g, DIA_F32, SHAPE(2, 5, 200)),
                               INTS(g, 12), FLOATS(g, 0.4F), FLOATS(g, 0)};
        const dia_attribute *form = DIA_ATTRIBUTES(DIA_INT("center_point_box", centres));
        output_counted(g, two_outputs(g, &dia_op_non_max_suppression, form, inputs, 5), 0, 120);
        CHECK_GRAPH(g, .kernel = "suppression");
    }
}

OPERATOR_CHECK(non_zero) {
    for (int i = 0; i < 4; i++) {
        dia_graph *g = begin_graph("case %d", i);
        dia_value *x = i & 2 ? random_input(g, DIA_F32, SHAPE(901)) : random_input(g, DIA_F32, SHAPE(2, 3, 7, 21));
        x = i % 2 ? NODE(g, relu, NULL, x) : NODE(g, greater, NULL, x, FLOATS(g, 0.7F));
        output_counted(g, two_outputs(g, &dia_op_non_zero, NULL, &x, 1), 1, 80);
        CHECK_GRAPH(g, .kernel = "compaction");
    }
}

OPERATOR_CHECK(top_k) {
    static const float TIES[] = {NAN, INFINITY, -INFINITY, 0, -0.0F, 0.5F};
    for (int i = 0; i < 12; i++) {
        dia_graph *g = begin_graph("case %d", i);
        dia_value *x = random_input(g, DIA_F32, SHAPE(3, 40, 41));
        for (int n = 0; n < 3 * 40 * 41; n += 5)
            dia_set_real(elements_of(g, x), n, TIES[random_int(0, DIA_COUNT_OF(TIES) - 1)]);
        const dia_attribute *how = DIA_ATTRIBUTES(DIA_INT("axis", 1 + i % 2), DIA_INT("largest", i / 2 % 2));
        const dia_node *node = two_outputs(g, &dia_op_top_k, how, (dia_value *[]){x, INTS(g, 1 + i / 4 * 39 / 2)}, 2);
        dia_graph_output(g, node->outputs[0]);
        dia_graph_output(g, node->outputs[1]);
        CHECK_GRAPH(g, .kernel = "heap");
    }
}

OPERATOR_CHECK(region_pooling) {
    for (int i = 0; i < 9; i++) {
        dia_graph *g = begin_graph("case %d", i);
        dia_value *x = random_input(g, DIA_F32, SHAPE(2, random_int(1, 40), 9, 7));
        dia_value *rois = random_input(g, DIA_F32, SHAPE(12, i < 8 ? 4 : 5));
        for (int64_t n = 0; i == 8 && n < 12; n++)
            dia_set_int(elements_of(g, rois), 5 * n, n % 2);
        const int64_t bins[] = {3, 4};
        const dia_attribute *how = DIA_ATTRIBUTES(
            DIA_REAL("spatial_scale", 11), DIA_INTS("pooled_shape", bins, 2), DIA_INT("output_height", 3),
            DIA_INT("output_width", 4), DIA_INT("sampling_ratio", i & 2), DIA_TEXT("mode", i % 2 ? "max" : "avg"),
            DIA_TEXT("coordinate_transformation_mode", i & 4 ? "half_pixel" : "output_half_pixel"));
        dia_graph_output(g, i < 8 ? NODE(g, roi_align, how, x, rois, INTS(g, 0, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0, 0))
                                  : NODE(g, max_roi_pool, how, x, rois));
        CHECK_GRAPH(g, .tolerance = 1e-6);
    }
}

OPERATOR_CHECK(draws) {
    static const int64_t COUNTS[] = {1, 512, 5001};
    for (int i = 0; i < DIA_COUNT_OF(COUNTS); i++) {
        dia_graph *g = begin_graph("case %d", i);
        dia_value *key = random_input(g, DIA_I64, SHAPE(3));
        const dia_attribute *shape = DIA_ATTRIBUTES(DIA_INTS("shape", &COUNTS[i], 1));
        dia_graph_output(g, NODE(g, uniform_draws, shape, key));
        dia_graph_output(g, NODE(g, normal_draws, shape, key));
        CHECK_GRAPH(g, .tolerance = 1e-5);
    }
}
