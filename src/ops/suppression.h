#ifndef DIA_OPS_SUPPRESSION_H
#define DIA_OPS_SUPPRESSION_H

/* NonMaxSuppression takes each class's boxes by falling score, and in a tie by rising index. It computes in float32,
 * since rounding decides what happens at the threshold. */

#include "graph/node.h"

enum { DIA_NMS_BOXES, DIA_NMS_SCORES, DIA_NMS_MOST, DIA_NMS_OVERLAP, DIA_NMS_LEAST_SCORE, DIA_NMS_INPUTS };

/* A box is these floats. */
enum { DIA_BOX_TOP, DIA_BOX_LEFT, DIA_BOX_BOTTOM, DIA_BOX_RIGHT, DIA_BOX_AREA, DIA_BOX_FIELDS };

typedef struct dia_suppression {
    int64_t boxes, most; /* of a class, and that it may keep */
    float overlap, least_score;
    bool has_least_score, has_centres;
} dia_suppression;

/* Whether `box` has an intersection over union above `threshold` with one of `count` others, where field f of box i is
 * others[f * step + i]. */
typedef bool dia_overlap_test(const float *box, const float *others, int64_t step, int64_t count, float threshold);
dia_overlap_test dia_overlaps;

/* From the node's dense inputs. The boxes and their scores are not read. */
dia_status dia_suppression_of(const dia_node *node, const dia_tensor *inputs, dia_suppression *suppression,
                              dia_error *error);

/* How many boxes of a class the output has room for. */
int64_t dia_suppression_room(const dia_node *node);
int64_t dia_suppression_scratch(const dia_node *node);

/* Writes the index of each box that one class keeps, `step` apart, and returns their count. */
int64_t dia_suppress(const dia_suppression *suppression, const float *boxes, const float *scores,
                     dia_overlap_test *overlaps, void *scratch, int64_t *kept, int64_t step);

#endif
