#ifndef DIA_ONNX_UNTIE_H
#define DIA_ONNX_UNTIE_H

#include "onnx/import.h"
#include "onnx/tensor.h"

/* Exporters store equal tensors once, also those that are equal only because they are fresh, such as a gamma and a
 * variance of ones. Untying gives their readers copies, in the parsed file too, so that saving keeps them apart. */

typedef struct dia_untying {
    int list_count; /* copies made before the import */

    /* The copies made after it are the graph's last variables, and can be taken back. */
    int copy_count, *origins;
    struct dia_renamed_input *inputs;
    int input_count;
    int64_t ir_version; /* as the file has it */
    dia_map names;      /* all that the file uses, once a copy has needed one */
    bool is_taken_back;
} dia_untying;

/* Before the import, and sets `file->untying`. An Identity of a list stands for a parameter of its own, so each
 * that shares a list of one repeated value gets an initialiser. */
dia_status dia_untie_weights(dia_tensor_reader *reader, dia_onnx_file *file, dia_error *error);

/* A new variable with the values of another, named after the first output of `reader`. NULL if the graph fails. */
dia_value *dia_copy_variable(dia_onnx_file *file, const dia_value *variable, const Onnx__NodeProto *reader);

/* Puts the copy at input `index` of the node, and of the file's node that it came from. A failure is the graph's. */
void dia_read_copy(dia_onnx_file *file, dia_node *node, int index, dia_value *copy);

/* The variable that dia_copy_variable() made this one from, or else itself. */
int dia_origin_of(const dia_onnx_file *file, int variable);

/* Undoes all calls of dia_copy_variable() and dia_read_copy(). */
void dia_take_back_copies(dia_onnx_file *file);

/* constant.c: whether the file keeps the variable inside an If or a Loop. */
bool dia_is_in_subgraph(const dia_onnx_file *file, int variable);

#endif
