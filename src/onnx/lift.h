#ifndef DIA_ONNX_LIFT_H
#define DIA_ONNX_LIFT_H

/* The parser copies every weight, which would have a model in memory twice. So the large initialisers' elements are
 * first moved out of the file's bytes, whose pages go back to the system on the way. */

#include "onnx/proto.h"

typedef struct dia_lifted {
    struct dia_lifted *next;
    size_t index; /* among the graph's initialisers */
    ProtobufCBinaryData elements;
} dia_lifted;

/* Leaves a shorter model in `bytes`, which are from malloc, and returns its size. A damaged one is left as it is. */
size_t dia_lift_elements(dia_proto_store *store, uint8_t *bytes, size_t size, dia_lifted **lifted);

/* Gives the elements back, once that model has been parsed. */
void dia_restore_elements(Onnx__GraphProto *graph, const dia_lifted *lifted);

#endif
