#ifndef DIA_OPS_INDEX_RULE_H
#define DIA_OPS_INDEX_RULE_H

#include "graph/axes.h"

/* Exporters spell framing, interpolation and padding as a gather with constant indices, which climb by a pattern that
 * repeats. If these choose so along `axis` of an input, of `size`, this sets the rule of the first of their axes along
 * which they climb. */
void dia_find_index_rule(const dia_tensor *indices, int axis, int64_t size, dia_axis_rule *rules);

#endif
