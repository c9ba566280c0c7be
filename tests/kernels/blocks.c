/* Matrix products whose factors both change. */

#include "differences.h"

OPERATOR_CHECK(product_by_blocks) {
    /* Rows, terms and columns: one tile, several boxes, several runs, slabs, and several blocks. */
    static const int64_t SIZES[][3] = {{2, 1, 9}, {811, 3, 21}, {13, 830, 17}, {5, 2100, 9}, {14, 200, 410}};
    for (int i = 0; i < 2 * DIA_COUNT_OF(SIZES); i++) {
        int64_t rows = SIZES[i / 2][0], terms = SIZES[i / 2][1], columns = SIZES[i / 2][2], turns = i % 2;
        dia_graph *g = begin_graph("%d by %d by %d, turned %d", (int)rows, (int)terms, (int)columns, (int)turns);
        dia_value *a = random_input(g, DIA_F32, SHAPE(turns ? terms : rows, turns ? rows : terms));
        dia_value *b = random_input(g, DIA_F32, SHAPE(turns ? columns : terms, turns ? terms : columns));
        dia_value *y = NODE(g, gemm, DIA_ATTRIBUTES(DIA_INT("transA", turns), DIA_INT("transB", turns)), a, b);
        if (terms < 1000) {
            y = NODE(g, add, NULL, y, random_input(g, DIA_F32, SHAPE(columns)));
            y = NODE(g, add, NULL, y, random_input(g, DIA_F32, SHAPE(rows, columns)));
            y = NODE(g, max, NULL, y, random_input(g, DIA_F32, SHAPE(rows, columns)));
        }
        dia_graph_output(g, y);
        CHECK_GRAPH(g, .tolerance = 4e-6, .kernel = turns && rows > 100 ? NULL : "by blocks");
    }
    for (int64_t stride = 1; stride <= 2; stride++) {
        dia_graph *g = begin_graph("a 1 by 1 layer's gradients, stride %d", (int)stride);
        dia_value *x = random_input(g, DIA_F32, SHAPE(2, 67, 3, 4));
        dia_value *weight = random_input(g, DIA_F32, SHAPE(65, 67, 1, 1));
        dia_graph_output(
            g, NODE(g, conv, DIA_ATTRIBUTES(DIA_INTS("strides", ((int64_t[]){stride, stride}), 2)), x, weight));
        check_gradients(g, DIA_F32, &(expectation){4e-6, .kernel = "by blocks"});
    }
}
