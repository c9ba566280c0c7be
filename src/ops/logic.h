#ifndef DIA_OPS_LOGIC_H
#define DIA_OPS_LOGIC_H

/* How two numbers can stand. A comparison's `variant` is the set of these for which it is true.
 * IsNaN compares its input with itself. */
enum { DIA_LESS = 1, DIA_EQUAL = 2, DIA_GREATER = 4, DIA_UNORDERED = 8 };

#endif
