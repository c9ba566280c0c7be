#ifndef DIA_ONNX_UPGRADE_H
#define DIA_ONNX_UPGRADE_H

/* Where opset differences end. Failures stick to the graph. */

#include "graph/graph.h"

/* A draft's inputs and attributes have this many zeroed slots beyond those of the file. */
enum { DIA_DRAFT_SPARE = 4 };

/* A node as the file spells it, on its way to the meaning of the latest opset. */
typedef struct dia_draft {
    dia_graph *graph;
    const char *domain, *type;
    int64_t opset;
    dia_node node;             /* its outputs only lend names, until it is added */
    dia_attribute *attributes; /* the node's, to write to */
    int bits;                  /* of the packed integers that it reads, or 0 */
    bool is_added;
} dia_draft;

/* The operator that the draft's domain and type lead to, or NULL. */
const dia_operator *dia_draft_operator(const dia_draft *draft);

/* Rewrites the node, and may put other nodes before it. */
void dia_draft_upgrade(dia_draft *draft);

/* Appends the node, unless its upgrade has, and leaves the resulting values in `node.outputs`. */
void dia_draft_add(dia_draft *draft);

/* draft.c: what upgrades are made of. */

void dia_draft_fail(dia_draft *draft, const char *format, ...) DIA_PRINTF(2);

/* Removes an attribute and returns it, or one without a name if it is absent or, a failure, of another kind. */
dia_attribute dia_draft_take(dia_draft *draft, const char *name, dia_attribute_kind kind);
void dia_draft_set(dia_draft *draft, dia_attribute attribute);
void dia_draft_set_input(dia_draft *draft, int index, dia_value *value);

/* Adds a node whose data decides a size, and whose last output is that size. Each other output is then cut to it along
 * its entry of `axes`. */
void dia_draft_add_counted(dia_draft *draft, const int64_t *axes);
#define DIA_NOT_COUNTED INT64_MAX

/* `value` converted to the type of the draft's first input. */
dia_value *dia_draft_like_input(dia_draft *draft, dia_value *value);

/* Appends a node under the draft's name. */
#define DIA_DRAFT_EMIT(draft, op, attributes, ...)                                                                     \
    DIA_EMIT((draft)->graph, &dia_op_##op, (draft)->node.name, attributes, __VA_ARGS__)

/* counted.c */
void dia_count_non_zero(dia_draft *draft);
void dia_count_suppression(dia_draft *draft);
void dia_count_unique(dia_draft *draft);
void dia_upgrade_compress(dia_draft *draft);

/* quantised.c */
bool dia_reads_packed_integers(const dia_draft *draft);
void dia_upgrade_quantize(dia_draft *draft);

/* upgrade_image.c */
void dia_upgrade_resize(dia_draft *draft);
void dia_upgrade_upsample(dia_draft *draft);
void dia_upgrade_grid_sample(dia_draft *draft);
void dia_upgrade_max_unpool(dia_draft *draft);
void dia_upgrade_image_scaler(dia_draft *draft);
void dia_upgrade_affine(dia_draft *draft);
void dia_upgrade_scale(dia_draft *draft);
void dia_upgrade_scaled_tanh(dia_draft *draft);
void dia_upgrade_parametric_softplus(dia_draft *draft);
void dia_upgrade_crop(dia_draft *draft);

#endif
