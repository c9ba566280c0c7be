#ifndef DIA_OPS_GRADIENTS_RECURRENT_H
#define DIA_OPS_GRADIENTS_RECURRENT_H

/* The part of a recurrent layer's gradient that goes step by step, in one direction. It is linear, since the
 * derivatives of all activations come as factors.
 *
 * R is [gates × hidden, hidden]. All else is [steps, batch, hidden], or that with a part for each gate. From the last
 * step to the first, u is the gradient of the step's h: DH, plus u' from the step after. s is that of the gates' sums.
 *
 *   RNN                      s = u FACTORS                                    u' = s R
 *   GRU                      s = u FACTORS                                    u' = s R + u KEEP
 *   GRU that resets first    v = s_h R_h,  s_r = v FACTORS_r                  u' = s_zr R_zr + u KEEP + v LINK
 *   LSTM                     v = v' + DC + u LINK,  s_ifc = v FACTORS_ifc     u' = s R,  v' = v KEEP
 *
 * The outputs are each step's s and u, and the last u' and v' as [1, batch, hidden]. DC may be omitted. */

#include "graph/node.h"

extern const dia_operator dia_op_recurrent_gradient;
enum { DIA_RG_R, DIA_RG_FACTORS, DIA_RG_DH, DIA_RG_KEEP, DIA_RG_LINK, DIA_RG_DC, DIA_RG_INPUTS };
enum { DIA_RG_SUMS, DIA_RG_STATES, DIA_RG_DH0, DIA_RG_DC0, DIA_RG_OUTPUTS };

dia_gradient_rule dia_recurrent_gradient;

#endif
