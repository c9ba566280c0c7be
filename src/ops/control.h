#ifndef DIA_OPS_CONTROL_H
#define DIA_OPS_CONTROL_H

/* The operators of the interpreter: control flow, sequences and optionals. */

#include "graph/graph.h"

/* Their `variant`. */
typedef enum dia_control {
    DIA_CONTROL_IF,
    DIA_CONTROL_LOOP,
    DIA_CONTROL_OPTIONAL,
    DIA_CONTROL_HAS_ELEMENT,
    DIA_CONTROL_GET_ELEMENT,
    DIA_CONTROL_AT,
    DIA_CONTROL_LENGTH,
    DIA_CONTROL_CONCAT,
    DIA_CONTROL_FIRST_TO_GIVE_SEQUENCE,
    DIA_CONTROL_EMPTY = DIA_CONTROL_FIRST_TO_GIVE_SEQUENCE,
    DIA_CONTROL_CONSTRUCT,
    DIA_CONTROL_INSERT,
    DIA_CONTROL_ERASE,
    DIA_CONTROL_SPLIT
} dia_control;

/* An If's bodies. */
enum { DIA_THEN, DIA_ELSE };

/* The first inputs of a Loop, and of its body, whose first output is the condition. No output is omitted. */
enum { DIA_LOOP_COUNT, DIA_LOOP_CONDITION, DIA_LOOP_CARRIED };

/* Says which outputs of an interpreted node are sequences or optionals. */
void dia_mark_containers(const dia_node *node);

/* Moves the first axis to the attribute "axis". */
extern const dia_operator dia_op_move_axis;

#endif
