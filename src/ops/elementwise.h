#ifndef DIA_OPS_ELEMENTWISE_H
#define DIA_OPS_ELEMENTWISE_H

/* What the elementwise operators share. Where one is a dia_function, that is its `variant`. */

#include "ops/operands.h"

#include <string.h>

/* Sets output 0 to `dtype` and the shape to which all inputs broadcast. */
dia_status dia_set_broadcast_output(const dia_call *call, dia_dtype dtype);

/* Checks that all inputs have the type of input 0. */
dia_status dia_check_same_types(const dia_call *call);

/* Checks that an input is of a float or integer type. */
dia_status dia_check_number(const dia_call *call, int input);

/* Shape rules for inputs that broadcast and have one type: a float type, or any but bool. */
dia_status dia_infer_floats(const dia_call *call);
dia_status dia_infer_numbers(const dia_call *call);

/* Computes element `flat` of output 0, whose position is `index`. */
typedef dia_status dia_element_function(const dia_call *call, const void *context, const int64_t *index, int64_t flat);
dia_status dia_each_element(const dia_call *call, dia_element_function *function, const void *context);

/* The element of an input that broadcasts to position `index` of output 0. */
double dia_real_operand(const dia_call *call, int input, const int64_t *index);
int64_t dia_int_operand(const dia_call *call, int input, const int64_t *index);

/* Copies `count` neighbouring elements between tensors of one type. */
static inline void dia_move(const dia_tensor *to, int64_t to_offset, const dia_tensor *from, int64_t from_offset,
                            int64_t count) {
    memcpy(dia_address(to, to_offset), dia_address(from, from_offset), (size_t)count * dia_dtype_size(to->dtype));
}

/* Whether a < b, for the bits of two integers of type `dtype`. */
static inline bool dia_is_less(dia_dtype dtype, int64_t a, int64_t b) {
    return dtype == DIA_U64 ? (uint64_t)a < (uint64_t)b : a < b;
}

/* dia_evaluate() for integers, which wrap. CLIP is Relu. A divisor must not be zero. */
int64_t dia_evaluate_int(dia_function function, dia_dtype dtype, int64_t a, int64_t b);

/* The `link` of an operator without constants, and the `reference` of one that has a link. A binary
 * function is folded over all inputs. */
bool dia_link_variant(const dia_node *node, dia_link *link);
dia_status dia_run_link(const dia_call *call);

/* The fields of such an operator, which its traits may follow. */
#define DIA_FUNCTION_OPERATOR(name, inputs, attributes, function, infer_rule, link_rule)                               \
    name, inputs, inputs, 1, attributes, .variant = (function), .infer = (infer_rule), .reference = dia_run_link,      \
                                         .link = (link_rule), .gradient = DIA_IF_TRAINING(dia_function_gradient),      \
                                         .axes = dia_broadcast_axes

#endif
