/** @file
 * What an ONNX file says about itself, beside its network and its metadata.
 */
#ifndef DIABOLO_HEADER_H
#define DIABOLO_HEADER_H

#include <diabolo/model.h>

/** The texts live as long as the model. One that the file leaves out is "". */
typedef struct dia_model_header {
    const char *producer; /**< The program that wrote the file. */
    const char *domain;
    const char *description;
    const char *graph_name;
    const char *graph_description;
    int64_t version; /**< Of the model, as its author counts, or DIA_FREE. */
} dia_model_header;

/** Fills `header`. `size` is `sizeof *header`. */
DIA_API void dia_model_read_header(const dia_model *model, dia_model_header *header, size_t size);

/** Whether the file lists this variable among its inputs as well, which means that its values are only a default. */
DIA_API bool dia_model_is_overridable(const dia_model *model, const char *variable);

#endif
